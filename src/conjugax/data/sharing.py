"""Sequences that are spread over the processes of a job. Each knows every length, and reads only its own frames."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from conjugax.data.batching import Piece
from conjugax.data.sequences import Elsewhere, Rows, Sequences, Source, length, numbers_of, read
from conjugax.data.sparse import Matrix, matrices
from conjugax.errors import DataError
from conjugax.runtime import hosts


@dataclasses.dataclass(frozen=True)
class Fragments:
    """A sequence of which only some frames are at hand. The others read as `fill`."""

    length: int
    frames: np.ndarray  # their numbers, in order
    values: np.ndarray  # (frames, columns)
    fill: float = np.nan

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: Rows) -> np.ndarray:
        wanted = numbers_of(rows, self.length)
        if not len(self.frames):
            return np.full((len(wanted), self.values.shape[1]), self.fill)
        at = np.searchsorted(self.frames, wanted).clip(max=len(self.frames) - 1)
        return np.where(self.frames[at, None] == wanted[:, None], self.values[at], self.fill)


def agreed(own: Sequences) -> Sequences:
    """This process's sequences, checked against the others' columns and given the widest of their types."""
    forms = hosts.gather([own.width, own.image, own.columns, own.dtype.name])
    for process, (width, image, columns, _) in enumerate(forms):
        if [width, image, columns] != forms[0][:3]:
            raise DataError(
                f"The {own.name} of process {process} have the columns {columns or image or width}, and those of "
                f"process 0 have {forms[0][2] or forms[0][1] or forms[0][0]}. Give them all the same, in one order."
            )
    return dataclasses.replace(own, dtype=np.result_type(*(form[-1] for form in forms)))


def spread(own: Sequences, sparse: bool = False) -> tuple[Sequences, range]:
    """Every process's sequences, in their order, and which of them are this one's.

    Sparse data are held in memory in any case, so every process gets a copy, and only the work is divided.
    """
    sources: list[list[Source]]
    if sparse:
        parts = hosts.gather([(each.data, each.indices, each.indptr) for each in matrices(own)])
        sources = [[Matrix(tuple(m), (len(m[2]) - 1, own.width)) for m in part] for part in parts]
    else:
        sources = [list(map(Elsewhere, lengths)) for lengths in hosts.gather(own.lengths)]
    sources[hosts.index()] = list(own.sources)
    first = sum(map(len, sources[: hosts.index()]))
    everything = dataclasses.replace(own, sources=tuple(itertools.chain(*sources)), many=True)
    return everything, range(first, first + len(own.sources))


def fetched(sequences: Sequences, own: Iterable[Piece]) -> Sequences:
    """`spread` sequences, with the pieces at hand that each process names among its own."""
    wanted: dict[int, list[Piece]] = {}
    for piece in own:
        wanted.setdefault(piece.sequence, []).append(piece)
    sources = list(sequences.sources)
    offers = [(index, *_frames_of(sources[index], pieces)) for index, pieces in wanted.items()]
    for index, frames, values in itertools.chain(*hosts.gather(offers)):
        sources[index] = Fragments(sequences.lengths[index], frames, values)
    return dataclasses.replace(sequences, sources=tuple(sources))


def _frames_of(source: Source, pieces: Sequence[Piece]) -> tuple[np.ndarray, np.ndarray]:
    numbers = [numbers_of(piece.rows, length(source)) for piece in pieces]
    frames, first = np.unique(np.concatenate(numbers), return_index=True)
    return frames, np.concatenate([_narrowed(read(source, piece.rows)) for piece in pieces])[first]


def _narrowed(values: np.ndarray) -> np.ndarray:
    """As float32, if that loses nothing."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return single if np.array_equal(single, values, equal_nan=True) else values
