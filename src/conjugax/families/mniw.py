"""The matrix-normal inverse-Wishart family."""

import math
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.parameters import Parts, broadcast_parts, expand, is_positive_definite, symmetric
from conjugax.families.wishart import Wishart
from conjugax.runtime.linalg import (
    cholesky,
    inverse,
    inverse_from_factor,
    log_det,
    log_det_from_factor,
    solve_lower,
)

Regression = tuple[Float[Array, "... n p"], Float[Array, "... n n"]]


@final
class MNIW(AbstractFamily):
    """The conjugate prior of the regression y = Wu + N(0, Σ). A value is the pair (W, Λ), with Λ = Σ⁻¹.

    Σ is inverse Wishart with scatter S and ν degrees of freedom. Given Σ, the n×p weights W are Gaussian with
    mean M, row covariance Σ and column precision V.

        t = (−W'ΛW/2, ΛW, −Λ/2, log det Λ / 2)        η = (V, MV, S + MVM', ν + n + p + 1)

    An observation adds (uu', yu', yy', 1) to η. Although a value holds the precision, the density is with
    respect to dW dΣ; subtract (n + 1) log det Λ from `log_prob` for the density over dW dΛ. Recovering S from
    η subtracts two matrices that may be large, so prefer float64.
    """

    _axes: ClassVar = ("pp", "np", "nn", "")
    _domain: ClassVar = (
        "a finite mean, a symmetric, positive definite column precision and n×n scatter, and a finite dof "
        "above n − 1 (if the mean dwarfs the scatter, centre the data or use float64)"
    )

    @classmethod
    def from_standard(
        cls, mean: ArrayLike, column_precision: ArrayLike, scatter: ArrayLike, dof: ArrayLike
    ) -> Self:
        """The distributions with these standard parameters.

        Args:
            mean: M, the mean of the weights, (..., n, p).
            column_precision: V, (..., p, p).
            scatter: S, (..., n, n).
            dof: ν, above n − 1.
        """
        parts = broadcast_parts(cls.__name__, (mean, column_precision, scatter, dof), ("np", "pp", "nn", ""))
        mean, column_precision, scatter, dof = parts
        return cls._assemble(mean, symmetric(column_precision), symmetric(scatter), dof)._checked()

    @classmethod
    def _assemble(cls, mean: Array, column_precision: Array, scatter: Array, dof: Array) -> Self:
        cross = mean @ column_precision
        return cls((column_precision, cross, scatter + cross @ mean.mT, dof + (sum(mean.shape[-2:]) + 1)))

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        quadratic = -2 * moments[0]
        cross = moments[1]
        precision = -2 * moments[2]
        noise = Wishart._from_moments((precision, 2 * moments[3]))
        mean = inverse(precision) @ cross
        column_precision = mean.shape[-2] * inverse(quadratic - mean.mT @ cross)
        return cls._assemble(mean, column_precision, noise._scatter, noise.dof)

    @property
    def _sizes(self) -> Shape:
        return self.natural[1].shape[-2:]

    def _factorize(self) -> tuple[Array, Array, Wishart]:
        """K and K'M', where V = KK', and the marginal law of Λ."""
        column_precision, cross, second, count = self.natural
        factor = cholesky(column_precision)
        whitened = solve_lower(factor, cross.mT)
        noise = Wishart._from_scatter(second - whitened.mT @ whitened, count - (sum(self._sizes) + 1))
        return factor, whitened, noise

    @property
    def location(self) -> Float[Array, "*batch n p"]:
        """M, which `from_standard` calls `mean`."""
        factor, whitened, _ = self._factorize()
        return solve_lower(factor, whitened, transpose=True).mT

    @property
    def column_precision(self) -> Float[Array, "*batch p p"]:
        return self.natural[0]

    @property
    def scatter(self) -> Float[Array, "*batch n n"]:
        return self._factorize()[2]._scatter

    @property
    def dof(self) -> Float[Array, "*batch"]:
        return self._factorize()[2].dof

    def _regression(self, x: Regression) -> Regression:
        weights, precision = x
        n, p = self._sizes
        weights, precision = self._value(weights, (n, p)), self._value(precision, (n, n))
        weights, precision = broadcast_parts("A value of MNIW", (weights, precision), ("np", "nn"))
        return weights, precision

    def statistics(self, x: Regression) -> Parts:
        weights, precision = self._regression(x)
        return _statistics(weights, precision, log_det(precision))

    def log_normalizer(self) -> Array:
        n, p = self._sizes
        factor, _, noise = self._factorize()
        return noise.log_normalizer() + n / 2 * (p * math.log(2 * math.pi) - log_det_from_factor(factor))

    def expected_statistics(self) -> Parts:
        # ∇A written out, for speed. It is t at the mean, but for the spread of W: E[W'ΛW] = M'E[Λ]M + nV⁻¹.
        factor, whitened, noise = self._factorize()
        mean = solve_lower(factor, whitened, transpose=True).mT
        quadratic, *rest = _statistics(mean, *noise.expected_statistics())
        return quadratic - self._sizes[0] / 2 * inverse_from_factor(factor), *rest

    def in_support(self, x: Regression) -> Array:
        weights, precision = self._regression(x)
        return jnp.isfinite(weights).all((-2, -1)) & is_positive_definite(precision)

    def _draw(self, key: PRNGKeyArray, shape: Shape) -> tuple[Array, Array, Array]:
        """W, Λ and log det Λ."""
        n, p = self._sizes
        factor, whitened, noise = self._factorize()
        normal_key, gamma_key = jax.random.split(key)
        normal = jax.random.normal(normal_key, (*shape, *self.batch_shape, n, n + p), self.dtype)
        (precision, log_determinant), bartlett, scatter_factor = noise._bartlett(gamma_key, normal[..., :n])
        rows = scatter_factor @ solve_lower(bartlett, normal[..., n:], transpose=True)  # covariance Σ
        return solve_lower(factor, whitened + rows.mT, transpose=True).mT, precision, log_determinant

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Regression:
        return self._draw(key, shape)[:2]

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        return _statistics(*self._draw(key, shape))

    def mean(self) -> Regression:
        """(M, νS⁻¹)."""
        factor, whitened, noise = self._factorize()
        return solve_lower(factor, whitened, transpose=True).mT, noise.mean()

    def mode(self) -> Regression:
        """(M, (ν + n + p + 1)S⁻¹), the mode under dW dΣ."""
        weights, precision = self.mean()
        return weights, expand(self.natural[3] / self.dof, 2) * precision

    def center(self) -> Regression:
        """The mean (M, νS⁻¹), which is the mode under dW dΣ/det(Σ)^((n + p + 1)/2)."""
        return self.mean()

    def log_jacobian(self, x: Regression) -> Array:
        return -(sum(self._sizes) + 1) / 2 * log_det(self._regression(x)[1])


def _statistics(weights: Array, precision: Array, log_determinant: Array) -> Parts:
    cross = precision @ weights
    return -weights.mT @ cross / 2, cross, -precision / 2, log_determinant / 2
