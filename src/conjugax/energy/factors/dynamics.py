"""The factors that make a `LatentChain` a linear dynamical system.

They use the MNIW blocks' expected statistics as they are. Under mean field E[A'ΛA] exceeds E[A]'E[Λ]E[A], so the
chain is not that of any one set of parameters (Beal 2003). Each term is a matrix product of the frames'
statistics with the states' parameters, so autodiff gives messages with no array of K matrices a step.
"""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.latent_chain import LatentStatistics, PooledStatistics
from conjugax.energy.factors.quadratic import LOG_TWO_PI, joint_precision
from conjugax.energy.factors.readout import KNOWN
from conjugax.energy.terms import AbstractEvidence, AbstractFactor


@final
class InitialLatent(AbstractFactor):
    """log p(x[0]). The blocks are the latent and an MNIW whose only regressor is 1."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("latent", "start"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        latent, (_, cross, precision, _) = (beliefs[name].statistics for name in self.blocks)
        second = latent.first if isinstance(latent, PooledStatistics) else latent.second[:, 0]
        terms = latent.mean[:, 0] @ cross[:, 0] + jnp.sum(second * precision, (-2, -1))
        return terms + self.offset(self.blocks[0], beliefs, batch)

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        quadratic, cross, _, log_scale = beliefs[self.blocks[1]].statistics
        return jnp.full(batch.shape[0], quadratic[0, 0] + log_scale - len(cross) * LOG_TWO_PI / 2)


@final
class Dynamics(AbstractFactor):
    """x[t] = W (x[t − 1], inputs[t], 1) + noise. The blocks are the latent and an MNIW, (1,)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("latent", "dynamics"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        latent, dynamics = (beliefs[name].statistics for name in self.blocks)
        if isinstance(latent, PooledStatistics):
            return _pooled_log_density(latent, dynamics, batch)
        return _log_densities(latent, dynamics, batch)[..., 0]

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        return _at_ends(_constants(beliefs[self.blocks[1]].statistics, batch))[..., 0]


@final
class SwitchingDynamics(AbstractEvidence):
    """`Dynamics` with the W and the noise of state[t]. The blocks are the states, the latent and an MNIW, (K,).

    The latent must keep its steps apart.
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "latent", "dynamics"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        latent, dynamics = (beliefs[name].statistics for name in self.blocks[1:])
        return _log_densities(latent, dynamics, batch)


def _log_densities(
    latent: LatentStatistics, dynamics: tuple[Array, ...], batch: Batch
) -> Float[Array, "batch time K"]:
    """E[log p(x[t] | x[t − 1], state)]: the terms of −v'Ωv/2 for v = (x[t − 1], known, x[t]), block by block."""
    size = latent.mean.shape[-1]
    omega = joint_precision(dynamics)
    omega = (omega + omega.mT) / 2  # so that the message to it is symmetric
    before = slice(size)
    given = slice(size, -size)
    after = slice(-size, None)
    known = KNOWN.regressors(batch)[:, 1:, None].astype(omega.dtype)

    squares = jnp.einsum(
        "btij,skij->btsk", latent.second, jnp.stack([omega[:, before, before], omega[:, after, after]])
    )
    means = jnp.einsum(
        "bti,skiu->btsku", latent.mean, jnp.stack([omega[:, before, given], omega[:, after, given]])
    )
    terms = _constants(dynamics, batch) - (squares[:, :-1, 0] + squares[:, 1:, 1]) / 2
    terms -= jnp.sum((means[:, :-1, 0] + means[:, 1:, 1]) * known, -1)

    # Where the steps are summed, they weigh the same, and the first stands for them all.
    pairs = jnp.einsum("btij,kij->btk", latent.cross, omega[:, after, before])
    return _at_ends(terms - jnp.pad(pairs, ((0, 0), (0, terms.shape[1] - pairs.shape[1]), (0, 0))))


def _pooled_log_density(
    latent: PooledStatistics, dynamics: tuple[Array, ...], batch: Batch
) -> Float[Array, " batch"]:
    """The sum of `_log_densities` over time, for one state: −<Ω, Σ vv'>/2 and a constant for each step."""
    known = (KNOWN.regressors(batch) * batch.mask[..., None])[:, 1:].astype(latent.mean.dtype)
    before = known.mT @ latent.mean[:, :-1]
    after = known.mT @ latent.mean[:, 1:]
    gram = jnp.block(
        [
            [latent.second - latent.last, before.mT, latent.cross.mT],
            [before, known.mT @ known, after],
            [latent.cross, after.mT, latent.second - latent.first],
        ]
    )
    constant = dynamics[3][0] - latent.mean.shape[-1] * LOG_TWO_PI / 2
    return (batch.lengths - 1) * constant - jnp.sum(joint_precision(dynamics) * (gram + gram.mT), (1, 2)) / 4


def _constants(dynamics: tuple[Array, ...], batch: Batch) -> Float[Array, "batch steps K"]:
    """The terms in which the latent has no part."""
    quadratic, _, precision, log_scale = dynamics
    size = precision.shape[-1]
    known = KNOWN.regressors(batch)[:, 1:].astype(quadratic.dtype)
    squares = jnp.einsum("bti,btj,kij->btk", known, known, quadratic[:, size:, size:])
    return squares + log_scale - size * LOG_TWO_PI / 2


def _at_ends(terms: Float[Array, "batch steps K"]) -> Float[Array, "batch time K"]:
    """A step belongs to the frame at which it ends."""
    return jnp.pad(terms, ((0, 0), (1, 0), (0, 0)))
