"""Integrating the missing cells of a frame out of a Gaussian regression, for every state at once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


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
