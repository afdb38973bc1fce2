"""Fitting a kind's model to the features, at the stickiness that gives the wanted duration."""

import warnings
from collections.abc import Sequence

import numpy as np

from conjugax.behavior._bouts import bouts, smooth_median
from conjugax.behavior._clock import Clock
from conjugax.behavior._kinds import Kind
from conjugax.behavior._series import thinned
from conjugax.behavior._stickiness import Report, Round, Search, search_stickiness
from conjugax.errors import ConjugaxWarning
from conjugax.fitting import Fitted, fit
from conjugax.inference import EM
from conjugax.models.kmeans import kmeans
from conjugax.models.transitions import Sticky

_CLUSTERED_STEPS = 20_000
_ROUND = EM(iterations=5, tolerance=0)


def train(
    kind: Kind, features: Sequence[np.ndarray], states: int, clock: Clock, seed: int, progress: Report
) -> Search[Fitted]:
    """Runs EM from k-means.

    Unlike a sampler's path, that of EM barely moves when the input is rounded, as by a change of units. It all
    runs in float64, as labelling does, so that both use one compiled program.
    """
    random = np.random.default_rng(seed)
    jittered = [each + random.normal(0, kind.jitter, each.shape) for each in features]
    start = _start(kind, thinned(np.vstack(jittered), _CLUSTERED_STEPS), states, random)

    def advance(stickiness: float, previous: Fitted | None, report: Report) -> tuple[Fitted, Round]:
        transition = Sticky(stickiness=max(stickiness, 0), concentration=1 + max(-stickiness, 0))
        with warnings.catch_warnings(action="ignore", category=ConjugaxWarning):  # Spare states are allowed.
            fitted = fit(
                kind.model(states, transition),
                jittered,
                method=_ROUND,
                init=previous or start,
                keep_outliers=True,
                progress=report,
            )
        lengths = np.concatenate([bouts(path)[2] for path in fitted.states(features)])
        median = smooth_median(lengths) / clock.rate
        return fitted, Round(stickiness, median, fitted.log_likelihood(jittered).per_frame)

    progress(0, 1)
    return search_stickiness(advance, clock.bout, sum(map(len, features)) / states, progress)


def _start(kind: Kind, sample: np.ndarray, states: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    # The models' own initialisation merges states that are alike, but behaviour is a continuum to be divided.
    members = np.eye(states)[kmeans(sample, states, random)]
    means = members.T @ sample / np.maximum(members.sum(0), 1)[:, None]
    variances = np.tile(np.var(sample - members @ means, 0), (states, 1))
    chain = {"initial": np.full(states, 1 / states), "transition": 0.9 * np.eye(states) + 0.1 / states}
    return chain | kind.start(means, variances)
