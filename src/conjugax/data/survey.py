"""One pass over sequences that checks every cell and gathers what scaling and batching need."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from conjugax.data.batch import Gaps
from conjugax.data.sequences import Sequences
from conjugax.errors import DataError
from conjugax.runtime import hosts
from conjugax.runtime.messages import called

Support = Literal["real", "positive", "binary", "unit", "count", "category"]
_SAMPLE_CELLS = 2**20
_SAMPLE_FRAMES = 2**8  # the fewest, however wide they are
_LARGEST = 1e100  # squares must stay finite

_RULES = {
    "positive": (lambda x: x > 0, "positive numbers"),
    "binary": (lambda x: (x == 0) | (x == 1), "0 or 1"),
    "unit": (lambda x: (x >= 0) & (x <= 1), "0 or 1, or grey values between them"),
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


def survey(sequences: Sequences, support: Support = "real", distributed: bool = False) -> Survey:
    """If `distributed`, every process gives its own sequences, and gets the survey of them all."""
    width = sequences.width
    low, high, counts = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width, int)
    gaps = np.zeros((len(sequences.sources), 3), int)
    total = int(hosts.total(sum(sequences.lengths))) if distributed else sum(sequences.lengths)
    stride = max(1, total // max(_SAMPLE_CELLS // width, _SAMPLE_FRAMES))
    frames, sample, steps = 0, [], []
    for index, start, values in sequences.pieces():
        missing = np.isnan(values)
        check_values(values, support, lambda t, d, i=index, s=start: sequences.place(i, s + t, d))
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        counts += len(values) - missing.sum(0)
        lacking = missing.sum(1)
        frames += int(np.sum(lacking < width))
        found = gaps_of(lacking, width)
        gaps[index] = *(gaps[index, :2] + found[:2]), max(gaps[index, 2], found.width)
        sample.append(values[::stride].copy())
        steps.append(values[1::stride] - values[:-1:stride])
    own = Survey(low, high, counts, frames, gaps, np.concatenate(sample), np.concatenate(steps))
    return merged(own) if distributed else own


def merged(own: Survey) -> Survey:
    """The survey of every process's sequences."""
    lows, highs, counts, frames, *rows = zip(*hosts.gather(own), strict=True)
    extremes = np.fmin.reduce(lows), np.fmax.reduce(highs)
    return Survey(*extremes, np.sum(counts, 0), sum(frames), *map(np.concatenate, rows))


def gaps_of(lacking: np.ndarray, width: int) -> Gaps:
    """From the number of cells that each frame lacks."""
    partial = lacking[(lacking > 0) & (lacking < width)]
    return Gaps(int(np.count_nonzero(lacking)), len(partial), int(partial.max(initial=0)))


def check_values(values: np.ndarray, support: Support, place: Callable[..., str]) -> None:
    """Refuses the first value outside the support. `place` describes a cell, given its index in `values`."""
    rules = [(lambda x: np.abs(x) < _LARGEST, "finite numbers, with NaN for a missing one")]
    missing = np.isnan(values)
    for allowed, wanted in rules + ([_RULES[support]] if support in _RULES else []):
        if (wrong := ~(allowed(values) | missing)).any():
            at = tuple(np.argwhere(wrong)[0])
            cure = "Correct it"
            if np.isfinite(values[at]) and support in ("binary", "unit"):
                cure += f", or fit with {called('observations')} real or count"
            elif np.isfinite(values[at]):
                cure += f", or fit a model of other {called('observations')}"
            raise DataError(f"{place(*at)} is {values[at]:g}, but the model takes {wanted}. {cure}.")
