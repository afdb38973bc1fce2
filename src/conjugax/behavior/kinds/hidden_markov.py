"""The kinds that are sticky hidden Markov models of a few principal components, fitted by EM from k-means."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, final

import numpy as np

from conjugax.behavior.features.kinematics import Blocks, aligned_pose, kinematics
from conjugax.behavior.features.projection import Reduction
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.kinds.base import AbstractProjected, Decoded, Training
from conjugax.behavior.kinds.stickiness import Advance, Round, Search, search_stickiness, sticky
from conjugax.behavior.series import pieces_of, thinned_rows
from conjugax.fitting import Fitted
from conjugax.fitting.fit import fit_prepared, with_usage
from conjugax.fitting.plan import Prepared
from conjugax.inference import EM
from conjugax.inference.loop import STAGE
from conjugax.models import ARHMM, HMM
from conjugax.models.base import AbstractModel
from conjugax.models.init.arrays import kmeans
from conjugax.models.switching.transitions import Sticky
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_CLUSTERED_STEPS = 20_000
# A larger study is searched on a sample of this size, in pieces, and only the last round reads it all.
_SEARCHED_STEPS = 300_000
_PIECE = 1000
_LAGS = 3
_ROUND = EM(iterations=5, tolerance=0)
_LAST_ROUND = EM(iterations=2, tolerance=0)


class AbstractHiddenMarkov(AbstractProjected):
    """A kind that is fitted by EM, whose result, unlike a sampler's, barely moves when the input is rounded.

    Attributes:
        jitter: The deviation of the noise added to the components while fitting. It acts as a floor on each
            state's variance: without it, states go to fine distinctions within stillness, and to the smoothed
            ramps between movements.
    """

    jitter: ClassVar[float]

    @abc.abstractmethod
    def model(self, states: int, transition: Sticky) -> AbstractModel:
        """The model to fit."""

    @abc.abstractmethod
    def emissions(self, means: np.ndarray, variances: np.ndarray) -> dict[str, np.ndarray]:
        """The first parameters, given the means and the variances (K, N) of clusters of the components."""

    def train(self, sequences: Sequence[AnyArray], training: Training, progress: Progress) -> Search[Fitted]:
        states, clock, seed, fitter = training
        steps = sum(map(len, sequences))

        def with_jitter(index: int) -> np.ndarray:
            noise = np.random.default_rng([seed, index]).normal(0, self.jitter, sequences[index].shape)
            return fitter.resources.store.keep(sequences[index][:] + noise)

        jittered = fitter.resources.map(with_jitter, range(len(sequences)))
        start = self._start(thinned_rows(jittered, _CLUSTERED_STEPS), states, np.random.default_rng(seed))

        def rounds(
            plain: Sequence[AnyArray], noisy: Sequence[AnyArray], method: EM
        ) -> tuple[Prepared, Advance[Fitted]]:
            """Prepares the sequences, for all the rounds that are run on them."""
            template = self.model(states, sticky(0))
            prepared = fitter.prepare(template, noisy)
            decoded = fitter.prepare_decoding(template, prepared, plain)
            seen = sum(map(len, plain))

            def advance(
                stickiness: float, previous: Fitted | None, progress: Progress
            ) -> tuple[Fitted, Round]:
                # Stickiness is a count of transitions, so a sample of the steps takes its share of it.
                model = self.model(states, sticky(stickiness * (seen / steps)))
                fitted = fit_prepared(
                    model,
                    prepared,
                    method,
                    init=previous or start,
                    checkpoint=fitter.checkpoint,
                    progress=progress,
                )
                median = fitter.median_bout(fitted, decoded) / clock.rate
                log_likelihood = fitted.log_likelihood(prepared.training).total / seen
                return fitted, Round(stickiness, median, log_likelihood)

            return prepared, advance

        progress(STAGE, 0, 1)
        if steps <= _SEARCHED_STEPS:
            prepared, advance = rounds(sequences, jittered, _ROUND)
            search = search_stickiness(advance, clock.bout, steps / states, progress)
        else:
            _, advance = rounds(_sample(sequences), _sample(jittered), _ROUND)
            search = search_stickiness(advance, clock.bout, steps / states, progress)
            prepared, advance = rounds(sequences, jittered, _LAST_ROUND)
            fitted, last = advance(search.rounds[search.chosen].stickiness, search.fit, progress)
            search = Search([*search.rounds, last], len(search.rounds), fitted, search.limit)
        return dataclasses.replace(search, fit=with_usage(search.fit, prepared))

    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        return list(map(Decoded, fitted.states(list(sequences)), sequences))

    def _start(self, sample: np.ndarray, states: int, random: np.random.Generator) -> dict[str, np.ndarray]:
        # The models' own initialisation merges states that are alike, but behaviour is a continuum to divide.
        members = np.eye(states)[kmeans(sample, states, random)]
        means = members.T @ sample / np.maximum(members.sum(0), 1)[:, None]
        variances = np.tile(np.var(sample - members @ means, 0), (states, 1))
        chain = {"initial": np.full(states, 1 / states), "transition": 0.9 * np.eye(states) + 0.1 / states}
        return chain | self.emissions(means, variances)


def _sample(sequences: Sequence[AnyArray]) -> list[AnyArray]:
    """Random pieces, always the same. Every nth one could be the start of each recording."""
    pieces = pieces_of(sequences, _PIECE)
    order = np.random.default_rng(0).permutation(len(pieces))
    count = 1 + np.searchsorted(np.cumsum([len(pieces[index]) for index in order]), _SEARCHED_STEPS)
    return [pieces[index] for index in sorted(order[:count])]


@final
class Kinematic(AbstractHiddenMarkov):
    description = "hidden Markov model of posture, travel and motion energy"
    min_keypoints = 1
    min_steps = 2
    steps_per_state = 40
    social = True
    # The weights decide along which features the continuum of behaviour is divided most finely.
    reductions: ClassVar = {
        "profile": Reduction(4, 1.8),
        "bend": Reduction(1, 0.3),
        "travel": Reduction(1, 0.75),
        "turn": Reduction(1, 0.6),
        "rise": Reduction(1, 0.4),
        "energy": Reduction(3, 1.3),
        "inner_energy": Reduction(2, 0.5),
        "sustained_energy": Reduction(1, 0.6),
        "lasting_energy": Reduction(1, 0.6),
        "lasting_profile": Reduction(2, 0.5),
        "distance": Reduction(1, 3.0),
        "approach": Reduction(1, 0.5),
        "facing": Reduction(2, 2.0),
        "sustained_nearness": Reduction(1, 1.5),
    }
    jitter = 0.25

    def features(self, stretch: Stretch) -> Blocks:
        return kinematics(stretch)

    def model(self, states: int, transition: Sticky) -> HMM:
        return HMM(states, transition=transition, emission="diagonal")

    def emissions(self, means: np.ndarray, variances: np.ndarray) -> dict[str, np.ndarray]:
        return {"means": means, "variances": variances}


@final
class Autoregressive(AbstractHiddenMarkov):
    description = "autoregressive hidden Markov model of the aligned animal"
    min_keypoints = 2
    min_steps = _LAGS + 1
    reductions: ClassVar = {"pose": Reduction(10, variance=0.9), "picture": Reduction(10, least=0.001)}
    jitter = 0.01

    def features(self, stretch: Stretch) -> Blocks:
        return aligned_pose(stretch)

    def model(self, states: int, transition: Sticky) -> ARHMM:
        return ARHMM(states, _LAGS, transition=transition)

    def emissions(self, means: np.ndarray, variances: np.ndarray) -> dict[str, np.ndarray]:
        """Autoregressions that ignore the past. The first update fits each to the frames of its cluster."""
        states, size = means.shape
        weights = np.zeros((states, _LAGS, size, size))
        return {"weights": weights, "biases": means, "covariances": variances[..., None] * np.eye(size)}
