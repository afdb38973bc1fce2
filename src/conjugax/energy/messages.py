"""Arithmetic on messages: pytrees shaped like a block's statistics, in which None stands for zero."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree


def add(messages: Iterable[PyTree]) -> PyTree:
    def total(*parts: Array | None) -> Array | None:
        present = [part for part in parts if part is not None]
        return sum(present[1:], present[0]) if present else None

    given = [message for message in messages if message is not None]
    return jax.tree.map(total, *given, is_leaf=lambda part: part is None) if given else None


def filled(message: PyTree, statistics: PyTree) -> PyTree:
    """`message` with every part present, in the shape and type of `statistics`."""

    def fill(like: Array, part: Array | None) -> Array:
        return jnp.zeros_like(like) if part is None else jnp.broadcast_to(part, like.shape).astype(like.dtype)

    if message is None:
        return jax.tree.map(jnp.zeros_like, statistics)
    return jax.tree.map(fill, statistics, message)


def weigh(log_potentials: Array, probabilities: Array) -> Array:
    """Their product, in which a forbidden outcome that never happens counts for nothing."""
    return jnp.where(jnp.isneginf(log_potentials) & (probabilities == 0), 0, log_potentials) * probabilities


def only(statistics: PyTree, **parts: Array) -> PyTree:
    """A message with these parts alone, to a block whose `statistics` are a named tuple."""
    return statistics._make(map(parts.get, statistics._fields))
