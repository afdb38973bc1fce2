"""Work on many frames a chunk at a time, so that large intermediate results stay in the cache."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

_CHUNK_CELLS = 2**20


def map_chunks(function: Callable[..., Array], *rows: Array, cells: int) -> Array:
    """`function(*rows)`, for a function that treats rows separately and needs about `cells` numbers for each."""
    result = jax.lax.map(lambda chunk: function(*chunk), _chunked(rows, cells))
    return result.reshape(-1, *result.shape[2:])[: len(rows[0])]


def sum_chunks(function: Callable[..., PyTree], *rows: Array, cells: int) -> PyTree:
    """`function(*rows)`, for a function that sums over rows and to which a row of zeros adds nothing.

    The chunks' sums are added in the widest floating-point type that is enabled.
    """
    chunks = _chunked(rows, cells)
    shapes = jax.eval_shape(function, *(chunk[0] for chunk in chunks))
    zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, float), shapes)
    return jax.lax.scan(
        lambda total, chunk: (jax.tree.map(jnp.add, total, function(*chunk)), None), zeros, chunks
    )[0]


def flatten(array: Array) -> Array:
    """From (batch, time, ...) to (frames, ...)."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _chunked(rows: tuple[Array, ...], cells: int) -> tuple[Array, ...]:
    count = len(rows[0])
    size = min(count, 2 ** min(max(int(math.log2(_CHUNK_CELLS / cells)), 4), 12))
    padded = (jnp.pad(array, [(0, -count % size)] + [(0, 0)] * (array.ndim - 1)) for array in rows)
    return tuple(array.reshape(math.ceil(count / size), size, *array.shape[1:]) for array in padded)
