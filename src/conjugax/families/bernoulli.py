"""The Bernoulli family."""

from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.categorical import Categorical
from conjugax.families.parameters import Parts, broadcast_parts


@final
class Bernoulli(AbstractFamily):
    """The integers 0 and 1: t = (x,) and η = (logit,). An infinite logit makes the outcome certain."""

    _axes: ClassVar = ("",)
    _domain: ClassVar = "a probability from 0 to 1"

    @classmethod
    def from_standard(cls, probability: ArrayLike) -> Self:
        """The distributions in which 1 has this `probability`."""
        return cls._from_moments(broadcast_parts(cls.__name__, (probability,), cls._axes))._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        return cls((logit(moments[0]),))

    @property
    def probability(self) -> Float[Array, "*batch"]:
        return jax.nn.sigmoid(self.natural[0])

    @property
    def _categorical(self) -> Categorical:
        """The same law by its two log probabilities, in which <η, t> − A is never inf − inf."""
        (logits,) = self.natural
        return Categorical((jax.nn.log_sigmoid(jnp.stack([-logits, logits], -1)),))

    def statistics(self, x: ArrayLike) -> Parts:
        return (self._value(x),)

    def log_normalizer(self) -> Array:
        return jax.nn.softplus(self.natural[0])

    def expected_statistics(self) -> Parts:
        return (self.probability,)

    def in_domain(self) -> Array:
        return ~jnp.isnan(self.natural[0])

    def in_support(self, x: ArrayLike) -> Array:
        return self._categorical.in_support(x)

    def log_prob(self, x: ArrayLike) -> Array:
        return self._categorical.log_prob(x)

    def entropy(self) -> Array:
        return self._categorical.entropy()

    def kl(self, other: Self) -> Array:
        self._check_comparable(other)
        return self._categorical.kl(other._categorical)

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        return jax.random.bernoulli(key, self.probability, (*shape, *self.batch_shape)).astype(int)

    def mean(self) -> Array:
        return self.probability

    def mode(self) -> Array:
        return (self.natural[0] > 0).astype(int)
