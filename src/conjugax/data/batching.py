"""Which frames go into which batch, so that batches fit the memory budget and have few distinct shapes."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from conjugax.data.batch import Gaps
from conjugax.data.sequences import Rows, count_of
from conjugax.runtime import memory
from conjugax.runtime.storage import SpillStore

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


class BatchSpec(NamedTuple):
    """The pieces that make one batch, and its static shape.

    Attributes:
        pieces: one for each row. There may be more rows, which are padding.
        shape: the rows, and the frames in each.
        gaps: bounds on what any row lacks.
        windowed: whether the pieces' margins have no weight.
        linked: whether it is one piece of a long sequence, whose other pieces are the batches beside it.
    """

    pieces: Sequence[Piece]
    shape: tuple[int, int]
    gaps: Gaps
    windowed: bool = False
    linked: bool = False


class Cut(NamedTuple):
    """How a sequence is cut that is too long for one batch: the pieces' context, and their `BatchSpec`'s flags."""

    context: tuple[int, int] = (0, 0)
    windowed: bool = False
    linked: bool = False


class Plan(NamedTuple):
    """How data are served.

    Half of the budget goes to the work on one batch, and a quarter to batches that stay loaded. The rest is for
    the local statistics that one sweep leaves and the next one finds.

    Attributes:
        memory: the budget, in bytes.
        frame_bytes: what the work on one frame takes.
        cut: how to cut a sequence that is too long. None leaves every sequence whole.
        coarse: whether to pad more, so that data which are read only once share compiled programs.
        mesh: the devices among which each batch's rows are divided, if there are several.
        free_frames: how much padding costs next to nothing, so that a batch may take one of a few fixed lengths.
        is_default: whether the user has left the budget to us.
    """

    memory: int = memory.DEFAULT
    frame_bytes: int = 1
    cut: Cut | None = None
    coarse: bool = False
    mesh: Mesh | None = None
    free_frames: int = 0
    is_default: bool = False

    @property
    def most_frames(self) -> int:
        """The most frames in one batch. Fewer than a few dozen would be all context."""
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


def size_of(tree: PyTree) -> int:
    """The bytes in a pytree's leaves, which need only a shape and a type."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class SpilledList(Sequence[PyTree]):
    """A pytree of arrays for each batch. The first `room` bytes stay on their devices, and the rest wait on disk."""

    def __init__(self, room: float, trees: Iterable[PyTree] = ()) -> None:
        self._store = SpillStore(0)
        self._room = room
        self._trees: list[PyTree] = []
        self._shardings: dict[int, PyTree] = {}  # of the trees that are on disk
        for tree in trees:
            self.append(tree)

    def append(self, tree: PyTree) -> None:
        if (size := size_of(tree)) <= self._room:
            self._room -= size
        else:
            self._shardings[len(self)] = [
                leaf.sharding if getattr(leaf, "committed", False) else None for leaf in jax.tree.leaves(tree)
            ]
            tree = jax.tree.map(lambda leaf: self._store.keep(np.asarray(leaf)), tree)
        self._trees.append(tree)

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, index: Any) -> PyTree:
        index = range(len(self))[index]
        if index not in self._shardings:
            return self._trees[index]
        leaves, structure = jax.tree.flatten(self._trees[index])
        return jax.tree.unflatten(
            structure, map(jax.device_put, map(np.asarray, leaves), self._shardings[index])
        )
