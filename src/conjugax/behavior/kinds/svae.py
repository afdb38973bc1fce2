"""The kind that learns an embedding together with its syllables: a structured VAE that starts as a linear model."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import final

import numpy as np
from jaxtyping import Array

from conjugax.behavior.features.footage import footage, learn_footage
from conjugax.behavior.features.kinematics import aligned_pose, kinematics
from conjugax.behavior.features.movement import learn_movement, movement
from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import Clock, Stretch
from conjugax.behavior.kinds.base import AbstractKind, Decoded, Training, search_sample
from conjugax.behavior.kinds.kinematic import Kinematic, even_transition
from conjugax.behavior.kinds.stickiness import Round, Search
from conjugax.behavior.kinds.svae_start import footage_start, posture_start
from conjugax.behavior.series import run_lengths, smooth_median
from conjugax.fitting import Fitted
from conjugax.fitting.fit import fit_prepared
from conjugax.fitting.plan import double_precision
from conjugax.fitting.queries import ask, finite, key_of
from conjugax.inference import NaturalGradient
from conjugax.models import SVAE
from conjugax.models.autoencoders.base import Encoding
from conjugax.models.autoencoders.given_start import params_from_linear
from conjugax.nets import MLP
from conjugax.runtime.progress import Progress, as_part
from conjugax.runtime.storage import AnyArray

_NETWORK = MLP(64)
_METHOD = NaturalGradient(iterations=100, holdout=0, sweeps=1, differentiation="dropped")
# Compiling takes longer than running, so every study is trained on, and read in, windows of the same shapes.
_TRAINED_WINDOWS = 600
_TRAINED_STEPS = 100
_READ_WINDOWS = 16
_READ_STEPS = 400
_MARGIN = 40  # steps at a window's edge, whose labels are taken from its neighbour
_AVERAGED_UPDATES = 20  # The bound of one minibatch is noisy.
_TUNINGS = 4
_CLOSE = 0.04  # a miss of the median bout, as a logarithm, that is left uncorrected
_MOST_PENALTY = 300.0


@final
class Embedded(AbstractKind):
    """Keypoints get a hidden Markov prior over the default kind's features, and video a switching LDS.

    The prior is held while the networks learn a latent that suits it. Left free, it would spend its states on
    shades of stillness, and would predict a smoothed speed from its own past in every syllable.
    """

    description = "structured variational autoencoder of posture and motion"
    min_keypoints = Kinematic.min_keypoints
    min_steps = 4
    social = True

    def learn_projection(self, stretches: Callable[[], Iterable[Stretch]]) -> Projection:
        is_video = next(iter(stretches())).track.appearance is not None
        return learn_footage(stretches) if is_video else learn_movement(stretches)

    def observe(self, stretch: Stretch, projection: Projection | None) -> np.ndarray:
        assert projection is not None
        if projection.norms is not None:
            return projection((footage if projection.pictured else movement)(stretch, projection.norms))
        # A run of format 1
        names = ("travel", "turn", "energy") if stretch.track.appearance is None else ()
        moving = kinematics(stretch)
        return projection({name: moving[name] for name in names} | aligned_pose(stretch))

    def train(self, sequences: Sequence[AnyArray], training: Training, progress: Progress) -> Search[Fitted]:
        assert training.projection is not None
        find_start = footage_start if training.projection.pictured else posture_start
        prior, search = find_start(sequences, training, as_part(progress, 0, 2))
        size = search.fit["readout_weights"].shape[1]
        model = SVAE(prior, size, encoder=_NETWORK, decoder=_NETWORK, refinements=0, quick=True)
        random = np.random.default_rng(training.seed)
        windows = _drawn(search_sample(sequences), _TRAINED_WINDOWS, _TRAINED_STEPS, random)
        prepared = training.fitter.prepare(model, windows)
        with double_precision():
            start = params_from_linear(model, search.fit, prepared.training, key_of(training.seed))
        fitted = fit_prepared(
            model,
            prepared,
            _METHOD,
            training.seed,
            start,
            checkpoint=training.fitter.checkpoint,
            progress=as_part(progress, 1, 2),
            fixed={name: start[name] for name in search.fit if not name.startswith("readout")},
        )
        sample = _drawn(search_sample(sequences), 2 * _READ_WINDOWS, _READ_STEPS, random)
        log_likelihood = float(fitted.history[-_AVERAGED_UPDATES:].mean()) / sum(map(len, windows))
        return self._tuned(fitted, sample, search, training.clock, log_likelihood)

    def latent_size(self, fitted: Fitted) -> int:
        assert isinstance(fitted.model, SVAE)
        return fitted.model.latent_dim

    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        assert isinstance(fitted.model, SVAE)
        if not fitted.model.quick:  # A run of format 1
            return _posteriors(fitted, sequences)
        long = [each for each in sequences if len(each) >= _READ_STEPS]
        windows = [each[start : start + _READ_STEPS] for each in long for start in _starts(len(each))]
        windows += windows[-1:] * (-len(windows) % _READ_WINDOWS)
        groups = (windows[at : at + _READ_WINDOWS] for at in range(0, len(windows), _READ_WINDOWS))
        parts = (part for group in groups for part in _posteriors(fitted, group))
        wholes = iter(_posteriors(fitted, [each for each in sequences if len(each) < _READ_STEPS]))
        return [_joined(parts, len(each)) if len(each) >= _READ_STEPS else next(wholes) for each in sequences]

    def score(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> float:
        sample = _drawn(sequences, 4 * _READ_WINDOWS, _TRAINED_STEPS, np.random.default_rng(0))
        return fitted.log_likelihood(sample, samples=1).per_frame

    def _tuned(
        self, fitted: Fitted, sample: list[np.ndarray], start: Search, clock: Clock, log_likelihood: float
    ) -> Search[Fitted]:
        """Corrects the penalty on a change of state for what training did to the bouts."""
        count = len(fitted.params["initial"])
        penalty = math.log1p(start.rounds[start.chosen].stickiness)
        tried = []
        for _ in range(_TUNINGS):
            stickiness = math.expm1(penalty)
            params = {**fitted.params, "transition": even_transition(count, stickiness)}
            fit = dataclasses.replace(fitted, params=params)
            median = smooth_median(run_lengths(each.states for each in self.decode(fit, sample))) / clock.rate
            miss = math.log(clock.bout / median)
            tried.append((abs(miss), Round(stickiness, median, log_likelihood), fit))
            if abs(miss) < _CLOSE:
                break
            penalty = min(penalty * math.exp(2 * miss), _MOST_PENALTY)
        best = int(np.argmin([miss for miss, _, _ in tried]))
        rounds = [*start.rounds, *(outcome for _, outcome, _ in tried)]
        return Search(rounds, len(start.rounds) + best, tried[best][2], start.limit)


def _drawn(
    sequences: Sequence[AnyArray], count: int, steps: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Random windows of so many steps, or of a whole sequence that is shorter. They may overlap."""
    lengths = np.array([len(each) for each in sequences])
    odds = lengths / np.minimum(lengths, steps)
    chosen = random.choice(len(sequences), count, p=odds / odds.sum())
    starts = random.integers(np.maximum(lengths[chosen] - steps, 0), endpoint=True)
    return [sequences[index][start : start + steps] for index, start in zip(chosen, starts, strict=True)]


