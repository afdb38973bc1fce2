"""The normal inverse-Wishart family."""

from typing import ClassVar, Self, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.mniw import MNIW, Regression
from conjugax.families.parameters import Parts, broadcast_parts, expand, symmetric

MeanAndPrecision = tuple[Float[Array, "... n"], Float[Array, "... n n"]]


@final
class NIW(AbstractFamily):
    """The conjugate prior of N(μ, Σ). A value is the pair (μ, Λ), with Λ = Σ⁻¹.

    Σ is inverse Wishart with scatter S and ν degrees of freedom, and μ given Σ is N(m, Σ/κ).

        t = (−μ'Λμ/2, Λμ, −Λ/2, log det Λ / 2)        η = (κ, κm, S + κmm', ν + n + 2)

    An observation adds (1, y, yy', 1) to η. This is `MNIW` with one column, less that axis, so the density is
    with respect to dμ dΣ.
    """

    _axes: ClassVar = ("", "n", "nn", "")
    _domain: ClassVar = (
        "a finite mean, a positive mean precision, a symmetric, positive definite n×n scatter, and a finite "
        "dof above n − 1 (if the mean dwarfs the scatter, centre the data or use float64)"
    )

    @classmethod
    def from_standard(
        cls, mean: ArrayLike, mean_precision: ArrayLike, scatter: ArrayLike, dof: ArrayLike
    ) -> Self:
        """The distributions with these standard parameters.

        Args:
            mean: m, (..., n).
            mean_precision: κ, the number of observations that m is worth.
            scatter: S, (..., n, n).
            dof: ν, above n − 1.
        """
        parts = broadcast_parts(cls.__name__, (mean, mean_precision, scatter, dof), ("n", "", "nn", ""))
        mean, mean_precision, scatter, dof = parts
        matrix = MNIW._assemble(expand(mean, 1), expand(mean_precision, 2), symmetric(scatter), dof)
        return cls(_drop_column(matrix.natural))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        return cls(_drop_column(MNIW._from_moments(_add_column(moments)).natural))

    @property
    def _matrix(self) -> MNIW:
        return MNIW(_add_column(self.natural))

    @property
    def location(self) -> Float[Array, "*batch n"]:
        """m, which `from_standard` calls `mean`."""
        return self._matrix.location[..., 0]

    @property
    def mean_precision(self) -> Float[Array, "*batch"]:
        return self.natural[0]

    @property
    def scatter(self) -> Float[Array, "*batch n n"]:
        return self._matrix.scatter

    @property
    def dof(self) -> Float[Array, "*batch"]:
        return self._matrix.dof

    def _regression(self, x: MeanAndPrecision) -> Regression:
        return expand(self._value(x[0], self.natural[1].shape[-1:]), 1), jnp.asarray(x[1])

    def statistics(self, x: MeanAndPrecision) -> Parts:
        return _drop_column(self._matrix.statistics(self._regression(x)))

    def log_normalizer(self) -> Array:
        return self._matrix.log_normalizer()

    def expected_statistics(self) -> Parts:
        return _drop_column(self._matrix.expected_statistics())

    def in_support(self, x: MeanAndPrecision) -> Array:
        return self._matrix.in_support(self._regression(x))

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> MeanAndPrecision:
        return _as_vector(self._matrix.sample(key, shape))

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        return _drop_column(self._matrix.sample_statistics(key, shape))

    def mean(self) -> MeanAndPrecision:
        """(m, νS⁻¹)."""
        return _as_vector(self._matrix.mean())

    def mode(self) -> MeanAndPrecision:
        """(m, (ν + n + 2)S⁻¹), the mode under dμ dΣ."""
        return _as_vector(self._matrix.mode())

    def center(self) -> MeanAndPrecision:
        """The mean (m, νS⁻¹), which is the mode under dμ dΣ/det(Σ)^((n + 2)/2)."""
        return self.mean()

    def log_jacobian(self, x: MeanAndPrecision) -> Array:
        return self._matrix.log_jacobian(self._regression(x))


def _add_column(parts: Parts) -> Parts:
    return expand(parts[0], 2), expand(parts[1], 1), *parts[2:]


def _drop_column(parts: Parts) -> Parts:
    return parts[0][..., 0, 0], parts[1][..., 0], *parts[2:]


def _as_vector(x: Regression) -> MeanAndPrecision:
    return x[0][..., 0], x[1]
