"""Runs, gaps, quantiles and samples of time series in which NaN is missing.

Points (T, P, D) are worked on in Fortran order, with time as the contiguous axis. NumPy's inner loops then run
along thousands of frames, and not along three coordinates, which is several times as quick. Arithmetic keeps that
order, but indexing by frames loses it, so use `take_frames`. Any order gives the same results, up to rounding.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, ndimage

from conjugax.runtime.storage import AnyArray, row_view

# Medians and principal components hardly change with more data than this.
_TYPICAL_RECORDINGS = 32
_TYPICAL_FRAMES = 300_000
_BLOCK = 64  # frames that one row of a product smooths
_WIDE = 4  # A Gaussian with a smaller deviation, in frames, is quicker to apply directly.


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


def take_frames(values: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """`values[frames]`, for the numbers of frames (N,), in Fortran order."""
    return values.T.take(frames, -1).T


def interpolate(values: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`values` (N, ...) at the times `known`, taken linearly to the times `wanted`, and held at the ends."""
    place = np.interp(wanted, known, np.arange(len(known)))
    before = place.astype(int)
    after = np.minimum(before + 1, len(known) - 1)
    share = (place - before).reshape(-1, *[1] * (values.ndim - 1))
    start = take_frames(values, before)
    return start + share * (take_frames(values, after) - start)


def gaussian_mean(values: np.ndarray, deviation: float) -> np.ndarray:
    """`ndimage.gaussian_filter1d` along the frames of `values` (T, ...), which are reflected at their ends.

    A wide filter is applied to blocks of frames as a matrix product, which is several times as quick.
    """
    if deviation < _WIDE or len(values) < 8 * _BLOCK or not np.isfinite(values).all():
        return ndimage.gaussian_filter1d(values.T, deviation, mode="reflect").T
    band = _gaussian_band(deviation)
    radius = (len(band) - _BLOCK) // 2
    series = values.T.reshape(-1, len(values))
    padded = np.pad(series, [(0, 0), (radius, radius + -len(values) % _BLOCK)], "symmetric")
    smooth = np.empty_like(series)
    for row, each in enumerate(padded):
        windows = np.lib.stride_tricks.sliding_window_view(each, len(band))[::_BLOCK]
        smooth[row] = np.dot(windows, band).ravel()[: len(values)]
    return smooth.reshape(values.T.shape).T


@functools.lru_cache(16)
def _gaussian_band(deviation: float) -> np.ndarray:
    """The matrix that takes a block, with four deviations on either side, to its running mean."""
    radius = int(4 * deviation + 0.5)
    weights = np.exp(-((np.arange(-radius, radius + 1) / deviation) ** 2) / 2)
    return linalg.convolution_matrix(weights / weights.sum(), _BLOCK)


def bridge_gaps(points: np.ndarray, longest: int | None = None) -> np.ndarray:
    """Fills each keypoint's gaps in (T, P, D) linearly in time.

    With `longest`, fills only the gaps of at most that many frames that have a position on both sides.
    """
    filled = np.copy(points)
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
    ordered = np.moveaxis(np.sort(values, axis), axis, 0)  # NaN sorts last.
    rank = np.float64(share * (len(ordered) - 1))
    below = ordered[math.floor(rank)]
    found = np.asarray(below + rank % 1 * (ordered[math.ceil(rank)] - below))
    has_gaps = np.isnan(ordered[-1])
    if has_gaps.any():
        partial = ordered[:, has_gaps]
        ranks = share * np.maximum(np.sum(~np.isnan(partial), 0) - 1, 0)
        slices = np.arange(len(ranks))
        below = partial[np.floor(ranks).astype(int), slices]
        above = partial[np.ceil(ranks).astype(int), slices]
        found[has_gaps] = below + ranks % 1 * (above - below)
    return found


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


def sample_frames(values: np.ndarray, eligible: ArrayLike, most: int) -> np.ndarray:
    """At most `most` of the `eligible` (T,) frames, evenly spaced among them."""
    return take_frames(values, thinned(np.flatnonzero(eligible), most))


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
