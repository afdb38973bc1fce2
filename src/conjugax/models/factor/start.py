"""Starts for the factor models: their maximum-likelihood solutions given the data's covariance."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.models.init.arrays import principal_axes

_WIDE = 1024  # with more columns, this many rows stand in for their covariance matrix
_FEW_COLUMNS = 128  # up to here, factor analysis has local optima and is cheap to repeat
_RESTARTS = 7
_LEAST_NOISE = 1e-8
_GAP_NOISE = 0.01
_ANGLES = 33
_ROTATION_SWEEPS = 8


class Solution(NamedTuple):
    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray  # variances, or a covariance matrix


def ppca_solution(data: Dataset, count: int, rng: np.random.Generator) -> Solution:
    mean, root = _mean_and_root(data, rng)
    variances, axes = _leading(root, count)
    kept = min(count, len(mean) - 1)
    noise = max((np.sum(root**2) - variances[:kept].sum()) / (len(mean) - kept), _LEAST_NOISE)
    return Solution(mean, axes * np.sqrt(np.maximum(variances - noise, _LEAST_NOISE)), np.array([noise]))


def factor_analysis_solution(data: Dataset, count: int, rng: np.random.Generator) -> Solution:
    """Searches over the noise variances alone: given those, the loadings are eigenvectors (Jöreskog 1967)."""
    mean, root = _mean_and_root(data, rng)
    total = np.sum(root**2, 0) + _LEAST_NOISE

    def loadings(noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variances, axes = _leading(root / np.sqrt(noise), count)
        excess = np.maximum(variances - 1, _LEAST_NOISE)
        return axes * np.sqrt(np.outer(noise, excess)), excess

    def deviance(log_noise: np.ndarray) -> tuple[float, np.ndarray]:
        noise = np.exp(log_noise)
        weights, excess = loadings(noise)
        value = np.sum(log_noise + total / noise) + np.sum(np.log1p(excess) - excess)
        return value, 1 - (total - np.sum(weights**2, 1)) / noise

    restarts = _RESTARTS if len(mean) <= _FEW_COLUMNS else 0
    shares = [0.5, *rng.uniform(0.05, 0.95, (restarts, len(mean)))]
    bounds = scipy.optimize.Bounds(np.log(_LEAST_NOISE * total), np.log(total))
    searches = (
        scipy.optimize.minimize(
            deviance, np.log(share * total), jac=True, bounds=bounds, options={"maxiter": 200}
        )
        for share in shares
    )
    noise = np.exp(min(searches, key=lambda search: search.fun).x)
    return Solution(mean, loadings(noise)[0], noise)


def cca_solution(data: Dataset, count: int, split: int, prune: bool) -> Solution:
    """Classical CCA, with each correlation shared equally between the loadings of the two views.

    Args:
        prune: take as zero the correlations that chance could give.
    """
    mean, covariance = _moments(data)
    covariance += _GAP_NOISE / data.total_weight * np.eye(len(mean))  # a view's columns may be collinear
    within = covariance[:split, :split], covariance[split:, split:]
    first, second = map(np.linalg.cholesky, within)
    whitened = np.linalg.solve(first, np.linalg.solve(second, covariance[split:, :split]).T)
    left, correlations, right = np.linalg.svd(whitened, full_matrices=False)
    if prune:
        chance = (math.sqrt(len(first)) + math.sqrt(len(second))) ** 2  # of rows × the largest correlation²
        correlations[data.total_weight * correlations**2 <= chance + math.log(1 + data.total_weight)] = 0
    weights = [(axes * np.sqrt(correlations))[:, :count] for axes in (first @ left, second @ right.T)]
    noises = [block - part @ part.T for block, part in zip(within, weights, strict=True)]
    return Solution(mean, np.vstack(weights), scipy.linalg.block_diag(*noises))


def sparsest_rotation(loadings: np.ndarray, frames: float) -> np.ndarray:
    """Turns pairs of factors to lower Σ log(width² + loading²), narrowing the width to a loading's error.

    The likelihood is flat along rotations, so EM, pushed by the prior alone, would hardly move along them.
    """
    factors = loadings.T.copy()
    for sweep in range(_ROTATION_SWEEPS):
        angles = np.linspace(-1, 1, _ANGLES) * math.pi / 4 / 2 ** max(0, sweep - 2)
        turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).T
        width = max(0.5 / 2**sweep, frames**-0.5 / 2)
        for pair in map(list, itertools.combinations(range(len(factors)), 2)):
            turned = turns @ factors[pair]
            factors[pair] = turned[np.log(width**2 + turned**2).sum((1, 2)).argmin()]
    return factors[np.argsort(-np.sum(factors**2, 1))].T


def without_idle_factors(start: Solution, frames: float) -> Solution:
    """Turns into noise each factor that correlates the columns no more than chance would.

    Such a factor tends to settle on one column, where it is the same as noise and so EM has no reason to leave.
    """
    mean, loadings, noise = start
    shares = loadings**2 / (noise[:, None] + loadings**2)
    # Of the correlations that a factor implies. One that was fitted to noise reaches twice the number of columns.
    chi_square = frames * (shares.sum(0) ** 2 - np.sum(shares**2, 0)) / 2
    idle = chi_square < 3 * len(mean) + math.log(1 + frames)
    kept = np.where(idle, 0, loadings)[:, np.argsort(idle, stable=True)]
    return Solution(mean, kept, noise + np.sum(loadings[:, idle] ** 2, 1))


def oriented(loadings: np.ndarray) -> np.ndarray:
    """With each factor's largest loading positive."""
    largest = np.take_along_axis(loadings, np.abs(loadings).argmax(0)[None], 0)
    return np.where(largest < 0, -loadings, loadings)


