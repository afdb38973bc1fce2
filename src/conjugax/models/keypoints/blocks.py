"""The keypoint model's own local blocks: each frame's heading, and the scales that make its noise Student-t."""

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
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.families import VonMises

Direction = tuple[Float[Array, "batch time"], Float[Array, "batch time"]]

_Statistics = tuple[Float[Array, "batch time points"], Float[Array, "batch time points"]]

_STEP = 2.0**-24  # half that between uniform numbers in float32, so that none is 0 or 1


@final
class Headings(AbstractLocal):
    """An angle for each frame, uniform and independent of the others. Its statistics are (cos, sin).

    It is `Local(VonMises(0, 0))` with a sampler that has no derivatives, and so is many times quicker.
    """

    def start(self, batch: Batch) -> Direction:
        return jnp.zeros(batch.shape), jnp.zeros(batch.shape)

    def expect(self, message: Direction, batch: Batch) -> Belief:
        family = VonMises(message)
        statistics = family.expected_statistics()
        log_normalizer = family.log_normalizer() - LOG_TWO_PI
        bound = log_normalizer - message[0] * statistics[0] - message[1] * statistics[1]
        return Belief(statistics, None, message, bound, log_normalizer)

    def sample(self, message: Direction, batch: Batch, key: PRNGKeyArray) -> Belief:
        family = VonMises(message)
        # Built with no trigonometry, which XLA would work out again wherever the statistics are used.
        half = 1 + 1j * _half_tangent(family.concentration, key).astype(family.dtype)
        direction = half**2 * jnp.where(family.concentration > 0, message[0] + 1j * message[1], 1)
        statistics = direction.real / jnp.abs(direction), direction.imag / jnp.abs(direction)
        angle = jnp.angle(direction)
        log_normalizer = family.log_normalizer() - LOG_TWO_PI
        return Belief(statistics, angle, message, jnp.full_like(angle, -LOG_TWO_PI), log_normalizer)


def _half_tangent(concentration: Array, key: PRNGKeyArray) -> Array:
    """tan(angle / 2) for von Mises angles about zero, by rejection from a wrapped Cauchy (Best and Fisher 1979).

    A point in the half disc gives both the proposal, by its slope, and the chance of keeping it, by its radius.
    """
    kappa = concentration.ravel().astype(jnp.float32)
    least = (1 + 1 / (jnp.hypot(1, 2 * kappa) + 2 * kappa)) / 2
    width = jnp.sqrt(least / (least + 2 * kappa))

    def propose(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, tangent, pending = loop
        uniforms = jax.random.uniform(jax.random.fold_in(key, count), (2 * kappa.size,), jnp.float32)
        rise = 2 * uniforms[: kappa.size] - 1
        run = 1 - uniforms[kappa.size :]
        tangent = jnp.where(pending, width * rise / run, tangent)
        ratio = least + 2 * kappa * tangent**2 / (1 + tangent**2)
        return count + 1, tangent, pending & (rise**2 + run**2 > ratio * jnp.exp(1 - ratio))

    start = jnp.zeros((), int), jnp.zeros_like(kappa), jnp.ones(kappa.shape, bool)
    _, tangent, _ = jax.lax.while_loop(lambda loop: loop[2].any(), propose, start)
    return tangent.reshape(concentration.shape)


@final
class PrecisionScales(AbstractLocal):
    """τ ~ χ²(dof) / dof for each point of each frame, to scale its precision. The statistics are (log τ, τ).

    It is a `Local` gamma for whole degrees of freedom, to which a point's factors add at most `dims`. Special
    functions are then short tables, and a draw takes a few uniform numbers and no rejection.
    """

    points: int = eqx.field(static=True)
    dims: int = eqx.field(static=True)
    dof: int = eqx.field(static=True)

    def start(self, batch: Batch) -> _Statistics:
        nothing = jnp.zeros((*batch.shape, self.points))
        return self.expect((nothing, nothing), batch).statistics

    def expect(self, message: _Statistics, batch: Batch) -> Belief:
        extra, rate = self._posterior(message)
        shapes = (self.dof + np.arange(self.dims + 1)) / 2
        mean_log = jnp.asarray(special.digamma(shapes), rate.dtype)[extra] - jnp.log(rate)
        mean = (self.dof / 2 + message[0]) / rate
        log_normalizer = self._log_normalizer(message)
        bound = log_normalizer - jnp.sum(message[0] * mean_log + message[1] * mean, -1)
        return Belief((mean_log, mean), None, message, bound, log_normalizer)

    def sample(self, message: _Statistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        extra, rate = self._posterior(message)
        scale = _chi_square(self.dof + extra, self.dof + self.dims, key) / (2 * rate)
        log_scale = jnp.log(scale)
        bound = jnp.sum((self.dof / 2 - 1) * log_scale - self.dof / 2 * scale - self._prior_normalizer, -1)
        return Belief((log_scale, scale), scale, message, bound, self._log_normalizer(message))

    @property
    def _prior_normalizer(self) -> float:
        return math.lgamma(self.dof / 2) - self.dof / 2 * math.log(self.dof / 2)

    def _posterior(self, message: _Statistics) -> tuple[Int[Array, "batch time points"], Array]:
        """The degrees of freedom that the message adds, and the gamma's rate."""
        return jnp.round(2 * message[0]).astype(jnp.int32), self.dof / 2 - message[1]

    def _log_normalizer(self, message: _Statistics) -> Float[Array, "batch time"]:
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
        last = jnp.where(left == 1, 2 * jax.lax.erf_inv(uniform) ** 2, 0)
        return total + jnp.where(left > 1, -2 * jnp.log(uniform), last)

    return jax.lax.fori_loop(0, (most + 1) // 2, add, jnp.zeros(dof.size, jnp.float32)).reshape(dof.shape)
