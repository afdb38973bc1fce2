"""The multivariate Gaussian family."""

import math
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractLocationFamily, Shape
from conjugax.families.parameters import Parts, broadcast_parts, symmetric
from conjugax.runtime.linalg import cholesky, inverse, log_det_from_factor, solve_lower


@final
class Gaussian(AbstractLocationFamily):
    """Vectors with precision J and mean J⁻¹h: t = (x, xx') and η = (h, −J/2)."""

    _axes: ClassVar = ("d", "dd")
    _domain: ClassVar = "a finite mean and a symmetric, positive definite covariance"

    @classmethod
    def from_standard(cls, mean: ArrayLike, covariance: ArrayLike) -> Self:
        """The Gaussians with this `mean`, (..., D), and `covariance`, (..., D, D)."""
        mean, covariance = broadcast_parts(cls.__name__, (mean, covariance), cls._axes)
        return cls._from_precision(mean, inverse(symmetric(covariance)))._checked()

    @classmethod
    def _from_precision(cls, mean: Array, precision: Array) -> Self:
        return cls((jnp.matvec(precision, mean), -precision / 2))

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        mean, second = moments
        return cls._from_precision(mean, inverse(second - _outer(mean)))

    def _with_mean(self, mean: Array) -> Self:
        return self._from_precision(mean, self.precision)

    @property
    def precision(self) -> Float[Array, "*batch d d"]:
        return -(self.natural[1] + self.natural[1].mT)

    @property
    def covariance(self) -> Float[Array, "*batch d d"]:
        return inverse(self.precision)

    def _whiten(self) -> tuple[Array, Array]:
        """L and the column L⁻¹h, where J = LL'."""
        factor = cholesky(self.precision)
        return factor, solve_lower(factor, self.natural[0][..., None])

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._vector(x)
        return x, _outer(x)

    def log_normalizer(self) -> Array:
        factor, whitened = self._whiten()
        constant = factor.shape[-1] * math.log(2 * math.pi)
        return ((whitened**2).sum((-2, -1)) - log_det_from_factor(factor) + constant) / 2

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        factor, whitened = self._whiten()
        # Draws are the columns of one solve, so that the factor is not copied for each.
        noise = jax.random.normal(key, (*whitened.shape[:-1], math.prod(shape)), self.dtype)
        draws = solve_lower(factor, whitened + noise, transpose=True)
        return jnp.moveaxis(draws, -1, 0).reshape(*shape, *whitened.shape[:-1])

    def mean(self) -> Array:
        return solve_lower(*self._whiten(), transpose=True)[..., 0]


def _outer(x: Array) -> Array:
    return x[..., :, None] * x[..., None, :]
