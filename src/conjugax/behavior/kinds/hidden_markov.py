"""The kinds that are sticky hidden Markov models of a few principal components, fitted by EM from k-means."""

import abc
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, final

import numpy as np

from conjugax.behavior.features.clock import Clock
from conjugax.behavior.features.kinematics import Blocks, aligned_pose, kinematics
from conjugax.behavior.features.projection import Projection, Reduction, learn_projection
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.kinds.base import AbstractKind, Decoded
from conjugax.behavior.kinds.fitter import Fitter
from conjugax.behavior.kinds.stickiness import Advance, Round, Search, search_stickiness, sticky
from conjugax.behavior.prepare.series import pieces_of, thinned_rows
from conjugax.fitting import Fitted
from conjugax.fitting.fit import fit_prepared, with_usage
from conjugax.fitting.plan import Prepared
from conjugax.inference import EM
from conjugax.inference.loop import STAGE
from conjugax.models import ARHMM, HMM
from conjugax.models.base import AbstractModel
from conjugax.models.init.arrays import kmeans
from conjugax.models.switching.transitions import Sticky
from conjugax.runtime import hosts
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_CLUSTERED_STEPS = 20_000
# A larger study is searched on a sample of this size, in pieces, and only the last round reads it all.
_SEARCHED_STEPS, _PIECE = 300_000, 1000
_LAGS = 3
_ROUND, _LAST_ROUND = EM(iterations=5, tolerance=0), EM(iterations=2, tolerance=0)


class AbstractHiddenMarkov(AbstractKind):
    """Unlike a sampler's path, that of EM barely moves when the input is rounded, as by a change of units.

    Attributes:
        reductions: What to keep of each block of features.
        jitter: The deviation of the noise added to the components while fitting. It acts as a floor on each
            state's variance: without it, states go to fine distinctions within stillness, and to the smoothed
            ramps between movements.
    """

    reductions: ClassVar[Mapping[str, Reduction]]
    jitter: ClassVar[float]

    @abc.abstractmethod
    def features(self, stretch: Stretch) -> Blocks: ...

    @abc.abstractmethod
    def model(self, states: int, transition: Sticky) -> AbstractModel: ...

    @abc.abstractmethod
    def emissions(self, means: np.ndarray, variances: np.ndarray) -> dict[str, np.ndarray]:
        """The first parameters, given the means and the variances (K, N) of clusters of the components."""

    def learn_projection(self, stretches: Iterable[Stretch]) -> Projection:
        return learn_projection(map(self.features, stretches), self.reductions)

    def observe(self, stretch: Stretch, projection: Projection | None) -> np.ndarray:
        # In float64, so that the rounding of one batch or another cannot tip a near tie between two paths.
        assert projection is not None
        return projection(self.features(stretch))

    def train(
        self,
        sequences: Sequence[AnyArray],
        states: int,
        clock: Clock,
        seed: int,
        fitter: Fitter,
        progress: Progress,
    ) -> Search[Fitted]:
        steps = sum(map(len, sequences))

        def with_jitter(index: int) -> np.ndarray:
            noise = np.random.default_rng([seed, index]).normal(0, self.jitter, sequences[index].shape)
            return fitter.store.keep(sequences[index][:] + noise)

        jittered = hosts.map_all(with_jitter, range(len(sequences)))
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
                return fitted, Round(
                    stickiness, median, fitted.log_likelihood(prepared.training).total / seen
                )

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
    description = "sticky hidden Markov model of posture, travel and motion energy"
    min_keypoints, min_steps, steps_per_state, social = 1, 2, 40, True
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
    description = "sticky autoregressive hidden Markov model of the aligned animal"
    min_keypoints, min_steps = 2, _LAGS + 1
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