def _starts(steps: int) -> np.ndarray:
    """Of the fewest windows that cover a long sequence, and overlap by two margins."""
    count = math.ceil((steps - 2 * _MARGIN) / (_READ_STEPS - 2 * _MARGIN))
    return np.linspace(0, steps - _READ_STEPS, count).astype(int)


def _joined(parts: Iterator[Decoded], steps: int) -> Decoded:
    """A long sequence from the next of these windows. Each gives way in the middle of its overlap with the next."""
    starts = _starts(steps)
    edges = np.r_[0, (starts[:-1] + _READ_STEPS + starts[1:]) // 2, steps]
    kept = [(next(parts), slice(*own)) for own in zip(edges[:-1] - starts, edges[1:] - starts, strict=True)]
    return Decoded(
        np.concatenate([part.states[own] for part, own in kept]),
        np.concatenate([part.latent[own] for part, own in kept]),
    )


@double_precision()
def _posteriors(fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
    if not sequences:
        return []
    data = fitted.prepare(list(sequences), "frames")
    found = data.join(ask(_states_and_latents, fitted.model, fitted.values, data))
    return [Decoded(states, finite(latents)) for states, latents in found]


def _states_and_latents(model: SVAE, inferred: Encoding) -> tuple[Array, Array]:
    """Both from one posterior, which is most of the work."""
    return model.states(inferred), model.encode(inferred)
