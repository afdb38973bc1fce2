"""Reducing blocks of features to a few white components each."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import linalg

from conjugax.behavior._features import Blocks

# A direction with a smaller variance holds rounding error and nothing else.
_NO_VARIANCE = 1e-10
# Whitening a direction with a smaller share of its block's variance would only magnify noise.
_LEAST_SHARE = 0.01
_LIMIT = 6


@dataclasses.dataclass(frozen=True, eq=False)
class Projection:
    """An affine map from the blocks, side by side, to components with mean 0 and variance 1."""

    mean: np.ndarray
    matrix: np.ndarray

    def __call__(self, blocks: Blocks) -> np.ndarray:
        """The components (S, N), clipped so that a tracking failure cannot claim a syllable of its own."""
        components = (np.hstack(list(blocks.values())) - self.mean) @ self.matrix
        return np.clip(components, -_LIMIT, _LIMIT)


def learn_projection(features: Iterable[Blocks], most: Mapping[str, int], variance: float) -> Projection:
    """Takes each block's principal components, until they explain `variance` or number `most[block]`.

    All recordings are pooled: standardising each apart would erase the differences between animals.
    """
    stretches, means, matrices = list(features), [], []
    for name in stretches[0]:
        values = np.concatenate([blocks[name] for blocks in stretches])
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(values, rowvar=False)))
        variances, directions = variances[::-1], directions[:, ::-1]
        needed = 1 + np.count_nonzero(np.cumsum(variances) < variance * variances.sum())
        floor = max(_NO_VARIANCE, _LEAST_SHARE * variances.sum())
        count = min(most[name], needed, np.count_nonzero(variances > floor))
        directions = directions[:, :count]
        # An eigenvector's sign is arbitrary, and could otherwise turn on the last bit of the input.
        signs = np.where(np.arange(1, len(directions) + 1) ** 0.5 @ directions < 0, -1, 1)
        means.append(values.mean(0))
        matrices.append(directions * signs / np.sqrt(variances[:count]))
    return Projection(np.concatenate(means), linalg.block_diag(*matrices))
