"""The von Mises family."""

import math
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.numerics import positive_root
from conjugax.families.parameters import Parts, broadcast_parts, nan_unless, positive


@final
class VonMises(AbstractFamily):
    """Angles in radians about m, with concentration κ: t = (cos x, sin x) and η = (κ cos m, κ sin m).

    The density has period 2π and integrates to one over a turn. Angles are returned in [−π, π].
    """

    _axes: ClassVar = ("", "")
    _domain: ClassVar = "a finite location and a finite, non-negative concentration"

    @classmethod
    def from_standard(cls, location: ArrayLike, concentration: ArrayLike) -> Self:
        """The distributions with density ∝ exp(`concentration` cos(x − `location`))."""
        location, concentration = broadcast_parts(cls.__name__, (location, concentration), cls._axes)
        concentration = nan_unless(concentration >= 0, concentration)
        return cls((concentration * jnp.cos(location), concentration * jnp.sin(location)))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        cos, sin = moments
        stretch = _stretch(cos**2 + sin**2)
        return cls((stretch * cos, stretch * sin))

    @property
    def location(self) -> Float[Array, "*batch"]:
        return jnp.arctan2(self.natural[1], self.natural[0])

    @property
    def concentration(self) -> Float[Array, "*batch"]:
        return jnp.hypot(*self.natural)

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._value(x)
        return jnp.cos(x), jnp.sin(x)

    def log_normalizer(self) -> Array:
        return math.log(2 * math.pi) + _log_bessel(self.natural[0] ** 2 + self.natural[1] ** 2)

    def in_support(self, x: ArrayLike) -> Array:
        return jnp.isfinite(self._value(x))

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        uniform = jax.random.uniform(key, (*shape, *self.batch_shape), self.dtype, -1, 1)
        mass = jnp.maximum(abs(uniform), jnp.finfo(self.dtype).eps)
        angle = self.location + jnp.sign(uniform) * _half_width(mass, self.concentration)
        return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))

    def mean(self) -> Array:
        """The circular mean."""
        return self.location

    def mode(self) -> Array:
        return self.location


def _log_bessel(square: Array) -> Array:
    """log I₀(κ) as a function of κ², so that it is smooth at the uniform distribution."""
    small = square < 1e-3
    near = jnp.where(small, square, 0)
    far = jnp.sqrt(jnp.where(small, 1, square))
    series = near * (1 / 4 + near * (-1 / 64 + near * (1 / 576 - near * 11 / 49152)))
    return jnp.where(small, series, far + jnp.log(i0e(far)))


@jax.jit
def _stretch(square: Array) -> Array:
    """κ/r, given the square of the mean resultant length r = I₁(κ)/I₀(κ)."""

    def residual(stretch: Array) -> Array:
        _, slope = jax.jvp(_log_bessel, (stretch**2 * square,), (jnp.ones_like(stretch),))
        return 2 * stretch * slope - 1

    lower = 1 / positive(1 - square)
    return positive_root(residual, lower, 2 * lower)


@jax.jit
def _half_width(mass: Array, concentration: Array) -> Array:
    """Half the central arc that holds `mass`. Unlike rejection, this inversion has the right derivatives."""
    nodes, weights = (jnp.asarray(rule, mass.dtype) for rule in np.polynomial.legendre.leggauss(32))

    def integral(width: Array) -> Array:
        angles = width[..., None] * (nodes + 1) / 2
        return width / 2 * (jnp.exp(-2 * concentration[..., None] * jnp.sin(angles / 2) ** 2) @ weights)

    # Beyond this angle the density is below exp(−40) of its peak.
    reach = 2 * jnp.arcsin(jnp.sqrt(20 / jnp.maximum(jax.lax.stop_gradient(concentration), 20)))
    target = mass * integral(reach)
    return positive_root(lambda width: integral(width) - target, target, jnp.broadcast_to(reach, mass.shape))
