"""A Gaussian or Student-t regression, with full covariance, that switches with the state."""

import functools
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors import products
from conjugax.energy.factors.base import AbstractEvidence
from conjugax.energy.factors.chunks import flatten, map_chunks, sum_chunks
from conjugax.energy.factors.completion import Completion, complete
from conjugax.energy.factors.design import Design
from conjugax.energy.factors.quadratic import Whitened, gram_message, guard_rounding, log_kernel, whiten


@final
class Regression(AbstractEvidence):
    """y[t] = W[state] u[t] + noise. The blocks are the states and an MNIW for each state.

    Missing cells of y[t] are integrated out exactly, and so is the scale τ ~ Gamma(dof/2, dof/2) that divides
    the covariance of Student-t noise.

    Args:
        skip_gaps: leave the frames that touch a gap to `GapRegression`, as an autoregression must.
    """

    design: Design = eqx.field(static=True, default=Design())
    dof: float | None = eqx.field(static=True, default=None)
    skip_gaps: bool = eqx.field(static=True, default=False)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        whitened, rows = whiten(beliefs[self.blocks[1]], batch.dtype), self._rows(batch)
        kernel = log_kernel(_distances(whitened, rows), batch.values.shape[-1], self.dof)
        evidence = jnp.where(self._whole(batch)[:, None], kernel + whitened.log_scale, 0)
        if (partial := self._partial(batch)) is not None:

            def marginal(rows: Array, missing: Array) -> Array:
                found = _complete(whitened, rows, missing, batch.gaps.width)
                kernel = log_kernel(found.distance, jnp.sum(~missing, 1, keepdims=True), self.dof)
                return kernel + whitened.log_scale + found.log_volume

            missing = ~flatten(batch.observed)[partial]
            terms = map_chunks(marginal, rows[partial], missing, cells=_partial_cells(whitened, batch))
            evidence = evidence.at[partial].set(terms, mode="drop")
        return evidence.reshape(*batch.shape, -1)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> PyTree:
        whitened, rows, n = whiten(beliefs[name], batch.dtype), self._rows(batch), batch.values.shape[-1]
        states, weights = beliefs[self.blocks[0]], flatten(batch.weights) * self._whole(batch)
        shares, distances, labels = flatten(states.statistics.states), _distances(whitened, rows), None
        whole_key, partial_key = (None, None) if key is None else jax.random.split(key)
        if states.value is not None:  # so that each frame draws one scale, and not one for each state
            labels = flatten(states.value)
            distances = jnp.take_along_axis(distances, labels[:, None], 1)
        gram = products.gram(rows, shares * self._scales(distances, n, whole_key), weights, labels)
        # Unless frames are scaled, the constant regressor has counted them already.
        count = (
            gram[:, -n - 1, -n - 1] if self.dof is None else (shares * weights[:, None]).sum(0, dtype=float)
        )
        if (partial := self._partial(batch)) is not None:
            shares = flatten(self.responsibilities(beliefs, batch)).at[partial].get(mode="fill", fill_value=0)
            add_up = functools.partial(self._partial_gram, whitened, batch.gaps.width, partial_key)
            missing = ~flatten(batch.observed)[partial]
            gram += sum_chunks(
                add_up, rows[partial], missing, shares, partial, cells=_partial_cells(whitened, batch)
            )
            count += shares.sum(0, dtype=float)
        return gram_message(guard_rounding(gram, batch.dtype), count, n)

    def fill(self, beliefs: Beliefs, batch: Batch, means: Array) -> Float[Array, "batch time n"]:
        """`means`, with each partial frame replaced by its expected value given the cells that it has."""
        if (partial := self._partial(batch)) is None:
            return means
        whitened, n = whiten(beliefs[self.blocks[1]], batch.dtype), batch.values.shape[-1]

        def expected(rows: Array, missing: Array, states: Array) -> Array:
            return jnp.einsum(
                "rk,rkn->rn", states, _complete(whitened, rows, missing, batch.gaps.width).row[..., -n:]
            )

        parts = (
            self._rows(batch),
            ~flatten(batch.observed),
            flatten(beliefs[self.blocks[0]].statistics.states),
        )
        frames = map_chunks(
            expected, *(part[partial] for part in parts), cells=_partial_cells(whitened, batch)
        )
        return flatten(means).at[partial].set(frames, mode="drop").reshape(means.shape)

    def _rows(self, batch: Batch) -> Float[Array, "frames q"]:
        return flatten(jnp.concatenate([self.design.regressors(batch), batch.values], -1))

    def _whole(self, batch: Batch) -> Bool[Array, " frames"]:
        lacking = self.design.touches_gap(batch) if self.skip_gaps else ~batch.observed.all(-1)
        return flatten(self.design.scored(batch) & ~lacking)

    def _partial(self, batch: Batch) -> Int[Array, " partial"] | None:
        """The frames that lack only some cells, followed by indices that are out of range."""
        if self.skip_gaps or not batch.gaps.partial:
            return None
        partial = flatten(self.design.scored(batch) & batch.observed.any(-1) & ~batch.observed.all(-1))
        return jnp.nonzero(partial, size=batch.shape[0] * batch.gaps.partial, fill_value=partial.size)[0]

    def _scales(self, distances: Array, cells: ArrayLike, key: PRNGKeyArray | None) -> Array:
        return (
            jnp.ones((), distances.dtype)
            if self.dof is None
            else student_scales(distances, cells, self.dof, key)
        )

    def _partial_gram(
        self,
        whitened: Whitened,
        width: int,
        key: PRNGKeyArray | None,
        rows: Array,
        missing: Array,
        shares: Array,
        frames: Array,
    ) -> Float[Array, "K q q"]:
        found = _complete(whitened, rows, missing, width)
        scale_key, cell_key = (
            (None, None) if key is None else jax.random.split(jax.random.fold_in(key, frames[0]))
        )
        scales = self._scales(found.distance, jnp.sum(~missing, 1, keepdims=True), scale_key)
        rows, spread = found.row * jnp.sqrt(scales)[..., None], found.loadings
        if cell_key is None:
            vectors = jnp.concatenate([rows[:, :, None], spread], 2)
        else:
            noise = jax.random.normal(cell_key, spread.shape[:-1], spread.dtype)
            vectors = (rows + jnp.einsum("rks,rksq->rkq", noise, spread))[:, :, None]
        return jnp.einsum("rksi,rksj->kij", vectors * shares[..., None, None], vectors)


