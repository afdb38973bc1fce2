"""The deep Markov model."""

import math
from collections.abc import Mapping
from typing import NamedTuple, final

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
from conjugax.nets import MLP
from conjugax.nets.layers import GRU, Dense, Layers, dense, gru
from conjugax.nets.network import AbstractNetwork
from conjugax.registry import register
from conjugax.runtime.settings import check_count

_LEAST_VARIANCE = 1e-6
_WINDOW = 50


class _Normal(NamedTuple):
    """A diagonal Gaussian."""

    mean: Float[Array, "*batch M"]
    variance: Float[Array, "*batch M"]

    def times(self, location: Array, precision: Array) -> "_Normal":
        variance = self.variance / (1 + self.variance * precision)
        return _Normal(self.mean + variance * precision * (location - self.mean), variance)

    def at(self, noise: Array) -> Array:
        return self.mean + jnp.sqrt(self.variance) * noise

    def log_ratio(self, other: "_Normal", x: Array, spread: Array | float = 0.0) -> Float[Array, "*batch"]:
        """log self(x) − log other(x), or its expectation if x has the variance `spread` about that."""
        own, others = (((x - part.mean) ** 2 + spread) / part.variance for part in (self, other))
        return jnp.sum(others - own + jnp.log(other.variance / self.variance), -1) / 2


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
    """

    latent_dim: int
    hidden: int = eqx.field(default=128, kw_only=True)
    encoder: AbstractNetwork = network_argument("encoder")
    decoder: AbstractNetwork = network_argument("decoder")
    observations: Observations = eqx.field(default="real", kw_only=True)

    def __check_init__(self) -> None:
        check_count("hidden", self.hidden)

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
        return super().recipe(data)._replace(window=window, batch_size=math.ceil(BATCH_FRAMES / window))

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        potential = values["encoder"](batch)
        summaries = values["future"].backward(potential.features, batch.mask, reverse=True)
        posterior = potential.location, potential.precision, summaries
        return Encoding(values, batch, posterior, batch.total(summaries.sum(-1)), key, samples)

    def draw(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        return self._draw_path(encoding, key)[0]

    def draw_with_log_ratio(self, encoding: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        x, prior, q = self._draw_path(encoding, key)
        return x, prior.log_ratio(q, x)

    def estimate_bound(self, encoding: Encoding, key: PRNGKeyArray) -> Scalar:
        x, prior, q = self._draw_path(encoding, key)
        return encoding.batch.total(
            encoding.values["decoder"].log_prob(x, encoding.batch) + prior.log_ratio(q, *q)
        )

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

    def _draw_path(self, encoding: Encoding, key: PRNGKeyArray) -> tuple[Latents, _Normal, _Normal]:
        """A draw from q, with each step's distribution under the prior and under q."""

        def step(x: Array, frame: tuple) -> tuple[Array, tuple]:
            time, location, precision, summary, noise = frame
            prior = encoding.values["transition"](x, time == 0)
            q = prior.times(location, precision).times(*encoding.values["future"](x, summary))
            return q.at(noise), (q.at(noise), prior, q)

        noise = jax.random.normal(key, encoding.posterior[0].shape, encoding.batch.dtype)
        frames = [array.swapaxes(0, 1) for array in (*encoding.posterior, noise)]
        _, steps = jax.lax.scan(step, jnp.zeros_like(noise[:, 0]), (jnp.arange(noise.shape[1]), *frames))
        return jax.tree.map(lambda array: array.swapaxes(0, 1), steps)
