"""Which frames go into which batch, so that batches fit the memory budget and have few distinct shapes."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jax.sharding import Mesh

from conjugax.data.batch import Gaps
from conjugax.data.sequences import Rows, count_of
from conjugax.runtime import memory

CHEAP_FRAMES = 2**14  # padding up to this size costs less than compiling for another shape


class Piece(NamedTuple):
    """Some frames of one sequence. Those within `margins` of its two ends only give context."""

    sequence: int
    rows: Rows
    margins: tuple[int, int] = (0, 0)

    @classmethod
    def around(cls, sequence: int, start: int, stop: int, length: int, context: tuple[int, int]) -> "Piece":
        """Frames `start` to `stop`, with as much of the context as a sequence of this length has."""
        margins = min(context[0], start), min(context[1], length - stop)
        return cls(sequence, slice(start - margins[0], stop + margins[1]), margins)

    @property
    def size(self) -> int:
        return count_of(self.rows)

    @property
    def core(self) -> "Piece":
        """The piece without its margins."""
        if not isinstance(self.rows, slice):
            return self
        return Piece(
            self.sequence, slice(self.rows.start + self.margins[0], self.rows.stop - self.margins[1])
        )


class Layout(NamedTuple):
    """The pieces that make one batch, and its static shape.

    Attributes:
        windowed: whether the pieces' margins have no weight.
        linked: whether it is one piece of a long sequence, whose other pieces are the layouts beside it.
    """

    pieces: Sequence[Piece]
    shape: tuple[int, int]
    gaps: Gaps
    windowed: bool = False
    linked: bool = False


class Cut(NamedTuple):
    """How a sequence is cut that is too long for one batch: the pieces' context, and their `Layout`'s flags."""

    context: tuple[int, int] = (0, 0)
    windowed: bool = False
    linked: bool = False


class Plan(NamedTuple):
    """How data are served.

    Half of the budget goes to the work on one batch, and a quarter to batches that stay loaded. The rest is for
    the local statistics that one sweep leaves and the next one finds.

    Attributes:
        frame_bytes: what the work on one frame takes.
        cut: None leaves every sequence whole.
        coarse: whether to pad more, so that data which are read only once share compiled programs.
        mesh: the devices among which each batch's rows are divided, if there are several.
    """

    memory: int = memory.DEFAULT
    frame_bytes: int = 1
    cut: Cut | None = None
    coarse: bool = False
    mesh: Mesh | None = None

    @property
    def most_frames(self) -> int:
        """In one batch. Fewer than a few dozen would be all context."""
        return max(self.memory // 2 // self.frame_bytes, 64)

    @property
    def resident_bytes(self) -> int:
        return self.memory // 4

    @property
    def statistics_bytes(self) -> int:
        return self.memory // 8

    @property
    def devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size


def padded_length(length: int) -> int:
    """Rounds up to one of a few lengths an octave, so that similar data share compiled programs."""
    octave = 2 ** length.bit_length()
    step = max(8, min(octave // 8, 512), octave // 64)
    return step * math.ceil(length / step)


def coarse_length(length: int, least: int) -> int:
    """Rounds up to `least` times a power of four while that is cheap, and then to one of four lengths an octave."""
    if length > CHEAP_FRAMES // 4:
        step = 2 ** length.bit_length() // 8
        return step * math.ceil(length / step)
    return next(least * 4**power for power in itertools.count() if least * 4**power >= length)


def buckets(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Groups pieces, longest first, so that at most about half of any large group is padding."""
    groups: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: -piece.size):
        longest = groups[-1][0].size if groups else 0
        if longest and (2 * piece.size > longest or longest * (len(groups[-1]) + 1) <= CHEAP_FRAMES):
            groups[-1].append(piece)
        else:
            groups.append([piece])

    def padding(at: int) -> int:
        return len(groups[at]) * (groups[at - 1][0].size - groups[at][0].size)

    # A group is not worth a program of its own if it is a small part of the work.
    spare = sum(piece.size for piece in pieces) // 8
    while len(groups) > 1 and padding(at := min(range(1, len(groups)), key=padding)) <= spare:
        spare -= padding(at)
        groups[at - 1] += groups.pop(at)
    return groups
