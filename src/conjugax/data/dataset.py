"""Sequences and their covariates, served as standardised, padded batches of few distinct shapes."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree

from conjugax.data.batch import Batch, Cells, Gaps
from conjugax.data.batching import CHEAP_FRAMES, Layout, Piece, Plan, buckets, coarse_length, padded_length
from conjugax.data.schema import Schema
from conjugax.data.sequences import Sequences, read
from conjugax.data.sharing import fetched
from conjugax.data.shelf import Cache
from conjugax.data.sparse import Matrix, cells_of, matrices
from conjugax.data.survey import Survey
from conjugax.runtime import hosts

_BATCH_FRAMES = 2**17  # on each device
_BATCH_CELLS = 2**20  # of sparse data
_COMPACT_CELLS = 2**20
_SHORTEST_COARSE = 256
_PLAN = Plan()


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Iterating gives batches that hold every frame of this process once.

    Attributes:
        covariates: any of `inputs`, `labels`, `noise`, `confidence` and `weights`, frame for frame beside
            `sequences`.
        independent: whether the frames are independent rows, so that a sequence may be cut anywhere.
        selection: the pieces to serve, if not everything.
        sparse: whether `sequences` are `compressed`, and batches hold their non-zero cells alone.
        compact: whether batches are float32 and small.
        conditional: whether it is the labels that are scored, given the frames.
        own: the sequences that this process reads, if others read the rest.
        arrangement: the batches to serve, if they are given.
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
    plan: Plan = _PLAN
    own: range | None = None
    arrangement: Sequence[Layout] | None = None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32) if self.compact else self.sequences.dtype

    @functools.cached_property
    def _batch_frames(self) -> int:
        if self.compact:
            return math.ceil(_COMPACT_CELLS / max(self.schema.features, 128))
        cells = sum(matrix.nnz for matrix in matrices(self.sequences)) if self.sparse else 0
        dense = math.ceil(_BATCH_CELLS * sum(self.sequences.lengths) / cells) if cells else math.inf
        return int(min(_BATCH_FRAMES * self.plan.devices, self.plan.most_frames, dense))

    @property
    def longest_piece(self) -> int:
        """A longer sequence is cut, if the plan says how."""
        return max(self.plan.most_frames, self._batch_frames)

    @functools.cached_property
    def pieces(self) -> Sequence[Piece]:
        """Those of every process."""
        if self.selection is not None:
            return self.selection
        return [piece for index in range(len(self.sequences.sources)) for piece in self._pieces_of(index)]

    def _pieces_of(self, index: int) -> Iterator[Piece]:
        length, cut, context = self.sequences.lengths[index], self.plan.cut, (0, 0)
        if self.independent:
            size = math.ceil(min(self._batch_frames, self.num_frames) / self.plan.devices)
        elif cut is None or length <= self.longest_piece:
            size = length
        else:
            # Small batches are quicker, but where a cut changes the answer there should be few.
            whole, context = self._batch_frames if cut.linked else self.longest_piece, cut.context
            size = max(whole - sum(context), sum(context))
        step = math.ceil(length / math.ceil(length / size))
        for start in range(0, length, step):
            yield Piece.around(index, start, min(start + step, length), length, context)

    def reads(self, piece: Piece) -> bool:
        """Whether the piece is this process's."""
        return self.own is None or piece.sequence in self.own

    def total(self, tree: PyTree) -> PyTree:
        """From a sum over this process's frames to that over all the frames."""
        return tree if self.own is None else hosts.total(tree)

    def agreed(self, value: Any) -> Any:
        """What the first of the processes that share the data has found, so that all decide alike."""
        return value if self.own is None else hosts.from_first(value)

    @functools.cached_property
    def num_frames(self) -> int:
        if self.selection is None:
            return sum(self.sequences.lengths)
        return sum(piece.size for piece in self.pieces)

    @functools.cached_property
    def total_weight(self) -> float:
        if "weights" not in self.covariates:
            return sum(piece.size - sum(piece.margins) for piece in self.pieces)
        return float(self.total(sum(float(self.frames(core, "weights").sum()) for core in self._cores())))

    @functools.cached_property
    def log_jacobian(self) -> float:
        """What turns a log density of all the standardised data into one in the user's units."""
        if self.conditional:
            return 0.0
        logs = -np.log(self.schema.scaling.scale)
        weighted = "weights" in self.covariates
        if not (logs.any() and (weighted or self.selection)):
            return float(self.survey.counts @ logs)
        terms = (
            np.sum(~np.isnan(self.frames(core)) * (self.frames(core, "weights") if weighted else 1) @ logs)
            for core in self._cores()
        )
        return float(self.total(float(sum(terms))))

    def _cores(self) -> Iterator[Piece]:
        """This process's frames, without margins, in parts that are small enough to read."""
        step = math.ceil(_COMPACT_CELLS / self.schema.features)
        for index, rows, _ in (piece.core for piece in self.pieces if self.reads(piece)):
            if isinstance(rows, slice):
                starts = range(rows.start, rows.stop, step)
                yield from (Piece(index, slice(start, min(start + step, rows.stop))) for start in starts)
            else:
                yield Piece(index, rows)

    @functools.cached_property
    def _own_pieces(self) -> list[Piece]:
        return list(filter(self.reads, self.pieces))

    @functools.cached_property
    def layouts(self) -> Sequence[Layout]:
        if self.arrangement is not None:
            return self.arrangement
        cut = self.plan.cut if self.selection is None else None
        apart = [piece for piece in self._own_pieces if cut and any(piece.margins)]
        layouts = [
            layout
            for bucket in buckets([piece for piece in self._own_pieces if not (cut and any(piece.margins))])
            for layout in self._layouts_of(bucket)
        ]
        if cut and apart:
            time = padded_length(max(piece.size for piece in apart))
            gaps = self.gaps(apart, time)
            layouts += [Layout([piece], (1, time), gaps, cut.windowed, cut.linked) for piece in apart]
        return layouts

    def _layouts_of(self, bucket: list[Piece]) -> list[Layout]:
        longest, devices = bucket[0].size, self.plan.devices
        time = padded_length(longest)
        if self.plan.coarse and (coarse := coarse_length(longest, _SHORTEST_COARSE)) <= self.longest_piece:
            time = coarse if len(bucket) * coarse <= max(CHEAP_FRAMES, coarse) else time
        most = max(1, self._batch_frames // time, min(devices, self.plan.most_frames // time))
        rows = math.ceil(len(bucket) / math.ceil(len(bucket) / most))
        if rows > 1:
            rows += -rows % devices
        gaps, windowed = self.gaps(bucket, time), any(any(piece.margins) for piece in bucket)
        return [
            Layout(bucket[at : at + rows], (rows, time), gaps, windowed) for at in range(0, len(bucket), rows)
        ]

    @functools.cached_property
    def _resident(self) -> Cache[Batch]:
        return Cache(self.plan.resident_bytes)

    def batch(self, index: int) -> Batch:
        """That of one of `layouts`. As many stay loaded as the budget allows, and the others are read every time."""
        return self._resident.get(index, lambda: self.load(self.layouts[index]))

    def __len__(self) -> int:
        return len(self.layouts)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.batch, range(len(self)))

    def select(self, pieces: Sequence[Piece]) -> "Dataset":
        return dataclasses.replace(self, selection=pieces)

    def planned(self, **changes: Any) -> "Dataset":
        return dataclasses.replace(self, plan=self.plan._replace(**changes))

    def at_hand(self) -> "Dataset":
        """The same pieces, which should be few, with every process able to read them all."""
        if self.own is None:
            return self
        sequences = self.sequences if self.sparse else fetched(self.sequences, self._own_pieces)
        covariates = {name: fetched(values, self._own_pieces) for name, values in self.covariates.items()}
        return dataclasses.replace(self, sequences=sequences, covariates=covariates, own=None)

    def without(self, *covariates: str) -> "Dataset":
        kept = {name: values for name, values in self.covariates.items() if name not in covariates}
        return dataclasses.replace(self, covariates=kept)

    def gaps(self, pieces: Iterable[Piece], time: int) -> Gaps:
        frames, partial, width = self.survey.gaps[list({piece.sequence for piece in pieces})].max(0).tolist()
        rounded = functools.partial(coarse_length, least=64) if self.plan.coarse else padded_length
        frames, partial = (min(time, rounded(count)) if count else 0 for count in (frames, partial))
        return Gaps(frames, partial, width)

    def frames(self, piece: Piece, covariate: str | None = None) -> np.ndarray:
        """A piece of the sequences or of a covariate, in standardised units, with NaN where it is missing."""
        sequences = self.sequences if covariate is None else self.covariates[covariate]
        values = read(sequences.sources[piece.sequence], piece.rows)
        if covariate == "noise":
            return values / self.schema.scaling.scale**2
        scaling = {None: self.schema.scaling, "inputs": self.schema.input_scaling}.get(covariate)
        if scaling is not None:
            values -= scaling.center
            values /= scaling.scale
        return values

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
            before, after = piece.margins if layout.windowed else (0, 0)
            weights[row, before : piece.size - after] = 1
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
        missing = np.isnan(values)
        np.copyto(values, 0, where=missing)
        arrays = {"values": values, "observed": ~missing, "lengths": lengths, "weights": weights}
        mesh = None if layout.shape[0] % self.plan.devices else self.plan.mesh
        placed = jax.device_put(arrays | known, mesh and NamedSharding(mesh, PartitionSpec("rows")))
        return Batch(**placed, gaps=layout.gaps, windowed=layout.windowed, mesh=mesh)

    def _cells(self, layout: Layout) -> Cells:
        parts = list(map(self.sparse_frames, layout.pieces)) or [Matrix((0, self.schema.features))]
        count = sum(part.nnz for part in parts)
        # No two batches have the same number of cells, so it is rounded more coarsely than a length.
        octave = 2 ** count.bit_length()
        step = max(octave // 8, min(octave, CHEAP_FRAMES))
        size = step * (count // step + 1)
        return cells_of(parts, layout.shape[1], size, self.sequences.dtype)

    def pad(self, arrays: Sequence[np.ndarray], fill: float = 0) -> list[np.ndarray]:
        """From one array for each of `pieces` to one (batch, time, ...) array for each batch."""
        position = {id(piece): index for index, piece in enumerate(self._own_pieces)}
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
        return [rows[id(piece)] for piece in self._own_pieces]

    def cores(self, padded: Iterable[PyTree]) -> Iterator[tuple[Piece, PyTree]]:
        """From (batch, time, ...) arrays for each batch to each piece, without its margins, and its rows of them."""
        for arrays, layout in zip(padded, self.layouts, strict=True):
            for row, piece in enumerate(layout.pieces):
                kept = row, slice(piece.margins[0], piece.size - piece.margins[1])
                yield piece.core, jax.tree.map(lambda array, kept=kept: np.asarray(array)[kept], arrays)

    def join(self, padded: Iterable[PyTree]) -> list[PyTree]:
        """From (batch, time, ...) arrays for each batch to the same for each sequence. It holds one batch at a time."""
        joined: dict[int, PyTree] = {}
        for (index, rows, _), parts in self.cores(padded):
            if index not in joined:
                frames = self.sequences.lengths[index]
                joined[index] = jax.tree.map(lambda p, n=frames: np.empty((n, *p.shape[1:]), p.dtype), parts)
            for whole, part in zip(jax.tree.leaves(joined[index]), jax.tree.leaves(parts), strict=True):
                whole[rows] = part
        return [joined[index] for index in sorted(joined)]
