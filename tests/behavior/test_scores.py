"""Scores and bout statistics, against scikit-learn and plain loops."""

import collections
import itertools
import statistics
from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

from conjugax.behavior import agreement
from conjugax.behavior.measures.bouts import bouts, transition_counts
from conjugax.behavior.series import smooth_median
from conjugax.errors import DataError


@pytest.mark.parametrize("seed", range(5))
def test_agreement_matches_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels = random.choice([-1, 0, 1, 2], (4, 300), p=[0.2, 0.6, 0.15, 0.05])
    syllables = np.where(random.random((4, 300)) < 0.5, 2 * labels + 1, random.integers(-1, 7, (4, 300)))
    syllables[0, :20] = 7  # No other recording has it.
    both = (labels >= 0) & (syllables >= 0)
    guesses = np.full_like(labels, 99)
    for left_out, syllable in itertools.product(range(4), range(8)):
        others = both & (np.arange(4) != left_out)[:, None]
        shares = [np.mean(syllables[others & (labels == label)] == syllable) for label in range(3)]
        if any(shares):
            guesses[left_out, syllables[left_out] == syllable] = np.argmax(shares)

    assert agreement(list(syllables), list(labels)) == pytest.approx(
        {
            "nmi": metrics.normalized_mutual_info_score(labels[both], syllables[both]),
            "accuracy": metrics.recall_score(labels[both], guesses[both], labels=[0, 1, 2], average="macro"),
        }
    )


@pytest.mark.parametrize("labels", [[np.arange(3), np.arange(4)], [np.zeros(3, int)] * 2, [np.arange(3)]])
def test_agreement_refuses_what_it_cannot_score(labels):
    with pytest.raises(DataError, match="Scoring needs"):
        agreement([np.arange(3)] * len(labels), labels)


@pytest.mark.parametrize("seed", range(5))
def test_bouts_and_transitions_stop_at_gaps_and_ends(seed):
    recordings = list(np.random.default_rng(seed).integers(-1, 3, (3, 50)))
    expected = collections.Counter()
    for syllables in recordings:
        groups = [(key, len(list(frames))) for key, frames in itertools.groupby(syllables)]
        syllable, start, length = bouts(syllables)
        assert list(zip(syllable, length, strict=True)) == [group for group in groups if group[0] >= 0]
        np.testing.assert_array_equal(syllables[start], syllable)
        expected.update(itertools.pairwise(key for key, _ in groups))
    assert transition_counts(recordings, 3).tolist() == [[expected[i, j] for j in range(3)] for i in range(3)]


def test_smooth_median_is_the_median_of_grouped_data():
    lengths = np.random.default_rng(0).geometric(0.1, 501)
    assert smooth_median(Counter(lengths.tolist())) == pytest.approx(
        statistics.median_grouped(lengths.tolist())
    )
