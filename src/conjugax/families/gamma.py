"""The gamma family."""

from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.parameters import Parts, broadcast_parts, positive
from conjugax.families.wishart import dof_from_gap


@final
class Gamma(AbstractFamily):
    """Positive numbers with concentration a and rate b: t = (log x, x) and η = (a − 1, −b)."""

    _axes: ClassVar = ("", "")
    _domain: ClassVar = "a positive, finite rate and concentration, the latter above the dtype's epsilon"

    @classmethod
    def from_standard(cls, concentration: ArrayLike, rate: ArrayLike) -> Self:
        """The distributions with density ∝ x^(`concentration` − 1) exp(−`rate` x)."""
        concentration, rate = broadcast_parts(cls.__name__, (concentration, rate), cls._axes)
        return cls((concentration - 1, -rate))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        mean_log, mean = moments
        # A gamma is a Wishart of size one with 2a degrees of freedom.
        concentration = dof_from_gap(jnp.log(mean) - mean_log, 1) / 2
        return cls((concentration - 1, -concentration / mean))

    @property
    def concentration(self) -> Float[Array, "*batch"]:
        return positive(self.natural[0] + 1)

    @property
    def rate(self) -> Float[Array, "*batch"]:
        return positive(-self.natural[1])

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._value(x)
        return jnp.log(x), x

    def log_normalizer(self) -> Array:
        return gammaln(self.concentration) - self.concentration * jnp.log(self.rate)

    def in_support(self, x: ArrayLike) -> Array:
        x = self._value(x)
        return (x >= 0) & jnp.isfinite(x)

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        standard = jax.random.loggamma(key, self.concentration, (*shape, *self.batch_shape), self.dtype)
        log_x = standard - jnp.log(self.rate)
        return log_x, jnp.exp(log_x)

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return self.sample_statistics(key, shape)[1]

    def mean(self) -> Array:
        return self.concentration / self.rate

    def mode(self) -> Array:
        return jnp.maximum(self.concentration - 1, 0) / self.rate

    def center(self) -> Array:
        """The mean a/b, which is the mode under dx/x."""
        return self.mean()

    def log_jacobian(self, x: ArrayLike) -> Array:
        return self.statistics(x)[0]
