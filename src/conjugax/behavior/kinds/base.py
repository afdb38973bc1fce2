"""What a kind of syllable provides: a view of the track, and a model of that view."""

import abc
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from conjugax.behavior.features.clock import Clock
from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.kinds.fitter import Fitter
from conjugax.behavior.kinds.stickiness import Search
from conjugax.fitting import Fitted
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray


class Denoised(NamedTuple):
    """Keypoints (S, P, D), centre (S, D) and heading (S,) at a stretch's `frame_of`, in a `Track`'s units."""

    points: np.ndarray
    centre: np.ndarray
    heading: np.ndarray


class Decoded(NamedTuple):
    """The states (S,) of one stretch, and the values (S, N) that they describe."""

    states: np.ndarray
    latent: np.ndarray
    denoised: Denoised | None = None


class AbstractKind(abc.ABC):
    """One way to define syllables.

    Attributes:
        description: For the report.
        min_keypoints: The smallest skeleton that it can describe.
        min_steps: The shortest stretch that it can label.
        steps_per_state: The least data for each state. With less, a state learns its frames by heart.
        denoises: Whether it models the tracker's own output, and so needs `Track.measured` and
            `Track.confidence`, and cannot take video.
        social: Whether it can describe a partner.
    """

    description: ClassVar[str]
    min_keypoints: ClassVar[int]
    min_steps: ClassVar[int]
    steps_per_state: ClassVar[int] = 200
    denoises: ClassVar[bool] = False
    social: ClassVar[bool] = False

    def learn_projection(self, stretches: Iterable[Stretch]) -> Projection | None:
        """What `observe` must know of the study, if anything, from a sample of it. The run keeps it."""
        return None

    @abc.abstractmethod
    def observe(self, stretch: Stretch, projection: Projection | None) -> np.ndarray:
        """All that the model sees of each step, (S, ...). The other methods may be given any slice of it."""

    @abc.abstractmethod
    def train(
        self,
        sequences: Sequence[AnyArray],
        states: int,
        clock: Clock,
        seed: int,
        fitter: Fitter,
        progress: Progress,
    ) -> Search[Fitted]:
        """Fits a model whose median bout lasts `clock.bout`."""

    @abc.abstractmethod
    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        """A sequence gives the same result alone as among others, and after the model is saved and loaded."""

    def latent_size(self, fitted: Fitted) -> int:
        """The width of `Decoded.latent`."""
        return fitted.schema.features

    def score(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> float:
        """The log likelihood of a step, or a bound on it, in nats."""
        return fitted.log_likelihood(list(sequences)).per_frame
