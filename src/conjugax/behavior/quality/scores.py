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
    recalls = held_out_hits(each)[totals > 0] / totals[totals > 0]
    return {"nmi": shared_information(pooled), "accuracy": float(recalls.mean())}


def held_out_hits(each: np.ndarray) -> np.ndarray:
    """Each label's frames that the other recordings predict, from counts [recording, syllable, label]."""
    pooled = each.sum(0)
    hits = np.zeros(pooled.shape[1])
    for own in each:
        others = pooled - own
        guess = np.argmax(others / np.maximum(others.sum(0), 1), 1)
        # A syllable that the other recordings never show predicts nothing.
        hits += np.bincount(guess, own[np.arange(len(own)), guess] * others.any(1), len(hits))
    return hits


def shared_information(counts: np.ndarray) -> float:
    """The mutual information of a table of counts, over the mean of its two entropies."""
    entropies = stats.entropy(counts.sum(1)) + stats.entropy(counts.sum(0))
    return float(2 * (entropies - stats.entropy(counts.ravel())) / entropies) if entropies else 1.0


def mutual_information(a: np.ndarray, b: np.ndarray) -> float:
    """The normalised mutual information of two labellings: 0 if independent, 1 if they divide frames alike."""
    return shared_information(_counts(a, b))


def adjusted_rand(a: np.ndarray, b: np.ndarray) -> float:
    """The adjusted Rand index of two labellings: about 0 by chance, 1 if they divide the frames alike."""
    counts = _counts(a, b)
    # Python's integers, since the products of pair counts overflow 64 bits from about 100,000 frames.
    both, in_a, in_b, total = (
        int(np.sum(n * (n - 1) // 2)) for n in (counts, counts.sum(1), counts.sum(0), counts.sum())
    )
    room = total * (in_a + in_b) - 2 * in_a * in_b
    return 2 * (total * both - in_a * in_b) / room if room else 1.0


def _counts(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape != b.shape or not np.any((a >= 0) & (b >= 0)):
        raise DataError("Scoring needs two labellings of one length, and a frame that both label.")
    return confusion(a, b, (a.max() + 1, b.max() + 1))
