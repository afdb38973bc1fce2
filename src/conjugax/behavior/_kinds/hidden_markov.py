"""The kinds that are sticky hidden Markov models of a few principal components, fitted by EM from k-means."""

import abc
import functools
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, final

import numpy as np

from conjugax.behavior._bouts import smooth_median, tally
from conjugax.behavior._clock import Clock
from conjugax.behavior._features import Blocks, aligned_pose, kinematics
from conjugax.behavior._fitter import Fitter
from conjugax.behavior._kinds.base import AbstractKind, Decoded
from conjugax.behavior._progress import Report
from conjugax.behavior._projection import Projection, Reduction, learn_projection
from conjugax.behavior._series import pieces_of, thinned_rows
from conjugax.behavior._stickiness import Round, Search, search_stickiness, sticky
from conjugax.behavior._stretch import Stretch
from conjugax.behavior.budget import map_groups
from conjugax.errors import ConjugaxWarning
from conjugax.fitting import Fitted
from conjugax.inference import EM
from conjugax.models import ARHMM, HMM
from conjugax.models.base import AbstractModel
from conjugax.models.init.arrays import kmeans
from conjugax.models.switching.transitions import Sticky
from conjugax.runtime import hosts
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
        progress: Report,
    ) -> Search[Fitted]:
        steps = sum(map(len, sequences))

        def with_jitter(index: int) -> np.ndarray:
            noise = np.random.default_rng([seed, index]).normal(0, self.jitter, sequences[index].shape)
            return fitter.store.keep(sequences[index][:] + noise)

        jittered = hosts.map_all(with_jitter, range(len(sequences)))
        start = self._start(thinned_rows(jittered, _CLUSTERED_STEPS), states, np.random.default_rng(seed))

        def advance(
            method: EM,
            plain: Sequence[AnyArray],
            noisy: Sequence[AnyArray],
            stickiness: float,
            previous: Fitted | None,
            report: Report,
        ) -> tuple[Fitted, Round]:
            lengths = list(map(len, plain))
            # Stickiness is a count of transitions, so a sample of the steps takes its share of it.
            model, init = self.model(states, sticky(stickiness * (sum(lengths) / steps))), previous or start
            with warnings.catch_warnings(action="ignore", category=ConjugaxWarning):  # States may be spare.
                fitted = fitter(model, noisy, method=method, init=init, keep_outliers=True, progress=report)

            def assess(group: Sequence[int]) -> tuple[Counter[int], float]:
                paths = fitted.states([plain[index][:] for index in group])
                return tally(paths), fitted.log_likelihood([noisy[index][:] for index in group]).total

            tallies, totals = zip(
                *map_groups(assess, range(len(lengths)), lengths, fitter.memory), strict=True
            )
            median = smooth_median(sum(tallies, Counter())) / clock.rate
            return fitted, Round(stickiness, median, sum(totals) / sum(lengths))

        progress(0, 1)
        if steps <= _SEARCHED_STEPS:
            on_all = functools.partial(advance, _ROUND, sequences, jittered)
            return search_stickiness(on_all, clock.bout, steps / states, progress)
        on_sample = functools.partial(advance, _ROUND, _sample(sequences), _sample(jittered))
        search = search_stickiness(on_sample, clock.bout, steps / states, progress)
        stickiness = search.rounds[search.chosen].stickiness
        fitted, last = advance(_LAST_ROUND, sequences, jittered, stickiness, search.fit, progress)
        return Search([*search.rounds, last], len(search.rounds), fitted, search.limit)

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
