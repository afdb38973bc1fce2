"""The Poisson family."""

from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.numerics import expected_log_factorial, is_count
from conjugax.families.parameters import Parts, broadcast_parts


@final
class Poisson(AbstractFamily):
    """Counts: t = (x,), η = (log rate,) and h = 1/x!."""

    _axes: ClassVar = ("",)
    _domain: ClassVar = "a finite, non-negative rate"

    @classmethod
    def from_standard(cls, rate: ArrayLike) -> Self:
        """The distributions whose mean is `rate`."""
        return cls._from_moments(broadcast_parts(cls.__name__, (rate,), cls._axes))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        return cls((jnp.log(moments[0]),))

    @property
    def rate(self) -> Float[Array, "*batch"]:
        return jnp.exp(self.natural[0])

    def statistics(self, x: ArrayLike) -> Parts:
        return (self._value(x),)

    def log_normalizer(self) -> Array:
        return self.rate

    def log_base_measure(self, x: ArrayLike) -> Array:
        return -gammaln(self._value(x) + 1)

    def _expected_log_base_measure(self) -> Array:
        return -expected_log_factorial(self.rate, lambda q: -self.rate[..., None] * q)

    def in_support(self, x: ArrayLike) -> Array:
        return is_count(self._value(x))

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return jax.random.poisson(key, jax.lax.stop_gradient(self.rate), (*shape, *self.batch_shape))

    def mean(self) -> Array:
        return self.rate

    def mode(self) -> Array:
        return jnp.floor(self.rate).astype(int)
