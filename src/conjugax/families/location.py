"""What the full and diagonal Gaussians share."""

import abc
from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from conjugax.families.base import AbstractFamily
from conjugax.families.parameters import nan_unless


class AbstractLocationFamily(AbstractFamily):
    """A family on vectors that is closed under shifts, with t = (x, ...).

    Expanded quadratics cancel when the mean is far from zero, so each generic formula runs about the mean.
    """

    @abc.abstractmethod
    def _with_mean(self, mean: Array) -> Self:
        """The same spread about another mean."""

    def _centered(self) -> Self:
        return self._with_mean(jnp.zeros_like(self.natural[0]))

    def _vector(self, x: ArrayLike) -> Array:
        return self._value(x, self.natural[0].shape[-1:])

    def in_support(self, x: ArrayLike) -> Array:
        return jnp.isfinite(self._vector(x)).all(-1)

    def mode(self) -> Array:
        return self.mean()

    def log_prob(self, x: ArrayLike) -> Array:
        supported = self.in_support(x)
        residual = jnp.where(supported[..., None], self._vector(x) - self.mean(), 0)
        return AbstractFamily.log_prob(self._centered(), residual) + jnp.where(supported, 0, -jnp.inf)

    def entropy(self) -> Array:
        return nan_unless(self.in_domain(), AbstractFamily.entropy(self._centered()))

    def kl(self, other: Self) -> Array:
        self._check_comparable(other)
        return AbstractFamily.kl(self._centered(), other._with_mean(other.mean() - self.mean()))

    def maximum_likelihood(self, x: ArrayLike, weights: ArrayLike | None = None) -> Self:
        mean, _ = self._average_statistics(x, weights)
        return super().maximum_likelihood(self._vector(x) - mean, weights)._with_mean(mean)
