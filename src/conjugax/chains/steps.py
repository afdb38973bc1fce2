"""Arrays that have a row for each step of a chain, and checks on what a chain is given."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from conjugax.errors import DataError, ModelError


def as_potentials(name: str, columns: str, first: ArrayLike, *others: ArrayLike) -> list[Array]:
    """The potentials in one floating type of at least 32 bits. The first has a `name`, and a row for each step."""
    arrays = [jnp.asarray(x) for x in (first, *others)]
    if arrays[0].ndim != 2 or arrays[0].size == 0:
        raise DataError(
            f"`{name}` has shape {arrays[0].shape}, but must be (steps, {columns}) with at least one of each. "
            "For a batch of sequences, use jax.vmap."
        )
    dtype = jnp.result_type(*arrays, jnp.float32)
    return [x.astype(dtype) for x in arrays]


def require_shape(name: str, array: ArrayLike, *shapes: tuple[int, ...]) -> None:
    if (shape := jnp.shape(array)) not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise DataError(f"`{name}` has shape {shape}, but the other arguments call for {wanted}.")


def require_algorithm(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ModelError(f"Unknown algorithm {name!r}. Choose from {', '.join(known)}.")


def as_length(length: ArrayLike | None, frames: int) -> Int[Array, ""]:
    """The number of real frames. A traced length cannot be checked, and is clipped to the array."""
    with jax.ensure_compile_time_eval():
        length = jnp.asarray(frames if length is None else length)
        if length.ndim or not jnp.issubdtype(length.dtype, jnp.integer):
            raise DataError(f"`length` must be one integer, not {length.dtype} of shape {length.shape}.")
    if not isinstance(length, jax.core.Tracer) and not 0 <= int(length) <= frames:
        raise DataError(f"`length` is {length}, but must be from 0 to the chain's {frames} steps.")
    return jnp.clip(length.astype("int32"), 0, frames)


def within(length: ArrayLike, steps: Array, fill: ArrayLike = 0) -> Array:
    """`steps`, with `fill` from step `length` on."""
    inside = jnp.arange(len(steps)) < length
    return jnp.where(jnp.expand_dims(inside, range(1, steps.ndim)), steps, fill)


def shift(steps: Array, by: int) -> Array:
    """`shift(x, by)[t]` is `x[t - by]`, or zero where there is no such step."""
    count = len(steps)
    padded = jnp.pad(steps, [(max(by, 0), max(-by, 0))] + [(0, 0)] * (steps.ndim - 1))
    return padded[:count] if by >= 0 else padded[-by:]
