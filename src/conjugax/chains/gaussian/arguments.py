"""Checks on what a Gaussian chain is given."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from conjugax.errors import DataError


def as_potentials(linear: ArrayLike, *precision: ArrayLike) -> list[Array]:
    """h and the blocks of J, in one floating type of at least 32 bits."""
    arrays = [jnp.asarray(x) for x in (linear, *precision)]
    if arrays[0].ndim != 2 or arrays[0].size == 0:
        raise DataError(
            f"`linear` has shape {arrays[0].shape}, but must be (steps, dimensions) with at least one of "
            "each. For a batch of sequences, use jax.vmap."
        )
    dtype = jnp.result_type(*arrays, jnp.float32)
    return [x.astype(dtype) for x in arrays]


def require_shape(name: str, array: ArrayLike, *shapes: tuple[int, ...]) -> None:
    if (shape := jnp.shape(array)) not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise DataError(f"`{name}` has shape {shape}, but the shape of `linear` calls for {wanted}.")
