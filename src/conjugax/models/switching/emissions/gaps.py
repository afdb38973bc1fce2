"""Missing cells of an autoregression. They are regressors of later frames, so they become a block of their own.

Only the frames that lack a cell are kept. Two of them interact when they are within the lags of each other, so,
packed side by side, they form a banded Gaussian chain whose cost does not depend on the complete frames.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from conjugax.chains import BandedGaussianChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.factors.quadratic import (
    LOG_TWO_PI,
    Design,
    delayed,
    gram_message,
    joint_precision,
    log_kernel,
)
from conjugax.energy.factors.regression import student_scales
from conjugax.energy.terms import AbstractEvidence, AbstractFactor


class GapStatistics(NamedTuple):
    """Those of `BandedGaussianChain`. Expanded quadratics cancel, so they are in the widest type enabled."""

    products: Float[Array, "batch gaps L+1 D D"]  # −E[x[g] x[g − l]'], halved at l = 0
    means: Float[Array, "batch gaps D"]


class Packing(NamedTuple):
    """Where the frames that lack a cell are."""

    slots: Int[Array, "batch time"]  # for each frame, how many such frames come before it
    missing: Bool[Array, "batch time D"]
    packed_missing: Bool[Array, "batch gaps D"]

    @classmethod
    def of(cls, batch: Batch) -> "Packing":
        missing = ~batch.observed & batch.mask[..., None]
        lacking = missing.any(-1)
        packed = _gather(missing, _positions(lacking, max(1, batch.gaps.frames)))
        return cls(jnp.cumsum(lacking, 1) - lacking, missing, packed)

    def unpack(self, packed: Float[Array, "batch gaps D"]) -> Float[Array, "batch time D"]:
        """The missing cells in their frames, and zero elsewhere."""
        return _gather(packed, self.slots) * self.missing


@final
class MissingCells(AbstractLocal):
    """The packed frames. A cell of them that was observed is a standard normal that no factor touches."""

    lags: int = eqx.field(static=True)

    def start(self, batch: Batch) -> GapStatistics:
        return self._products(jnp.zeros(Packing.of(batch).packed_missing.shape))

    def expect(self, message: GapStatistics, batch: Batch) -> Belief:
        chains, spare = self._chains(message, batch)
        moments = jax.vmap(BandedGaussianChain.moments)(chains)
        products, means = self._products(moments.mean)
        statistics = GapStatistics(products - moments.covariance * self._halves(), means)
        entropy = moments.entropy - spare * (LOG_TWO_PI + 1) / 2
        return Belief(statistics, None, message, entropy, moments.log_normalizer - spare * LOG_TWO_PI / 2)

    def sample(self, message: GapStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains, spare = self._chains(message, batch)
        value = jax.vmap(BandedGaussianChain.sample)(chains, jax.random.split(key, batch.shape[0]))
        log_normalizer = jax.vmap(BandedGaussianChain.log_normalizer)(chains) - spare * LOG_TWO_PI / 2
        return Belief.of_draw(self._products(value), value, message, log_normalizer)

    def _chains(self, message: GapStatistics, batch: Batch) -> tuple[BandedGaussianChain, Array]:
        spare = ~Packing.of(batch).packed_missing
        bands = message.products.at[:, :, 0].add(spare[..., None] * jnp.eye(spare.shape[-1]))
        return jax.vmap(BandedGaussianChain)(bands, message.means), spare.sum((1, 2))

    def _products(self, cells: Float[Array, "batch gaps D"]) -> GapStatistics:
        earlier = jnp.stack([delayed(cells, lag) for lag in range(self.lags + 1)], 2)
        return GapStatistics(-cells[:, :, None, :, None] * earlier[..., None, :] * self._halves(), cells)

    def _halves(self) -> Float[Array, "L+1 1 1"]:
        return jnp.ones((self.lags + 1, 1, 1)).at[0].set(0.5)


@final
class GapRegression(AbstractEvidence):
    """`Regression`, on the frames that touch a gap. The blocks are the states, the MNIW and `MissingCells`."""

    design: Design = eqx.field(static=True)
    dof: float | None = eqx.field(static=True, default=None)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission", "gaps"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        frames = self._frames(batch)
        statistics = beliefs[self.blocks[1]].statistics
        moments = self._moments(beliefs[self.blocks[2]].statistics, batch, frames)
        distances = jnp.einsum("brij,kij->brk", moments, joint_precision(statistics))
        terms = (log_kernel(distances, batch.values.shape[-1], self.dof) + statistics[3]).astype(batch.dtype)
        empty = jnp.zeros((batch.shape[1], terms.shape[-1]), batch.dtype)
        return jax.vmap(lambda frames, terms: empty.at[frames].set(terms, mode="drop"))(frames, terms)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> PyTree:
        frames = self._frames(batch)
        n = batch.values.shape[-1]
        moments, pull_back = jax.vjp(
            lambda t: self._moments(t, batch, frames), beliefs[self.blocks[2]].statistics
        )
        precision = joint_precision(beliefs[self.blocks[1]].statistics)
        shares = weights = _gather(self.responsibilities(beliefs, batch), frames).astype(float)
        if self.dof is not None:
            weights *= student_scales(jnp.einsum("brij,kij->brk", moments, precision), n, self.dof, key)
        if name == self.blocks[1]:
            return gram_message(jnp.einsum("brk,brij->kij", weights, moments), shares.sum((0, 1)), n)
        return pull_back(-jnp.einsum("brk,kij->brij", weights, precision) / 2)[0]

    def _frames(self, batch: Batch) -> Int[Array, "batch touching"]:
        most = min(batch.shape[1], max(1, batch.gaps.frames) * (self.design.lags + 1))
        return _positions(self.design.touches_gap(batch), most)

    def _moments(
        self, statistics: GapStatistics, batch: Batch, frames: Array
    ) -> Float[Array, "batch touching q q"]:
        """E[vv'] for the rows v = (lags, inputs, 1, frame), which is affine in `statistics`."""
        packing = Packing.of(batch)
        lags = self.design.lags
        n = batch.values.shape[-1]
        ages = jnp.roll(jnp.arange(lags + 1), -1)  # the lags, then the frame
        window = jnp.maximum(frames[..., None] - ages, 0)
        slots, missing, known = (
            _gather(array, window) for array in (packing.slots, packing.missing, batch.values)
        )
        means = _gather(statistics.means, slots) * missing

        def pairs(products: Array, slots: Array) -> Array:
            row = slots[:, :, None]
            column = slots[:, None, :]
            blocks = -products.at[jnp.maximum(row, column), jnp.abs(row - column)].get(
                mode="fill", fill_value=0
            )
            return blocks * (row >= column)[..., None, None] + blocks.mT * (row <= column)[..., None, None]

        unknown = jax.vmap(pairs)(statistics.products, slots).swapaxes(-2, -3)
        unknown *= missing[..., None, None] * missing[:, :, None, None]
        unknown = unknown.reshape(*frames.shape, (lags + 1) * n, (lags + 1) * n)

        others = _gather(Design(0, self.design.inputs).regressors(batch), frames)

        def widen(array: Array, insert: Array | float = 0.0) -> Array:
            insert = jnp.broadcast_to(insert, (*array.shape[:-1], others.shape[-1]))
            return jnp.concatenate([array[..., :-n], insert, array[..., -n:]], -1)

        known = widen(known.reshape(*frames.shape, -1), others).astype(float)
        means = widen(means.reshape(*frames.shape, -1))
        mixed = known[..., :, None] * (known / 2 + means)[..., None, :]
        return mixed + mixed.mT + widen(widen(unknown).mT)


@final
class FirstFrames(AbstractFactor):
    """The frames of an autoregression that have no lags yet: independent Gaussian cells, whatever the state.

    The blocks are a fixed (mean, variance) and, if cells are missing, `MissingCells`.
    """

    lags: int = eqx.field(static=True)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("start",))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        mean, variance = beliefs[self.blocks[0]].statistics
        values = batch.values[:, : self.lags]
        squares = (values - mean) ** 2
        counted = batch.observed[:, : self.lags]
        if len(self.blocks) > 1:
            (products, means) = beliefs[self.blocks[1]].statistics
            packing = Packing.of(batch)
            second = -2 * jnp.diagonal(products[:, :, 0], axis1=-2, axis2=-1)
            squares += packing.unpack(second - 2 * mean * means)[:, : self.lags]
            counted |= packing.missing[:, : self.lags]
        terms = -jnp.sum(counted * (squares / variance + jnp.log(variance) + LOG_TWO_PI), -1) / 2
        return jnp.pad(terms, ((0, 0), (0, batch.shape[1] - terms.shape[1])))


def _positions(chosen: Bool[Array, "batch time"], size: int) -> Int[Array, "batch size"]:
    """The chosen frames of each sequence, followed by indices that are out of range."""
    return jax.vmap(lambda row: jnp.nonzero(row, size=size, fill_value=2 * row.size + 1024)[0])(chosen)


def _gather(array: Array, frames: Array) -> Array:
    return jax.vmap(lambda rows, frames: rows.at[frames].get(mode="fill", fill_value=0))(array, frames)
