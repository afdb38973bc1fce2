"""Reducing blocks of features to a few components each."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from conjugax.behavior.features.kinematics import Blocks
from conjugax.behavior.features.moments import block_moments
from conjugax.models.init.arrays import principal_axes, with_fixed_signs

# A direction with a smaller variance holds rounding error and nothing else.
_NO_VARIANCE = 1e-10
_LIMIT = 6  # Deviations. A component beyond it is a failure of tracking.


class Reduction(NamedTuple):
    """What to keep of one block.

    Attributes:
        most: The most principal components.
        variance: The share of the block's variance beyond which no more are kept.
        least: The least share that a component must have. Below it there is mostly noise.
    """

    most: int
    variance: float = 1.0
    least: float = 0.01


@dataclasses.dataclass(frozen=True, eq=False)
class Norms:
    """What is usual in a study, by which the default features are measured when points are lost.

    Attributes:
        shape_mean: (M,) of the measures of the body's shape.
        shape_loadings: (M, Q) of their probabilistic PCA.
        shape_noise: The variance that those components leave.
        energies: (P,) each point's mean log motion energy.
        still: The speed below which all movement is alike.
    """

    shape_mean: np.ndarray
    shape_loadings: np.ndarray
    shape_noise: float
    energies: np.ndarray
    still: float


@dataclasses.dataclass(frozen=True, eq=False)
class Projection:
    """An affine map from the blocks, side by side, to components with mean 0 and these `deviations`.

    Attributes:
        norms: Only the default kind and `svae` have them, and not in a run of format 1.
        pictured: For `svae`, how many of the last components are those of a video's picture.
    """

    mean: np.ndarray
    matrix: np.ndarray
    deviations: np.ndarray
    norms: Norms | None = None
    pictured: int = 0

    def __call__(self, blocks: Blocks) -> np.ndarray:
        """The components (S, N), clipped so that a tracking failure cannot claim a syllable of its own.

        One is NaN, for unknown, where a feature that it draws on is.
        """
        centred = np.hstack(list(blocks.values())) - self.mean
        white = np.nan_to_num(centred) @ self.matrix
        white[np.isnan(centred) @ np.abs(self.matrix) > 0] = np.nan
        return np.clip(white, -_LIMIT, _LIMIT) * self.deviations


def learn_projection(features: Iterable[Blocks], reductions: Mapping[str, Reduction]) -> Projection:
    """Takes each block's principal components, and whitens them.

    All recordings are pooled: standardising each apart would erase the differences between animals.
    """
    means = []
    matrices = []
    for name, moments in block_moments(features).items():
        keep = reductions[name]
        variances, directions = principal_axes(moments.covariance)
        needed = 1 + np.count_nonzero(np.cumsum(variances) < keep.variance * variances.sum())
        floor = max(_NO_VARIANCE, keep.least * variances.sum())
        count = int(np.min([keep.most, needed, np.count_nonzero(variances > floor)]))
        own = np.sqrt(variances[:count])
        means.append(moments.mean)
        matrices.append(with_fixed_signs(directions[:, :count]) / own)
    matrix = linalg.block_diag(*matrices)
    return Projection(np.concatenate(means), matrix, np.ones(matrix.shape[1]))
