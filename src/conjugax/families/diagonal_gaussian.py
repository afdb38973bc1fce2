"""The Gaussian family with independent coordinates."""

import math
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractLocationFamily, Shape
from conjugax.families.parameters import Parts, broadcast_parts, positive


@final
class DiagonalGaussian(AbstractLocationFamily):
    """Vectors with mean m and variances v: t = (x, x²) and η = (m/v, −1/(2v)), all elementwise."""

    _axes: ClassVar = ("d", "d")
    _domain: ClassVar = "a finite mean and positive, finite variances"

    @classmethod
    def from_standard(cls, mean: ArrayLike, variance: ArrayLike) -> Self:
        """The Gaussians with this `mean` and `variance`, (..., D). One variance applies to every coordinate."""
        mean, variance = jnp.asarray(mean), jnp.asarray(variance)
        if variance.ndim == 0:
            variance = jnp.broadcast_to(variance, mean.shape)
        return cls._from_variance(*broadcast_parts(cls.__name__, (mean, variance), cls._axes))._checked()

    @classmethod
    def _from_variance(cls, mean: Array, variance: Array) -> Self:
        return cls((mean / variance, -0.5 / variance))

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        mean, second = moments
        return cls._from_variance(mean, second - mean**2)

    def _with_mean(self, mean: Array) -> Self:
        return self.with_natural((-2 * self.natural[1] * mean, self.natural[1]))

    @property
    def variance(self) -> Float[Array, "*batch d"]:
        return positive(-0.5 / self.natural[1])

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._vector(x)
        return x, x**2

    def log_normalizer(self) -> Array:
        return (self.natural[0] * self.mean() + jnp.log(2 * math.pi * self.variance)).sum(-1) / 2

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        noise = jax.random.normal(key, (*shape, *self.natural[0].shape), self.dtype)
        return self.mean() + jnp.sqrt(self.variance) * noise

    def mean(self) -> Array:
        return self.natural[0] * self.variance
