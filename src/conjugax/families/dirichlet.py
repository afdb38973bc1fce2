"""The Dirichlet family."""

from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.numerics import positive_root
from conjugax.families.parameters import Parts, broadcast_parts, positive


@final
class Dirichlet(AbstractFamily):
    """K probabilities with concentrations α: t = (log x,) and η = (α − 1,).

    The density is with respect to volume in the first K − 1 coordinates.
    """

    _axes: ClassVar = ("k",)
    _domain: ClassVar = "positive, finite concentrations, above the dtype's epsilon"

    @classmethod
    def from_standard(cls, concentration: ArrayLike) -> Self:
        """The distributions with density ∝ ∏ x_k^(`concentration`_k − 1). It has the shape (..., K)."""
        (concentration,) = broadcast_parts(cls.__name__, (concentration,), cls._axes)
        return cls((concentration - 1,))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        return cls((_concentration_from_mean_log(moments[0]) - 1,))

    @property
    def concentration(self) -> Float[Array, "*batch k"]:
        return positive(self.natural[0] + 1)

    def statistics(self, x: ArrayLike) -> Parts:
        return (jnp.log(self._value(x, self.natural[0].shape[-1:])),)

    def log_normalizer(self) -> Array:
        concentration = self.concentration
        return gammaln(concentration).sum(-1) - gammaln(concentration.sum(-1))

    def in_support(self, x: ArrayLike) -> Array:
        x = self._value(x, self.natural[0].shape[-1:])
        return (x >= 0).all(-1) & (abs(x.sum(-1) - 1) < 1e-5)

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        log_gammas = jax.random.loggamma(
            key, self.concentration, (*shape, *self.natural[0].shape), self.dtype
        )
        return (jax.nn.log_softmax(log_gammas),)

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return jnp.exp(self.sample_statistics(key, shape)[0])

    def mean(self) -> Array:
        concentration = self.concentration
        return concentration / concentration.sum(-1, keepdims=True)

    def mode(self) -> Array:
        """The mode. Where no concentration exceeds one, the corner with the greatest concentration."""
        excess = jnp.maximum(self.concentration - 1, 0)
        corner = jax.nn.one_hot(self.natural[0].argmax(-1), excess.shape[-1], dtype=self.dtype)
        excess = jnp.where(excess.sum(-1, keepdims=True) == 0, corner, excess)
        return excess / excess.sum(-1, keepdims=True)

    def center(self) -> Array:
        """The mean, which is the mode under dx/∏ x_k."""
        return self.mean()

    def log_jacobian(self, x: ArrayLike) -> Array:
        return self.statistics(x)[0].sum(-1)


@jax.jit
def _concentration_from_mean_log(mean_log: Array) -> Array:
    """Solve ψ(α_k) − ψ(Σα) = E[log x_k] by a search over the total Σα."""

    def concentration(total: Array) -> Array:
        target = mean_log + digamma(total)[..., None]
        # 1/log(1 + exp(−y)) < ψ⁻¹(y) < exp(y) + 1/2
        lower = 1 / jax.nn.softplus(-target)
        upper = jnp.exp(target) + 0.5
        return positive_root(lambda alpha: digamma(alpha) - target, lower, upper)

    # The lower bound holds as some α_k is at most half the total; the upper, by summing the one on ψ⁻¹.
    gap = positive(-jnp.expm1(jax.nn.logsumexp(mean_log, -1)))
    lower = -1 / mean_log.min(-1)
    upper = mean_log.shape[-1] / (2 * gap)
    total = positive_root(lambda total: jnp.log(total / concentration(total).sum(-1)), lower, upper)
    return concentration(total)
