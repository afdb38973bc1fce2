"""The local block that makes Gaussian noise on points Student-t."""

import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import special

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.local import AbstractLocal

Scales = tuple[Float[Array, "batch time points"], Float[Array, "batch time points"]]

_STEP = 2.0**-24  # half that between uniform numbers in float32, so that none is 0 or 1


@final
class Trust(AbstractLocal):
    """τ ~ χ²(dof) / dof for each point of each frame, to scale its precision. The statistics are (log τ, τ).

    It is a `Local` gamma for whole degrees of freedom, to which a point's factors add at most `dims`. Special
    functions are then short tables, and a draw takes a few uniform numbers and no rejection.
    """

    points: int = eqx.field(static=True)
    dims: int = eqx.field(static=True)
    dof: int = eqx.field(static=True)

    def start(self, batch: Batch) -> Scales:
        nothing = jnp.zeros((*batch.shape, self.points))
        return self.expect((nothing, nothing), batch).statistics

    def expect(self, message: Scales, batch: Batch) -> Belief:
        extra, rate = self._posterior(message)
        shapes = (self.dof + np.arange(self.dims + 1)) / 2
        mean_log = jnp.asarray(special.digamma(shapes), rate.dtype)[extra] - jnp.log(rate)
        mean = (self.dof / 2 + message[0]) / rate
        log_normalizer = self._log_normalizer(message)
        bound = log_normalizer - jnp.sum(message[0] * mean_log + message[1] * mean, -1)
        return Belief((mean_log, mean), None, message, bound, log_normalizer)

    def sample(self, message: Scales, batch: Batch, key: PRNGKeyArray) -> Belief:
        extra, rate = self._posterior(message)
        trust = _chi_square(self.dof + extra, self.dof + self.dims, key) / (2 * rate)
        log_trust = jnp.log(trust)
        bound = jnp.sum((self.dof / 2 - 1) * log_trust - self.dof / 2 * trust - self._prior_normalizer, -1)
        return Belief((log_trust, trust), trust, message, bound, self._log_normalizer(message))

    @property
    def _prior_normalizer(self) -> float:
        return math.lgamma(self.dof / 2) - self.dof / 2 * math.log(self.dof / 2)

    def _posterior(self, message: Scales) -> tuple[Int[Array, "batch time points"], Array]:
        """The degrees of freedom that the message adds, and the gamma's rate."""
        return jnp.round(2 * message[0]).astype(jnp.int32), self.dof / 2 - message[1]

    def _log_normalizer(self, message: Scales) -> Float[Array, "batch time"]:
        extra, rate = self._posterior(message)
        log_gammas = jnp.asarray(special.gammaln((self.dof + np.arange(self.dims + 1)) / 2), rate.dtype)
        terms = log_gammas[extra] - (self.dof / 2 + message[0]) * jnp.log(rate) - self._prior_normalizer
        return terms.sum(-1)


def _chi_square(dof: Int[Array, "*shape"], most: int, key: PRNGKeyArray) -> Float[Array, "*shape"]:
    """−2 log of a uniform number has two degrees of freedom, and a squared normal one has one."""

    def add(index: Array, total: Array) -> Array:
        # Drawn flat: over several axes, the generator's loops take seconds to compile.
        uniform = _STEP + jax.random.uniform(jax.random.fold_in(key, index), total.shape, jnp.float32)
        left = dof.ravel() - 2 * index
        return total + jnp.where(
            left > 1, -2 * jnp.log(uniform), (left == 1) * 2 * jax.lax.erf_inv(uniform) ** 2
        )

    return jax.lax.fori_loop(0, (most + 1) // 2, add, jnp.zeros(dof.size, jnp.float32)).reshape(dof.shape)
