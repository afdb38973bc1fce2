"""Moving a regression between standardised units and the user's."""

from collections.abc import Sequence

import numpy as np

from conjugax.data.schema import Scaling


def joined(scalings: Sequence[Scaling]) -> Scaling:
    """The scaling of several groups of regressors, side by side."""
    return Scaling(*(np.concatenate(parts) for parts in zip(Scaling.identity(0), *scalings, strict=True)))


def rescale_weights(weights: np.ndarray, output: Scaling, regressors: Scaling) -> np.ndarray:
    """From W of y = W (u, 1) to that of the same relation between `output.undo(y)` and `regressors.undo(u)`.

    The inverse scalings give the inverse.
    """
    slopes = output.scale[:, None] * weights[..., :-1] / regressors.scale
    offsets = output.undo(weights[..., -1]) - slopes @ regressors.center
    return np.concatenate([slopes, offsets[..., None]], -1)


def covariance_of(precision: np.ndarray, output: Scaling) -> np.ndarray:
    """From a standardised precision matrix to a covariance in the user's units."""
    covariance = np.linalg.inv(precision) * np.outer(output.scale, output.scale)
    return (covariance + covariance.mT) / 2


def precision_of(covariance: np.ndarray, output: Scaling) -> np.ndarray:
    """The inverse of `covariance_of`."""
    precision = np.linalg.inv(covariance / np.outer(output.scale, output.scale))
    return (precision + precision.mT) / 2
