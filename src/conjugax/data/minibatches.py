"""The minibatches of gradient methods: an endless stream that can be entered at any update."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Int

from conjugax.data.batch import Batch
from conjugax.data.batching import Layout, Piece
from conjugax.data.dataset import Dataset
from conjugax.data.windows import Among

_CELL_BYTES = 5  # a value, and whether it was observed
_LOAD_CELLS = 2**21  # data that cannot all stay loaded are loaded this much at a time
_HELD_OUT_FRAMES = 10_000
_FEWEST_SEQUENCES = 4  # fewer may all be unusual, and stop a fit at once
_FEWEST_LABELS = 20  # to validate on, where labels are what is scored


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """Minibatches of `rows` of the data's pieces. Each epoch holds every piece once, in an order set by `seed`."""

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
        return self._layout.shape[1] * self.data.schema.features

    @functools.cached_property
    def _layout(self) -> Layout:
        pieces = self.data.pieces
        time = max(piece.size for piece in pieces)
        windowed = any(any(piece.margins) for piece in pieces)
        return Layout(pieces, (len(pieces), time), self.data.gaps(pieces, time), windowed)

    @functools.cached_property
    def _pool(self) -> Batch | None:
        small = self._size * self._cells * _CELL_BYTES <= self.data.plan.resident_bytes // 2
        return self._load(self.data.pieces, self._size) if small else None

    def _load(self, pieces: Sequence[Piece], rows: int) -> Batch:
        layout = self._layout._replace(pieces=pieces, shape=(rows, self._layout.shape[1]))
        return self.data.select(pieces).at_hand().load(layout)

    @functools.cached_property
    def _order(self) -> Callable[[int], np.ndarray]:
        seed, size = self.seed, self._size
        return functools.lru_cache(1)(lambda epoch: np.random.default_rng([*seed, epoch]).permutation(size))


def rows_of(pool: Batch, rows: Int[jax.Array, " rows"]) -> Batch:
    return jax.tree.map(lambda array: array[rows], pool)


def hold_out(data: Dataset, share: float, rng: np.random.Generator) -> tuple[Dataset, Dataset | None]:
    """Parts the data's pieces into those to train on and at most `share` of them to validate on.

    Whole sequences are held out where there are enough, since windows of one sequence resemble each other.
    Every process has the held-out frames at hand.
    """
    lengths, pieces = data.sequences.lengths, data.pieces
    whole = len(lengths) * share >= _FEWEST_SEQUENCES and not data.independent
    groups = np.fromiter((piece.sequence for piece in pieces), int) if whole else np.arange(len(pieces))
    sizes = np.bincount(groups, np.fromiter((piece.size - sum(piece.margins) for piece in pieces), float))
    order = rng.permutation(len(sizes))
    limit = min(share * sum(lengths), max(_HELD_OUT_FRAMES, sizes.min()))
    order = order[sizes[order] <= limit]
    held = np.isin(groups, order[np.cumsum(sizes[order]) <= limit])
    kept = data.select(Among(pieces, np.flatnonzero(~held)))
    left = data.select(list(Among(pieces, np.flatnonzero(held)))).at_hand()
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