def student_scales(distances: Array, cells: ArrayLike, dof: float, key: PRNGKeyArray | None) -> Array:
    """The mean of τ given the squared distance of `cells` cells, or with a `key` a draw of it."""
    shape, rate = jnp.asarray((dof + cells) / 2, distances.dtype), (dof + distances) / 2
    return (shape if key is None else jax.random.gamma(key, shape, rate.shape, rate.dtype)) / rate


def _distances(whitened: Whitened, rows: Float[Array, "frames q"]) -> Float[Array, "frames K"]:
    distances = products.distances(whitened.projector, rows)
    if whitened.spread is None:
        return distances
    cells = len(whitened.spread) * rows.shape[1]
    return distances + map_chunks(functools.partial(_uncertainty, whitened), rows, cells=cells)


def _uncertainty(whitened: Whitened, rows: Float[Array, "frames q"]) -> Float[Array, "frames K"]:
    if whitened.spread is None:
        return jnp.zeros((), rows.dtype)
    regressors = rows[:, : whitened.spread.shape[-1]]
    return jnp.sum(jnp.einsum("ri,kij->rjk", regressors, whitened.spread) * regressors[..., None], 1)


def _complete(whitened: Whitened, rows: Array, missing: Array, width: int) -> Completion:
    found = jax.vmap(lambda row, cells: complete(whitened.projector, row, cells, width))(rows, missing)
    return found._replace(distance=found.distance + _uncertainty(whitened, rows))


def _partial_cells(whitened: Whitened, batch: Batch) -> int:
    return 4 * whitened.projector.shape[0] * whitened.projector.shape[2] * (batch.gaps.width + 1)
