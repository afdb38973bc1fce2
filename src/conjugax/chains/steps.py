"""Arrays that have a row for each step of a chain."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def within(length: ArrayLike, steps: Array, fill: ArrayLike = 0) -> Array:
    """`steps`, with `fill` from step `length` on."""
    inside = jnp.arange(len(steps)) < length
    return jnp.where(jnp.expand_dims(inside, range(1, steps.ndim)), steps, fill)


def shift(steps: Array, by: int) -> Array:
    """`shift(x, by)[t]` is `x[t - by]`, or zero where there is no such step."""
    count = len(steps)
    padded = jnp.pad(steps, [(max(by, 0), max(-by, 0))] + [(0, 0)] * (steps.ndim - 1))
    return padded[:count] if by >= 0 else padded[-by:]
