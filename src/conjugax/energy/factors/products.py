"""The two sums that take nearly all of a switching regression's time: in C++ on a CPU, and in JAX otherwise.

Derivatives of every order are those of the JAX forms.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from conjugax.chains import native
from conjugax.energy.factors.chunks import map_chunks, sum_chunks

# Beyond this size a block's outer products outgrow the cache, and a plain matrix product is quicker.
_LONGEST_ROW = 160


def distances(projector: Float[Array, "K n q"], rows: Float[Array, "frames q"]) -> Float[Array, "frames K"]:
    """|projector[k] rows[t]|², for a projector whose last n columns are upper triangular, as `whiten`'s are."""

    def kernel(projector: Array, rows: Array) -> Array:
        result = jax.ShapeDtypeStruct((len(rows), len(projector)), rows.dtype)
        return native.call("regression", "regression_distances", result, projector, rows)

    dtype = jnp.result_type(projector, rows)
    return _on_device(kernel, _distances, projector.astype(dtype), rows.astype(dtype))


def gram(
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
    return _gram(*arguments) if rows.shape[1] > _LONGEST_ROW else _on_device(kernel, _gram, *arguments)


def _on_device(kernel: Callable[..., Array], reference: Callable[..., Array], *arguments: Any) -> Array:
    run = jax.custom_jvp(
        lambda *arguments: native.choose("regression", "auto", kernel, reference, *arguments)
    )
    run.defjvp(lambda primals, tangents: jax.jvp(reference, primals, tangents))
    return run(*arguments)


def _distances(projector: Array, rows: Array) -> Array:
    num_states, n, q = projector.shape
    stacked = projector.transpose(2, 1, 0).reshape(q, n * num_states)

    def squares(rows: Array) -> Array:
        return jnp.sum((rows @ stacked).reshape(len(rows), n, num_states) ** 2, 1)

    return map_chunks(squares, rows, cells=num_states * n)


def _gram(rows: Array, shares: Array, weights: Array, labels: Array | None) -> Array:
    """One scatter or one matrix product a chunk, with the smaller intermediate."""
    q, num_states, weights = rows.shape[1], shares.shape[1], shares * weights[:, None]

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
