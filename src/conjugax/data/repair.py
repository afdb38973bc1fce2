"""Two things that wreck a Gaussian fit, and what is done about them in training data.

A gross outlier would take a state for itself, so it is treated as missing. A constant column would reward
whichever state holds the most frames with the smallest variance, so it is given a little noise.
"""

import dataclasses
import warnings

import numpy as np
import scipy.ndimage

from conjugax.data.sequences import Rows, Sequences, Source, length, numbers_of, read
from conjugax.data.survey import Survey
from conjugax.errors import ConjugaxWarning
from conjugax.runtime.messages import called

_TAIL = 0.02  # the share of a column, at each end, that lies outside its bulk
_TAIL_OF_ROWS = 0.005  # less, since no run of frames vouches for a rare cluster
_FENCE = 5.0  # in widths of the bulk
_LONGEST_GLITCH = 3  # a longer excursion may be a rare state
_FEWEST_CELLS = 30
_NOISE = 1e-3  # relative to the other columns' deviations


@dataclasses.dataclass(frozen=True)
class _Repaired:
    """A source as it is read after repair; the user's array is never written to."""

    source: Source
    blanks: np.ndarray  # (cells, 2): frame, column
    noise: np.ndarray  # (period, features)

    def __len__(self) -> int:
        return length(self.source)

    def __getitem__(self, rows: Rows) -> np.ndarray:
        frames = numbers_of(rows, len(self))
        values = read(self.source, rows) + self.noise[frames % len(self.noise)]
        here = self.blanks[np.isin(self.blanks[:, 0], frames)]
        values[np.searchsorted(frames, here[:, 0]), here[:, 1]] = np.nan
        return values


def set_aside_outliers(sequences: Sequences, found: Survey, independent: bool) -> Sequences:
    """Blanks brief excursions far beyond the bulk of their column, with a warning."""
    low, high = _fences(found, _TAIL_OF_ROWS if independent else _TAIL)
    if np.all((found.low >= low) & (found.high <= high)):
        return sequences
    blanks = [np.zeros((0, 2), int) for _ in sequences.sources]
    for index, start, values in sequences.pieces():
        beyond = (values < low) | (values > high)
        sustained = scipy.ndimage.binary_opening(beyond, np.ones((_LONGEST_GLITCH + 1, 1)))
        blanks[index] = np.concatenate(
            [blanks[index], np.argwhere(beyond & ~sustained) + np.array([start, 0])]
        )
    if not (count := sum(map(len, blanks))):
        return sequences
    index = next(index for index, cells in enumerate(blanks) if len(cells))
    warnings.warn(
        f"Set aside {count} gross outlier{'s' * (count > 1)} as missing while fitting, the first at "
        f"{sequences.place(index, *blanks[index][0])}. To fit such values too, use {called('keep_outliers')}.",
        ConjugaxWarning,
        stacklevel=4,
    )
    silent = np.zeros((1, sequences.width))
    sources = [
        _Repaired(source, cells, silent) for source, cells in zip(sequences.sources, blanks, strict=True)
    ]
    return dataclasses.replace(sequences, sources=tuple(sources))


def dither_constants(sequences: Sequences, found: Survey) -> Sequences:
    """Adds a fixed, faint noise to the columns that never change, with a warning."""
    constant = found.low == found.high
    if not constant.any():
        return sequences
    spread = (found.high - found.low)[~constant].min(initial=np.inf) if not constant.all() else 1.0
    deviation = np.maximum(_NOISE * spread, 1e-9 * np.abs(found.high)) * constant
    names = ", ".join(map(sequences.column, np.flatnonzero(constant).tolist()))
    warnings.warn(
        f"Column {names} never changes, so it says nothing about the states. "
        f"It is modelled with noise of deviation {deviation.max():.2g}; better, leave it out.",
        ConjugaxWarning,
        stacklevel=4,
    )
    period = min(4099, max(sequences.lengths))
    noise = np.random.default_rng(0).standard_normal((period, sequences.width)) * deviation
    sources = [_Repaired(source, np.zeros((0, 2), int), noise) for source in sequences.sources]
    return dataclasses.replace(sequences, sources=tuple(sources))


def _fences(found: Survey, share: float) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(found.sample, axis=0)  # NaN sorts last
    counts = np.sum(~np.isnan(ordered), axis=0)
    tail = np.minimum(np.ceil(share * counts).astype(int), (counts - 1) // 2).clip(0)
    low, high = np.take_along_axis(ordered, np.stack([tail, counts - 1 - tail]), axis=0)
    # A column that is nearly always the same has no bulk to measure by.
    judged = (high > low) & (counts >= _FEWEST_CELLS)
    margin = _FENCE * (high - low)
    return np.where(judged, low - margin, -np.inf), np.where(judged, high + margin, np.inf)
