"""The kinds of syllable: each is a view of the track and a model of that view."""

import dataclasses
from collections.abc import Callable, Mapping

from conjugax.behavior._body import Body
from conjugax.behavior._clock import Clock
from conjugax.behavior._features import Blocks, aligned_pose, kinematics
from conjugax.behavior._series import spans
from conjugax.behavior._track import Track
from conjugax.errors import ModelError
from conjugax.inference import EM, Gibbs
from conjugax.models import ARHMM, HMM, Gaussian, Sticky, StickyHDP


@dataclasses.dataclass(frozen=True)
class Kind:
    """One way to define syllables.

    Attributes:
        description: For the report.
        features: Blocks of features for a stretch of a track.
        components: The most principal components to keep of each block.
        variance: The share of a block's variance beyond which no more are kept.
        model: The model, given its number of states and its stickiness.
        method: The inference for one round of the stickiness search.
        min_keypoints: The smallest skeleton that it can describe.
        min_steps: The shortest stretch that it can label.
    """

    description: str
    features: Callable[[Track, slice, Body, Clock], Blocks]
    components: Mapping[str, int]
    variance: float
    model: Callable[[int, float], HMM]
    method: EM | Gibbs
    min_keypoints: int
    min_steps: int

    def stretches(self, track: Track, body: Body, clock: Clock) -> list[tuple[slice, Blocks]]:
        """The frames and features of each stretch in which the animal is present for long enough."""
        return [
            (span, self.features(track, span, body, clock))
            for span in spans(track.present)
            if clock.step_of(span.stop - span.start, track.fps)[-1] + 1 >= self.min_steps
        ]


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
        model=lambda states, stickiness: HMM(
            states, transition=Sticky(stickiness=stickiness), emission=Gaussian(covariance="diagonal")
        ),
        method=EM(iterations=5, tolerance=0),
        min_keypoints=1,
        min_steps=2,
    ),
    "arhmm": Kind(
        "sticky HDP autoregressive hidden Markov model of aligned pose",
        aligned_pose,
        {"pose": 10},
        variance=0.9,
        model=lambda states, stickiness: ARHMM(states, 3, transition=StickyHDP(stickiness=stickiness)),
        method=Gibbs(iterations=8),
        min_keypoints=2,
        min_steps=4,
    ),
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise ModelError(f"There is no kind of syllable called {name!r}. Choose from {', '.join(KINDS)}.")
    return KINDS[name]
