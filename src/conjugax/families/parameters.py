"""Checking parameters, and bringing them to one dtype and one batch shape."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from conjugax.errors import ModelError
from conjugax.runtime.linalg import Square, log_det

Parts = tuple[Array, ...]
"""Natural parameters, statistics or moments: one array for each part of t."""


def broadcast_parts(family: str, parts: Sequence[Any], axes: Sequence[str]) -> Parts:
    """Check each part against its trailing axes, named by a letter each, and broadcast the batch axes."""
    if not isinstance(parts, tuple | list) or len(parts) != len(axes):
        raise ModelError(f"{family} takes a tuple of {len(axes)} array(s), one for each statistic.")
    arrays = [part if eqx.is_array(part) else jnp.asarray(part) for part in parts]
    wanted = ", ".join(f"({', '.join(['...', *names])})" for names in axes)
    given = ", ".join(str(array.shape) for array in arrays)
    mismatch = ModelError(f"{family} needs the shapes {wanted}, with batch axes that broadcast; got {given}.")

    sizes: dict[str, int] = {}
    batches = []
    events = []
    for array, names in zip(arrays, axes, strict=True):
        split = array.ndim - len(names)
        batch, event = array.shape[:split], array.shape[split:]
        if split < 0 or any(sizes.setdefault(n, size) != size for n, size in zip(names, event, strict=True)):
            raise mismatch
        batches.append(batch)
        events.append(event)
    try:
        batch = jnp.broadcast_shapes(*batches)
    except ValueError:
        raise mismatch from None

    dtype = jnp.result_type(float, *arrays)
    return tuple(
        _broadcast(array.astype(dtype), batch + event) for array, event in zip(arrays, events, strict=True)
    )


def _broadcast(array: Any, shape: tuple[int, ...]) -> Array:
    """NumPy's arrays are broadcast by NumPy, since JAX would compile a program for it."""
    if isinstance(array, jax.Array):
        return jnp.broadcast_to(array, shape)
    return jax.device_put(np.broadcast_to(array, shape))


def expand(array: Array, count: int) -> Array:
    """Append `count` axes of length one, so that a batch-shaped array broadcasts against a part."""
    return array[(..., *(None,) * count)]


def nan_unless(valid: Array, value: Array) -> Array:
    """`value` where valid, else NaN, so that no formula returns a plausible number outside its domain."""
    # A product, because selecting would leave a derivative of zero, and moments are derivatives.
    return value * jnp.where(valid, 1, jnp.nan)


def positive(value: Array) -> Array:
    return nan_unless(value > 0, value)


def is_symmetric(matrix: Square) -> Bool[Array, "*batch"]:
    """True up to the rounding that inverting a matrix in float32 leaves."""
    scale = jnp.sqrt(abs(jnp.linalg.diagonal(matrix)))
    return (abs(matrix - matrix.mT) <= 1e-3 * scale[..., :, None] * scale[..., None, :]).all((-2, -1))


def is_positive_definite(matrix: Square) -> Bool[Array, "*batch"]:
    return is_symmetric(matrix) & jnp.isfinite(log_det(matrix))


def symmetric(matrix: Square) -> Square:
    """The matrix, or NaN if it is lopsided: `cholesky` would silently average it with its transpose."""
    return nan_unless(expand(is_symmetric(matrix), 2), matrix)
