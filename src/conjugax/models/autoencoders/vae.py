"""The variational autoencoder."""

from collections.abc import Mapping
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.inference.gradient.stochastic import Scalar
from conjugax.models.autoencoders.autoencoder import (
    AbstractAutoencoder,
    Encoding,
    Observations,
    network_argument,
)
from conjugax.models.autoencoders.linear_start import linear_start
from conjugax.models.base import Values
from conjugax.models.init.guesses import numpy_rng
from conjugax.nets.network import AbstractNetwork
from conjugax.registry import register


class _Posterior(NamedTuple):
    mean: Latents
    variance: Latents


@final
@register("vae")
class VAE(AbstractAutoencoder):
    """x ~ N(0, I) and y ~ p(y | decoder(x)), for independent rows (Kingma and Welling 2014).

    q(x | y) is the prior times the encoder's diagonal Gaussian potential.

    Args:
        latent_dim: the size of x.
        encoder: one of `conjugax.nets`, or an Equinox module from a frame to 2 × `latent_dim` numbers.
        decoder: the same, from `latent_dim` numbers to a frame.
        observations: "real" for a Gaussian likelihood, "binary" for Bernoulli or "count" for Poisson.
    """

    latent_dim: int
    encoder: AbstractNetwork = network_argument("encoder")
    decoder: AbstractNetwork = network_argument("decoder")
    observations: Observations = eqx.field(default="real", kw_only=True)

    @property
    def needs(self) -> Needs:
        return super().needs._replace(independent=True)

    def build(self, schema: Schema, key: PRNGKeyArray) -> Values:
        return dict(zip(("encoder", "decoder"), self.networks(schema, key), strict=True))

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        reader, decoder = linear_start(*self.networks(data.schema, key), data, numpy_rng(key))
        return {"encoder": reader, "decoder": decoder}

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        reading = values["encoder"](batch)
        variance = 1 / (1 + reading.precision)
        q = _Posterior(variance * reading.precision * reading.location, variance)
        divergence = jnp.sum(q.mean**2 + q.variance - jnp.log(q.variance) - 1, -1) / 2
        return Encoding(values, batch, q, -batch.total(divergence), key, samples)

    def draw(self, found: Encoding, key: PRNGKeyArray) -> Latents:
        return self.weighed_draw(found, key)[0]

    def weighed_draw(self, found: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        (mean, variance), noise = found.posterior, self.draw_ahead(found, key)
        x = mean + jnp.sqrt(variance) * noise
        return x, jnp.sum(noise**2 + jnp.log(variance) - x**2, -1) / 2

    def draw_ahead(self, found: Encoding, key: PRNGKeyArray) -> Latents:
        return jax.random.normal(key, found.posterior.mean.shape, found.batch.dtype)

    def drawn_bound(self, found: Encoding, key: PRNGKeyArray) -> Scalar:
        return found.bound + found.batch.total(
            found.values["decoder"].log_prob(self.draw(found, key), found.batch)
        )

    def posterior(self, inferred: Encoding) -> Mapping[str, Array]:
        mean, variance = inferred.posterior
        return {"mean": mean, "covariance": variance[..., None] * jnp.eye(self.latent_dim, dtype=mean.dtype)}

    def begin(self, values: Values, key: PRNGKeyArray) -> None:
        return None

    def step(
        self, values: Values, carry: None, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[None, Array, None]:
        latent_key, frame_key = jax.random.split(key)
        return (
            None,
            values["decoder"].sample(jax.random.normal(latent_key, (self.latent_dim,)), frame_key),
            None,
        )
