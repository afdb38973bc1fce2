"""The prior on a factor model's weights: the loadings of each column, and then its mean."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from conjugax.energy.blocks.parameters import Global
from conjugax.energy.factors.base import Prior
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.families import Gamma, Gaussian

# A sparse loading is thus Cauchy with a scale of about 0.001 deviations. EM shrinks one to nearly nothing unless
# it is about three standard errors from zero.
_CONCENTRATION, _RATE = 0.5, 1e-6

_gaussian, _gamma = jax.jit(Gaussian.from_standard), jax.jit(Gamma.from_standard)


class Loadings(NamedTuple):
    """Standard normal weights or, if sparse, loadings that each have a gamma-distributed precision.

    Attributes:
        name: that of the weights' block.
        joint: whether the block is one Gaussian for all the weights, flattened, rather than one for each column.
    """

    name: str
    sparse: bool
    joint: bool = False

    def blocks(self, columns: int, latent_dim: int) -> dict[str, Global]:
        mean = self._shaped(np.zeros((columns, latent_dim + 1)))
        blocks = {self.name: Global(_gaussian(mean, np.eye(mean.shape[-1])), flat=self.sparse)}
        if self.sparse:
            blocks[self._precisions] = Global(_gamma(np.full((columns, latent_dim), _CONCENTRATION), _RATE))
        return blocks

    def priors(self) -> list[Prior]:
        return [Prior(_log_prior, (self.name, self._precisions))] * self.sparse

    def values(self, weights: np.ndarray) -> Mapping[str, PyTree]:
        """The weights, (columns, latent_dim + 1), and any precisions at their best given those."""
        precisions = (_CONCENTRATION + 1 / 2) / (_RATE + weights[:, :-1] ** 2 / 2)
        return {self.name: self._shaped(weights)} | ({self._precisions: precisions} if self.sparse else {})

    @property
    def _precisions(self) -> str:
        return f"{self.name}_precisions"

    def _shaped(self, weights: np.ndarray) -> np.ndarray:
        return weights.ravel() if self.joint else weights


def _log_prior(weights: tuple[Array, Array], precisions: tuple[Array, Array]) -> Array:
    log_precision, precision = precisions
    squares = jnp.linalg.diagonal(weights[1]).reshape(len(precision), -1)
    return (
        jnp.sum(log_precision - precision * squares[:, :-1])
        - squares[:, -1].sum()
        - squares.size * LOG_TWO_PI
    ) / 2
