"""The factors that make a `BandedChain` a switching autoregression."""

import dataclasses
import math
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.energy.banded_chain import BandedStatistics
from conjugax.energy.belief import Beliefs
from conjugax.energy.design import Design, delayed
from conjugax.energy.factors import AbstractEvidence, AbstractFactor
from conjugax.energy.quadratic import LOG_TWO_PI, joint_precision
from conjugax.energy.regression import Regression


@final
class FirstLatents(AbstractFactor):
    """The first `lags` steps of a `BandedChain` are independent N(0, variance × I)."""

    lags: int = eqx.field(static=True)
    variance: float = eqx.field(static=True)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("latent",))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        squares = beliefs[self.blocks[0]].statistics.products[:, : self.lags, 0].diagonal(0, -2, -1)
        terms = -(squares / self.variance + math.log(self.variance) + LOG_TWO_PI) / 2
        return jnp.sum(terms.sum(-1) * batch.mask[:, : self.lags], 1)


@final
class LaggedDynamics(AbstractEvidence):
    """x[t] = W[state] (x[t − 1], …, x[t − lags], 1) + noise, from step `lags` on.

    The blocks are the states, a `BandedChain` and an MNIW, (K,). Where the latent is a draw, this is a
    `Regression` on its path, which takes far less work than a sum over the path's products.
    """

    lags: int = eqx.field(static=True)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "latent", "dynamics"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        latent, dynamics = (beliefs[name] for name in self.blocks[1:])
        if latent.value is not None:
            return self.regression.evidence(beliefs, as_frames(latent.value, batch))
        tables, constant = _expanded(dynamics.statistics, self.lags)
        terms = jnp.einsum("bti,aki->abtk", latent.statistics.mean, tables.mean)
        terms += jnp.einsum("btlij,aklij->abtk", latent.statistics.products, tables.products)
        evidence = sum((delayed(term, age) for age, term in enumerate(terms)), constant)
        return jnp.where(Design(self.lags).scored(batch)[..., None], evidence, 0)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> PyTree:
        states, latent, dynamics = (beliefs[block] for block in self.blocks)
        if name == self.blocks[2] and latent.value is not None:
            return self.regression.parameter_message(name, beliefs, as_frames(latent.value, batch), key)
        if name == self.blocks[2] or key is None:
            return super().parameter_message(name, beliefs, batch, key)

        # Under Gibbs each frame has one state, so its row of each table is looked up.
        shares = states.statistics.states
        labels = jnp.round(shares @ jnp.arange(shares.shape[-1], dtype=shares.dtype)).astype(jnp.int32)
        labels = jnp.where(Design(self.lags).scored(batch), labels, shares.shape[-1])
        return BandedStatistics(*map(_rows_of(labels), _expanded(dynamics.statistics, self.lags)[0]))

    @property
    def regression(self) -> Regression:
        """The same term, for a latent that is observed."""
        return Regression(Design(self.lags), blocks=self.blocks[::2])


def as_frames(path: Float[Array, "batch time M"], batch: Batch) -> Batch:
    """The batch, with a latent's path in place of its frames."""
    observed = jnp.broadcast_to(batch.mask[..., None], path.shape)
    return dataclasses.replace(batch, values=path.astype(batch.dtype), observed=observed, gaps=Gaps())


def _expanded(dynamics: tuple[Array, ...], lags: int) -> tuple[BandedStatistics, Float[Array, " K"]]:
    """−v'Ωv/2 for v = (x[t − 1], …, x[t − lags], 1, x[t]), term by term, and the constant of the density.

    `tables[age, k]` is what multiplies the statistics of step t − age if state[t] is k.
    """
    omega, size = joint_precision(dynamics), dynamics[2].shape[-1]
    omega = (omega + omega.mT) / 2  # so that the message to it is symmetric
    one = lags * size
    by_age = np.r_[one + 1 : one + 1 + size, :one]
    linear = omega[:, by_age, one].reshape(-1, lags + 1, size).swapaxes(0, 1)
    blocks = omega[:, by_age][:, :, by_age].reshape(-1, lags + 1, size, lags + 1, size)

    age, lag = np.indices((lags + 1, lags + 1))
    share = np.where(lag == 0, 0.5, age + lag <= lags).astype(omega.dtype)[..., None, None, None]
    pairs = share * blocks[:, age, :, np.minimum(age + lag, lags)]  # (age, lag, K, M, M)
    constant = dynamics[3] - (omega[:, one, one] + size * LOG_TWO_PI) / 2
    return BandedStatistics(-linear, -pairs.swapaxes(1, 2)), constant


def _rows_of(labels: Array) -> Callable[[Array], Array]:
    """From `table[age, k]` to Σ_age table[age, labels[t + age]]. A label of K adds nothing."""

    def rows(table: Array) -> Array:
        (ages, count), time = table.shape[:2], labels.shape[1]
        flat = jnp.pad(table.reshape(ages, count, -1), ((0, 0), (0, 1), (0, 0)))
        later = jnp.pad(labels, ((0, 0), (0, ages - 1)), constant_values=count)
        parts = [flat[age].at[later[:, age : age + time]].get(mode="clip") for age in range(ages)]
        return sum(parts[1:], parts[0]).reshape(*labels.shape, *table.shape[2:])

    return rows
