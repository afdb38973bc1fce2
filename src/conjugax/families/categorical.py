"""The categorical family."""

from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.numerics import is_count
from conjugax.families.parameters import Parts, broadcast_parts


@final
class Categorical(AbstractFamily):
    """The integers 0 to K − 1: t = (one-hot x,) and η = (logits,). A logit of −inf forbids its outcome."""

    _axes: ClassVar = ("k",)
    _domain: ClassVar = "finite, non-negative probabilities that are not all zero"

    @classmethod
    def from_standard(cls, probabilities: ArrayLike) -> Self:
        """The distributions with these `probabilities`, (..., K), which are divided by their sum."""
        return cls._from_moments(broadcast_parts(cls.__name__, (probabilities,), cls._axes))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        (probabilities,) = moments
        return cls((jnp.log(probabilities) - jnp.log(probabilities.sum(-1, keepdims=True)),))

    @property
    def probabilities(self) -> Float[Array, "*batch k"]:
        return jax.nn.softmax(self.natural[0])

    @property
    def _outcomes(self) -> Array:
        return jnp.arange(self.natural[0].shape[-1], dtype=self.dtype)

    def statistics(self, x: ArrayLike) -> Parts:
        return ((self._value(x)[..., None] == self._outcomes).astype(self.dtype),)

    def log_normalizer(self) -> Array:
        return jax.nn.logsumexp(self.natural[0], -1)

    def in_support(self, x: ArrayLike) -> Array:
        x = self._value(x)
        return is_count(x) & (x < len(self._outcomes))

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return jax.random.categorical(key, self.natural[0], shape=(*shape, *self.batch_shape))

    def mean(self) -> Array:
        """The mean of the integer label. The mean of its one-hot code is `probabilities`."""
        return self.probabilities @ self._outcomes

    def mode(self) -> Array:
        return self.natural[0].argmax(-1)
