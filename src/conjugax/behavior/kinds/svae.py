"""The kind that learns an embedding together with its syllables: a structured VAE that starts as a linear model."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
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
from conjugax.data.batch import Batch
from conjugax.fitting import Fitted
from conjugax.fitting.fit import fit_prepared
from conjugax.fitting.plan import double_precision
from conjugax.fitting.queries import finite, key_of
from conjugax.inference import NaturalGradient
from conjugax.models import ARHMM, HMM, SVAE
from conjugax.models.autoencoders.encoder import Encoder
from conjugax.models.autoencoders.given_start import params_from_linear
from conjugax.nets import MLP
from conjugax.runtime.compiling import jit
from conjugax.runtime.progress import Progress, as_part
from conjugax.runtime.storage import AnyArray

_NETWORK = MLP(64)
_METHOD = NaturalGradient(iterations=100, holdout=0, sweeps=1, differentiation="dropped")
# Compiling takes longer than training, so every study is trained on windows of the same shape.
_TRAINED_WINDOWS = 600
_TRAINED_STEPS = 100
_READ_STEPS = 4096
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
        sample = [piece[:] for piece in search_sample(sequences)]
        log_likelihood = float(fitted.history[-_AVERAGED_UPDATES:].mean()) / sum(map(len, windows))
        return _tuned(fitted, sample, search, training.clock, log_likelihood)

    def latent_size(self, fitted: Fitted) -> int:
        assert isinstance(fitted.model, SVAE)
        return fitted.model.latent_dim

    def decode(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[Decoded]:
        assert isinstance(fitted.model, SVAE)
        if not sequences:
            return []
        if not fitted.model.quick:  # A run of format 1
            return list(map(Decoded, fitted.states(list(sequences)), fitted.encode(list(sequences))))
        latents = _read(fitted, sequences)
        return list(map(Decoded, _prior_of_readings(fitted).states(latents), latents))

    def score(self, fitted: Fitted, sequences: Sequence[np.ndarray]) -> float:
        """Of the latents alone, since the syllables describe those and not the rest of a picture."""
        return _prior_of_readings(fitted).log_likelihood(_read(fitted, sequences)).per_frame


def _tuned(
    fitted: Fitted, sample: list[np.ndarray], start: Search, clock: Clock, score: float
) -> Search[Fitted]:
    """Corrects the penalty on a change of state for what training did to the bouts."""
    latents = _read(fitted, sample)
    count = len(fitted.params["initial"])
    penalty = math.log1p(start.rounds[start.chosen].stickiness)
    tried = []
    for _ in range(_TUNINGS):
        stickiness = math.expm1(penalty)
        params = {**fitted.params, "transition": even_transition(count, stickiness)}
        fit = dataclasses.replace(fitted, params=params)
        median = smooth_median(run_lengths(_prior_of_readings(fit).states(latents))) / clock.rate
        miss = math.log(clock.bout / median)
        tried.append((abs(miss), Round(stickiness, median, score), fit))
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


@double_precision()
def _read(fitted: Fitted, sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The latent at the peak of each step's potential. It is unknown where its own feature is."""
    frames = np.concatenate(sequences)
    # The encoder reads each step alone, so all are cut into rows of one shape, which is compiled once.
    rows = np.resize(frames, (math.ceil(len(frames) / _READ_STEPS), _READ_STEPS, frames.shape[1]))
    encoder = fitted.values["encoder"]
    codes = []
    for row in rows:
        data = fitted.prepare([row], "frames")
        codes += data.join(np.asarray(_code(encoder, batch)) for batch in data)
    weight, bias = (fitted.params[f"encoder.link.{name}"].astype(float) for name in ("weight", "bias"))
    latents = finite(np.concatenate(codes)[: len(frames)] - bias) @ np.linalg.inv(weight)
    latents[np.isnan(frames[:, : len(weight)])] = np.nan
    return np.split(latents, np.cumsum([len(each) for each in sequences])[:-1])


@jit
def _code(encoder: Encoder, batch: Batch) -> Array:
    return encoder.reader(batch).location


def _prior_of_readings(fitted: Fitted) -> Fitted:
    """The prior as a model of what the encoder reads, so with the variance of a potential added to its noise.

    That variance is small, so this gives nearly the states of mean field, with no Gaussian inference to run.
    """
    params = fitted.params
    weight = params["encoder.link.weight"].astype(float)
    blur = np.linalg.inv(weight * np.exp(params["encoder.reader.log_precision"]) @ weight.T)
    chain = {name: params[name] for name in ("initial", "transition")}
    count = len(params["initial"])
    if "means" in params:
        variances = np.diagonal(params["covariances"] + blur, axis1=1, axis2=2)
        emission = {"means": params["means"], "variances": variances}
        return Fitted.from_params(HMM(count, emission="diagonal"), chain | emission)
    dynamics = {
        "weights": params["dynamics_weights"][:, None],
        "biases": params["dynamics_biases"],
        "covariances": params["dynamics_covariance"] + blur,
    }
    return Fitted.from_params(ARHMM(count, 1), chain | dynamics)
