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
from conjugax.models.autoencoders.autoencoder import (
    AbstractAutoencoder,
    Encoding,
    Observations,
    network_argument,
)
from conjugax.models.autoencoders.pretraining import PRETRAINING, pretrain, regress_steps
from conjugax.models.base import Frames, Values
from conjugax.nets.mlp import MLP, Dense, Layers, dense
from conjugax.nets.network import AbstractNetwork
from conjugax.nets.recurrent import GRU, gru
from conjugax.registry import register
from conjugax.runtime.settings import check_count

_LEAST_VARIANCE = 1e-6
_WINDOW, _BATCH_FRAMES = 50, 600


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
    """x[t] ~ N(mean(x[t − 1]), diagonal variance(x[t − 1])), and y[t] ~ p(y | decoder(x[t])) (Krishnan et al. 2017).

    q(x[t] | x[t − 1], y[t:]) is the transition times two potentials: the frame's own, and one from a recurrent
    network that reads backwards. `predict` runs a particle filter.

    Args:
        latent_dim: the size of x.
        hidden: the width of the transition's network, and of the recurrent one.
        encoder: as for `VAE`, as are `decoder` and `observations`.
    """

    latent_dim: int
    hidden: int = eqx.field(default=128, kw_only=True)
    encoder: AbstractNetwork = network_argument("encoder")
    decoder: AbstractNetwork = network_argument("decoder")
    observations: Observations = eqx.field(default="real", kw_only=True)

    def __check_init__(self) -> None:
        check_count("hidden", self.hidden)

    def build(self, schema: Schema, key: PRNGKeyArray) -> Values:
        size, width, keys = self.latent_dim, self.hidden, jax.random.split(key, 6)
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
        values, found = self.build(data.schema, key), pretrain(self, PRETRAINING, data, key)
        weights, covariance = regress_steps(found)
        linear = Dense(jnp.float32(weights[:, :-1].T), jnp.float32(weights[:, -1]))
        noise = jnp.float32(np.log(np.expm1(np.diag(covariance))))
        transition = _Transition(linear, values["transition"].network, noise)
        return {**values, "encoder": found.reader, "transition": transition, "decoder": found.decoder}

    def recipe(self, data: Dataset) -> Recipe:
        window = min(_WINDOW, max(data.sequences.lengths))
        return super().recipe(data)._replace(window=window, batch_size=math.ceil(_BATCH_FRAMES / window))

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        reading = values["encoder"](batch)
        summaries = values["future"].backward(reading.features, batch.mask, reverse=True)
        posterior = reading.location, reading.precision, summaries
        return Encoding(values, batch, posterior, batch.total(summaries.sum(-1)), key, samples)

    def draw(self, found: Encoding, key: PRNGKeyArray) -> Latents:
        return self._walk(found, key)[0]

    def weighed_draw(self, found: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        x, prior, q = self._walk(found, key)
        return x, prior.log_ratio(q, x)

    def drawn_bound(self, found: Encoding, key: PRNGKeyArray) -> Scalar:
        x, prior, q = self._walk(found, key)
        return found.batch.total(found.values["decoder"].log_prob(x, found.batch) + prior.log_ratio(q, *q))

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
        (transition, decoder), batch = (
            (inferred.values[name] for name in ("transition", "decoder")),
            inferred.batch,
        )
        shape = inferred.samples, batch.shape[0], self.latent_dim

        def step(x: Array, frame: tuple) -> tuple[Array, tuple]:
            time, location, precision, values, observed = frame
            noise_key, choice_key = jax.random.split(jax.random.fold_in(inferred.key, time))
            prior, noise = transition(x, time == 0), jax.random.normal(noise_key, shape, x.dtype)
            q = prior.times(location, precision)
            x = q.at(noise)
            weights = decoder.log_prob_of(x, values, observed) + prior.log_ratio(q, x)
            chosen = jax.random.categorical(choice_key, weights, 0, shape[:2])
            shares = jax.nn.softmax(weights, 0)
            mean = jnp.einsum("nb,nbi->bi", shares, x)
            moments = {"mean": mean, "covariance": jnp.einsum("nb,nbi,nbj->bij", shares, x - mean, x - mean)}
            return jnp.take_along_axis(x, chosen[..., None], 0), (
                moments,
                decoder.mean(prior.at(noise)).mean(0),
            )

        frames = _by_time(*inferred.posterior[:2], batch.values, batch.observed)
        _, found = jax.lax.scan(step, jnp.zeros(shape, batch.dtype), frames)
        return jax.tree.map(lambda part: part.swapaxes(0, 1), found)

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

    def _walk(self, found: Encoding, key: PRNGKeyArray) -> tuple[Latents, _Normal, _Normal]:
        """A draw from q, with each step's distribution under the prior and under q."""

        def step(x: Array, frame: tuple) -> tuple[Array, tuple]:
            time, location, precision, summary, noise = frame
            prior = found.values["transition"](x, time == 0)
            q = prior.times(location, precision).times(*found.values["future"](x, summary))
            return q.at(noise), (q.at(noise), prior, q)

        noise = jax.random.normal(key, found.posterior[0].shape, found.batch.dtype)
        _, steps = jax.lax.scan(step, jnp.zeros_like(noise[:, 0]), _by_time(*found.posterior, noise))
        return jax.tree.map(lambda array: array.swapaxes(0, 1), steps)


def _by_time(*arrays: Array) -> tuple[Array, ...]:
    """The times, and the arrays with time as their first axis."""
    return jnp.arange(arrays[0].shape[1]), *(array.swapaxes(0, 1) for array in arrays)
