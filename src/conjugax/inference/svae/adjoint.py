"""The linear solve behind implicit differentiation of a fixed point."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree


class Solved(NamedTuple):
    """How the solve went, for each item of the batch."""

    fallback: Float[Array, " batch"]  # one where the series grew, and only its first term was kept
    residual: Float[Array, " batch"]  # elsewhere, the size of its last term relative to the first


def solve_adjoint(
    transpose: Callable[[PyTree], PyTree], pull: PyTree, steps: int, tolerance: float
) -> tuple[PyTree, Solved]:
    """w = pull + transpose(w), as the series pull + transpose(pull) + ..., in the memory of one term.

    Every array leads with an axis of independent items. The series converges at a strict local maximum of a
    coordinate ascent, as fast as the ascent did; an item that stopped short of one may diverge.
    """
    first = _sizes(pull)

    def unsettled(loop: tuple) -> Array:
        count, _, term = loop
        return (count < steps) & jnp.any(_sizes(term) > tolerance * first)

    def extend(loop: tuple) -> tuple:
        count, total, term = loop
        term = transpose(term)
        return count + 1, jax.tree.map(jnp.add, total, term), term

    _, total, term = jax.lax.while_loop(unsettled, extend, (0, pull, pull))
    sound = _sizes(term) <= first  # false for NaN too
    residual = jnp.where(sound & (first > 0), _sizes(term) / first, 0)
    kept = jax.tree.map(lambda whole, part: jnp.where(sound, whole.T, part.T).T, total, pull)
    return kept, Solved((~sound).astype(residual.dtype), residual)


def _sizes(tree: PyTree) -> Float[Array, " batch"]:
    squares = [jnp.sum(leaf**2, range(1, leaf.ndim), dtype=float) for leaf in jax.tree.leaves(tree)]
    return jnp.sqrt(sum(squares[1:], squares[0]))
