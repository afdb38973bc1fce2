import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from conjugax.models.init.arrays import (
    fill_forward,
    impose_labels,
    kmeans,
    principal_axes,
    whitener,
    with_fixed_signs,
)

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(200, 5)) @ RANDOM.normal(size=(5, 5))


@pytest.mark.parametrize("count", [None, 2, 9])
def test_principal_axes_agree_with_scikit_learn(count):
    peer = PCA(min(count or 5, 5)).fit(ROWS)
    variances, axes = principal_axes(np.cov(ROWS.T), count)
    np.testing.assert_allclose(variances, peer.explained_variance_)
    np.testing.assert_allclose(with_fixed_signs(axes), with_fixed_signs(peer.components_.T), atol=1e-9)


def test_whitened_columns_are_uncorrelated_and_collinear_ones_stay_bounded():
    white = ROWS @ whitener(ROWS, ridge=1e-12)
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(5), atol=1e-6)
    twice = np.hstack([ROWS, ROWS])
    assert np.sum((twice @ whitener(twice, ridge=1e-9)) ** 2) / len(twice) == pytest.approx(5, abs=1e-3)


def test_kmeans_finds_clusters_that_lie_apart():
    truth = np.arange(300) % 6
    points = 10 * np.eye(6)[truth] + np.random.default_rng(1).normal(size=(300, 6))
    assert adjusted_rand_score(truth, kmeans(points, 6, np.random.default_rng(2))) == 1


def test_known_labels_renumber_the_guess_and_overrule_it():
    guess, known = np.array([0, 0, 0, 0, 1, 1, 2, 2]), np.array([2, 2, 1, -1, 0, -1, 1, 1])
    assert impose_labels(guess, known, 3).tolist() == [2, 2, 1, 2, 0, 0, 1, 1]


def test_a_gap_takes_the_last_value_or_else_the_first():
    frames = np.array([[np.nan, 1, np.nan], [2, np.nan, np.nan], [np.nan, 3, np.nan]])
    assert fill_forward(frames).tolist() == [[2, 1, 0], [2, 1, 0], [2, 3, 0]]
