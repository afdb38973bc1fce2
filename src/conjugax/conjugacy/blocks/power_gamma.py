"""The family of a standard deviation whose precision is gamma."""

import math
from typing import ClassVar, Self, final

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from conjugax.errors import ModelError
from conjugax.families import AbstractFamily, Gamma
from conjugax.families.base import Shape
from conjugax.families.parameters import Parts


@final
class PowerGamma(AbstractFamily):
    """Positive numbers x with x^p gamma(a, b): t = (log x, x^p) and η = (pa − 1, −b)."""

    power: float = eqx.field(static=True)

    _axes: ClassVar = ("", "")
    _domain: ClassVar = "a positive, finite concentration and rate"

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        raise ModelError("Moments do not give a PowerGamma's power; fit a Gamma to that power of the values.")

    @property
    def gamma(self) -> Gamma:
        """The law of x^p."""
        return Gamma(((self.natural[0] + 1) / self.power - 1, self.natural[1]))

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._value(x)
        return jnp.log(x), x**self.power

    def log_normalizer(self) -> Array:
        return self.gamma.log_normalizer() - math.log(abs(self.power))

    def in_support(self, x: ArrayLike) -> Array:
        x = self._value(x)
        return (x > 0) & jnp.isfinite(x)

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return jnp.exp(self.gamma.sample_statistics(key, shape)[0] / self.power)

    def mean(self) -> Array:
        """Infinite unless a + 1/p > 0."""
        concentration = self.gamma.concentration
        order = 1 / self.power
        ratio = gammaln(jnp.maximum(concentration + order, 0)) - gammaln(concentration)
        return jnp.exp(ratio) * self.gamma.rate**-order

    def mode(self) -> Array:
        return jnp.maximum(self.natural[0] / (self.power * self.gamma.rate), 0) ** (1 / self.power)

    def center(self) -> Array:
        """The mode under dx/x."""
        return self.gamma.center() ** (1 / self.power)

    def log_jacobian(self, x: ArrayLike) -> Array:
        return self.statistics(x)[0]
