"""The variational autoencoder, and its start as a linear one: principal components, and a regression back from them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.data.schema import Needs, Schema
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.inference.gradient.stochastic import Scalar
from conjugax.models.autoencoders.base import AbstractAutoencoder, Encoding, Observations, network_argument
from conjugax.models.autoencoders.decoder import Decoder
from conjugax.models.autoencoders.encoder import FrameEncoder, FrameSummary
from conjugax.models.base import Values
from conjugax.models.init.guesses import numpy_rng, stack_frames
from conjugax.nets.layers import Dense
from conjugax.nets.network import AbstractNetwork
from conjugax.registry import register

_SAMPLE_CELLS = 2**21
_SAMPLE_FRAMES = (512, 2**14)
_FAINTEST = 1e-4  # of the largest component's variance; a weaker one would only magnify rounding
_LEAST_PRECISION = 0.1
_LEAST_NOISE = 0.01  # of the mean variance


class _Posterior(NamedTuple):
    mean: Latents
    variance: Latents


@final
@register("vae")
class VAE(AbstractAutoencoder):
    """The variational autoencoder (Kingma and Welling 2014): gives each independent row y a short code x.

    x ~ N(0, I) and y ~ p(y | decoder(x)).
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
        reader, decoder = _linear_start(*self.networks(data.schema, key), data, numpy_rng(key))
        return {"encoder": reader, "decoder": decoder}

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


def _linear_start(
    reader: FrameEncoder, decoder: Decoder, data: Dataset, rng: np.random.Generator
) -> tuple[FrameEncoder, Decoder]:
    """Sets the linear paths and the noise, so that the two invert each other while their networks are near zero."""
    sample = subsample(data, int(np.clip(_SAMPLE_CELLS / data.schema.features, *_SAMPLE_FRAMES)), rng)
    frames = np.ma.masked_invalid(stack_frames(sample))
    read = decoder.likelihood.stabilize(frames)
    size = len(decoder.linear.weight)
    center, scale = _moments(read)
    read = ((read - center) / scale).filled(0)

    # An image may have more pixels than the sample has rows, so the covariance is never formed.
    _, singular, axes = np.linalg.svd(read / math.sqrt(len(read)), full_matrices=False)
    rank = min(size, int(np.sum(singular**2 > _FAINTEST * singular[0] ** 2)))
    whiten, loadings = np.zeros((2, read.shape[1], size))
    whiten[:, :rank] = axes[:rank].T / singular[:rank]
    loadings[:, :rank] = axes[:rank].T * singular[:rank]
    noise = max(np.sum(singular[rank:] ** 2) / read.shape[1], _LEAST_NOISE)

    codes = read @ whiten
    means, _ = _moments(frames)
    slopes = codes.T @ (frames - means).filled(0) / np.maximum(frames.count(0), 1)
    residuals = np.ma.mean((frames - means - codes @ slopes) ** 2, 0).filled(1)
    likelihood, output, gain, information = decoder.likelihood.linearize(means, residuals)
    weights = slopes / gain
    weights /= np.maximum(np.linalg.norm(weights, axis=0) / likelihood.widest, 1)
    log_precision = np.log(np.maximum(weights**2 @ information, _LEAST_PRECISION))

    summary = FrameSummary(*_float32(center, scale, loadings / math.sqrt(noise)))
    biases = np.concatenate([np.zeros(size), log_precision])
    encode = Dense(*_float32(np.hstack([whiten, np.zeros_like(whiten)]), biases))
    decode = Dense(*_float32(weights, output))
    return (
        dataclasses.replace(reader, summary=summary, linear=encode),
        dataclasses.replace(decoder, linear=decode, likelihood=likelihood),
    )


def _moments(frames: np.ma.MaskedArray) -> tuple[np.ndarray, float]:
    """Each column's mean, and the deviation of all the cells about those."""
    means = frames.mean(0).filled(0)
    return means, math.sqrt(np.mean((frames - means).filled(0) ** 2)) or 1.0


def _float32(*arrays: np.ndarray | float) -> list[jax.Array]:
    return [jnp.asarray(np.asarray(array, np.float32)) for array in arrays]