def _weighted(data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each batch, its frames with zero where missing, and each cell's weight."""
    for batch in data:
        width = batch.values.shape[-1]
        weights = np.where(batch.observed, np.asarray(batch.weights, float)[..., None], 0)
        yield np.asarray(batch.values, float).reshape(-1, width), weights.reshape(-1, width)


def _mean(data: Dataset) -> np.ndarray:
    parts = (np.stack([np.sum(weights * values, 0), weights.sum(0)]) for values, weights in _weighted(data))
    sums, counts = data.total(sum(parts))
    return sums / np.where(counts > 0, counts, 1)


def _moments(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance, each entry from the rows that have it."""
    mean = _mean(data)
    products, counts = np.zeros((2, len(mean), len(mean)))
    for values, weights in _weighted(data):
        roots = np.sqrt(weights)
        centred = roots * (values - mean)
        products += centred.T @ centred
        counts += roots.T @ roots if data.schema.gaps else weights[:, 0].sum()
    products, counts = data.total((products, counts))
    covariance = products / np.where(counts > 0, counts, 1)
    if data.schema.gaps:
        # Such entries need not agree. EM soon lowers too large a noise, but never escapes one near zero.
        variances = np.diag(covariance) + _LEAST_NOISE
        lowest = np.linalg.eigvalsh(covariance / np.sqrt(np.outer(variances, variances)))[0]
        covariance += np.diag(variances * (_GAP_NOISE + 2 * max(0, -lowest)))
    return mean, covariance


def _mean_and_root(data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a matrix R of at most `_WIDE` rows for which R'R is about the covariance."""
    if data.schema.features <= _WIDE:
        mean, covariance = _moments(data)
        variances, axes = principal_axes(covariance)
        return mean, (axes * np.sqrt(variances.clip(0))).T
    mean = _mean(data)
    values, weights = map(np.concatenate, zip(*_weighted(subsample(data, _WIDE, rng)), strict=True))
    return mean, (values - mean) * np.sqrt(weights / np.maximum(weights.sum(0), 1e-300))


def _leading(root: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of R'R and their vectors, as columns; zeros beyond its rank."""
    root = np.pad(root, ((0, max(0, count - len(root))), (0, 0)))
    variances, left = principal_axes(root @ root.T, count)
    variances = variances.clip(0)
    return variances, root.T @ left / np.sqrt(variances + _LEAST_NOISE**2)
