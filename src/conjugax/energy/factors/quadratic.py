"""The algebra that every Gaussian regression shares: its regressors, its quadratic form and its missing cells.

For y = Wu + N(0, Λ⁻¹) and the row v = (u, y), E[log p(y | u)] = −v'Ωv/2 + E[log det Λ]/2 − (n/2) log 2π.
Here Ω, and the message that rows send back, are written in terms of the statistics of an MNIW block.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Bool, Float

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.runtime.linalg import cholesky, solve_lower

LOG_TWO_PI = math.log(2 * math.pi)


class Design(NamedTuple):
    """The regressors of a frame: u[t] = (y[t − 1], …, y[t − lags], the inputs if used, 1)."""

    lags: int = 0
    inputs: bool = False

    def regressors(self, batch: Batch) -> Float[Array, "batch time p"]:
        """A missing lag holds the last value seen in its column, or zero."""
        values = batch.values
        if self.lags and batch.gaps.frames:
            seen = jnp.where(batch.observed, jnp.arange(batch.shape[1])[:, None], 0)
            values = jnp.take_along_axis(values, jax.lax.cummax(seen, axis=1), axis=1)
        parts = [delayed(values, lag) for lag in range(1, self.lags + 1)]
        if self.inputs and batch.inputs is not None:
            parts.append(batch.inputs)
        return jnp.concatenate([*parts, jnp.ones((*batch.shape, 1), batch.dtype)], -1)

    def of_frame(
        self, inputs: Float[Array, " inputs"], past: Float[Array, "lags D"] | None = None
    ) -> Float[Array, " p"]:
        """The regressors of one frame, from its inputs and the frames before it, latest first."""
        parts = [] if past is None else [past.ravel()]
        if self.inputs:
            parts.append(inputs)
        return jnp.concatenate([*parts, jnp.ones(1, inputs.dtype)])

    def scored(self, batch: Batch) -> Bool[Array, "batch time"]:
        """The frames that have all their lags."""
        return batch.mask & (jnp.arange(batch.shape[1]) >= self.lags)

    def touches_gap(self, batch: Batch) -> Bool[Array, "batch time"]:
        """The scored frames that lack a cell, or whose lags do."""
        lacking = ~batch.observed.all(-1)
        return self.scored(batch) & jnp.stack([delayed(lacking, lag) for lag in range(self.lags + 1)]).any(0)


def delayed(array: Array, lag: int) -> Array:
    """`array[:, t − lag]` at t, with zeros before the start."""
    return jnp.pad(array, [(0, 0), (lag, 0)] + [(0, 0)] * (array.ndim - 2))[:, : array.shape[1]]


class Whitened(NamedTuple):
    """v'Ωv = |projector v|² + u' spread u. Unlike the expanded form, this does not cancel in float32."""

    projector: Float[Array, "*batch n p+n"]
    spread: Float[Array, "*batch p p"] | None  # from uncertainty in W; None at a point
    log_scale: Float[Array, "*batch"]  # E[log det Λ]/2


def whiten(belief: Belief, dtype: jnp.dtype) -> Whitened:
    """Ω as a sum of squares, from the belief about an MNIW block."""
    quadratic, cross, precision, log_scale = belief.statistics
    root = cholesky(-2 * precision)
    if belief.value is None:
        weights = solve_lower(root, solve_lower(root, cross), transpose=True)
        spread = (-2 * quadratic - weights.mT @ cross).astype(dtype)
    else:
        weights = belief.value[0]
        spread = None
    projector = jnp.concatenate([-root.mT @ weights, root.mT], -1)
    return Whitened(projector.astype(dtype), spread, log_scale.astype(dtype))


def joint_precision(statistics: tuple[Array, ...]) -> Float[Array, "*batch p+n p+n"]:
    """Ω, from the statistics of an MNIW block."""
    quadratic, cross, precision, _ = statistics
    return -jnp.block([[2 * quadratic, cross.mT], [cross, 2 * precision]])


def gram_message(
    gram: Float[Array, "*batch p+n p+n"], count: Float[Array, "*batch"], n: int
) -> tuple[Array, ...]:
    """The message to an MNIW block from `count` rows with Σ E[vv'] = `gram`."""
    return gram[..., :-n, :-n], gram[..., -n:, :-n], gram[..., -n:, -n:], count


def guard_rounding(gram: Float[Array, "*batch q q"], dtype: jnp.dtype) -> Float[Array, "*batch q q"]:
    """Raises the diagonal by the rounding error of summing in `dtype`, which could make it indefinite."""
    return gram * (1 + 4 * float(jnp.finfo(dtype).eps) * jnp.eye(gram.shape[-1], dtype=gram.dtype))


def log_kernel(distance: Array, cells: ArrayLike, dof: float | None) -> Array:
    """The log density of `cells` whitened cells at a squared `distance`: Gaussian, or Student-t with `dof`."""
    if dof is None:
        return -(distance + jnp.asarray(cells, distance.dtype) * LOG_TWO_PI) / 2
    cells = jnp.asarray(cells, float)
    constant = gammaln((dof + cells) / 2) - math.lgamma(dof / 2) - cells / 2 * math.log(dof * math.pi)
    return constant.astype(distance.dtype) - ((dof + cells) / 2).astype(distance.dtype) * jnp.log1p(
        distance / dof
    )


class Completion(NamedTuple):
    """Given each state, the missing cells are Gaussian: `row + ε @ loadings`, with ε standard normal."""

    row: Float[Array, "K q"]  # with the missing cells at their conditional means
    loadings: Float[Array, "K width q"]
    distance: Float[Array, " K"]  # |projector row|²
    log_volume: Float[Array, " K"]  # half the log determinant of the missing cells' covariance


def complete(
    projector: Float[Array, "K n q"], row: Float[Array, " q"], missing: Bool[Array, " n"], width: int
) -> Completion:
    """Minimises |projector row|² over the missing cells, at most `width` of the last n of `row`.

    This is least squares by Gram-Schmidt on the missing columns. Written out, it runs across frames and states
    as vector operations, where a library factorisation would be called once for every pair of them.
    """
    num_states, n, q = projector.shape
    (cells,) = jnp.nonzero(missing, size=width, fill_value=n)
    used = cells < n
    select = jax.nn.one_hot(cells + q - n, q, dtype=row.dtype)  # a row of zeros for an unused slot

    # Each vector is a whitened residual stacked on the change to the missing cells that causes it. The last is
    # the frame itself.
    whitened = jnp.einsum("knq,sq->snk", projector, jnp.concatenate([select, row[None]]))
    changes = jnp.broadcast_to(
        jnp.eye(width + 1, width, dtype=row.dtype)[..., None], (width + 1, width, num_states)
    )

    def eliminate(vectors: Array, slot: Array) -> tuple[Array, Any]:
        norm = jnp.sqrt(jnp.where(used[slot], jnp.sum(vectors[slot, :n] ** 2, 0), 1))
        unit = vectors[slot] / norm
        overlap = jnp.sum(vectors[:, :n] * unit[:n], 1, keepdims=True)
        return vectors - overlap * unit, (unit[n:], jnp.log(norm))

    vectors, (units, log_norms) = jax.lax.scan(
        eliminate, jnp.concatenate([whitened, changes], 1), jnp.arange(width)
    )
    return Completion(
        row + vectors[-1, n:].T @ select,
        jnp.einsum("smk,mq->ksq", units, select),
        jnp.sum(vectors[-1, :n] ** 2, 0),
        -log_norms.sum(0),
    )
