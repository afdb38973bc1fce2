"""The kind of MoSeq: an autoregressive hidden Markov model of a few principal components of the aligned animal."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, final

import numpy as np

from conjugax.behavior.features.kinematics import Blocks, aligned_pose
from conjugax.behavior.features.projection import Reduction
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.kinds.base import SEARCHED_STEPS, AbstractProjected, Decoded, Training, search_sample
from conjugax.behavior.kinds.stickiness import Advance, Round, Search, search_stickiness, sticky
from conjugax.behavior.series import thinned_rows
from conjugax.fitting import Fitted
from conjugax.fitting.fit import fit_prepared, with_usage
from conjugax.fitting.plan import Prepared
from conjugax.inference import EM
from conjugax.inference.loop import STAGE
from conjugax.models import ARHMM
from conjugax.models.init.arrays import kmeans
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import AnyArray

_CLUSTERED_STEPS = 20_000
_LAGS = 3
# The deviation of the noise that is added to the components while fitting. It acts as a floor on each state's
# variance: without it, states go to fine distinctions within stillness.
_JITTER = 0.01
_ROUND = EM(iterations=5, tolerance=0)
_LAST_ROUND = EM(iterations=2, tolerance=0)  # Of a large study, only this reads every step.


@final
class Autoregressive(AbstractProjected):
    """It is fitted by EM from k-means. Unlike a sampler's, that result barely moves when the input is rounded."""

    description = "autoregressive hidden Markov model of the aligned animal"
    min_keypoints = 2
    min_steps = _LAGS + 1
    streams = True
    reductions: ClassVar = {"pose": Reduction(10, variance=0.9), "picture": Reduction(10, least=0.001)}

    def features(self, stretch: Stretch) -> Blocks:
        return aligned_pose(stretch)

    def train(self, sequences: Sequence[AnyArray], training: Training, progress: Progress) -> Search[Fitted]:
        states, clock, seed, fitter, _ = training
        steps = sum(map(len, sequences))

        def with_jitter(index: int) -> np.ndarray:
            noise = np.random.default_rng([seed, index]).normal(0, _JITTER, sequences[index].shape)
            return fitter.resources.store.keep(sequences[index][:] + noise)

        jittered = fitter.resources.map(with_jitter, range(len(sequences)))
        start = self._start(thinned_rows(jittered, _CLUSTERED_STEPS), states, np.random.default_rng(seed))

        def rounds(
            plain: Sequence[AnyArray], noisy: Sequence[AnyArray], method: EM
        ) -> tuple[Prepared, Advance[Fitted]]:
            """Prepares the sequences, for all the rounds that are run on them."""
            template = ARHMM(states, _LAGS, transition=sticky(0))
            prepared = fitter.prepare(template, noisy)
            decoded = fitter.prepare_decoding(template, prepared, plain)
            seen = sum(map(len, plain))

            def advance(
                stickiness: float, previous: Fitted | None, progress: Progress
            ) -> tuple[Fitted, Round]:
                # Stickiness is a count of transitions, so a sample of the steps takes its share of it.
                model = ARHMM(states, _LAGS, transition=sticky(stickiness * (seen / steps)))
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
        if steps <= SEARCHED_STEPS:
            prepared, advance = rounds(sequences, jittered, _ROUND)
            search = search_stickiness(advance, clock.bout, steps / states, progress)
        else:
            _, advance = rounds(search_sample(sequences), search_sample(jittered), _ROUND)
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
        # These autoregressions ignore the past. The first update fits each to the frames of its cluster.
        size = sample.shape[1]
        weights = np.zeros((states, _LAGS, size, size))
        return chain | {
            "weights": weights,
            "biases": means,
            "covariances": variances[..., None] * np.eye(size),
        }
