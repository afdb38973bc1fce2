"""Simulations of linear dynamics, and their joint Gaussian written out in full."""

import numpy as np
import scipy.linalg
import scipy.optimize
from scipy.stats import multivariate_normal


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def random_params(rng, states=(), latent=2, features=3, inputs=1):
    """Of an LDS or, with `states=(K,)`, all those of an SLDS but the transition's."""
    roots = rng.normal(size=(*states, latent, 2 * latent))
    return {
        "start_mean": rng.normal(size=latent),
        "start_covariance": np.cov(rng.normal(size=(latent, 3 * latent))),
        "dynamics_weights": 0.45 * rng.normal(size=(*states, latent, latent)),
        "dynamics_input_weights": rng.normal(size=(*states, latent, inputs)),
        "dynamics_biases": rng.normal(size=(*states, latent)),
        "dynamics_covariance": 0.2 * roots @ roots.mT,
        "readout_weights": rng.normal(size=(features, latent)),
        "readout_input_weights": rng.normal(size=(features, inputs)),
        "readout_biases": rng.normal(size=features),
        "readout_variances": rng.uniform(0.1, 0.5, features),
    }


def dense_frames(params, path, inputs):
    """The mean and covariance of all of an SLDS's cells, given its states."""
    size, frames = len(params["start_mean"]), len(path)
    recursion = np.eye(frames * size)
    for t in range(1, frames):
        recursion[t * size : (t + 1) * size, (t - 1) * size : t * size] = -params["dynamics_weights"][path[t]]
    drive = np.matvec(params["dynamics_input_weights"][path], inputs) + params["dynamics_biases"][path]
    drive[0] = params["start_mean"]
    shocks = scipy.linalg.block_diag(params["start_covariance"], *params["dynamics_covariance"][path[1:]])
    response = np.kron(np.eye(frames), params["readout_weights"]) @ np.linalg.inv(recursion)
    direct = inputs @ params["readout_input_weights"].T + params["readout_biases"]
    noise = np.diag(np.tile(params["readout_variances"], frames))
    return response @ drive.ravel() + direct.ravel(), response @ shocks @ response.T + noise


def condition(mean, covariance, y):
    """The log density of the cells that `y` has, and the expected value of every cell given them."""
    seen = ~np.isnan(y.ravel())
    if not seen.any():
        return 0.0, mean.reshape(y.shape)
    own, residual = covariance[np.ix_(seen, seen)], (y.ravel() - mean)[seen]
    expected = mean + covariance[:, seen] @ np.linalg.solve(own, residual)
    return multivariate_normal.logpdf(residual, cov=own), expected.reshape(y.shape)


def seen_through(latent, rng, noise, channels=8):
    """Noisy channels, each with its own units, that lack a tenth of their cells.

    The same cells are missing whatever `rng`, so that simulations of one length share compiled programs.
    """
    y = latent @ rng.normal(size=(2, channels)) + noise * rng.normal(size=(len(latent), channels))
    y = y * 10 ** rng.uniform(-2, 2, channels) + 100 * rng.normal(size=channels)
    return np.where(np.random.default_rng(0).random(y.shape) < 0.1, np.nan, y)


def rotations(seed, angles, frames=1000, noise=0.3):
    """A latent that turns by one of the angles a step, in bouts of 50 frames on average. Also its states."""
    rng = np.random.default_rng(seed)
    states = np.cumsum((rng.random(frames) < 0.02) * rng.integers(1, len(angles), frames)) % len(angles)
    latent = [rng.normal(size=2)]
    for state in states[1:]:
        latent.append(0.99 * rotation(angles[state]) @ latent[-1] + 0.1 * rng.normal(size=2))
    return seen_through(np.array(latent), rng, noise), states


def racetrack(seed, frames=1000):
    """Laps of a triangle, where the position alone decides which side is being run. Also those states."""
    rng = np.random.default_rng(seed)
    axes = np.array([rotation(2 * np.pi * side / 3) for side in range(3)])  # outwards, and along
    latent, states = [np.array([1.0, 0.0])], [0]
    for _ in range(1, frames):
        state = np.argmax(latent[-1] @ axes[:, :, 0].T)
        outwards, along = latent[-1] @ axes[state]
        latent.append(axes[state] @ (0.8 * outwards + 0.2, along + 0.2) + 0.02 * rng.normal(size=2))
        states.append(state)
    return seen_through(np.array(latent), rng, 0.05), np.array(states)


def accuracy(found, truth):
    """The share of frames that agree under the best renumbering."""
    overlap = np.zeros((max(found.max(), truth.max()) + 1,) * 2)
    np.add.at(overlap, (found, truth), 1)
    return overlap[scipy.optimize.linear_sum_assignment(overlap, maximize=True)].sum() / len(truth)


def assert_never_falls(history):
    assert len(history) > 2
    assert np.diff(history).min() > -1e-9 * np.abs(history).max()
