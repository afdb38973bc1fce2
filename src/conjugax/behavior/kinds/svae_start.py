"""The linear models from which the `svae` kind starts. Both have the syllables of the default kind's halving."""

from collections.abc import Sequence

import numpy as np
import scipy  # Its slow parts load on first use.

from conjugax.behavior.halving import divide, squared_distances
from conjugax.behavior.kinds.base import Training, search_sample
from conjugax.behavior.kinds.kinematic import Kinematic, even_transition, search_penalty
from conjugax.behavior.kinds.stickiness import Search
from conjugax.models import HMM, SLDS
from conjugax.models.parameters import Params
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_HALVED_COMPONENTS = 6
_SMOOTHING = 1 / 8  # bouts
_LATENT_COMPONENTS = 10  # The rest are mostly harmonics of these, which the decoder's network makes.
_REGRESSIONS = 3
_POOLED_STEPS = 200  # The weight of all the syllables' noise in each one's own.
_LEAST_VARIANCE = 1e-4
_READOUT_NOISE = 0.1  # of what the syllables leave unexplained


def posture_start(
    sequences: Sequence[AnyArray], training: Training, progress: Progress
) -> tuple[HMM, Search[Params]]:
    """The default kind's hidden Markov model, with a little of its noise moved to a readout."""
    search = Kinematic().train(sequences, training, progress)
    params = dict(search.fit.params)
    count, size = params["means"].shape
    variances = params.pop("variances")
    params["covariances"] = (1 - _READOUT_NOISE) * variances[..., None] * np.eye(size)
    params["readout_weights"] = np.eye(size)
    params["readout_variances"] = _READOUT_NOISE * variances[0]
    return HMM(count), Search(search.rounds, search.chosen, params, search.limit)


def footage_start(
    sequences: Sequence[AnyArray], training: Training, progress: Progress
) -> tuple[SLDS, Search[Params]]:
    """A switching LDS whose latent is the body's motion, and then the leading components of the picture.

    The motion is smoothed, so its past would predict it in any syllable. It is therefore given no dynamics, and a
    syllable keeps its own speed.
    """
    assert training.projection is not None
    pieces = [piece[:] for piece in search_sample(sequences)]
    frames = np.concatenate(pieces)
    edges = np.cumsum([len(piece) for piece in pieces])[:-1]
    columns = frames.shape[1]
    moving = columns - training.projection.pictured
    size = min(moving + _LATENT_COMPONENTS, columns)

    pictures = (piece[:, moving : moving + _HALVED_COMPONENTS] for piece in pieces)
    smooth = np.concatenate([training.clock.average(each, _SMOOTHING) for each in pictures])
    path = _halved(np.hstack([frames[:, :moving], smooth]), edges, training)

    count = training.states
    units = training.projection.deviations[:size]
    latents = frames[:, :size] / units
    before = np.concatenate([np.vstack([each[:1], each[:-1]]) for each in np.split(latents, edges)])
    for _ in range(_REGRESSIONS):
        dynamics, evidence = _switching_regression(latents, before, path, count, moving)
        search = search_penalty(evidence, edges, training.clock)
        path = search.fit

    unexplained = np.diag(dynamics["dynamics_covariance"].mean(0)) * units**2
    params = {
        **dynamics,
        "initial": np.full(count, 1 / count),
        "transition": even_transition(count, search.rounds[search.chosen].stickiness),
        "start_mean": np.zeros(size),
        "start_covariance": np.eye(size),
        "readout_weights": np.eye(columns, size) * units,
        "readout_variances": np.r_[_READOUT_NOISE * unexplained, training.projection.deviations[size:] ** 2],
    }
    return SLDS(count, size), Search(search.rounds, search.chosen, params, search.limit)


def _halved(points: np.ndarray, edges: np.ndarray, training: Training) -> np.ndarray:
    """Each step's state, from the centres that halving finds."""
    distances = squared_distances(points, divide(points, training.states))
    variance = max(distances.min(1).mean() / points.shape[1], _LEAST_VARIANCE)
    return search_penalty(-distances / (2 * variance), edges, training.clock).fit


def _switching_regression(
    latents: np.ndarray, before: np.ndarray, path: np.ndarray, count: int, moving: int
) -> tuple[Params, np.ndarray]:
    """The dynamics of each state on the `path`, and every step's log likelihood (S, K) under each.

    The first `moving` latents neither depend on the step before, nor affect the next.
    """
    size = latents.shape[1]
    past = np.column_stack([before[:, moving:], np.ones(len(path))])
    weights = np.zeros((count, size, size))
    biases = np.zeros((count, size))
    scatters = np.zeros((count, size, size))
    for state in range(count):
        own = path == state
        solution = np.linalg.solve(
            past[own].T @ past[own] + np.eye(past.shape[1]), past[own].T @ latents[own]
        )
        weights[state, moving:, moving:] = solution[:-1, moving:].T
        biases[state, moving:] = solution[-1, moving:]
        biases[state, :moving] = latents[own, :moving].sum(0) / max(own.sum(), 1)
        errors = latents[own] - before[own] @ weights[state].T - biases[state]
        scatters[state] = errors.T @ errors
    steps = np.bincount(path, minlength=count)[:, None, None]
    covariances = (scatters + _POOLED_STEPS * scatters.sum(0) / len(path)) / (steps + _POOLED_STEPS)
    covariances += _LEAST_VARIANCE * np.eye(size)
    evidence = [
        scipy.stats.multivariate_normal(bias, covariance).logpdf(latents - before @ weight.T)
        for weight, bias, covariance in zip(weights, biases, covariances, strict=True)
    ]
    dynamics = {"dynamics_weights": weights, "dynamics_biases": biases, "dynamics_covariance": covariances}
    return dynamics, np.stack(evidence, 1)
