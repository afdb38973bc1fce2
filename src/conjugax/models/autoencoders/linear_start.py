"""An autoencoder that is a linear model: its networks give zero, and its encoder the readout's own potential."""

import dataclasses
import math
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import scipy
from jaxtyping import Float

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.models.autoencoders.decoder import LIKELIHOODS, Decoder, Gaussian
from conjugax.models.autoencoders.encoder import FrameEncoder, FrameSummary
from conjugax.models.factor.start import Solution, factor_analysis_solution, ppca_solution
from conjugax.models.init.arrays import principal_axes
from conjugax.models.init.guesses import SAMPLE_FRAMES, filled_frames, stack_frames
from conjugax.nets.layers import Dense
from conjugax.nets.network import Wrapped

Part = TypeVar("Part", FrameEncoder, Decoder)

# These three bound the work.
_SAMPLE_CELLS = 2**24
_COMPONENT_CELLS = 2**21
_COMPONENTS = 64

_FAINTEST = 1e-6  # of the largest component's variance; a weaker one would only magnify rounding
_LEAST_NOISE = 1e-4  # of a column's variance, for a latent that has no chain and so is float32
LEAST_PRECISION = 1e-3  # of a code that the frames do not show, so that training can still raise it


class Sample(NamedTuple):
    """The frames that a start is fitted to, end to end, and their principal components as the encoder reads them."""

    data: Dataset
    observations: str
    frames: Float[np.ndarray, "frames features"]  # with NaN where missing
    summary: FrameSummary
    axes: Float[np.ndarray, "features components"]
    scores: Float[np.ndarray, "frames components"]

    @property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.frames).all(1)


class Readout(NamedTuple):
    """Frames, or their log rates or log odds, as x @ weights + bias; and estimates of x for a sample's frames."""

    weights: Float[np.ndarray, "M features"]
    bias: Float[np.ndarray, " features"]
    variances: Float[np.ndarray, " #features"] | None  # of the noise, for real frames
    latents: Float[np.ndarray, "frames M"]


class Networks(NamedTuple):
    """The encoder and the decoder of the code link(x)."""

    reader: FrameEncoder
    decoder: Decoder
    link: Dense


