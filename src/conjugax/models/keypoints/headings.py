"""The local block of a direction in the plane."""

from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.families import VonMises

Direction = tuple[Float[Array, "batch time"], Float[Array, "batch time"]]


@final
class Headings(AbstractLocal):
    """An angle for each frame, uniform and independent of the others. Its statistics are (cos, sin).

    It is `Local(VonMises(0, 0))` with a sampler that has no derivatives, and so is many times quicker.
    """

    def start(self, batch: Batch) -> Direction:
        return jnp.zeros(batch.shape), jnp.zeros(batch.shape)

    def expect(self, message: Direction, batch: Batch) -> Belief:
        family = VonMises(message)
        statistics, log_normalizer = family.expected_statistics(), family.log_normalizer() - LOG_TWO_PI
        bound = log_normalizer - message[0] * statistics[0] - message[1] * statistics[1]
        return Belief(statistics, None, message, bound, log_normalizer)

    def sample(self, message: Direction, batch: Batch, key: PRNGKeyArray) -> Belief:
        family = VonMises(message)
        # Built with no trigonometry, which XLA would work out again wherever the statistics are used.
        half = 1 + 1j * _half_tangent(family.concentration, key).astype(family.dtype)
        direction = half**2 * jnp.where(family.concentration > 0, message[0] + 1j * message[1], 1)
        statistics = direction.real / jnp.abs(direction), direction.imag / jnp.abs(direction)
        angle, log_normalizer = jnp.angle(direction), family.log_normalizer() - LOG_TWO_PI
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
        rise, run = 2 * uniforms[: kappa.size] - 1, 1 - uniforms[kappa.size :]
        tangent = jnp.where(pending, width * rise / run, tangent)
        ratio = least + 2 * kappa * tangent**2 / (1 + tangent**2)
        return count + 1, tangent, pending & (rise**2 + run**2 > ratio * jnp.exp(1 - ratio))

    start = jnp.zeros((), int), jnp.zeros_like(kappa), jnp.ones(kappa.shape, bool)
    _, tangent, _ = jax.lax.while_loop(lambda loop: loop[2].any(), propose, start)
    return tangent.reshape(concentration.shape)
