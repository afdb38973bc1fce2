"""A continuous latent that depends on several of its own last values, and its switching autoregression."""

import dataclasses
import math
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.chains import BandedGaussianChain
from conjugax.data.batch import Batch, Gaps
from conjugax.energy.belief import Belief, Beliefs, only
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.factors.quadratic import LOG_TWO_PI, Design, delayed, joint_precision
from conjugax.energy.factors.regression import Regression
from conjugax.energy.terms import AbstractEvidence, AbstractFactor


class BandedStatistics(NamedTuple):
    """Expanded quadratics cancel, so these are in the widest type enabled, whatever that of the frames."""

    mean: Float[Array, "batch time M"]
    second: Float[Array, "batch time M M"]  # x[t] x[t]'
    cross: Float[Array, "batch time L M M"]  # x[t] x[t − l]', for l from 1 to L

    @property
    def covariance(self) -> Float[Array, "batch time M M"]:
        return self.second - self.mean[..., :, None] * self.mean[..., None, :]


@final
class BandedChain(AbstractLocal):
    """A Gaussian chain of order `lags`, with no prior of its own: all its potentials come from factors."""

    size: int = eqx.field(static=True)
    lags: int = eqx.field(static=True)

    def start(self, batch: Batch) -> BandedStatistics:
        return self.statistics(jnp.zeros((*batch.shape, self.size)), jnp.eye(self.size))

    def statistics(
        self,
        mean: Float[Array, "batch time M"],
        covariance: Array | float = 0.0,
        cross_covariance: Array | float = 0.0,
    ) -> BandedStatistics:
        """t of a path or, with its covariances, E[t]."""
        earlier = jnp.stack([delayed(mean, lag) for lag in range(1, self.lags + 1)], 2)
        second = covariance + mean[..., :, None] * mean[..., None, :]
        return BandedStatistics(
            mean, second, cross_covariance + mean[:, :, None, :, None] * earlier[..., None, :]
        )

    def expect(self, message: BandedStatistics, batch: Batch) -> Belief:
        moments = jax.vmap(BandedGaussianChain.moments)(self._chains(message, batch))
        statistics = self.statistics(moments.mean, moments.covariance[:, :, 0], moments.covariance[:, :, 1:])
        return Belief(statistics, None, message, moments.entropy, moments.log_normalizer)

    def sample(self, message: BandedStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains = self._chains(message, batch)
        path = jax.vmap(BandedGaussianChain.sample)(chains, jax.random.split(key, batch.shape[0]))
        log_normalizer = jax.vmap(BandedGaussianChain.log_normalizer)(chains)
        return Belief.of_draw(self.statistics(path), path, message, log_normalizer)

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        mean = belief.statistics.mean
        covariance = belief.statistics.covariance
        return {"mean": mean.astype(batch.dtype), "covariance": covariance.astype(batch.dtype)}

    def _chains(self, natural: BandedStatistics, batch: Batch) -> BandedGaussianChain:
        bands = jnp.concatenate([-2 * natural.second[:, :, None], -natural.cross], 2)
        return jax.vmap(BandedGaussianChain)(bands, natural.mean, batch.lengths)


@final
class FirstLatents(AbstractFactor):
    """The first `lags` steps of a `BandedChain` are independent N(0, variance × I)."""

    lags: int = eqx.field(static=True)
    variance: float = eqx.field(static=True)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("latent",))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        squares = beliefs[self.blocks[0]].statistics.second[:, : self.lags].diagonal(0, -2, -1)
        terms = -(squares / self.variance + math.log(self.variance) + LOG_TWO_PI) / 2
        return jnp.where(batch.mask[:, : self.lags], terms.sum(-1), 0).sum(1)

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        statistics = beliefs[name].statistics
        first = batch.mask & ~Design(self.lags).scored(batch)
        second = first[..., None, None] * jnp.eye(statistics.mean.shape[-1]) / (-2 * self.variance)
        return only(statistics, second=second)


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
        first, *others = (
            jnp.einsum("btn,akn->abtk", part.reshape(*batch.shape, -1), table)
            for part, table in zip(latent.statistics, tables, strict=True)
        )
        evidence = sum((delayed(term, age) for age, term in enumerate(sum(others, first))), constant)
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
        tables, _ = _expanded(dynamics.statistics, self.lags)
        return jax.tree.map(
            lambda table, like: _rows(table, labels).reshape(like.shape), tables, latent.statistics
        )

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

    `tables[age, k]` is what multiplies the flattened statistics of step t − age if state[t] is k.
    """
    omega = joint_precision(dynamics)
    size = dynamics[2].shape[-1]
    omega = (omega + omega.mT) / 2  # so that the message to it is symmetric
    one = lags * size
    by_age = np.r_[one + 1 : one + 1 + size, :one]
    linear = omega[:, by_age, one].reshape(-1, lags + 1, size).swapaxes(0, 1)
    blocks = omega[:, by_age][:, :, by_age].reshape(-1, lags + 1, size, lags + 1, size)

    age, lag = np.indices((lags + 1, lags + 1))
    share = np.where(lag == 0, 0.5, age + lag <= lags).astype(omega.dtype)[..., None, None, None]
    pairs = share * blocks[:, age, :, np.minimum(age + lag, lags)]  # (age, lag, K, M, M)
    constant = dynamics[3] - (omega[:, one, one] + size * LOG_TWO_PI) / 2
    parts = linear, pairs[:, 0], pairs[:, 1:].swapaxes(1, 2)
    return BandedStatistics(*(-part.reshape(lags + 1, len(omega), -1) for part in parts)), constant


def _rows(table: Float[Array, "ages K N"], labels: Int[Array, "batch time"]) -> Float[Array, "batch time N"]:
    """Σ_age table[age, labels[t + age]]. A label of K adds nothing."""
    (ages, count, _) = table.shape
    time = labels.shape[1]
    table = jnp.pad(table, ((0, 0), (0, 1), (0, 0)))
    later = jnp.pad(labels, ((0, 0), (0, ages - 1)), constant_values=count)
    rows = [table[age].at[later[:, age : age + time]].get(mode="clip") for age in range(ages)]
    return sum(rows[1:], rows[0])
