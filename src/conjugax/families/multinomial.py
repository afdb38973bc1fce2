"""The multinomial family."""

from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, xlog1py
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from conjugax.families.base import AbstractFamily, Shape
from conjugax.families.categorical import Categorical
from conjugax.families.numerics import expected_log_factorial, is_count
from conjugax.families.parameters import Parts, broadcast_parts, nan_unless


@final
class Multinomial(AbstractFamily):
    """K counts that sum to n: t = (x,), η = (logits,) and h = n!/∏ x_k!.

    The number of trials n is a fixed setting, which follows the parameters: `Multinomial((logits,), trials)`.
    """

    trials: Float[Array, "*batch"]

    _axes: ClassVar = ("k",)
    _domain: ClassVar = f"a whole, non-negative number of trials and {Categorical._domain}"

    def __post_init__(self) -> None:
        super().__post_init__()
        logits, self.trials = broadcast_parts("Multinomial", (*self.natural, self.trials), ("k", ""))
        self.natural = (logits,)

    @classmethod
    def from_standard(cls, trials: ArrayLike, probabilities: ArrayLike) -> Self:
        """The counts of `trials` draws with these `probabilities`, (..., K), which are divided by their sum."""
        trials, probabilities = broadcast_parts(cls.__name__, (trials, probabilities), ("", "k"))
        return cls(Categorical._from_moments((probabilities,)).natural, trials)._checked()

    @classmethod
    def _from_moments(cls, moments: Parts) -> Self:
        total = moments[0].sum(-1)
        trials = nan_unless(jnp.isclose(total, jnp.round(total), rtol=1e-4), jnp.round(total))
        return cls(Categorical._from_moments(moments).natural, trials)

    @property
    def probabilities(self) -> Float[Array, "*batch k"]:
        return Categorical(self.natural).probabilities

    def _counts(self, x: ArrayLike) -> Array:
        return self._value(x, self.natural[0].shape[-1:])

    def statistics(self, x: ArrayLike) -> Parts:
        return (self._counts(x),)

    def log_normalizer(self) -> Array:
        return nan_unless(is_count(self.trials), self.trials) * Categorical(self.natural).log_normalizer()

    def log_base_measure(self, x: ArrayLike) -> Array:
        return gammaln(self.trials + 1) - gammaln(self._counts(x) + 1).sum(-1)

    def _expected_log_base_measure(self) -> Array:
        trials = self.trials[..., None, None]
        probabilities = self.probabilities[..., None]
        binomials = expected_log_factorial(self.mean(), lambda q: xlog1py(trials, -probabilities * q))
        return gammaln(self.trials + 1) - binomials.sum(-1)

    def in_support(self, x: ArrayLike) -> Array:
        x = self._counts(x)
        return is_count(x).all(-1) & (x.sum(-1) == self.trials)

    def kl(self, other: Self) -> Array:
        """KL(self ‖ other), which is infinite if the numbers of trials differ."""
        return AbstractFamily.kl(self, other) + jnp.where(self.trials == other.trials, 0, jnp.inf)

    def sample(self, key: PRNGKeyArray, shape: Shape = ()) -> Array:
        trials, probabilities = jax.lax.stop_gradient((self.trials, self.probabilities))
        probabilities = jnp.broadcast_to(probabilities, (*shape, *probabilities.shape))
        trials = jnp.broadcast_to(trials, probabilities.shape[:-1])
        return jax.random.multinomial(key, trials, probabilities, dtype=self.dtype).astype(int)

    def mean(self) -> Array:
        return self.trials[..., None] * self.probabilities

    def mode(self) -> Array:
        # log p is a sum of concave terms, so greedy steps are exact; from ⌊np⌋ at most K remain.
        probabilities = self.probabilities
        size = probabilities.shape[-1]

        def add_trial(_: int, counts: Array) -> Array:
            best = jax.nn.one_hot((probabilities / (counts + 1)).argmax(-1), size, dtype=int)
            return counts + best * (counts.sum(-1) < self.trials)[..., None]

        return jax.lax.fori_loop(0, size, add_trial, jnp.floor(self.mean()).astype(int))
