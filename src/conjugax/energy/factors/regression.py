"""Gaussian and Student-t regressions that switch with the state.

Two sums take nearly all their time: `squared_distances` and `weighted_gram`. Those run in C++ on a CPU, and in JAX
otherwise. Their derivatives, of every order, are those of the JAX forms.
"""

import functools
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from conjugax.chains import native
from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.energy import split
from conjugax.energy.factors.quadratic import (
    LOG_TWO_PI,
    Completion,
    Design,
    Whitened,
    complete,
    gram_message,
    guard_rounding,
    log_kernel,
    whiten,
)
from conjugax.energy.terms import AbstractEvidence, flatten, map_chunks, sum_chunks

# Beyond this size a block's outer products outgrow the cache, and a plain matrix product is quicker.
_LONGEST_ROW = 160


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
        whitened = whiten(beliefs[self.blocks[1]], batch.dtype)
        rows = self._rows(batch)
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
        whitened = whiten(beliefs[name], batch.dtype)
        rows = self._rows(batch)
        n = batch.values.shape[-1]
        states = beliefs[self.blocks[0]]
        weights = flatten(batch.weights) * self._whole(batch)
        shares = flatten(states.statistics.states)
        distances = _distances(whitened, rows)
        labels = None
        whole_key, partial_key = split(key, 2)
        if states.value is not None:  # so that each frame draws one scale, and not one for each state
            labels = flatten(states.value)
            distances = jnp.take_along_axis(distances, labels[:, None], 1)
        gram = weighted_gram(rows, shares * self._scales(distances, n, whole_key), weights, labels)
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
        whitened = whiten(beliefs[self.blocks[1]], batch.dtype)
        n = batch.values.shape[-1]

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
        if self.dof is None:
            return jnp.ones((), distances.dtype)
        return student_scales(distances, cells, self.dof, key)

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
        scale_key, cell_key = split(None if key is None else jax.random.fold_in(key, frames[0]), 2)
        scales = self._scales(found.distance, jnp.sum(~missing, 1, keepdims=True), scale_key)
        rows = found.row * jnp.sqrt(scales)[..., None]
        spread = found.loadings
        if cell_key is None:
            vectors = jnp.concatenate([rows[:, :, None], spread], 2)
        else:
            noise = jax.random.normal(cell_key, spread.shape[:-1], spread.dtype)
            vectors = (rows + jnp.einsum("rks,rksq->rkq", noise, spread))[:, :, None]
        return jnp.einsum("rksi,rksj->kij", vectors * shares[..., None, None], vectors)


def student_scales(distances: Array, cells: ArrayLike, dof: float, key: PRNGKeyArray | None) -> Array:
    """The mean of τ given the squared distance of `cells` cells, or with a `key` a draw of it."""
    shape = jnp.asarray((dof + cells) / 2, distances.dtype)
    rate = (dof + distances) / 2
    return (shape if key is None else jax.random.gamma(key, shape, rate.shape, rate.dtype)) / rate


def _distances(whitened: Whitened, rows: Float[Array, "frames q"]) -> Float[Array, "frames K"]:
    distances = squared_distances(whitened.projector, rows)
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


@final
class DiagonalRegression(AbstractEvidence):
    """y[t, d] = W[state, d] u[t] + noise. The blocks are the states and an MNIW with one output, (K, D).

    A missing cell simply drops out.
    """

    design: Design = eqx.field(static=True, default=Design())
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        projector, spread, log_scale = whiten(beliefs[self.blocks[1]], batch.dtype)
        slopes, root = projector[:, :, 0, :-1].T, projector[:, :, 0, -1].T  # the states last, to vectorise

        def evidence(regressors: Array, values: Array, observed: Array) -> Array:
            residuals = values[..., None] * root + slopes[-1]
            if len(slopes) > 1:
                residuals += jnp.einsum("rp,pdk->rdk", regressors[:, :-1], slopes[:-1])
            distances = residuals**2
            if spread is not None:
                distances += jnp.einsum("ri,rj,kdij->rdk", regressors, regressors, spread)
            return observed @ (log_scale.T - LOG_TWO_PI / 2) - jnp.sum(observed[..., None] * distances, 1) / 2

        return map_chunks(evidence, *self._rows(batch), cells=root.size).reshape(*batch.shape, -1)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> PyTree:
        def gram(regressors: Array, values: Array, observed: Array, shares: Array) -> Array:
            rows = jnp.concatenate(
                [regressors[..., None] * observed[:, None], (values * observed)[:, None]], 1
            )
            return jnp.einsum("rk,rijd->kdij", shares, rows[:, :, None] * rows[:, None])

        rows = self._rows(batch)
        shares = flatten(self.responsibilities(beliefs, batch))
        total = sum_chunks(gram, *rows, shares, cells=rows[1].shape[1] * (rows[0].shape[1] + 1) ** 2)
        return gram_message(guard_rounding(total, batch.dtype), total[..., -2, -2], 1)  # the constant counts

    def _rows(self, batch: Batch) -> tuple[Array, Array, Array]:
        observed = (batch.observed & self.design.scored(batch)[..., None]).astype(batch.dtype)
        return flatten(self.design.regressors(batch)), flatten(batch.values), flatten(observed)


