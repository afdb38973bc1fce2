"""The linear models from which the `svae` kind starts. Both have the syllables of the default kind's halving."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its slow parts load on first use.

from conjugax.behavior.features.footage import LEADING, lasting_components, step_before
from conjugax.behavior.halving import divide, squared_distances
from conjugax.behavior.kinds.base import Training, search_sample
from conjugax.behavior.kinds.kinematic import Kinematic, even_transition, search_penalty
from conjugax.behavior.kinds.stickiness import Search
from conjugax.models import HMM, SLDS
from conjugax.models.parameters import Params
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_SMOOTHING = 1 / 8  # bouts
_REGRESSIONS = 5
_POOLED_STEPS = 200  # The weight of all the syllables' noise in each one's own.
_LEAST_VARIANCE = 1e-4
# A lasting measure changes so slowly that a state could claim one value of it. With this much noise, in units of the
# brief form, it counts only as far as the animals keep up an activity.
_LASTING_NOISE = 0.4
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
    """A switching LDS whose latent is the activity, and the picture's leading components a step before and now.

    The measures of activity are smoothed, so their past would predict them in any syllable. They are therefore given
    no dynamics, and a syllable keeps its own speed.
    """
    assert training.projection is not None
    deviations = training.projection.deviations
    pieces = [piece[:] for piece in search_sample(sequences)]
    frames = np.concatenate(pieces)
    edges = np.cumsum([len(piece) for piece in pieces])[:-1]
    leading = min(LEADING, training.projection.pictured)
    size = len(deviations) - training.projection.pictured + leading
    activity, before, now = np.split(np.arange(size), [size - 2 * leading, size - leading])

    smooth = np.concatenate([training.clock.average(piece[:, now], _SMOOTHING) for piece in pieces])
    path = _halved(np.hstack([frames[:, activity], smooth]), edges, training)

    count = training.states
    units = deviations[:size]
    latents = frames[:, :size] / units
    fresh = np.r_[activity, now]
    pictured = np.r_[before, now]
    past = np.concatenate([step_before(each[:, pictured]) for each in np.split(latents, edges)])
    floor = np.full(len(fresh), _LEAST_VARIANCE)
    floor[lasting_components(training.projection)] = _LASTING_NOISE**2
    for _ in range(_REGRESSIONS):
        regression = _switching_regression(latents[:, fresh], past, path, count, len(activity), floor)
        search = search_penalty(regression.evidence, edges, training.clock)
        path = search.fit

    weights = np.zeros((count, size, size))
    weights[:, fresh[:, None], pictured] = regression.weights
    weights[:, before, now] = 1
    biases = np.zeros((count, size))
    biases[:, fresh] = regression.biases
    covariances = np.tile(_LEAST_VARIANCE * np.eye(size), (count, 1, 1))
    covariances[:, fresh[:, None], fresh] = regression.covariances
    unexplained = np.diag(covariances.mean(0)) * units**2
    unexplained[before] = unexplained[now]
    params = {
        "initial": np.full(count, 1 / count),
        "transition": even_transition(count, search.rounds[search.chosen].stickiness),
        "start_mean": np.zeros(size),
        "start_covariance": np.cov(latents.T) + _LEAST_VARIANCE * np.eye(size),
        "dynamics_weights": weights,
        "dynamics_biases": biases,
        "dynamics_covariance": covariances,
        "readout_weights": np.eye(len(deviations), size) * units,
        "readout_variances": np.r_[_READOUT_NOISE * unexplained, deviations[size:] ** 2],
    }
    return SLDS(count, size), Search(search.rounds, search.chosen, params, search.limit)


def _halved(points: np.ndarray, edges: np.ndarray, training: Training) -> np.ndarray:
    """Each step's state, from the centres that halving finds."""
    distances = squared_distances(points, divide(points, training.states))
    variance = max(distances.min(1).mean() / points.shape[1], _LEAST_VARIANCE)
    return search_penalty(-distances / (2 * variance), edges, training.clock).fit


class _Regression(NamedTuple):
    """Each of K states' regression of N values on P others, and every step's log likelihood under each."""

    weights: np.ndarray  # (K, N, P)
    biases: np.ndarray  # (K, N)
    covariances: np.ndarray  # (K, N, N)
    evidence: np.ndarray  # (S, K)


def _switching_regression(
    values: np.ndarray, past: np.ndarray, path: np.ndarray, count: int, steady: int, floor: np.ndarray
) -> _Regression:
    """Fits each state to its steps on the `path`. The first `steady` values have a mean, and ignore the past.

    The `floor` (N,) is added to each state's variances.
    """
    size = values.shape[1]
    past = np.column_stack([past, np.ones(len(path))])
    solutions = np.zeros((count, past.shape[1], size))
    scatters = np.zeros((count, size, size))
    for state, solution in enumerate(solutions):
        given, own = past[path == state], values[path == state]
        gram = given.T @ given + np.eye(past.shape[1])
        solution[:, steady:] = np.linalg.solve(gram, given.T @ own[:, steady:])
        solution[-1, :steady] = own[:, :steady].sum(0) / max(len(own), 1)
        errors = own - given @ solution
        scatters[state] = errors.T @ errors
    steps = np.bincount(path, minlength=count)[:, None, None]
    covariances = (scatters + _POOLED_STEPS * scatters.sum(0) / len(path)) / (steps + _POOLED_STEPS)
    covariances += np.diag(floor)
    evidence = [
        scipy.stats.multivariate_normal(cov=covariance).logpdf(values - past @ solution)
        for solution, covariance in zip(solutions, covariances, strict=True)
    ]
    return _Regression(solutions[:, :-1].mT, solutions[:, -1], covariances, np.stack(evidence, 1))
