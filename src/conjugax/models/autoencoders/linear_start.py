"""Starts an encoder and a decoder as a linear autoencoder: principal components, and a regression back from them."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.models.autoencoders.decoder import Decoder
from conjugax.models.autoencoders.encoder import Reader, Summary
from conjugax.models.init.guesses import stack_frames
from conjugax.nets.mlp import Dense

_SAMPLE_CELLS, _SAMPLE_FRAMES = 2**21, (512, 2**14)
_FAINTEST = 1e-4  # of the largest component's variance; a weaker one would only magnify rounding
_LEAST_PRECISION = 0.1
_LEAST_NOISE = 0.01  # of the mean variance


def linear_start(
    reader: Reader, decoder: Decoder, data: Dataset, rng: np.random.Generator
) -> tuple[Reader, Decoder]:
    """Sets the linear paths and the noise, so that the two invert each other while their networks are near zero."""
    sample = subsample(data, int(np.clip(_SAMPLE_CELLS / data.schema.features, *_SAMPLE_FRAMES)), rng)
    frames = np.ma.masked_invalid(stack_frames(sample))
    read, size = decoder.likelihood.steadied(frames), len(decoder.linear.weight)
    center, scale = _moments(read)
    read = ((read - center) / scale).filled(0)

    _, singular, axes = np.linalg.svd(read / math.sqrt(len(read)), full_matrices=False)
    rank = min(size, int(np.sum(singular**2 > _FAINTEST * singular[0] ** 2)))
    whiten, loadings = np.zeros((2, read.shape[1], size))
    whiten[:, :rank], loadings[:, :rank] = axes[:rank].T / singular[:rank], axes[:rank].T * singular[:rank]
    noise = max(np.sum(singular[rank:] ** 2) / read.shape[1], _LEAST_NOISE)

    codes, (means, _) = read @ whiten, _moments(frames)
    slopes = codes.T @ (frames - means).filled(0) / np.maximum(frames.count(0), 1)
    residuals = np.ma.mean((frames - means - codes @ slopes) ** 2, 0).filled(1)
    likelihood, output, gain, information = decoder.likelihood.linearised(means, residuals)
    weights = slopes / gain
    weights /= np.maximum(np.linalg.norm(weights, axis=0) / likelihood.widest, 1)
    log_precision = np.log(np.maximum(weights**2 @ information, _LEAST_PRECISION))

    summary = Summary(*_single(center, scale, loadings / math.sqrt(noise)))
    reading = Dense(
        *_single(np.hstack([whiten, 0 * whiten]), np.concatenate([np.zeros(size), log_precision]))
    )
    writing = Dense(*_single(weights, output))
    return (
        dataclasses.replace(reader, summary=summary, linear=reading),
        dataclasses.replace(decoder, linear=writing, likelihood=likelihood),
    )


def _moments(frames: np.ma.MaskedArray) -> tuple[np.ndarray, float]:
    """Each column's mean, and the deviation of all the cells about those."""
    means = frames.mean(0).filled(0)
    return means, math.sqrt(np.mean((frames - means).filled(0) ** 2)) or 1.0


def _single(*arrays: np.ndarray | float) -> list[jax.Array]:
    return [jnp.asarray(np.asarray(array, np.float32)) for array in arrays]
