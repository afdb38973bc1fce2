"""Runs, gaps and quantiles of time series in which NaN is missing."""

from collections.abc import Iterable

import numpy as np


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the length of each run of equal values."""
    starts = np.flatnonzero(np.r_[len(values) > 0, values[1:] != values[:-1]])
    return starts, np.diff(starts, append=len(values))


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
    for keypoint, seen in enumerate(is_seen(points).T):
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


def pieces_of(sequences: Iterable[np.ndarray], length: int) -> list[np.ndarray]:
    """Cuts each sequence evenly, into pieces of about `length` rows."""
    return [piece for each in sequences for piece in np.array_split(each, max(1, round(len(each) / length)))]


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` evenly spaced rows."""
    return values[:: max(1, -(-len(values) // most))]
