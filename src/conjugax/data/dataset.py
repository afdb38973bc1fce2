"""Sequences and their covariates, served as standardised, padded batches of few distinct shapes."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree

from conjugax.data.batch import Batch, Cells, Gaps
from conjugax.data.batching import (
    CHEAP_FRAMES,
    BatchSpec,
    Piece,
    Plan,
    buckets,
    coarse_length,
    padded_length,
    size_of,
)
from conjugax.data.schema import Schema
from conjugax.data.sequences import Fragments, Matrix, Sequences, Source, length, matrices, numbers_of, read
from conjugax.data.validate import Survey
from conjugax.runtime import hosts

_BATCH_FRAMES = 2**17  # on each device
_BATCH_CELLS = 2**20  # of sparse data
_COMPACT_CELLS = 2**20
_SHORTEST_COARSE = 256
_PLAN = Plan()


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Checked data. Iterating gives batches that hold every frame of this process once.

    Attributes:
        sequences: the frames, in the user's units.
        covariates: any of `inputs`, `labels`, `noise`, `confidence` and `weights`, frame for frame beside
            `sequences`.
        schema: their sizes and units.
        survey: what checking them found.
        independent: whether the frames are independent rows, so that a sequence may be cut anywhere.
        selection: the pieces to serve, if not everything.
        sparse: whether `sequences` are `compressed`, and batches hold their non-zero cells alone.
        compact: whether batches are float32 and small.
        conditional: whether it is the labels that are scored, given the frames.
        plan: the memory budget, and how batches are cut to fit it.
        own: the sequences that this process reads, if others read the rest.
        given_specs: the batches to serve, if they are given.
        subjects: the name of each sequence's subject, if they are given.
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
    given_specs: Sequence[BatchSpec] | None = None
    subjects: tuple[str, ...] | None = None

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
        """The pieces that are served, by every process."""
        if self.selection is not None:
            return self.selection
        return [piece for index in range(len(self.sequences.sources)) for piece in self._pieces_of(index)]

    def _pieces_of(self, index: int) -> Iterator[Piece]:
        length = self.sequences.lengths[index]
        cut = self.plan.cut
        context = (0, 0)
        if self.independent:
            size = math.ceil(min(self._batch_frames, self.num_frames) / self.plan.devices)
        elif cut is None or length <= self.longest_piece:
            size = length
        else:
            # Small batches are quicker, but where a cut changes the answer there should be few.
            whole = self._batch_frames if cut.linked else self.longest_piece
            context = cut.context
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
    def specs(self) -> Sequence[BatchSpec]:
        """What each of this process's batches holds."""
        if self.given_specs is not None:
            return self.given_specs
        cut = self.plan.cut if self.selection is None else None
        apart = [piece for piece in self._own_pieces if cut and any(piece.margins)]
        specs = [
            spec
            for bucket in buckets([piece for piece in self._own_pieces if not (cut and any(piece.margins))])
            for spec in self._specs_of(bucket)
        ]
        if cut and apart:
            time = padded_length(max(piece.size for piece in apart))
            gaps = self.gaps(apart, time)
            specs += [BatchSpec([piece], (1, time), gaps, cut.windowed, cut.linked) for piece in apart]
        return specs

    def _specs_of(self, bucket: list[Piece]) -> list[BatchSpec]:
        longest = bucket[0].size
        devices = self.plan.devices
        time = self._padded_length(longest, len(bucket))
        most = max(1, self._batch_frames // time, min(devices, self.plan.most_frames // time))
        rows = math.ceil(len(bucket) / math.ceil(len(bucket) / most))
        if rows > 1:
            rows += -rows % devices
        gaps = self.gaps(bucket, time)
        windowed = any(any(piece.margins) for piece in bucket)
        return [
            BatchSpec(bucket[at : at + rows], (rows, time), gaps, windowed)
            for at in range(0, len(bucket), rows)
        ]

    def _padded_length(self, longest: int, rows: int) -> int:
        coarse = coarse_length(longest, _SHORTEST_COARSE)
        if self.plan.coarse and coarse <= self.longest_piece and rows * coarse <= max(CHEAP_FRAMES, coarse):
            return coarse
        for fixed in (coarse, 2 ** (longest - 1).bit_length()):
            if rows * (fixed - longest) < self.plan.free_frames and fixed <= self.longest_piece:
                return max(fixed, padded_length(longest))
        return padded_length(longest)

    @functools.cached_property
    def _resident(self) -> "_Resident":
        return _Resident(self.plan.resident_bytes)

    def batch(self, index: int) -> Batch:
        """The first batches stay loaded, as the budget allows. Evicting would gain nothing in passes over them all."""
        resident = self._resident
        if index in resident.batches:
            return resident.batches[index]
        batch = self.load(self.specs[index])
        if (size := size_of(batch)) <= resident.room:
            resident.room -= size
            resident.batches[index] = batch
        return batch

    def __len__(self) -> int:
        return len(self.specs)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.batch, range(len(self)))

    def select(self, pieces: Sequence[Piece]) -> "Dataset":
        return dataclasses.replace(self, selection=pieces)

    def planned(self, **changes: Any) -> "Dataset":
        """The same data, with these fields of the plan changed."""
        return dataclasses.replace(self, plan=self.plan._replace(**changes))

    def replicated(self) -> "Dataset":
        """The same pieces, which should be few, with every process able to read them all."""
        if self.own is None:
            return self
        sequences = self.sequences if self.sparse else _replicated(self.sequences, self._own_pieces)
        covariates = {name: _replicated(values, self._own_pieces) for name, values in self.covariates.items()}
        return dataclasses.replace(self, sequences=sequences, covariates=covariates, own=None)

    def without(self, *covariates: str) -> "Dataset":
        kept = {name: values for name, values in self.covariates.items() if name not in covariates}
        return dataclasses.replace(self, covariates=kept)

    def gaps(self, pieces: Iterable[Piece], time: int) -> Gaps:
        """Bounds on what any of the pieces lacks, in rows of `time` frames."""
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

    def load(self, spec: BatchSpec) -> Batch:
        """Reads a batch, and puts it on the devices."""

        def stack(covariate: str | None, width: int, fill: float) -> np.ndarray:
            array = np.full((*spec.shape, width), fill, self.dtype)
            for row, piece in zip(array, spec.pieces, strict=False):
                row[: piece.size] = self.frames(piece, covariate)
            return array

        empty = np.zeros((*spec.shape, 0), self.dtype)
        values = empty if self.sparse else stack(None, self.sequences.width, np.nan)
        lengths = np.zeros(spec.shape[0], np.int32)
        weights = np.zeros(spec.shape, values.dtype)
        for row, piece in enumerate(spec.pieces):
            lengths[row] = piece.size
            before, after = piece.margins if spec.windowed else (0, 0)
            weights[row, before : piece.size - after] = 1
        known: dict[str, np.ndarray | Cells] = {"cells": self._cells(spec)} if self.sparse else {}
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
        mesh = None if spec.shape[0] % self.plan.devices else self.plan.mesh
        placed = jax.device_put(arrays | known, mesh and NamedSharding(mesh, PartitionSpec("rows")))
        return Batch(**placed, gaps=spec.gaps, windowed=spec.windowed, mesh=mesh)

    def _cells(self, spec: BatchSpec) -> Cells:
        parts = list(map(self.sparse_frames, spec.pieces)) or [Matrix((0, self.schema.features))]
        # Column by column, so that a table with a row for each column is read in order.
        cells = scipy.sparse.vstack(parts, "csr").tocsc().tocoo()
        frames = np.concatenate(
            [row * spec.shape[1] + np.arange(part.shape[0]) for row, part in enumerate(parts)]
        )
        arrays = (
            frames[cells.row].astype(np.int32),
            cells.col.astype(np.int32),
            np.nan_to_num(cells.data).astype(self.sequences.dtype),
            np.isnan(cells.data),
        )
        # No two batches have the same number of cells, so it is rounded more coarsely than a length.
        octave = 2 ** int(cells.nnz).bit_length()
        step = max(octave // 8, min(octave, CHEAP_FRAMES))
        padding = step - cells.nnz % step
        return Cells._make(jax.device_put(np.pad(array, (0, padding))) for array in arrays)

    def pad(self, arrays: Sequence[np.ndarray], fill: float = 0) -> list[np.ndarray]:
        """From one array for each of `pieces` to one (batch, time, ...) array for each batch."""
        position = {id(piece): index for index, piece in enumerate(self._own_pieces)}
        padded = [np.full(spec.shape + arrays[0].shape[1:], fill, arrays[0].dtype) for spec in self.specs]
        for array, spec in zip(padded, self.specs, strict=True):
            for row, piece in zip(array, spec.pieces, strict=False):
                row[: piece.size] = arrays[position[id(piece)]]
        return padded

    def unpad(self, padded: Iterable[np.ndarray]) -> list[np.ndarray]:
        """The inverse of `pad`."""
        rows = {
            id(piece): row[: piece.size]
            for array, spec in zip(padded, self.specs, strict=True)
            for row, piece in zip(np.asarray(array), spec.pieces, strict=False)
        }
        return [rows[id(piece)] for piece in self._own_pieces]

    def cores(self, padded: Iterable[PyTree]) -> Iterator[tuple[Piece, PyTree]]:
        """From (batch, time, ...) arrays for each batch to each piece, without its margins, and its rows of them."""
        for arrays, spec in zip(padded, self.specs, strict=True):
            for row, piece in enumerate(spec.pieces):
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


@dataclasses.dataclass
class _Resident:
    """The batches that stay loaded, by number, and the bytes that are left for more."""

    room: int
    batches: dict[int, Batch] = dataclasses.field(default_factory=dict)


def _replicated(sequences: Sequences, own: Iterable[Piece]) -> Sequences:
    """The sequences, with the pieces that each process names among its own sent to all the others."""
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


def digest_of(tree: Any) -> str:
    """A hash of a pytree of data sets, arrays and plain values, by which a fit knows its data and settings again.

    It does not depend on how the data are batched or shared. It is collective if a data set is shared.
    """
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Dataset):
            own = [_sequence_digest(leaf, index) for index in leaf.own or range(len(leaf.sequences.sources))]
            everyone = [own] if leaf.own is None else hosts.gather(own)
            digest.update(repr([leaf.dtype, *(each for part in everyone for each in part)]).encode())
        else:
            digest.update(np.asarray(leaf).tobytes() if hasattr(leaf, "shape") else repr(leaf).encode())
        digest.update(b"\0")  # or the settings 1, 12 and 11, 2 would be alike
    return digest.hexdigest()


def _sequence_digest(data: Dataset, index: int) -> str:
    names = sorted(data.covariates)
    digest = hashlib.sha256(repr(names).encode())
    dense = [data.covariates[name] for name in names]
    if data.sparse:
        matrix = matrices(data.sequences)[index]
        for array in (matrix.data, matrix.indices, matrix.indptr):
            digest.update(array.astype(float).data)
    for sequences in dense if data.sparse else [data.sequences, *dense]:
        for _, frames in sequences.chunks_of(index):
            digest.update(np.ascontiguousarray(frames).data)
    return digest.hexdigest()
