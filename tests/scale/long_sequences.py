"""Two models, and the errors of their posteriors against peers that smooth a whole sequence in float64."""

import hmmlearn.hmm
import numpy as np
import scipy.linalg

import conjugax as cx

TRANSITION, MEANS = np.array([[0.98, 0.02], [0.05, 0.95]]), np.array([[0.0], [1.0]])
STEP = 0.01  # the variance of a random walk's step; that of its noise is 1


def hmm(steps):
    """The model, float32 frames, and a function from its answers to their errors."""
    params = {
        "initial": [0.5, 0.5],
        "transition": TRANSITION,
        "means": MEANS,
        "covariances": np.ones((2, 1, 1)),
    }
    rng = np.random.default_rng(0)
    y = rng.standard_normal((steps, 1), np.float32) + rng.integers(
        2, size=(steps // 25, 1), dtype=np.int8
    ).repeat(25, 0)

    def errors(posterior, total):
        peer = hmmlearn.hmm.GaussianHMM(2, implementation="scaling")
        peer.n_features, peer.startprob_, peer.transmat_ = 1, np.full(2, 0.5), TRANSITION
        peer.means_, peer.covars_ = MEANS, np.ones((2, 1))
        expected, probabilities = peer.score_samples(y.astype(float))
        return np.abs(posterior.probabilities - probabilities).max(), abs(total - expected) / steps

    return cx.Fitted.from_params(cx.HMM(2), params), y, errors


def random_walk(steps):
    """Like `hmm`. The walk strays hundreds of deviations from zero, which is what float32 finds hard."""
    params = {"start_covariance": [[1.0]], "dynamics_weights": [[1.0]], "dynamics_covariance": [[STEP]]}
    params |= {"readout_weights": [[1.0]], "readout_variances": [1.0]}
    rng = np.random.default_rng(0)
    y = rng.standard_normal(steps, np.float32) + np.float32(np.cumsum(rng.normal(0, STEP**0.5, steps)))

    def errors(posterior, total):
        diagonal = np.r_[2 + 1 / STEP, np.full(steps - 2, 1 + 2 / STEP), 1 + 1 / STEP]
        pivots, _, mean, _ = scipy.linalg.lapack.dptsv(
            diagonal, np.full(steps - 1, -1 / STEP), y.astype(float)
        )
        squares = np.sum((y - mean) ** 2) + np.sum(np.diff(mean) ** 2) / STEP + mean[0] ** 2
        expected = (
            -(squares + np.log(pivots).sum() + (steps - 1) * np.log(STEP) + steps * np.log(2 * np.pi)) / 2
        )
        settled = np.abs(posterior.covariance[200:-200] - (1 + 4 / STEP) ** -0.5).max()
        return max(np.abs(posterior.mean[:, 0] - mean).max(), settled), abs(total - expected) / steps

    return cx.Fitted.from_params(cx.LDS(1), params), y, errors
