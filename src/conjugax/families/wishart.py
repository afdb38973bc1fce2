"""The Wishart family."""

import functools
import math
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.numerics import positive_root
from conjugax.families.parameters import (
    Parts,
    broadcast_parts,
    expand,
    is_positive_definite,
    nan_unless,
    positive,
    symmetric,
)
from conjugax.runtime.linalg import (
    cholesky,
    inverse,
    inverse_from_factor,
    log_det,
    log_det_from_factor,
    solve_lower,
)


@final
class Wishart(AbstractFamily):
    """Positive definite d×d matrices with scale S⁻¹ and ν degrees of freedom.

    t = (Λ, log det Λ) and η = (−S/2, (ν − d − 1)/2). The density is over the lower triangle of Λ.
    """

    _axes: ClassVar = ("dd", "")
    _domain: ClassVar = "a symmetric, positive definite d×d scale and a finite dof above d − 1"

    @classmethod
    def from_standard(cls, scale: ArrayLike, dof: ArrayLike) -> Self:
        """The distributions with this `scale`, (..., d, d), and `dof` degrees of freedom. The mean is dof × scale."""
        scale, dof = broadcast_parts(cls.__name__, (scale, dof), cls._axes)
        return cls._from_scatter(inverse(symmetric(scale)), dof)._checked()

    @classmethod
    def _from_scatter(cls, scatter: Array, dof: Array) -> Self:
        return cls((-scatter / 2, (dof - scatter.shape[-1] - 1) / 2))

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        mean, mean_log_det = moments
        factor = cholesky(mean)
        dof = dof_from_gap(log_det_from_factor(factor) - mean_log_det, mean.shape[-1])
        return cls._from_scatter(expand(dof, 2) * inverse_from_factor(factor), dof)

    @property
    def _size(self) -> int:
        return self.natural[0].shape[-1]

    @property
    def _scatter(self) -> Array:
        return -2 * self.natural[0]

    @property
    def scale(self) -> Float[Array, "*batch d d"]:
        return inverse(self._scatter)

    @property
    def dof(self) -> Float[Array, "*batch"]:
        dof = 2 * self.natural[1] + (self._size + 1)
        return nan_unless(dof > self._size - 1, dof)

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._value(x, (self._size, self._size))
        return x, log_det(x)

    def log_normalizer(self) -> Array:
        dof, size = self.dof, self._size
        log_gamma = gammaln(_concentrations(dof, size)).sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
        return dof / 2 * (size * math.log(2) - log_det(self._scatter)) + log_gamma

    def expected_statistics(self) -> Parts:
        # ∇A written out: differentiating a Cholesky factorisation is slower to compile and to run.
        dof = self.dof
        factor = cholesky(self._scatter)
        digammas = digamma(_concentrations(dof, self._size)).sum(-1)
        mean_log_det = digammas + self._size * math.log(2) - log_det_from_factor(factor)
        return expand(dof, 2) * inverse_from_factor(factor), mean_log_det

    def in_support(self, x: ArrayLike) -> Array:
        return is_positive_definite(self._value(x, (self._size, self._size)))

    def _bartlett(self, key: PRNGKeyArray, normal: Array) -> tuple[Parts, Array, Array]:
        """Draw Λ = L'⁻¹BB'L⁻¹ from square standard normal noise. Returns t(Λ), B and L, where S = LL'."""
        concentrations = _concentrations(self.dof, self._size)
        log_chi_squares = math.log(2) + jax.random.loggamma(
            key, concentrations, normal.shape[:-1], self.dtype
        )
        diagonal = jnp.exp(log_chi_squares / 2)[..., None] * jnp.eye(self._size, dtype=self.dtype)
        bartlett = jnp.tril(normal, -1) + diagonal
        factor = cholesky(self._scatter)
        root = solve_lower(factor, bartlett, transpose=True)
        return (root @ root.mT, log_chi_squares.sum(-1) - log_det_from_factor(factor)), bartlett, factor

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        normal_key, gamma_key = jax.random.split(key)
        normal = jax.random.normal(normal_key, (*shape, *self.natural[0].shape), self.dtype)
        return self._bartlett(gamma_key, normal)[0]

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return self.sample_statistics(key, shape)[0]

    def mean(self) -> Array:
        return expand(self.dof, 2) * self.scale

    def mode(self) -> Array:
        return expand(jnp.maximum(self.dof - self._size - 1, 0), 2) * self.scale

    def center(self) -> Array:
        """The mean νS⁻¹, which is the mode under dΛ/det(Λ)^((d + 1)/2)."""
        return self.mean()

    def log_jacobian(self, x: ArrayLike) -> Array:
        return (self._size + 1) / 2 * self.statistics(x)[1]


def _concentrations(dof: Array, size: int) -> Array:
    """(ν − i)/2 for i < d: det Λ is a product of gamma variables with these concentrations."""
    return (dof[..., None] - jnp.arange(size, dtype=dof.dtype)) / 2


@functools.partial(jax.jit, static_argnames="size")
def dof_from_gap(gap: Array, size: int) -> Array:
    """The ν at which log det E[Λ] − E[log det Λ] equals `gap`, which does not depend on the scale."""

    def residual(excess: Array) -> Array:
        dof = excess + (size - 1)
        return gap + digamma(_concentrations(dof, size)).sum(-1) - size * jnp.log(dof / 2)

    # The bounds on ν − d + 1 follow from 1/(2a) < log a − ψ(a) < 1/a.
    lower = 1 / positive(gap)
    return positive_root(residual, lower, size * (size + 3) / 2 * lower) + (size - 1)
