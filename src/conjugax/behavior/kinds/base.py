"""What a kind of syllable provides: a view of the track, and a model of that view."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from conjugax.behavior.features.kinematics import Blocks
from conjugax.behavior.features.projection import Projection, Reduction, learn_projection
from conjugax.behavior.features.stretch import Clock, Stretch
from conjugax.behavior.kinds.stickiness import Search
from conjugax.behavior.resources import Fitter
from conjugax.behavior.series import pieces_of
from conjugax.fitting import Fitted
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

SEARCHED_STEPS = 300_000  # About four hours. A larger study is searched on a sample of this size.
_PIECE = 1000


class Denoised(NamedTuple):
    """Keypoints (S, P, D), centre (S, D) and heading (S,) at a stretch's `frame_of`, in a `Track`'s units.

    A keypoint that is NaN stays as the track has it.
    """

    points: np.ndarray
    centre: np.ndarray
    heading: np.ndarray


class Decoded(NamedTuple):
    """The states (S,) of one stretch, and the values (S, N) that they describe."""

    states: np.ndarray
    latent: np.ndarray
    denoised: Denoised | None = None


class Training(NamedTuple):
    """What to fit: the number of states and the clock, from which seed, with which resources, and to what."""

    states: int
    clock: Clock
    seed: int
    fitter: Fitter
    projection: Projection | None = None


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
        streams: Whether `decode` is the likeliest path of an HMM, so that a stream can decode its latest steps.
    """

    description: ClassVar[str]
    min_keypoints: ClassVar[int]
    min_steps: ClassVar[int]
    steps_per_state: ClassVar[int] = 200
    denoises: ClassVar[bool] = False
    social: ClassVar[bool] = False
    streams: ClassVar[bool] = False

    def learn_projection(self, stretches: Callable[[], Iterable[Stretch]]) -> Projection | None:
        """What `observe` must know of the study, if anything. Each call of `stretches` reads a sample of it."""
        return None

    @abc.abstractmethod
    def observe(self, stretch: Stretch, projection: Projection | None) -> np.ndarray:
        """All that the model sees of each step, (S, ...). The other methods may be given any slice of it."""

    @abc.abstractmethod
    def train(self, sequences: Sequence[AnyArray], training: Training, progress: Progress) -> Search[Fitted]:
        """Fits a model whose median bout lasts `training.clock.bout`."""

    @abc.abstractmethod
    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        """A sequence gives the same result alone as among others, and after the model is saved and loaded."""

    def latent_size(self, fitted: Fitted) -> int:
        """The width of `Decoded.latent`."""
        return fitted.schema.features

    def score(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> float:
        """The log likelihood of a step, or a bound on it."""
        return fitted.log_likelihood(list(sequences)).per_frame


class AbstractProjected(AbstractKind):
    """A kind whose model sees principal components. `reductions` says what to keep of each block of features."""

    reductions: ClassVar[Mapping[str, Reduction]]

    @abc.abstractmethod
    def features(self, stretch: Stretch) -> Blocks:
        """The blocks of features at each step."""

    def learn_projection(self, stretches: Callable[[], Iterable[Stretch]]) -> Projection:
        return learn_projection(map(self.features, stretches()), self.reductions)

    def observe(self, stretch: Stretch, projection: Projection | None) -> np.ndarray:
        # In float64, so that the rounding of one batch or another cannot tip a near tie between two paths.
        assert projection is not None
        return projection(self.features(stretch))


def search_sample(sequences: Sequence[AnyArray]) -> list[AnyArray]:
    """The sequences or, of a large study, random pieces of them. Their order does not matter.

    The choice is always the same. Every nth piece could be the start of each recording.
    """
    ordered = sorted(sequences, key=lambda each: (len(each), float(np.nansum(each[:1] ** 2))))
    if sum(map(len, ordered)) <= SEARCHED_STEPS:
        return ordered
    pieces = pieces_of(ordered, _PIECE)
    order = np.random.default_rng(0).permutation(len(pieces))
    count = 1 + np.searchsorted(np.cumsum([len(pieces[index]) for index in order]), SEARCHED_STEPS)
    return [pieces[index] for index in sorted(order[:count])]
