"""Checks on what a chain over discrete states is given."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int

from conjugax.chains.discrete.padding import within
from conjugax.errors import DataError, ModelError


def as_potentials(evidence: ArrayLike, *others: ArrayLike) -> list[Array]:
    """The evidence and the other log potentials, in one floating type of at least 32 bits."""
    arrays = [jnp.asarray(x) for x in (evidence, *others)]
    if arrays[0].ndim != 2 or arrays[0].size == 0:
        raise DataError(
            f"`evidence` has shape {arrays[0].shape}, but must be (frames, states) with at least one of "
            "each. For a batch of sequences, use jax.vmap."
        )
    dtype = jnp.result_type(*arrays, jnp.float32)
    return [x.astype(dtype) for x in arrays]


def require_shape(name: str, array: Array, *shapes: tuple[int, ...]) -> None:
    if array.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise DataError(f"`{name}` has shape {array.shape}, but the shape of `evidence` calls for {wanted}.")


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


def as_path(x: ArrayLike, evidence: Array, length: Array) -> tuple[Int[Array, " T"], Bool[Array, ""]]:
    """Labels that are safe to index with, and whether every real frame's label was a state."""
    x, (frames, states) = jnp.asarray(x), evidence.shape
    require_shape("x", x, (frames,))
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise DataError(f"A path holds integer labels, not {x.dtype}.")
    x = within(length, x.astype("int32"))
    return jnp.clip(x, 0, states - 1), jnp.all((x >= 0) & (x < states))