def sample_of(data: Dataset, observations: str, size: int, rng: np.random.Generator) -> Sample:
    """All the data or, if they are large, an even sample, for a latent of this size."""
    features = data.schema.features
    count = int(np.clip(_SAMPLE_CELLS / features, SAMPLE_FRAMES / 8, SAMPLE_FRAMES))
    data = subsample(dataclasses.replace(data, compact=False), count, rng)
    frames = stack_frames(data)
    stabilize = LIKELIHOODS[observations].stabilize
    read = np.ma.masked_invalid(stabilize(frames))
    center = read.mean(0).filled(0)
    read = (read - center).filled(0) if data.independent else stabilize(filled_frames(data)) - center
    scale = math.sqrt(np.mean(read**2)) or 1.0
    read /= scale

    # An image may have more pixels than the sample has rows, so the covariance is never formed.
    rows = read[rng.permutation(len(read))[: max(_COMPONENT_CELLS // features, 512)]]
    _, deviations, axes = np.linalg.svd(rows / math.sqrt(len(rows)), full_matrices=False)
    rank = min(max(_COMPONENTS, size), int(np.sum(deviations**2 > _FAINTEST * deviations[0] ** 2)))
    noise = max(np.sum(deviations[size:] ** 2) / features, 0.01)
    loadings = _widened(axes[:rank].T * deviations[:rank], size) / math.sqrt(noise)
    summary = FrameSummary(*float32(center, scale, loadings))
    return Sample(data, observations, frames, summary, axes[:rank].T, read @ axes[:rank].T)


def principal_codes(sample: Sample, size: int, rng: np.random.Generator) -> np.ndarray:
    """The leading components with unit variance, and noise for any that the frames lack."""
    scores = sample.scores[:, :size]
    codes = np.hstack([scores / scores.std(0), rng.standard_normal((len(scores), size - scores.shape[1]))])
    return np.where(sample.seen[:, None], codes, np.nan)


def factor_solution(data: Dataset, size: int, rng: np.random.Generator) -> Solution:
    """Factor analysis or, where pixels share their noise or the factors leave none, probabilistic PCA."""
    if data.schema.image:
        return ppca_solution(data, size, rng)
    if size < data.schema.features:
        return factor_analysis_solution(data, size, rng)
    mean, loadings, noise = ppca_solution(data, data.schema.features, rng)
    variances, axes = principal_axes(loadings @ loadings.T + noise * np.eye(len(mean)))
    loadings = axes * np.sqrt(np.maximum(variances - _LEAST_NOISE, 0))
    return Solution(mean, _widened(loadings, size), np.zeros(len(mean)))


def factor_readout(sample: Sample, size: int, rng: np.random.Generator) -> Readout:
    """Of real frames from standard normal factors.

    Each estimate is the posterior's mean plus noise whose deviation is its variance. So a factor that the frames do
    not show looks like the noise that it is, and the rest are not blurred.
    """
    mean, loadings, noise = factor_solution(sample.data, size, rng)
    noise = np.maximum(noise, _LEAST_NOISE)
    weighted = loadings / noise[:, None]
    observed = ~np.isnan(sample.frames) if sample.data.schema.gaps else np.ones((1, len(mean)))
    covariances = np.linalg.inv(
        np.eye(size) + np.tensordot(observed, weighted[:, :, None] * loadings[:, None], 1)
    )
    pulls = np.nan_to_num(sample.frames - mean) @ weighted + rng.standard_normal((len(sample.frames), size))
    latents = (covariances @ pulls[..., None])[..., 0]
    return Readout(loadings.T, mean, noise, np.where(sample.seen[:, None], latents, np.nan))


def regressed_readout(sample: Sample, latents: np.ndarray) -> Readout:
    """The least-squares readout from these latents. For counts and bits, it is linearised about the mean frame."""
    center, root = moments(latents[sample.seen])
    whiten = np.linalg.inv(root).T
    white = np.nan_to_num((latents - center) @ whiten)
    frames = np.ma.masked_invalid(sample.frames)
    means = frames.mean(0).filled(0)
    slopes = white.T @ (frames - means).filled(0) / np.maximum(frames.count(0), 1)
    likelihood = LIKELIHOODS[sample.observations]
    bias, slope = likelihood.at_mean(means)
    weights = slopes / slope
    weights = whiten @ (weights / np.maximum(np.linalg.norm(weights, axis=0) / likelihood.widest, 1))
    variances = None
    if likelihood is Gaussian:
        variances = np.ma.mean((frames - means - white @ slopes) ** 2, 0).filled(1)
        variances = np.maximum(
            variances.mean(keepdims=True) if sample.data.schema.image else variances, _LEAST_NOISE
        )
    return Readout(weights, bias - center @ weights, variances, latents)


def linear_networks(
    reader: FrameEncoder, decoder: Decoder, sample: Sample, readout: Readout, standard: bool = False
) -> Networks:
    """These networks, which give zero, with their linear paths set to the readout and to its inverse.

    The code is the latent in the basis where it has unit variance and the readout's precision is diagonal. So the
    encoder's diagonal potential on it is exact for a complete frame of real values.

    Args:
        standard: whether the latent is known to be standard normal. The link is then a rotation.
    """
    size = len(readout.weights)
    center, root = (np.zeros(size), np.eye(size)) if standard else moments(readout.latents[sample.seen])
    if readout.variances is None:
        means = np.ma.masked_invalid(sample.frames).mean(0).filled(0)
        information = decoder.likelihood.at_mean(means).slope
    else:
        information = 1 / readout.variances
    white = root.T @ readout.weights
    precision, axes = principal_axes((white * information) @ white.T)
    to_code = np.linalg.solve(root.T, axes)
    weights = axes.T @ white
    bias = readout.bias + center @ readout.weights

    if readout.variances is None:
        slopes, limit = _readings(sample, (readout.latents - center) @ to_code)
        precision = np.maximum(np.minimum(precision, limit), LEAST_PRECISION)
        offset = np.zeros(size)
        likelihood = decoder.likelihood
    else:
        precision = np.maximum(precision, LEAST_PRECISION)
        slopes = (weights * information).T / precision
        offset = (sample.summary.center - bias) @ slopes
        slopes = slopes * sample.summary.scale
        likelihood = Gaussian.of(readout.variances)

    reader = dataclasses.replace(
        reader,
        summary=sample.summary,
        linear=Dense(*float32(_widened(slopes, 2 * size), np.pad(offset, (0, size)))),
        log_precision=float32(np.log(precision))[0],
    )
    decoder = dataclasses.replace(decoder, linear=Dense(*float32(weights, bias)), likelihood=likelihood)
    return Networks(_silent(reader), _silent(decoder), Dense(*float32(to_code, -center @ to_code)))


def float32(*arrays: np.ndarray | float) -> list[jax.Array]:
    return jax.device_put([np.asarray(array, np.float32) for array in arrays])


def _silent(part: Part) -> Part:
    """With its network's output in units of the noise. A user's own does not start at zero, so its gain does."""
    gain = np.zeros(part.gain.shape) if isinstance(part.network, Wrapped) else part.unit
    return dataclasses.replace(part, gain=float32(np.broadcast_to(gain, part.gain.shape))[0])


def _readings(sample: Sample, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The linear map from a frame to the best unbiased reading of each code, and the precision of that reading."""
    scores = sample.scores[sample.seen]
    codes = codes[sample.seen]
    slopes = np.linalg.lstsq(scores, codes)[0]
    explained = np.clip(np.var(scores @ slopes, 0), LEAST_PRECISION, 1 - _FAINTEST)
    return sample.axes @ slopes / explained, explained / (1 - explained)


def moments(latents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the Cholesky factor of the covariance."""
    covariance = np.atleast_2d(np.cov(latents.T, bias=True))
    ridge = _FAINTEST * (np.trace(covariance) or 1.0) * np.eye(len(covariance))
    return latents.mean(0), scipy.linalg.cholesky(covariance + ridge, lower=True)


def _widened(matrix: np.ndarray, columns: int) -> np.ndarray:
    """Its first columns, with zeros for any that it lacks."""
    return np.pad(matrix[:, :columns], ((0, 0), (0, max(0, columns - matrix.shape[1]))))