def squared_distances(
    projector: Float[Array, "K n q"], rows: Float[Array, "frames q"]
) -> Float[Array, "frames K"]:
    """|projector[k] rows[t]|², for a projector whose last n columns are upper triangular, as `whiten`'s are."""

    def kernel(projector: Array, rows: Array) -> Array:
        result = jax.ShapeDtypeStruct((len(rows), len(projector)), rows.dtype)
        return native.call("regression", "regression_distances", result, projector, rows)

    dtype = jnp.result_type(projector, rows)
    return _on_device(kernel, _distances_in_jax, projector.astype(dtype), rows.astype(dtype))


def weighted_gram(
    rows: Float[Array, "frames q"],
    shares: Float[Array, "frames K"],
    weights: Float[Array, " frames"],
    labels: Int[Array, " frames"] | None = None,
) -> Float[Array, "K q q"]:
    """Σ_t weights[t] shares[t, k] rows[t] rows[t]', in the widest floating-point type that is enabled.

    The kernel leaves out terms that add up to less than 1/16 of a rounding of the state's total weight, so rows
    should be of order one or more, as those with a constant regressor are.

    Args:
        labels: if each frame has a share in one state only, that state.
    """

    def kernel(rows: Array, shares: Array, weights: Array, _: Array | None) -> Array:
        result = jax.ShapeDtypeStruct((shares.shape[1], rows.shape[1], rows.shape[1]), jnp.result_type(float))
        return native.call("regression", "regression_gram", result, rows, shares, weights)

    dtype = jnp.result_type(rows, shares, weights)
    arguments = rows.astype(dtype), shares.astype(dtype), weights.astype(dtype), labels
    return (
        _gram_in_jax(*arguments)
        if rows.shape[1] > _LONGEST_ROW
        else _on_device(kernel, _gram_in_jax, *arguments)
    )


def _on_device(kernel: Callable[..., Array], reference: Callable[..., Array], *arguments: Any) -> Array:
    run = jax.custom_jvp(
        lambda *arguments: native.choose("regression", "auto", kernel, reference, *arguments)
    )
    run.defjvp(lambda primals, tangents: jax.jvp(reference, primals, tangents))
    return run(*arguments)


def _distances_in_jax(projector: Array, rows: Array) -> Array:
    num_states, n, q = projector.shape
    stacked = projector.transpose(2, 1, 0).reshape(q, n * num_states)

    def squares(rows: Array) -> Array:
        return jnp.sum((rows @ stacked).reshape(len(rows), n, num_states) ** 2, 1)

    return map_chunks(squares, rows, cells=num_states * n)


def _gram_in_jax(rows: Array, shares: Array, weights: Array, labels: Array | None) -> Array:
    """One scatter or one matrix product a chunk, with the smaller intermediate."""
    q = rows.shape[1]
    num_states = shares.shape[1]
    weights = shares * weights[:, None]

    def by_label(rows: Array, weights: Array, labels: Array) -> Array:
        return jax.ops.segment_sum((weights[:, None] * rows)[:, :, None] * rows[:, None], labels, num_states)

    def by_state(rows: Array, weights: Array) -> Array:
        return jnp.einsum("rki,rj->kij", weights[..., None] * rows[:, None], rows)

    if labels is not None:
        return sum_chunks(by_label, rows, weights.sum(1), labels, cells=q**2)
    if 2 * num_states <= q:
        return sum_chunks(by_state, rows, weights, cells=num_states * q)
    first, second = np.triu_indices(q)
    packed = sum_chunks(lambda v, w: (v.T[first] * v.T[second]) @ w, rows, weights, cells=len(first))
    position = np.zeros((q, q), int)
    position[first, second] = position[second, first] = np.arange(len(first))
    return packed.T[:, position]
