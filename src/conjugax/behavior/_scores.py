"""Agreement between syllables and other labels. In both, a negative number means no label."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from conjugax.errors import DataError


def confusion(syllables: np.ndarray, labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The number of frames [syllable, label]."""
    both = (syllables >= 0) & (labels >= 0)
    cells = np.ravel_multi_index((syllables[both], labels[both]), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def agreement(syllables: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> dict[str, float]:
    """How well syllables agree with an annotation, given one array of each for every recording.

    Returns:
        `nmi`: the mutual information of all frames, over the mean of the two entropies.
        `accuracy`: the mean recall of the labels, when each recording is predicted from the others. A
        syllable predicts the label of which it holds the largest share in those others.
    """
    if len(syllables) < 2 or [len(each) for each in syllables] != [len(each) for each in labels]:
        raise DataError("Scoring needs two or more recordings, each with as many labels as syllables.")
    shape = (np.concatenate(syllables).max(initial=0) + 1, np.concatenate(labels).max(initial=0) + 1)
    each = np.stack([confusion(*pair, shape) for pair in zip(syllables, labels, strict=True)])
    pooled = each.sum(0)
    totals = pooled.sum(0)
    if np.count_nonzero(totals) < 2:
        raise DataError("Scoring needs at least two different labels on frames that have a syllable.")

    hits = np.zeros(shape[1])
    for own in each:
        others = pooled - own
        guess = np.argmax(others / np.maximum(others.sum(0), 1), 1)
        # A syllable that the other recordings never show predicts nothing.
        hits += np.bincount(guess, own[np.arange(shape[0]), guess] * others.any(1), shape[1])
    entropies = stats.entropy(pooled.sum(1)) + stats.entropy(totals)
    return {
        "nmi": float(2 * (entropies - stats.entropy(pooled.ravel())) / entropies),
        "accuracy": float(np.mean(hits[totals > 0] / totals[totals > 0])),
    }
