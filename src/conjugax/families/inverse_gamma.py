"""The inverse gamma family."""

from typing import ClassVar, Self, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.gamma import Gamma
from conjugax.families.parameters import Parts, broadcast_parts


@final
class InverseGamma(AbstractFamily):
    """Positive numbers with concentration a and scale b: t = (log x, 1/x) and η = (−a − 1, −b)."""

    _axes: ClassVar = ("", "")
    _domain: ClassVar = "a positive, finite scale and concentration, the latter above the dtype's epsilon"

    @classmethod
    def from_standard(cls, concentration: ArrayLike, scale: ArrayLike) -> Self:
        """The distributions with density ∝ x^(−`concentration` − 1) exp(−`scale` / x)."""
        concentration, scale = broadcast_parts(cls.__name__, (concentration, scale), cls._axes)
        return cls((-concentration - 1, -scale))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        reciprocal = Gamma._from_moments((-moments[0], moments[1]))
        return cls((-reciprocal.concentration - 1, -reciprocal.rate))

    @property
    def _reciprocal(self) -> Gamma:
        """The law of 1/x."""
        return Gamma((-self.natural[0] - 2, self.natural[1]))

    @property
    def concentration(self) -> Float[Array, "*batch"]:
        return self._reciprocal.concentration

    @property
    def scale(self) -> Float[Array, "*batch"]:
        return self._reciprocal.rate

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._value(x)
        return jnp.log(x), 1 / x

    def log_normalizer(self) -> Array:
        return self._reciprocal.log_normalizer()

    def in_support(self, x: ArrayLike) -> Array:
        x = self._value(x)
        return (x > 0) & jnp.isfinite(x)

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        log_reciprocal, reciprocal = self._reciprocal.sample_statistics(key, shape)
        return -log_reciprocal, reciprocal

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return jnp.exp(self.sample_statistics(key, shape)[0])

    def mean(self) -> Array:
        """b/(a − 1), which is infinite unless a > 1."""
        return self.scale / jnp.maximum(self.concentration - 1, 0)

    def mode(self) -> Array:
        return self.scale / (self.concentration + 1)

    def center(self) -> Array:
        """b/a, which is the mode under dx/x."""
        return self.scale / self.concentration

    def log_jacobian(self, x: ArrayLike) -> Array:
        return self.statistics(x)[0]
