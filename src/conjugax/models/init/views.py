"""Ways to look at frames in which k-means can tell states apart."""

import numpy as np
import scipy.ndimage

from conjugax.data.dataset import Dataset
from conjugax.models.init.starts import filled_forward
from conjugax.models.switching.emissions.base import AbstractEmission

_SMOOTHING = 7  # frames
_SKETCH = 48  # random products, in place of all of them


def views(data: Dataset, emission: AbstractEmission, rng: np.random.Generator) -> list[np.ndarray]:
    """Features of all the pieces' frames, end to end, with the most promising view first.

    States may differ in where they are, which shows in the frames and, under noise, in their running mean. Or
    they may differ in their dynamics or spread, which shows in products of residuals and regressors.
    """
    pieces = [emission.embed(_completed(data, data.frames(piece)), data.schema) for piece in data.pieces]
    edges = np.cumsum(list(map(len, pieces)))[:-1]
    frames = np.concatenate(pieces)
    regressors = [np.ones((len(frames), 1))]
    for lag in range(1, emission.design.lags + 1):
        regressors.append(
            np.concatenate([piece[np.maximum(np.arange(len(piece)) - lag, 0)] for piece in pieces])
        )
    if emission.design.inputs and "inputs" in data.covariates:
        regressors.append(np.concatenate([data.frames(piece, "inputs") for piece in data.pieces]))

    basis = _whitened(np.hstack(regressors))
    residuals = _whitened(frames - basis @ (basis.T @ frames) / len(frames))
    both = np.hstack([basis, residuals])
    products = np.prod([part @ _directions(part.shape[1], rng) for part in (residuals, both)], 0)
    if data.independent:
        return [frames, residuals] if len(regressors) == 1 else [both, np.arcsinh(products), residuals]

    def smoothed(features: np.ndarray, width: int) -> np.ndarray:
        return np.concatenate(
            [scipy.ndimage.uniform_filter1d(part, width, 0) for part in np.split(features, edges)]
        )

    found = [smoothed(frames, _SMOOTHING), frames, smoothed(np.arcsinh(products), 3 * _SMOOTHING)]
    return found if len(regressors) == 1 else [found[2], found[0], smoothed(np.arcsinh(products), _SMOOTHING)]


def _completed(data: Dataset, frames: np.ndarray) -> np.ndarray:
    """A missing cell takes its neighbour in time or, in rows with no order, the value of the most similar row."""
    missing = np.isnan(frames)
    if not data.independent or not missing.any():
        return filled_forward(frames)
    donors, known = frames[:: max(1, len(frames) // 512)], np.nan_to_num(frames)
    seen, values = ~np.isnan(donors), np.nan_to_num(donors)
    shared = ~missing @ seen.T.astype(float)
    distances = known**2 @ seen.T - 2 * known @ values.T + ~missing @ values.T**2
    distances = np.where(shared > 0, distances / np.maximum(shared, 1), 1e30)
    for column in np.flatnonzero(missing.any(0) & seen.any(0)):
        nearest = distances[missing[:, column]][:, seen[:, column]].argmin(1)
        known[missing[:, column], column] = values[seen[:, column], column][nearest]
    return known


def _whitened(features: np.ndarray) -> np.ndarray:
    """Uncorrelated columns of mean square one that span the same space. The symmetric root has no arbitrary signs."""
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    return features @ (axes / np.sqrt(variances + 1e-9 * variances.max() + 1e-30)) @ axes.T


def _directions(size: int, rng: np.random.Generator) -> np.ndarray:
    directions = rng.standard_normal((size, _SKETCH))
    return directions / np.linalg.norm(directions, axis=0)
