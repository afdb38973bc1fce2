"""The deep Markov model."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.inference.gradient.stochastic import Recipe, Scalar
from conjugax.inference.particle_filter import particle_filter
from conjugax.models.autoencoders.base import (
    BATCH_FRAMES,
    AbstractAutoencoder,
    Encoding,
    Observations,
    network_argument,
)
from conjugax.models.autoencoders.pretraining import PRETRAINING, pretrain, regress_steps
from conjugax.models.base import Frames, Values
from conjugax.models.parameters import Params
from conjugax.nets import MLP
from conjugax.nets.layers import GRU, Dense, Layers, dense, gru
from conjugax.nets.network import AbstractNetwork
from conjugax.registry import register
from conjugax.runtime.settings import check_count

_LEAST_VARIANCE = 1e-6
_WINDOW = 50
_DECAY_FRAMES = 6000
_MOST_DECAY = 0.4
_DELAY = 8  # The nth step of refinement has the size 1 / (n + this).
_STEEPEST = 3.0  # the largest slope that a step follows, in nats for each of q's deviations
_TRIALS = 4  # draws that decide whether a sequence keeps its refinement


class _Normal(NamedTuple):
    """A diagonal Gaussian."""

    mean: Float[Array, "*batch M"]
    variance: Float[Array, "*batch M"]

    def times(self, location: Array, precision: Array) -> "_Normal":
        variance = self.variance / (1 + self.variance * precision)
        return _Normal(self.mean + variance * precision * (location - self.mean), variance)

    def corrected(self, correction: Float[Array, "*batch 2*M"]) -> "_Normal":
        """Moved and stretched, in units in which the Fisher information is the identity."""
        shift, stretch = jnp.split(correction, 2, -1)
        return _Normal(self.at(shift), self.variance * jnp.exp(math.sqrt(2) * stretch))

    def at(self, noise: Array) -> Array:
        return self.mean + jnp.sqrt(self.variance) * noise

    def log_ratio(self, other: "_Normal", x: Array, spread: Array | float = 0.0) -> Float[Array, "*batch"]:
        """log self(x) − log other(x), or its expectation if x has the variance `spread` about that."""
        own, others = (((x - part.mean) ** 2 + spread) / part.variance for part in (self, other))
        return jnp.sum(others - own + jnp.log(other.variance / self.variance), -1) / 2


class _Posterior(NamedTuple):
    """What q takes from the frames."""

    location: Latents
    precision: Latents
    summary: Float[Array, "batch time width"]  # of this frame and the later ones
    correction: Float[Array, "batch time 2*M"] | None = None


@final
class _Transition(eqx.Module):
    """A gate mixes a linear step with a network's proposal. The first latent is standard normal."""

    linear: Dense
    network: Layers  # to the gate's log odds, the proposal, and a change to `noise`
    noise: Float[Array, " M"]

    def __call__(self, x: Float[Array, "*batch M"], first: Bool[Array, ""]) -> _Normal:
        gate, proposal, noise = jnp.split(self.network(x), 3, -1)
        gate = jax.nn.sigmoid(gate - 2)
        mean = (1 - gate) * self.linear(x) + gate * (x + proposal)
        variance = _LEAST_VARIANCE + jax.nn.softplus(self.noise + noise)
        return _Normal(jnp.where(first, 0, mean), jnp.where(first, 1, variance))


@final
class _Future(eqx.Module):
    """A potential on x[t] from x[t − 1] and the frames from t on."""

    backward: GRU
    previous: Dense
    output: Dense

    def __call__(
        self, x: Float[Array, "batch M"], summary: Float[Array, "batch width"]
    ) -> tuple[Array, Array]:
        location, precision = jnp.split(self.output((jnp.tanh(self.previous(x)) + summary) / 2), 2, -1)
        return location, jax.nn.softplus(precision - 3)


