"""Runs, gaps, quantiles and samples of time series in which NaN is missing."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from conjugax.runtime.storage import AnyArray, row_view

# Medians and principal components hardly change with more data than this.
_TYPICAL_RECORDINGS = 32
_TYPICAL_FRAMES = 300_000


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the length of each run of equal values."""
    starts = np.flatnonzero(np.r_[len(values) > 0, values[1:] != values[:-1]])
    return starts, np.diff(starts, append=len(values))


def run_lengths(sequences: Iterable[np.ndarray]) -> Counter[int]:
    """The number of runs of each length."""
    return Counter(np.concatenate([runs(each)[1] for each in sequences]).tolist())


def smooth_median(counts: Counter[int]) -> float:
    """The median of whole numbers, each spread over ±½, so that it moves a little when they do."""
    below = np.cumsum(np.bincount(list(counts), list(counts.values())))
    middle = int(np.searchsorted(below, below[-1] / 2))
    return float(middle + 0.5 - (below[middle] - below[-1] / 2) / (below[middle] - below[middle - 1]))


def spans(mask: np.ndarray) -> list[slice]:
    """The stretches in which `mask` holds."""
    return [slice(start, start + length) for start, length in zip(*runs(mask), strict=True) if mask[start]]


def is_seen(points: np.ndarray) -> np.ndarray:
    """Which of the points (..., D) have a position."""
    return ~np.isnan(points[..., 0])


def interpolate(values: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`values` (N, ...) at the times `known`, taken linearly to the times `wanted`, and held at the ends."""
    place = np.interp(wanted, known, np.arange(len(known)))
    before = place.astype(int)
    after = np.minimum(before + 1, len(known) - 1)
    share = (place - before).reshape(-1, *[1] * (values.ndim - 1))
    return values[before] + share * (values[after] - values[before])


def bridge_gaps(points: np.ndarray, longest: int | None = None) -> np.ndarray:
    """Fills each keypoint's gaps in (T, P, D) linearly in time.

    With `longest`, fills only the gaps of at most that many frames that have a position on both sides.
    """
    filled = points.copy()
    for keypoint in np.flatnonzero(~is_seen(points).all(0)):
        seen = is_seen(points[:, keypoint])
        wanted = ~seen
        if longest is not None:
            starts, lengths = runs(seen)
            inner = (starts > 0) & (starts + lengths < len(seen))
            wanted &= np.repeat(inner & (lengths <= longest), lengths)
        if seen.any():
            filled[wanted, keypoint] = interpolate(
                points[seen, keypoint], np.flatnonzero(seen), np.flatnonzero(wanted)
            )
    return filled


def quantile(values: np.ndarray, share: float = 0.5, axis: int = 0) -> np.ndarray:
    """`np.nanquantile`, but vectorised over many short slices, and silent on empty ones."""
    if values.shape[axis] == 0:
        return np.full(np.delete(values.shape, axis), np.nan)
    ordered = np.sort(values, axis)  # NaN sorts last.
    rank = share * np.maximum(np.sum(~np.isnan(values), axis, keepdims=True) - 1, 0)
    below = np.take_along_axis(ordered, np.floor(rank).astype(int), axis)
    above = np.take_along_axis(ordered, np.ceil(rank).astype(int), axis)
    return np.squeeze(below + rank % 1 * (above - below), axis)


def pieces_of(sequences: Iterable[AnyArray], length: int) -> list[AnyArray]:
    """Cuts each sequence evenly, into pieces of about `length` rows."""
    pieces = []
    for each in sequences:
        count = max(1, round(len(each) / length))
        edges = [len(each) * number // count for number in range(count + 1)]
        pieces += [row_view(each, start, stop) for start, stop in itertools.pairwise(edges)]
    return pieces


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` evenly spaced rows."""
    return values[:: max(1, math.ceil(len(values) / most))]


def thinned_rows(sequences: Sequence[AnyArray], most: int) -> np.ndarray:
    """`thinned`, of all the sequences' rows, reading no others."""
    starts = np.cumsum([0, *map(len, sequences)])
    stride = max(1, math.ceil(starts[-1] / most))
    return np.concatenate(
        [each[-start % stride :: stride] for each, start in zip(sequences, starts, strict=False)]
    )


def typical(lengths: Sequence[int]) -> list[int]:
    """Which recordings stand for a study: 32 of them, and more if those are short. Empty ones never do.

    The choice is random but always the same. Every nth one could be the same animal of each pair.
    """
    order = np.random.default_rng(0).permutation(np.flatnonzero(lengths))
    count = 1 + np.searchsorted(np.cumsum(np.take(lengths, order)), _TYPICAL_FRAMES)
    return sorted(order[: max(_TYPICAL_RECORDINGS, int(count))].tolist())
