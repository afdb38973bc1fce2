"""Reducing blocks of features to a few components each."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from conjugax.behavior.features.kinematics import Blocks
from conjugax.models.init.arrays import principal_axes, with_fixed_signs

# A direction with a smaller variance holds rounding error and nothing else.
_NO_VARIANCE = 1e-10
_LIMIT = 6  # Deviations. A component beyond it is a failure of tracking.


class Reduction(NamedTuple):
    """What to keep of one block.

    Attributes:
        most: The most principal components.
        weight: The deviation of the first, beside which the others keep their proportions. None whitens them all.
        variance: The share of the block's variance beyond which no more are kept.
        least: The least share that a component must have. Below it there is mostly noise.
    """

    most: int
    weight: float | None = None
    variance: float = 1.0
    least: float = 0.01


@dataclasses.dataclass(frozen=True, eq=False)
class Projection:
    """An affine map from the blocks, side by side, to components with mean 0 and these `deviations`."""

    mean: np.ndarray
    matrix: np.ndarray
    deviations: np.ndarray

    def __call__(self, blocks: Blocks) -> np.ndarray:
        """The components (S, N), clipped so that a tracking failure cannot claim a syllable of its own."""
        white = (np.hstack(list(blocks.values())) - self.mean) @ self.matrix
        return np.clip(white, -_LIMIT, _LIMIT) * self.deviations


def learn_projection(features: Iterable[Blocks], reductions: Mapping[str, Reduction]) -> Projection:
    """Takes each block's principal components.

    All recordings are pooled: standardising each apart would erase the differences between animals.
    """
    means = []
    matrices = []
    deviations = []
    for name, (mean, covariance) in _moments(features).items():
        keep = reductions[name]
        variances, directions = principal_axes(covariance)
        needed = 1 + np.count_nonzero(np.cumsum(variances) < keep.variance * variances.sum())
        floor = max(_NO_VARIANCE, keep.least * variances.sum())
        count = int(np.min([keep.most, needed, np.count_nonzero(variances > floor)]))
        own = np.sqrt(variances[:count])
        means.append(mean)
        matrices.append(with_fixed_signs(directions[:, :count]) / own)
        deviations.append(np.ones(count) if keep.weight is None else keep.weight * own / own[:1])
    return Projection(np.concatenate(means), linalg.block_diag(*matrices), np.concatenate(deviations))


def _moments(features: Iterable[Blocks]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each block's mean and covariance. Sums are about the first stretch's mean, so that little cancels."""
    origins: Blocks = {}
    sums: Blocks = {}
    for blocks in features:
        for name, values in blocks.items():
            rows = np.column_stack([np.ones(len(values)), values - origins.setdefault(name, values.mean(0))])
            sums[name] = sums.get(name, 0) + rows.T @ rows
    moments = {}
    for name, total in sums.items():
        count = total[0, 0]
        shift = total[0, 1:] / count
        moments[name] = origins[name] + shift, (total[1:, 1:] - count * np.outer(shift, shift)) / (count - 1)
    return moments
