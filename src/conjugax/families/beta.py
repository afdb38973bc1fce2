"""The beta family."""

from typing import ClassVar, Self, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.dirichlet import Dirichlet
from conjugax.families.parameters import Parts, broadcast_parts


@final
class Beta(AbstractFamily):
    """Numbers from 0 to 1: t = (log x, log(1 − x)) and η = (α − 1, β − 1)."""

    _axes: ClassVar = ("", "")
    _domain: ClassVar = "a positive, finite alpha and beta, above the dtype's epsilon"

    @classmethod
    def from_standard(cls, alpha: ArrayLike, beta: ArrayLike) -> Self:
        """The distributions with density ∝ x^(`alpha` − 1) (1 − x)^(`beta` − 1)."""
        alpha, beta = broadcast_parts(cls.__name__, (alpha, beta), cls._axes)
        return cls((alpha - 1, beta - 1))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        return cls(jnp.unstack(Dirichlet._from_moments((jnp.stack(moments, -1),)).natural[0], axis=-1))

    @property
    def _dirichlet(self) -> Dirichlet:
        """The law of (x, 1 − x)."""
        return Dirichlet((jnp.stack(self.natural, -1),))

    @property
    def alpha(self) -> Float[Array, "*batch"]:
        return self._dirichlet.concentration[..., 0]

    @property
    def beta(self) -> Float[Array, "*batch"]:
        return self._dirichlet.concentration[..., 1]

    def statistics(self, x: ArrayLike) -> Parts:
        x = self._value(x)
        return jnp.log(x), jnp.log1p(-x)

    def log_normalizer(self) -> Array:
        return self._dirichlet.log_normalizer()

    def in_support(self, x: ArrayLike) -> Array:
        x = self._value(x)
        return (x >= 0) & (x <= 1)

    def sample_statistics(self, key: PRNGKeyArray, shape: Shape = ()) -> Parts:
        return jnp.unstack(self._dirichlet.sample_statistics(key, shape)[0], axis=-1)

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return self._dirichlet.sample(key, shape)[..., 0]

    def mean(self) -> Array:
        return self._dirichlet.mean()[..., 0]

    def mode(self) -> Array:
        return self._dirichlet.mode()[..., 0]

    def center(self) -> Array:
        """The mean, which is the mode under dx/(x(1 − x))."""
        return self.mean()

    def log_jacobian(self, x: ArrayLike) -> Array:
        return jnp.add(*self.statistics(x))
