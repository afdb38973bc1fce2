import itertools

import numpy as np
import pytest

from conjugax.behavior.decoding import bouts_of


@pytest.mark.parametrize("seed", range(20))
def test_of_the_best_paths_bouts_are_the_one_that_is_on_least(seed):
    log_odds = np.random.default_rng(seed).choice([-1.0, 0.0, 1.0], 10)
    paths = np.array(list(itertools.product([0, 1], repeat=10)))
    scores = paths @ log_odds - abs(np.diff(paths, prepend=0)).sum(1)
    best = paths[scores == scores.max()]
    np.testing.assert_array_equal(bouts_of(log_odds, 1), best[best.sum(1).argmin()])
