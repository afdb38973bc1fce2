"""Networks that are fitted to given codes, by regression from each frame to its code and back."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.inference.gradient.optimizers import adam
from conjugax.models.autoencoders.base import relative_rates
from conjugax.models.autoencoders.decoder import ROOMY, Decoder, Gaussian
from conjugax.models.autoencoders.encoder import FrameEncoder
from conjugax.models.autoencoders.linear_start import (
    LEAST_PRECISION,
    Networks,
    Readout,
    Sample,
    float32,
    moments,
)
from conjugax.nets.layers import Dense
from conjugax.runtime.compiling import jit

_ROWS = 128  # in one update
_LEARNING_RATE = 1e-2
_TINY = 1e-6


def curved_networks(
    reader: FrameEncoder,
    decoder: Decoder,
    sample: Sample,
    codes: Float[np.ndarray, "frames shown"],
    readout: Readout,
    updates: int,
    key: PRNGKeyArray,
) -> Networks:
    """These networks, fitted to codes of about unit variance that come from the latent through the readout.

    The codes may have fewer columns than the latent. The encoder then says nothing of the rest, and the decoder is
    shown noise in their place, which it learns to ignore.
    """
    size, shown = readout.weights.shape
    frames = sample.frames[sample.seen].astype(np.float32)
    bias = decoder.likelihood.at_mean(np.ma.masked_invalid(frames).mean(0).filled(0)).output
    networks = (
        dataclasses.replace(reader, summary=sample.summary),
        dataclasses.replace(decoder, linear=Dense(decoder.linear.weight, *float32(bias))),
    )
    gaps = Gaps(1, 1, frames.shape[1]) if np.isnan(frames).any() else Gaps()
    targets = codes[sample.seen].astype(np.float32)
    (reader, decoder), errors = _regress(networks, frames, targets, gaps, updates, key)

    # These networks will learn at the full rate. The noise must leave them room, and shrinks as the rate does.
    if isinstance(decoder.likelihood, Gaussian):
        variances = np.exp(2 * np.asarray(decoder.likelihood.log_deviation)) + ROOMY**2
        decoder = dataclasses.replace(decoder, likelihood=Gaussian.of(variances))
    precision = np.full(size, LEAST_PRECISION)
    precision[:shown] = 1 / (np.asarray(errors) + readout.variances + ROOMY**2)
    reader = dataclasses.replace(reader, log_precision=float32(np.log(precision))[0])
    return Networks(reader, decoder, _link(readout, sample.seen))


def _link(readout: Readout, seen: np.ndarray) -> Dense:
    """The readout, and beside it the directions of the latent that it leaves out, with unit variance."""
    size, shown = readout.weights.shape
    center, root = moments(readout.latents[seen])
    hidden = np.linalg.solve(root.T, scipy.linalg.svd(root.T @ readout.weights)[0][:, shown:size])
    return Dense(*float32(np.hstack([readout.weights, hidden]), np.hstack([readout.bias, -center @ hidden])))


@jit
def _regress(
    networks: tuple[FrameEncoder, Decoder],
    frames: Float[Array, "frames features"],
    codes: Float[Array, "frames shown"],
    gaps: Gaps,
    updates: int,
    key: PRNGKeyArray,
) -> tuple[tuple[FrameEncoder, Decoder], Float[Array, " shown"]]:
    """The networks, and the encoder's mean squared error in each code."""
    shown = codes.shape[1]
    size = len(networks[0].log_precision)
    optimizer = adam(_LEARNING_RATE, 0.0, updates, relative_rates(networks))

    def loss(networks: tuple[FrameEncoder, Decoder], rows: Array, noise: Array) -> tuple[Array, Array]:
        reader, decoder = networks
        observed = ~jnp.isnan(frames[rows, None])
        values = jnp.where(observed, frames[rows, None], 0)
        batch = Batch(values, observed, jnp.ones(_ROWS, int), jnp.ones((_ROWS, 1)), gaps=gaps)
        errors = jnp.mean((reader(batch).location[:, 0, :shown] - codes[rows]) ** 2, 0)
        log_likelihood = decoder.log_prob(jnp.hstack([codes[rows], noise])[:, None], batch).mean()
        return jnp.log(errors + _TINY).sum() / 2 - log_likelihood, errors

    def update(carry: PyTree, drawn: tuple[Array, Array]) -> tuple[PyTree, Array]:
        networks, state = carry
        gradient, errors = jax.grad(loss, has_aux=True)(networks, *drawn)
        change, state = optimizer.update(gradient, state, networks)
        return (optax.apply_updates(networks, change), state), errors

    row_key, noise_key = jax.random.split(key)
    rows = jax.random.randint(row_key, (updates, _ROWS), 0, len(frames), jnp.int32)
    noise = jax.random.normal(noise_key, (updates, _ROWS, size - shown), jnp.float32)
    (networks, _), errors = jax.lax.scan(update, (networks, optimizer.init(networks)), (rows, noise))
    return networks, errors[-1]
