"""One pass over sequences that checks every cell and gathers what scaling and batching need."""

from typing import Literal, NamedTuple

import numpy as np

from conjugax.data.sequences import Sequences
from conjugax.errors import DataError

Support = Literal["real", "positive", "binary", "count", "category"]
_SAMPLE_CELLS = 2**22
_LARGEST = 1e100  # squares must stay finite

_RULES = {
    "positive": (lambda x: x > 0, "positive numbers"),
    "binary": (lambda x: (x == 0) | (x == 1), "0 or 1"),
    "count": (lambda x: (x >= 0) & (x == np.round(x)), "counts: whole numbers from 0"),
    "category": (lambda x: (x >= 0) & (x == np.round(x)), "categories: whole numbers from 0"),
}


class Survey(NamedTuple):
    """Column extremes and counts over all frames, and an even sample of frames with the step from each."""

    low: np.ndarray
    high: np.ndarray
    counts: np.ndarray  # observed cells in each column
    frames: int  # frames with at least one observed cell
    gaps: np.ndarray  # (sequences, 3): for each, the fields of `Gaps`
    sample: np.ndarray
    steps: np.ndarray


def survey(sequences: Sequences, support: Support = "real") -> Survey:
    width = sequences.width
    low, high, counts = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width, int)
    gaps = np.zeros((len(sequences.sources), 3), int)
    stride = max(1, sum(sequences.lengths) * width // _SAMPLE_CELLS)
    frames, sample, steps = 0, [], []
    for index, start, values in sequences.pieces():
        missing = np.isnan(values)
        _check(sequences, index, start, values, missing, support)
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        counts += len(values) - missing.sum(0)
        lacking = missing.sum(1)
        partial = lacking[(lacking > 0) & (lacking < width)]
        frames += int(np.sum(lacking < width))
        gaps[index, :2] += np.count_nonzero(lacking), len(partial)
        gaps[index, 2] = partial.max(initial=gaps[index, 2])
        sample.append(values[::stride].copy())
        steps.append(values[1::stride] - values[:-1:stride])
    return Survey(low, high, counts, frames, gaps, np.concatenate(sample), np.concatenate(steps))


def _check(
    sequences: Sequences, index: int, start: int, values: np.ndarray, missing: np.ndarray, support: Support
) -> None:
    rules = [(lambda x: np.abs(x) < _LARGEST, "finite numbers, with NaN for a missing one")]
    for allowed, wanted in rules + ([_RULES[support]] if support in _RULES else []):
        if (wrong := ~(allowed(values) | missing)).any():
            frame, column = np.argwhere(wrong)[0]
            place = sequences.place(index, start + frame, column)
            raise DataError(f"{place} is {values[frame, column]:g}, but the model takes {wanted}.")
