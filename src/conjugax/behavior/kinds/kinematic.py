"""The default kind: a sticky hidden Markov model whose states divide the continuum of movement.

Behaviour has few gaps at which to cut it, so a great many divisions fit it about equally well, and k-means or EM
picks among them by chance. Here the steps are halved, again and again, across the direction in which they vary most
(Boley 1998). That has no random start, and changes little when an animal is added or left out.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import final

import numpy as np

from conjugax.behavior.decoding import decoder
from conjugax.behavior.features.kinematics import kinematics
from conjugax.behavior.features.movement import learn_movement, movement
from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import Clock, Stretch
from conjugax.behavior.halving import divide, squared_distances
from conjugax.behavior.kinds.base import AbstractKind, Decoded, Training, search_sample
from conjugax.behavior.kinds.stickiness import Round, Search
from conjugax.behavior.series import run_lengths, runs, smooth_median
from conjugax.errors import DataError
from conjugax.fitting import Fitted
from conjugax.inference.loop import STAGE
from conjugax.models import HMM
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_LEAST_VARIANCE = 1e-4  # for a study in which each syllable is one repeated pose
_FEWEST_BOUTS = 5  # A syllable must recur.
# The penalty on a change of state is found by bisection, on a logarithmic scale between these, in nats.
_LEAST_PENALTY = 0.01
_MOST_PENALTY = 300.0
_BISECTIONS = 9
_WIDENING = 10


@final
class Kinematic(AbstractKind):
    description = "hidden Markov model of posture, travel and motion energy"
    min_keypoints = 1
    min_steps = 2
    steps_per_state = 40
    social = True
    streams = True

    def learn_projection(self, stretches: Callable[[], Iterable[Stretch]]) -> Projection:
        return learn_movement(stretches)

    def observe(self, stretch: Stretch, projection: Projection | None) -> np.ndarray:
        assert projection is not None
        if projection.norms is None:
            return projection(kinematics(stretch))
        return projection(movement(stretch, projection.norms))

    def train(self, sequences: Sequence[AnyArray], training: Training, progress: Progress) -> Search[Fitted]:
        progress(STAGE, 0, 2)
        pieces = [piece[:] for piece in search_sample(sequences)]
        steps = np.concatenate(pieces)
        edges = np.cumsum([len(piece) for piece in pieces])[:-1]
        whole = _best_known(steps)
        means = divide(whole, training.states)
        spread = np.mean(np.min(squared_distances(whole, means), 1)) / steps.shape[1]
        variance = max(float(spread), _LEAST_VARIANCE)
        progress(STAGE, 1, 2)

        while True:
            evidence = _log_densities(steps, means, np.full(means.shape, variance))
            search = search_penalty(evidence, edges, training.clock)
            in_phases = search.limit == 1 and search.rounds[search.chosen].median < training.clock.bout / 2
            if in_phases and variance < whole.var(0).mean():
                # A quick, exact rhythm outweighs any penalty whose odds a float can hold. Widening the states
                # has the same effect on the path as raising it. Bouts that are only somewhat short are left alone.
                variance *= _WIDENING
                continue
            bouts = np.bincount(search.fit[runs(search.fit)[0]], minlength=len(means))
            rare = [state for state in np.argsort(bouts, kind="stable")[:-2] if bouts[state] < _FEWEST_BOUTS]
            if not rare:
                break
            # Each that goes leaves its steps to its neighbours, so only the rarer half goes at once.
            means = np.delete(means, rare[: math.ceil(len(rare) / 2)], 0)
        progress(STAGE, 2, 2)

        count = len(means)
        params = {
            "initial": np.full(count, 1 / count),
            "transition": even_transition(count, search.rounds[search.chosen].stickiness),
            "means": means,
            "variances": np.full(means.shape, variance),
        }
        fitted = Fitted.from_params(HMM(count, emission="diagonal"), params)
        return Search(search.rounds, search.chosen, fitted, search.limit)

    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        return [Decoded(_infer(fitted, steps)[0], steps) for steps in sequences]

    def score(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> float:
        known = sum(int(np.count_nonzero(~np.isnan(steps).all(1))) for steps in sequences)
        if not known:
            raise DataError("Too few keypoints are tracked to score the syllables. Check the tracking.")
        return sum(_infer(fitted, steps)[1] for steps in sequences) / known


def _infer(fitted: Fitted, steps: np.ndarray) -> tuple[np.ndarray, float]:
    """`fitted.states` and `fitted.log_likelihood`, whose programs take longer to compile than a study to decode."""
    params = {name: np.asarray(each, float) for name, each in fitted.params.items()}
    decode = decoder(_log_densities(steps, params["means"], params["variances"]))
    with np.errstate(divide="ignore"):
        return decode(np.log(params["initial"]), np.log(params["transition"]))


def _log_densities(steps: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Of the known cells of each step (S, N) under each diagonal Gaussian (K, N), as (S, K)."""
    known = ~np.isnan(steps)
    values = np.where(known, steps, 0)
    log_normalizers = (means**2 / variances + np.log(2 * np.pi * variances)) / 2
    natural = np.hstack([means / variances, -0.5 / variances, -log_normalizers])
    return np.hstack([values, values**2, known]) @ natural.T


def _best_known(steps: np.ndarray) -> np.ndarray:
    """The better-known half of the steps at least, with the features' mean of 0 in any cell that is unknown.

    Steps that lack a feature would otherwise gather in a syllable of their own.
    """
    unknown = np.isnan(steps).sum(1)
    return np.nan_to_num(steps[unknown <= np.median(unknown)])


def search_penalty(evidence: np.ndarray, edges: np.ndarray, clock: Clock) -> Search[np.ndarray]:
    """The likeliest path whose median bout is nearest to the target.

    Args:
        evidence: The log likelihood of each step in each state, (S, K).
        edges: The steps at which a new piece of a recording starts.
        clock: Holds the target.
    """
    count = evidence.shape[1]
    rounds = []
    paths = []
    low, high = math.log(_LEAST_PENALTY), math.log(_MOST_PENALTY)
    decode = decoder(evidence)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        stickiness = math.expm1(math.exp(middle))
        path, log_likelihood = decode(
            np.full(count, -np.log(count)), np.log(even_transition(count, stickiness))
        )
        median = smooth_median(run_lengths(np.split(path, edges))) / clock.rate
        rounds.append(Round(stickiness, median, log_likelihood / len(path)))
        paths.append(path)
        if median < clock.bout:
            low = middle
        else:
            high = middle
    chosen = int(np.argmin([abs(math.log(each.median / clock.bout)) for each in rounds]))
    limit = int(high == math.log(_MOST_PENALTY)) - int(low == math.log(_LEAST_PENALTY))
    return Search(rounds, chosen, paths[chosen], limit)


def even_transition(count: int, stickiness: float) -> np.ndarray:
    """Staying is 1 + `stickiness` times as likely as any one change.

    All changes are alike, so the order of syllables that a study finds is the animals', and not the model's.
    """
    return (1 + stickiness * np.eye(count)) / (count + stickiness)
