"""Sequences and their covariates, served as standardised, padded batches of few distinct shapes."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from conjugax.data.batch import Batch, Cells, Gaps
from conjugax.data.schema import Schema
from conjugax.data.sequences import Rows, Sequences, read
from conjugax.data.sparse import Matrix, cells_of, matrices
from conjugax.data.survey import Survey

_BATCH_FRAMES = 2**17
_BATCH_CELLS = 2**20  # of sparse data
_COMPACT_CELLS = 2**20
_CHEAP_FRAMES = 2**14  # padding up to this size costs less than compiling for another shape
_RESIDENT_CELLS = 2**27  # larger data are read again in every pass


class Piece(NamedTuple):
    """Some frames of one sequence. Those within `margins` of its two ends only give context."""

    sequence: int
    rows: Rows
    margins: tuple[int, int] = (0, 0)

    @property
    def size(self) -> int:
        return self.rows.stop - self.rows.start if isinstance(self.rows, slice) else len(self.rows)

    @property
    def core(self) -> "Piece":
        """The piece without its margins."""
        if not isinstance(self.rows, slice):
            return self
        return Piece(
            self.sequence, slice(self.rows.start + self.margins[0], self.rows.stop - self.margins[1])
        )


class Layout(NamedTuple):
    """The pieces that make one batch, and its static shape."""

    pieces: Sequence[Piece]
    shape: tuple[int, int]
    gaps: Gaps
    windowed: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Iterating gives batches that hold every frame once.

    Attributes:
        covariates: any of `inputs`, `labels`, `noise`, `confidence` and `weights`, frame for frame beside
            `sequences`.
        independent: whether the frames are independent rows, so that a sequence may be cut anywhere.
        selection: the pieces to serve, if not everything.
        sparse: whether `sequences` are `compressed`, and batches hold their non-zero cells alone.
        compact: whether batches are float32 and small.
        conditional: whether it is the labels that are scored, given the frames.
    """

    sequences: Sequences
    covariates: Mapping[str, Sequences]
    schema: Schema
    survey: Survey
    independent: bool = False
    selection: Sequence[Piece] | None = None
    sparse: bool = False
    compact: bool = False
    conditional: bool = False

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32) if self.compact else self.sequences.dtype

    @functools.cached_property
    def _batch_frames(self) -> int:
        if self.compact:
            return math.ceil(_COMPACT_CELLS / max(self.schema.features, 128))
        cells = sum(matrix.nnz for matrix in matrices(self.sequences)) if self.sparse else 0
        return min(_BATCH_FRAMES, math.ceil(_BATCH_CELLS * sum(self.sequences.lengths) / max(cells, 1)))

    @functools.cached_property
    def pieces(self) -> Sequence[Piece]:
        if self.selection is not None:
            return self.selection
        return [
            Piece(index, slice(start, min(start + step, length)))
            for index, length in enumerate(self.sequences.lengths)
            for step in [
                math.ceil(length / math.ceil(length / self._batch_frames)) if self.independent else length
            ]
            for start in range(0, length, step)
        ]

    @functools.cached_property
    def num_frames(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @functools.cached_property
    def total_weight(self) -> float:
        if "weights" not in self.covariates:
            return self.num_frames - sum(sum(piece.margins) for piece in self.pieces)
        return sum(float(self.frames(piece.core, "weights").sum()) for piece in self.pieces)

    @functools.cached_property
    def log_jacobian(self) -> float:
        """What turns a log density of all the standardised data into one in the user's units."""
        if self.conditional:
            return 0.0
        logs = -np.log(self.schema.scaling.scale)
        weighted = "weights" in self.covariates
        if not (logs.any() and (weighted or self.selection)):
            return float(self.survey.counts @ logs)
        return sum(
            float(
                np.sum(
                    ~np.isnan(self.frames(core)) * (self.frames(core, "weights") if weighted else 1) @ logs
                )
            )
            for core in (piece.core for piece in self.pieces)
        )

    @functools.cached_property
    def layouts(self) -> list[Layout]:
        layouts = []
        for bucket in _buckets(self.pieces):
            time = padded_length(bucket[0].size)
            count = math.ceil(len(bucket) / max(1, self._batch_frames // time))
            shape = math.ceil(len(bucket) / count), time
            gaps = self.gaps(bucket, time)
            layouts += [
                Layout(bucket[at : at + shape[0]], shape, gaps) for at in range(0, len(bucket), shape[0])
            ]
        return layouts

    @functools.cached_property
    def _resident(self) -> list[Batch] | None:
        small = self.sparse or self.num_frames * self.schema.features <= _RESIDENT_CELLS
        return list(map(self.load, self.layouts)) if small else None

    def __len__(self) -> int:
        return len(self.layouts)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._resident or map(self.load, self.layouts))

    def select(self, pieces: Sequence[Piece]) -> "Dataset":
        return dataclasses.replace(self, selection=pieces)

    def without(self, *covariates: str) -> "Dataset":
        kept = {name: values for name, values in self.covariates.items() if name not in covariates}
        return dataclasses.replace(self, covariates=kept)

    def gaps(self, pieces: Iterable[Piece], time: int) -> Gaps:
        frames, partial, width = self.survey.gaps[[piece.sequence for piece in pieces]].max(0).tolist()
        frames, partial = (min(time, padded_length(count)) if count else 0 for count in (frames, partial))
        return Gaps(frames, partial, width)

    def frames(self, piece: Piece, covariate: str | None = None) -> np.ndarray:
        """A piece of the sequences or of a covariate, in standardised units, with NaN where it is missing."""
        sequences = self.sequences if covariate is None else self.covariates[covariate]
        values = read(sequences.sources[piece.sequence], piece.rows)
        if covariate == "noise":
            return values / self.schema.scaling.scale**2
        scaling = {None: self.schema.scaling, "inputs": self.schema.input_scaling}.get(covariate)
        return values if scaling is None else scaling.apply(values)

    def sparse_frames(self, piece: Piece) -> Matrix:
        """`frames`, of sparse data."""
        return matrices(self.sequences)[piece.sequence][piece.rows]

    def load(self, layout: Layout) -> Batch:
        def stack(covariate: str | None, width: int, fill: float) -> np.ndarray:
            array = np.full((*layout.shape, width), fill, self.dtype)
            for row, piece in zip(array, layout.pieces, strict=False):
                row[: piece.size] = self.frames(piece, covariate)
            return array

        empty = np.zeros((*layout.shape, 0), self.dtype)
        values = empty if self.sparse else stack(None, self.sequences.width, np.nan)
        lengths, weights = np.zeros(layout.shape[0], np.int32), np.zeros(layout.shape, values.dtype)
        for row, piece in enumerate(layout.pieces):
            lengths[row] = piece.size
            weights[row, piece.margins[0] : piece.size - piece.margins[1]] = 1
        known: dict[str, np.ndarray | Cells] = {"cells": self._cells(layout)} if self.sparse else {}
        if "weights" in self.covariates:
            weights *= stack("weights", 1, 0)[..., 0]
        if "inputs" in self.covariates:
            known["inputs"] = stack("inputs", self.schema.inputs, 0)
        if "labels" in self.covariates:
            known["labels"] = np.nan_to_num(stack("labels", 1, -1)[..., 0], nan=-1).astype(np.int32)
        if "noise" in self.covariates:
            known["noise"] = np.nan_to_num(stack("noise", values.shape[-1], 1), nan=1)
        if "confidence" in self.covariates:
            known["confidence"] = np.nan_to_num(stack("confidence", self.covariates["confidence"].width, 0))
        observed = ~np.isnan(values)
        arrays = {
            "values": np.where(observed, values, 0),
            "observed": observed,
            "lengths": lengths,
            "weights": weights,
        }
        return Batch(**jax.device_put(arrays | known), gaps=layout.gaps, windowed=layout.windowed)

    def _cells(self, layout: Layout) -> Cells:
        parts = list(map(self.sparse_frames, layout.pieces))
        count = sum(part.nnz for part in parts)
        # No two batches have the same number of cells, so it is rounded more coarsely than a length.
        octave = 2 ** count.bit_length()
        step = max(octave // 8, min(octave, _CHEAP_FRAMES))
        size = step * (count // step + 1)
        return cells_of(parts, layout.shape[1], size, self.sequences.dtype)

    def pad(self, arrays: Sequence[np.ndarray], fill: float = 0) -> list[np.ndarray]:
        """From one array for each of `pieces` to one (batch, time, ...) array for each batch."""
        position = {id(piece): index for index, piece in enumerate(self.pieces)}
        padded = [
            np.full(layout.shape + arrays[0].shape[1:], fill, arrays[0].dtype) for layout in self.layouts
        ]
        for array, layout in zip(padded, self.layouts, strict=True):
            for row, piece in zip(array, layout.pieces, strict=False):
                row[: piece.size] = arrays[position[id(piece)]]
        return padded

    def unpad(self, padded: Iterable[np.ndarray]) -> list[np.ndarray]:
        """The inverse of `pad`."""
        rows = {
            id(piece): row[: piece.size]
            for array, layout in zip(padded, self.layouts, strict=True)
            for row, piece in zip(np.asarray(array), layout.pieces, strict=False)
        }
        return [rows[id(piece)] for piece in self.pieces]

    def join(self, padded: Iterable[np.ndarray]) -> list[np.ndarray]:
        """From one (batch, time, ...) array for each batch to one array for each sequence."""
        parts: list[list[np.ndarray]] = [[] for _ in self.sequences.sources]
        for piece, rows in zip(self.pieces, self.unpad(padded), strict=True):
            parts[piece.sequence].append(rows)
        return [np.concatenate(rows) for rows in parts]


def padded_length(length: int) -> int:
    """Rounds up to one of a few lengths an octave, so that similar data share compiled programs."""
    octave = 2 ** length.bit_length()
    step = max(8, min(octave // 8, 512), octave // 64)
    return step * math.ceil(length / step)


def _buckets(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Groups pieces, longest first, so that at most about half of any large group is padding."""
    buckets: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: -piece.size):
        longest = buckets[-1][0].size if buckets else 0
        if longest and (2 * piece.size > longest or longest * (len(buckets[-1]) + 1) <= _CHEAP_FRAMES):
            buckets[-1].append(piece)
        else:
            buckets.append([piece])
    return buckets
