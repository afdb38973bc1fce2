"""The kinds of syllable: each is a view of the track and a model of that view."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from conjugax.behavior._body import Body
from conjugax.behavior._clock import Clock
from conjugax.behavior._features import Blocks, aligned_pose, kinematics
from conjugax.behavior._series import spans
from conjugax.behavior._track import Track
from conjugax.errors import ModelError
from conjugax.models import ARHMM, HMM
from conjugax.models.model import AbstractModel
from conjugax.models.transitions import Sticky

_LAGS = 3


@dataclasses.dataclass(frozen=True)
class Kind:
    """One way to define syllables.

    Attributes:
        description: For the report.
        features: Blocks of features for a stretch of a track.
        components: The most principal components to keep of each block.
        variance: The share of a block's variance beyond which no more are kept.
        jitter: The deviation of the noise added to the components while fitting. It acts as a floor on each
            state's variance: without it, states go to fine distinctions within stillness, and to the smoothed
            ramps between movements.
        start: The first parameters, given the means and the variances (K, N) of clusters of the components.
        model: The model, given its number of states and its transitions.
        min_keypoints: The smallest skeleton that it can describe.
        min_steps: The shortest stretch that it can label.
    """

    description: str
    features: Callable[[Track, slice, Body, Clock], Blocks]
    components: Mapping[str, int]
    variance: float
    jitter: float
    start: Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]
    model: Callable[[int, Sticky], AbstractModel]
    min_keypoints: int
    min_steps: int

    def stretches(self, track: Track, body: Body, clock: Clock) -> list[tuple[slice, Blocks]]:
        """The frames and features of each stretch in which the animal is present for long enough."""
        return [
            (span, self.features(track, span, body, clock))
            for span in spans(track.present)
            if clock.step_of(span.stop - span.start, track.fps)[-1] + 1 >= self.min_steps
        ]


def _memoryless(means: np.ndarray, variances: np.ndarray) -> dict[str, np.ndarray]:
    """Autoregressions that ignore the past. The first update fits each to the frames of its cluster."""
    states, size = means.shape
    weights = np.zeros((states, _LAGS, size, size))
    return {"weights": weights, "biases": means, "covariances": variances[..., None] * np.eye(size)}


KINDS = {
    "kinematic": Kind(
        "sticky hidden Markov model of posture, travel and motion energy",
        kinematics,
        {
            "profile": 4,
            "bend": 1,
            "travel": 1,
            "turn": 1,
            "energy": 3,
            "inner_energy": 2,
            "sustained_energy": 1,
        },
        variance=1.0,
        jitter=0.3,
        start=lambda means, variances: {"means": means, "variances": variances},
        model=lambda states, transition: HMM(states, transition=transition, emission="diagonal"),
        min_keypoints=1,
        min_steps=2,
    ),
    "arhmm": Kind(
        "sticky autoregressive hidden Markov model of aligned pose",
        aligned_pose,
        {"pose": 10},
        variance=0.9,
        jitter=0.01,
        start=_memoryless,
        model=lambda states, transition: ARHMM(states, _LAGS, transition=transition),
        min_keypoints=2,
        min_steps=_LAGS + 1,
    ),
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise ModelError(f"There is no kind of syllable called {name!r}. Choose from {', '.join(KINDS)}.")
    return KINDS[name]
