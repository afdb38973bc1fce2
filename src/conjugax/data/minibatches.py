"""Parts of a data set: an even sample to initialise on, windows, and the minibatches of stochastic methods."""

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from conjugax.data.batch import Batch
from conjugax.data.batching import BatchSpec, Piece, Plan, padded_length
from conjugax.data.dataset import Dataset

_SAMPLE_WINDOW = 256
_CELL_BYTES = 5  # a value, and whether it was observed
_LOAD_CELLS = 2**21  # data that cannot all stay loaded are loaded this much at a time
_HELD_OUT_FRAMES = 10_000
_FEWEST_SEQUENCES = 4  # fewer may all be unusual, and stop a fit at once
_FEWEST_LABELS = 20  # to validate on, where labels are what is scored


class _Windows(Sequence[Piece]):
    """Sequences cut evenly into windows, which are made when they are asked for, since there may be millions."""

    def __init__(self, lengths: Sequence[int], window: int, context: tuple[int, int] = (0, 0)) -> None:
        self._lengths = lengths
        self._context = context
        self._firsts = [0, *itertools.accumulate(math.ceil(length / window) for length in lengths)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: Any) -> Any:
        index = bisect.bisect_right(self._firsts, number) - 1
        length = self._lengths[index]
        step = length / (self._firsts[index + 1] - self._firsts[index])
        place = int(number) - self._firsts[index]
        return Piece.around(index, round(place * step), round((place + 1) * step), length, self._context)


@dataclasses.dataclass(frozen=True)
class _Subset(Sequence[Piece]):
    """Some of the pieces."""

    pieces: Sequence[Piece]
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        return self.pieces[self.numbers[index]]


def subsample(data: Dataset, frames: int, rng: np.random.Generator) -> Dataset:
    """About `frames` frames, spread evenly over the data: the same whatever the budget and the processes."""
    plan = Plan(data.plan.memory, free_frames=data.plan.free_frames)
    return _sampled(dataclasses.replace(data, plan=plan), frames, rng).replicated()


def _sampled(data: Dataset, frames: int, rng: np.random.Generator) -> Dataset:
    if data.num_frames <= frames:
        return data
    if data.independent:
        return data.select(_rows(data, rng.choice(data.num_frames, frames, replace=False)))
    windows = _Windows(data.sequences.lengths, _SAMPLE_WINDOW)
    count = math.ceil(len(windows) * frames / data.num_frames)
    # One from each stratum, so that no recording or period is passed over by chance.
    return data.select(
        [windows[rng.choice(stratum)] for stratum in np.array_split(np.arange(len(windows)), count)]
    )


def minibatches(
    data: Dataset, frames: int, window: int | None, buffer: int, rng: np.random.Generator
) -> Iterator[tuple[Dataset, float]]:
    """One epoch in random order: batches of about `frames` frames, each with the factor that scales it to all.

    Sequences longer than `window` are cut into windows, each read with `buffer` frames of context on both sides.
    """
    count = math.ceil(data.num_frames / frames)
    lengths = data.sequences.lengths
    if data.independent:
        numbers = np.array_split(rng.permutation(data.num_frames), count)
        group_of: Callable[[np.ndarray], Sequence[Piece]] = functools.partial(_rows, data)
    else:
        windows = _Windows(lengths, window or max(lengths), (buffer, buffer))
        numbers = np.array_split(rng.permutation(len(windows)), min(count, len(windows)))
        group_of = functools.partial(_Subset, windows)
    rows = longest = 1
    windowed = False
    for group in map(list, map(group_of, numbers)):
        rows = max(rows, sum(map(data.reads, group)))
        longest = max(longest, *(piece.size for piece in group))
        windowed = windowed or any(any(piece.margins) for piece in group)
    # A process's part of a minibatch varies by chance, and should not bring a new shape in every epoch.
    rows += -rows % (data.plan.devices if data.own is None else 4 * data.plan.devices)
    shape = rows, padded_length(longest)
    gaps = data.gaps(data.pieces, shape[1])
    for group in map(list, map(group_of, numbers)):
        spec = BatchSpec(list(filter(data.reads, group)), shape, gaps, windowed)
        # Every piece is in one group, so scaling by their number is unbiased whatever their sizes.
        yield dataclasses.replace(data, given_specs=[spec]), float(len(numbers))


