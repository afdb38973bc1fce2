"""The rows of `speed` that are one EM iteration through `cx.fit`."""

import statistics
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import conjugax as cx
from benchmarks.cold_fit import dynamax_iteration
from benchmarks.timing import (
    Comparison,
    Cost,
    Work,
    peak_megabytes,
    timed,
)
from benchmarks.whole_jobs import gaussian_frames

FRAMES, FEATURES, LAGS = 100_000, 10, 3


def problem(states, frames, seed=0):
    """An AR-HMM and float32 frames from it. The chain is symmetric, so that its start makes no difference."""
    rng = np.random.default_rng(seed)
    weights = 0.06 * rng.standard_normal((states, LAGS, FEATURES, FEATURES))
    weights[:, 0] += 0.4 * np.eye(FEATURES)
    params = {
        "initial": np.full(states, 1 / states),
        "transition": 0.95 * np.eye(states) + 0.05 / states,
        "weights": weights,
        "biases": 0.3 * rng.standard_normal((states, FEATURES)),
        "covariances": np.tile(np.eye(FEATURES), (states, 1, 1)),
    }
    known = cx.Fitted.from_params(cx.ARHMM(states, LAGS), params)
    return known, known.sample(frames).astype(np.float32)


def iteration_seconds(known, y, rival, iterations=22, memory=None):
    """The median seconds of a whole fit's iterations, and of `rival()`. They take turns, so share the noise."""
    stamps = []

    def between(*_):
        stamps.append(time.perf_counter())
        jax.block_until_ready(rival())
        stamps.append(time.perf_counter())

    cx.fit(known.model, y, method=cx.EM(iterations, tolerance=0), init=known, memory=memory, progress=between)
    seconds = np.diff(stamps[3 : 2 * iterations])
    return statistics.median(seconds[::2]), statistics.median(seconds[1::2])


def side_by_side(weights):
    """From (K, lags, D, D) to (K, D, lags × D)."""
    return np.concatenate(weights.swapaxes(0, 1), -1)


def iteration_cost(known, y):
    """(the params after one iteration from `known`, cost). The first call and the memory are a whole such fit's."""

    def once():
        return cx.fit(known.model, y, method=cx.EM(1, tolerance=0), init=known).params

    start, params = time.perf_counter(), once()
    first, megabytes = time.perf_counter() - start, peak_megabytes(once)
    return params, Cost(iteration_seconds(known, y, lambda: None)[0], first, megabytes)


def regression_work(y, states, regressors):
    """Whitened residuals, and the upper triangle of each state's weighted sum of products."""
    size = regressors + y.shape[1]
    return Work(len(y) * states * size * (2 * y.shape[1] + size + 1), y.nbytes)


def mixture(states):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    y = gaussian_frames(states, FRAMES, FEATURES)
    shares, means, spread = (
        np.full(states, 1 / states),
        y[:: FRAMES // states],
        np.tile(np.eye(FEATURES), (states, 1, 1)),
    )
    known = cx.Fitted.from_params(
        cx.GMM(states), {"proportions": shares, "means": means, "covariances": spread}
    )
    params, ours = iteration_cost(known, y)

    def peer(iterations):
        start = {
            "weights_init": shares,
            "means_init": means,
            "precisions_init": spread,
            "init_params": "random",
        }
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return GaussianMixture(states, max_iter=iterations, tol=0, **start).fit(y).means_

    (theirs, short), (_, long) = timed(peer, 1, repeats=3), timed(peer, 11)
    np.testing.assert_allclose(params["means"], theirs, atol=5e-3)
    work = regression_work(y, states, 1)
    return Comparison(ours, {"scikit-learn": (long - short) / 10}, work)


def autoregression(states):
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    known, y = problem(states, FRAMES)
    ours, cost = iteration_cost(known, y)
    given = {name: jnp.asarray(array, jnp.float32) for name, array in known.params.items()}
    peer = LinearAutoregressiveHMM(known.model.num_states, FEATURES, LAGS)
    params, properties = peer.initialize(
        initial_probs=given["initial"],
        transition_matrix=given["transition"],
        emission_weights=jnp.asarray(side_by_side(given["weights"])),
        emission_biases=given["biases"],
        emission_covariances=given["covariances"],
    )
    step = dynamax_iteration(peer, params, properties)
    (updated, total), seconds = timed(
        step, params, jnp.asarray(y[None, LAGS:]), peer.compute_inputs(y)[None, LAGS:], budget=4
    )
    first_frames = known.log_likelihood(y[:LAGS]).total
    np.testing.assert_allclose(known.log_likelihood(y).total - first_frames, total, rtol=1e-4)
    # The prior is worth about one frame.
    np.testing.assert_allclose(side_by_side(ours["weights"]), updated.emissions.weights, atol=5e-3)
    work = regression_work(y, states, LAGS * FEATURES + 1)
    work = work._replace(operations=work.operations + 6 * FRAMES * states**2)
    return Comparison(cost, {"dynamax": seconds}, work)