@final
@register("deep-markov")
class DeepMarkov(AbstractAutoencoder):
    """A state-space model in which networks give both the dynamics and the frames (Krishnan et al. 2017).

    x[t] ~ N(mean(x[t − 1]), diagonal variance(x[t − 1])), and y[t] ~ p(y | decoder(x[t])).
    q(x[t] | x[t − 1], y[t:]) is the transition times two potentials: the frame's own, and one from a recurrent
    network that reads backwards. `predict` runs a particle filter.

    Args:
        latent_dim: the size of x.
        hidden: the width of the transition's network, and of the recurrent one.
        encoder: one of `conjugax.nets`, or an Equinox module from a frame to 2 × `latent_dim` numbers.
        decoder: the same, from `latent_dim` numbers to a frame.
        observations: "real" for a Gaussian likelihood, "binary" for Bernoulli or "count" for Poisson.
        refinements: the gradient steps by which `log_likelihood` first fits q to each sequence, which tightens the
            bound. With 0, q is the networks' alone, as in the paper.
    """

    latent_dim: int
    hidden: int = eqx.field(default=128, kw_only=True)
    encoder: AbstractNetwork = network_argument("encoder")
    decoder: AbstractNetwork = network_argument("decoder")
    observations: Observations = eqx.field(default="real", kw_only=True)
    refinements: int = eqx.field(default=50, kw_only=True)

    def __check_init__(self) -> None:
        check_count("hidden", self.hidden)
        check_count("refinements", self.refinements, least=0)

    def upgraded(self, params: Params) -> tuple[Self, Params]:
        """The first release refined nothing."""
        if "decoder.gain" in params:
            return self, params
        return dataclasses.replace(self, refinements=0), super().upgraded(params)[1]

    def build(self, schema: Schema, key: PRNGKeyArray) -> Values:
        size = self.latent_dim
        width = self.hidden
        keys = jax.random.split(key, 6)
        reader, decoder = self.networks(schema, keys[0])
        network = MLP(width).build(keys[1], (size,), (3 * size,), 0.01)
        future = (
            gru(keys[2], size + 1, width),
            dense(keys[3], size, width),
            dense(keys[4], width, 2 * size, 0.1),
        )
        transition = _Transition(dense(keys[5], size, size), network, jnp.zeros(size, jnp.float32))
        return {"encoder": reader, "future": _Future(*future), "transition": transition, "decoder": decoder}

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        values = self.build(data.schema, key)
        pretrained = pretrain(self, PRETRAINING, data, key)
        weights, covariance = regress_steps(pretrained)
        linear = Dense(jnp.float32(weights[:, :-1].T), jnp.float32(weights[:, -1]))
        noise = jnp.float32(np.log(np.expm1(np.diag(covariance))))
        transition = _Transition(linear, values["transition"].network, noise)
        return {
            **values,
            "encoder": pretrained.reader,
            "transition": transition,
            "decoder": pretrained.decoder,
        }

    def recipe(self, data: Dataset) -> Recipe:
        window = min(_WINDOW, max(data.sequences.lengths))
        recipe = super().recipe(data)._replace(window=window, batch_size=math.ceil(BATCH_FRAMES / window))
        if self.observations != "binary":
            return recipe
        # The networks learn a small set of bits by heart, so fewer frames get more decay.
        return recipe._replace(weight_decay=min(_DECAY_FRAMES / data.num_frames, _MOST_DECAY))

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        potential = values["encoder"](batch)
        summaries = values["future"].backward(potential.features, batch.mask, reverse=True)
        posterior = _Posterior(potential.location, potential.precision, summaries)
        return Encoding(values, batch, posterior, batch.total(summaries.sum(-1)), key, samples)

    def infer_closely(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        encoding = self.infer(values, batch, key, samples)
        return _refined(encoding, self.refinements, key) if self.refinements else encoding

    def draw(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        return _path(encoding, _noise(encoding, key))[0]

    def draw_with_log_ratio(self, encoding: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        x, prior, q = _path(encoding, _noise(encoding, key))
        return x, prior.log_ratio(q, x)

    def estimate_bound(self, encoding: Encoding, key: PRNGKeyArray) -> Scalar:
        return encoding.batch.total(_bound_terms(encoding, _noise(encoding, key)))

    def posterior(self, inferred: Encoding) -> Mapping[str, Array]:
        mean = inferred.average(lambda key: self.draw(inferred, key))

        def spread(key: PRNGKeyArray) -> Array:
            apart = self.draw(inferred, key) - mean
            return apart[..., :, None] * apart[..., None, :]

        return {
            "mean": mean.astype(inferred.batch.dtype),
            "covariance": inferred.average(spread).astype(inferred.batch.dtype),
        }

    def filter(self, inferred: Encoding) -> Mapping[str, Array]:
        return self._particles(inferred)[0]

    def predict(self, inferred: Encoding) -> Frames:
        return self._particles(inferred)[1]

    def _particles(self, inferred: Encoding) -> tuple[Mapping[str, Array], Frames]:
        """A particle filter's moments of each latent, and its prediction of each frame."""
        transition = inferred.values["transition"]
        decoder = inferred.values["decoder"]
        batch = inferred.batch

        def step(x: Array, time: Array, frame: tuple[Array, ...], key: PRNGKeyArray) -> PyTree:
            location, precision, values, observed = frame
            prior = transition(x, time == 0)
            proposal = prior.times(location, precision)
            noise = jax.random.normal(key, x.shape, x.dtype)
            x = proposal.at(noise)
            log_weights = decoder.log_prob_of(x, values, observed) + prior.log_ratio(proposal, x)
            shares = jax.nn.softmax(log_weights, 0)
            mean = jnp.einsum("nb,nbi->bi", shares, x)
            moments = {"mean": mean, "covariance": jnp.einsum("nb,nbi,nbj->bij", shares, x - mean, x - mean)}
            return x, log_weights, (moments, decoder.mean(prior.at(noise)).mean(0))

        start = jnp.zeros((inferred.samples, batch.shape[0], self.latent_dim), batch.dtype)
        frames = *inferred.posterior[:2], batch.values, batch.observed
        return particle_filter(step, start, frames, batch.lengths, inferred.key).outputs

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        return jnp.zeros(self.latent_dim, jnp.float32), jnp.asarray(True)

    def resume(self, inferred: Encoding, key: PRNGKeyArray) -> PyTree:
        lengths = inferred.batch.lengths
        return self.draw(inferred, key)[jnp.arange(len(lengths)), lengths - 1], jnp.zeros(len(lengths), bool)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, None]:
        latent_key, frame_key = jax.random.split(key)
        x = values["transition"](*carry).at(jax.random.normal(latent_key, (self.latent_dim,), jnp.float32))
        return (x, jnp.asarray(False)), values["decoder"].sample(x, frame_key), None


def _noise(encoding: Encoding, key: PRNGKeyArray) -> Latents:
    return jax.random.normal(key, encoding.posterior.location.shape, encoding.batch.dtype)


def _path(encoding: Encoding, noise: Latents) -> tuple[Latents, _Normal, _Normal]:
    """The draw from q that this noise gives, with each step's distribution under the prior and under q."""

    def step(x: Array, frame: tuple) -> tuple[Array, tuple]:
        time, own, noise = frame
        prior = encoding.values["transition"](x, time == 0)
        q = prior.times(own.location, own.precision).times(*encoding.values["future"](x, own.summary))
        if own.correction is not None:
            q = q.corrected(own.correction)
        return q.at(noise), (q.at(noise), prior, q)

    frames = jax.tree.map(lambda array: array.swapaxes(0, 1), (encoding.posterior, noise))
    _, steps = jax.lax.scan(step, jnp.zeros_like(noise[:, 0]), (jnp.arange(noise.shape[1]), *frames))
    return jax.tree.map(lambda array: array.swapaxes(0, 1), steps)


def _bound_terms(encoding: Encoding, noise: Latents) -> PerFrame:
    """Each frame's term in the bound, along one path, with its KL in closed form."""
    x, prior, q = _path(encoding, noise)
    return encoding.values["decoder"].log_prob(x, encoding.batch) + prior.log_ratio(q, *q)


def _refined(encoding: Encoding, steps: int, key: PRNGKeyArray) -> Encoding:
    """Corrects q in every frame, by stochastic natural gradients of the bound. The model stays as it is.

    Networks give a looser bound on sequences that they were not trained on (Cremer, Li and Duvenaud 2018).
    """
    location = encoding.posterior.location
    step_key, trial_key = jax.random.split(key)

    def with_correction(correction: Array) -> Encoding:
        return encoding._replace(posterior=encoding.posterior._replace(correction=correction))

    def bounds(correction: Array, noise: Latents) -> Float[Array, " batch"]:
        return jnp.where(encoding.batch.mask, _bound_terms(with_correction(correction), noise), 0).sum(1)

    def ascend(step: Array, correction: Array) -> Array:
        # Each second draw mirrors the one before, which cancels most of the noise in the shift.
        noise = _noise(encoding, jax.random.fold_in(step_key, step // 2))
        noise = jnp.where(step % 2 == 0, noise, -noise)
        slope = jax.grad(lambda correction: bounds(correction, noise).sum())(correction)
        return correction + jnp.clip(slope, -_STEEPEST, _STEEPEST) / (step + _DELAY).astype(slope.dtype)

    nothing = jnp.zeros_like(jnp.concatenate([location, location], -1))
    correction = jax.lax.fori_loop(0, steps, ascend, nothing)

    def gain(key: PRNGKeyArray) -> Float[Array, " batch"]:
        noise = _noise(encoding, key)
        after, before = jax.lax.map(lambda own: bounds(own, noise), jnp.stack([correction, nothing]))
        return after - before

    is_better = jax.lax.map(gain, jax.random.split(trial_key, _TRIALS)).sum(0) > 0
    return with_correction(jnp.where(is_better[:, None, None], correction, 0))
