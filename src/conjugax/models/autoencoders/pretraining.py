"""The first stage of a deep Markov model's fit: a brief plain VAE, whose codes the dynamics then start from.

A VAE that has converged has bent the latent space to suit N(0, I), so this one stops early.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.inference.gradient.stochastic import Backprop
from conjugax.inference.gradient.training import train
from conjugax.models.autoencoders.base import AbstractAutoencoder
from conjugax.models.autoencoders.decoder import Decoder
from conjugax.models.autoencoders.encoder import FrameEncoder
from conjugax.models.autoencoders.vae import VAE
from conjugax.models.base import Values
from conjugax.models.init.guesses import SAMPLE_FRAMES, numpy_rng
from conjugax.runtime.compiling import jit

PRETRAINING = 300  # updates
_FRAMES = 256  # in one update
_WINDOW = 8  # short, since neighbouring frames are alike


class Pretrained(NamedTuple):
    reader: FrameEncoder
    decoder: Decoder
    sample: Dataset
    codes: list[np.ndarray]  # for each of the sample's pieces, with NaN for a missing frame
    variances: np.ndarray  # typical of q, for each dimension


def pretrain(model: AbstractAutoencoder, updates: int, data: Dataset, key: PRNGKeyArray) -> Pretrained:
    """Trains the VAE, and encodes a sample of the data.

    Each code is q's mean plus noise whose deviation is q's variance. So a dimension that the VAE does not use looks
    like the noise that it is, and the rest are not blurred.
    """
    vae = VAE(model.latent_dim, encoder=model.encoder, decoder=model.decoder, observations=model.observations)
    start_key, train_key, sample_key, draw_key = jax.random.split(key, 4)
    values = vae.initialize(data, start_key)
    if updates:
        window = 1 if data.independent else _WINDOW
        method = Backprop(iterations=updates, batch_size=_FRAMES // window, window=window, holdout=0.0)
        frames = data.without("inputs", "labels")
        values = jax.device_put(train(method.planned(vae, data), vae, frames, values, train_key).values)
    sample = subsample(data, SAMPLE_FRAMES, numpy_rng(sample_key))
    keys = jax.random.split(draw_key, len(sample))
    encoded = [_codes(vae, values, batch, key) for batch, key in zip(sample, keys, strict=True)]
    codes, variances = zip(*encoded, strict=True)
    typical = np.nanmedian(np.concatenate(sample.unpad(variances)), 0)
    return Pretrained(values["encoder"], values["decoder"], sample, sample.unpad(codes), typical)


def regress_steps(pretrained: Pretrained) -> tuple[np.ndarray, np.ndarray]:
    """The regression of each code on (the one before, 1), and the covariance that it leaves, with q's own added."""
    pairs = np.concatenate([np.column_stack([x[:-1], np.ones(len(x) - 1), x[1:]]) for x in pretrained.codes])
    pairs = pairs[~np.isnan(pairs).any(1)]
    size = len(pretrained.variances)
    before = pairs[:, :-size]
    after = pairs[:, -size:]
    weights = np.linalg.solve(before.T @ before + np.eye(size + 1), before.T @ after)
    left = after - before @ weights
    return weights.T, (left.T @ left + np.eye(size)) / (len(left) + 1) + np.diag(pretrained.variances)


@jit
def _codes(vae: VAE, values: Values, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Array]:
    encoding = vae.infer(values, batch, key, 1)
    seen = batch.observed.any(-1, keepdims=True)
    mean, variance = encoding.posterior
    codes = mean + variance * jax.random.normal(key, mean.shape)
    return jnp.where(seen, codes, jnp.nan), jnp.where(seen, variance, jnp.nan)
