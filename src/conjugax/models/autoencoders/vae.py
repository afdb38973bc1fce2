"""The variational autoencoder."""

from collections.abc import Mapping
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.schema import Needs, Schema
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.inference.gradient.stochastic import Scalar
from conjugax.models.autoencoders.base import Encoding, Observations, network_argument
from conjugax.models.autoencoders.linear_start import (
    Sample,
    factor_readout,
    linear_networks,
    principal_codes,
    regressed_readout,
)
from conjugax.models.autoencoders.residual import AbstractResidual
from conjugax.models.base import Values
from conjugax.models.init.guesses import numpy_rng
from conjugax.nets.network import AbstractNetwork
from conjugax.registry import register


class _Posterior(NamedTuple):
    mean: Latents
    variance: Latents


@final
@register("vae")
class VAE(AbstractResidual):
    """The variational autoencoder (Kingma and Welling 2014): gives each independent row y a short code x.

    x ~ N(0, I) and y ~ p(y | decoder(x)).
    q(x | y) is the prior times the encoder's diagonal Gaussian potential. On real values, a fit starts as
    factor analysis, and does not end below it.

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

    def linear_start(self, sample: Sample, key: PRNGKeyArray) -> Values:
        rng = numpy_rng(key)
        if self.observations == "real":
            readout = factor_readout(sample, self.latent_dim, rng)
        else:
            readout = regressed_readout(sample, principal_codes(sample, self.latent_dim, rng))
        # The link is a rotation, which the prior cannot tell from none.
        found = linear_networks(*self.networks(sample.data.schema, key), sample, readout, standard=True)
        return {"encoder": found.reader, "decoder": found.decoder}

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        potential = values["encoder"](batch)
        variance = 1 / (1 + potential.precision)
        q = _Posterior(variance * potential.precision * potential.location, variance)
        divergence = jnp.sum(q.mean**2 + q.variance - jnp.log(q.variance) - 1, -1) / 2
        return Encoding(values, batch, q, -batch.total(divergence), key, samples)

    def draw(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        return self.draw_with_log_ratio(encoding, key)[0]

    def draw_with_log_ratio(self, encoding: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        mean, variance = encoding.posterior
        noise = self.draw_predicted(encoding, key)
        x = mean + jnp.sqrt(variance) * noise
        return x, jnp.sum(noise**2 + jnp.log(variance) - x**2, -1) / 2

    def draw_predicted(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        return jax.random.normal(key, encoding.posterior.mean.shape, encoding.batch.dtype)

    def estimate_bound(self, encoding: Encoding, key: PRNGKeyArray) -> Scalar:
        log_likelihood = encoding.values["decoder"].log_prob(self.draw(encoding, key), encoding.batch)
        return encoding.bound + encoding.batch.total(log_likelihood)

    def posterior(self, inferred: Encoding) -> Mapping[str, Array]:
        mean, variance = inferred.posterior
        return {"mean": mean, "covariance": variance[..., None] * jnp.eye(self.latent_dim, dtype=mean.dtype)}

    def begin(self, values: Values, key: PRNGKeyArray) -> None:
        return None

    def step(
        self, values: Values, carry: None, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[None, Array, None]:
        latent_key, frame_key = jax.random.split(key)
        latent = jax.random.normal(latent_key, (self.latent_dim,))
        return None, values["decoder"].sample(latent, frame_key), None
