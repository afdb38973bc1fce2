"""Bouts: the runs of one syllable. None crosses a gap or the end of a recording."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from conjugax.behavior.prepare.series import runs

NO_ANIMAL = -1


def bouts(syllables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The syllable, first frame and number of frames of each bout."""
    starts, lengths = runs(syllables)
    labelled = syllables[starts] != NO_ANIMAL
    return syllables[starts[labelled]], starts[labelled], lengths[labelled]


def transition_counts(recordings: Iterable[np.ndarray], num_syllables: int) -> np.ndarray:
    """How often a bout of one syllable directly follows one of another, as [from, to]."""
    counts = np.zeros((num_syllables, num_syllables), int)
    for syllables in recordings:
        before, after = syllables[:-1], syllables[1:]
        changes = (before != after) & (before != NO_ANIMAL) & (after != NO_ANIMAL)
        np.add.at(counts, (before[changes], after[changes]), 1)
    return counts


def tally(paths: Iterable[np.ndarray]) -> Counter[int]:
    """The number of bouts of each length."""
    return Counter(np.concatenate([bouts(path)[2] for path in paths]).tolist())


def median_steps(paths: Iterable[np.ndarray]) -> float:
    """The length of the median bout."""
    return smooth_median(tally(paths))


def smooth_median(counts: Counter[int]) -> float:
    """The median of whole numbers, each spread over ±½, so that it moves a little when they do."""
    below = np.cumsum(np.bincount(list(counts), list(counts.values())))
    middle = int(np.searchsorted(below, below[-1] / 2))
    return float(middle + 0.5 - (below[middle] - below[-1] / 2) / (below[middle] - below[middle - 1]))