def pooled(parts: Sequence[Dataset]) -> Iterator[tuple[Batch, Int[np.ndarray, "capacity rows"], int]]:
    """Several `minibatches` at a time: a pool of their pieces, the rows of it that make each, and how many there are.

    Every pool has the same shape. Its last row is empty, and stands in for the rows that a minibatch lacks.
    """
    data = parts[0]
    (spec,) = data.specs
    rows, time = spec.shape
    cells = min(_LOAD_CELLS, data.plan.resident_bytes // (2 * _CELL_BYTES))
    most = max(1, cells // (rows * time * (data.schema.features + data.schema.inputs)))
    capacity = math.ceil(len(parts) / math.ceil(len(parts) / most))
    for start in range(0, len(parts), capacity):
        groups = [part.specs[0].pieces for part in parts[start : start + capacity]]
        pieces: list[Piece] = []
        chosen = np.full((capacity, rows), capacity * rows)
        for numbers, group in zip(chosen, groups, strict=False):
            numbers[: len(group)] = len(pieces) + np.arange(len(group))
            pieces += group
        yield data.load(spec._replace(pieces=pieces, shape=(capacity * rows + 1, time))), chosen, len(groups)


def cut(data: Dataset, window: int, before: int, after: int) -> Dataset:
    """The data as windows with some context on each side or, if its rows are independent, as single rows."""
    lengths = data.sequences.lengths
    return data.select(
        _Windows(lengths, 1) if data.independent else _Windows(lengths, window, (before, after))
    )


def _rows(data: Dataset, chosen: np.ndarray) -> list[Piece]:
    """The pieces that hold the chosen rows, counted through all the sequences."""
    starts = np.cumsum([0, *data.sequences.lengths])
    chosen = np.sort(chosen)
    parts = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    return [Piece(index, rows - starts[index]) for index, rows in enumerate(parts) if len(rows)]


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """The endless minibatches of a gradient method, which can be entered at any update.

    Each has `rows` of the data's pieces. An epoch holds every piece once, in an order set by `seed`.
    """

    data: Dataset
    rows: int
    seed: Sequence[int]

    @property
    def scale(self) -> float:
        """What turns a sum over one minibatch into an unbiased estimate of the sum over all the pieces."""
        return len(self.data.pieces) / self.rows

    @property
    def capacity(self) -> int:
        """The most minibatches to ask for at once."""
        return 256 if self._pool else min(max(1, _LOAD_CELLS // (self.rows * self._cells)), 256)

    def take(self, start: int, count: int) -> tuple[Batch, Int[np.ndarray, "capacity rows"]]:
        """A pool of pieces, and the rows of it that make each of `count` minibatches from number `start` on.

        The shapes do not depend on `count`, so that one compiled program serves every call.
        """
        epochs, places = np.divmod(np.arange(start * self.rows, (start + count) * self.rows), self._size)
        chosen = np.concatenate([self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)])
        shape = self.capacity, self.rows
        if self._pool:
            return self._pool, np.resize(chosen, shape)
        pool = self._load([self.data.pieces[index] for index in chosen], math.prod(shape))
        return pool, np.arange(math.prod(shape)).reshape(shape)

    @property
    def _size(self) -> int:
        return len(self.data.pieces)

    @property
    def _cells(self) -> int:
        return self._spec.shape[1] * self.data.schema.features

    @functools.cached_property
    def _spec(self) -> BatchSpec:
        pieces = self.data.pieces
        time = max(piece.size for piece in pieces)
        windowed = any(any(piece.margins) for piece in pieces)
        return BatchSpec(pieces, (len(pieces), time), self.data.gaps(pieces, time), windowed)

    @functools.cached_property
    def _pool(self) -> Batch | None:
        small = self._size * self._cells * _CELL_BYTES <= self.data.plan.resident_bytes // 2
        return self._load(self.data.pieces, self._size) if small else None

    def _load(self, pieces: Sequence[Piece], rows: int) -> Batch:
        spec = self._spec._replace(pieces=pieces, shape=(rows, self._spec.shape[1]))
        return self.data.select(pieces).replicated().load(spec)

    @functools.cached_property
    def _order(self) -> Callable[[int], np.ndarray]:
        seed = self.seed
        size = self._size
        return functools.lru_cache(1)(lambda epoch: np.random.default_rng([*seed, epoch]).permutation(size))


def rows_of(pool: Batch, rows: Int[jax.Array, " rows"]) -> Batch:
    """One minibatch, from what `pooled` or `Stream.take` gives."""
    return jax.tree.map(lambda array: array[rows], pool)


def hold_out(data: Dataset, share: float, rng: np.random.Generator) -> tuple[Dataset, Dataset | None]:
    """Parts the data's pieces into those to train on and at most `share` of them to validate on.

    Whole sequences are held out where there are enough, since windows of one sequence resemble each other.
    Every process can read all the held-out frames.
    """
    lengths = data.sequences.lengths
    pieces = data.pieces
    whole = len(lengths) * share >= _FEWEST_SEQUENCES and not data.independent
    groups = np.fromiter((piece.sequence for piece in pieces), int) if whole else np.arange(len(pieces))
    sizes = np.bincount(groups, np.fromiter((piece.size - sum(piece.margins) for piece in pieces), float))
    order = rng.permutation(len(sizes))
    limit = min(share * sum(lengths), max(_HELD_OUT_FRAMES, sizes.min()))
    order = order[sizes[order] <= limit]
    held = np.isin(groups, order[np.cumsum(sizes[order]) <= limit])
    kept = data.select(_Subset(pieces, np.flatnonzero(~held)))
    left = data.select(list(_Subset(pieces, np.flatnonzero(held)))).replicated()
    fewest = _FEWEST_LABELS if data.conditional else 1
    if sum(_scored(left, piece.core) for piece in left.pieces) < fewest or not kept.total_weight:
        return data, None
    return kept, left


def _scored(data: Dataset, piece: Piece) -> int:
    """How many of the piece's frames count towards the objective."""
    known = data.frames(piece, "labels") >= 0 if data.conditional else ~np.isnan(data.frames(piece))
    if "weights" in data.covariates:
        known &= data.frames(piece, "weights") > 0
    return int(known.any(1).sum())
