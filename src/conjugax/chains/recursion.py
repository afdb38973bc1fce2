"""Three ways to run a recursion along a chain, which trade arithmetic for depth.

An accelerator takes about as long over one small step as over thousands side by side. So where steps can be
composed, it pays to find what enters each stretch of the chain first, and then to run all stretches at once.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

FORMS = ("scan", "pieces", "parallel")

# These come from counts of operations and of memory. They have not been tuned on an accelerator.
_FEWEST_STEPS = 32
_CUBE_PER_STEP = 256
_WIDEST_PARALLEL = 16
_MOST_PARALLEL_CELLS = 2**24


def choose_form(form: str, steps: int, width: int) -> str:
    """`form`, or for "auto" the best for the device and for a chain whose spans are `width` × `width`."""
    if form != "auto":
        return form
    # A join costs width³. The shorter the chain, the less depth that buys, and the more chains share a batch.
    if jax.default_backend() == "cpu" or steps < _FEWEST_STEPS or width**3 > _CUBE_PER_STEP * steps:
        return "scan"
    return "parallel" if width <= _WIDEST_PARALLEL and steps * width**2 <= _MOST_PARALLEL_CELLS else "pieces"


class Recursion(NamedTuple):
    """A step, and the algebra of spans: what a stretch of steps does to any carry that enters it."""

    step: Callable[[Any, Any], tuple[Any, Any]]
    """(carry, input) to (carry, output), as for `jax.lax.scan`."""
    span: Callable[[Any], Any]
    """The span of the one step that has this input."""
    join: Callable[[Any, Any], Any]
    """The span of one stretch and of the one that runs after it."""
    cross: Callable[[Any, Any], Any]
    """(carry, span) to the carry that leaves the span."""

    def run(self, form: str, first: PyTree, inputs: PyTree, reverse: bool = False) -> tuple[PyTree, PyTree]:
        """The carry that leaves each stretch, stacked, and every step's output.

        "scan" has one stretch, "pieces" has √T, and in "parallel" each step is a stretch. A last piece that
        is short is filled up with inputs of zeros.
        """
        if form == "scan" or _count(inputs) < 2:
            last, outputs = jax.lax.scan(self.step, first, inputs, reverse=reverse)
            return jax.tree.map(lambda x: x[None], last), outputs
        order = slice(None, None, -1 if reverse else 1)
        lasts, outputs = (self._in_pieces if form == "pieces" else self._at_once)(first, _take(inputs, order))
        return lasts, _take(outputs, order)

    def _in_pieces(self, first: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
        steps = _count(inputs)
        count, size = pieces_of(steps)

        def cut(x: jax.Array) -> jax.Array:
            padding = [(0, count * size - steps)] + [(0, 0)] * (x.ndim - 1)
            return jnp.pad(x, padding).reshape(count, size, *x.shape[1:])

        def span_of(piece: PyTree) -> PyTree:
            start = self.span(_take(piece, 0))
            rest = _take(piece, slice(1, None))
            return jax.lax.scan(lambda span, x: (self.join(span, self.span(x)), None), start, rest)[0]

        pieces = jax.tree.map(cut, inputs)
        spans = jax.vmap(span_of)(pieces)
        _, entering = jax.lax.scan(lambda carry, span: (self.cross(carry, span), carry), first, spans)
        lasts, outputs = jax.vmap(lambda carry, piece: jax.lax.scan(self.step, carry, piece))(
            entering, pieces
        )
        return lasts, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:steps], outputs)

    def _at_once(self, first: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
        spans = jax.lax.associative_scan(jax.vmap(self.join), jax.vmap(self.span)(_take(inputs, slice(-1))))
        later = jax.vmap(self.cross, (None, 0))(first, spans)
        entering = jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), first, later)
        return jax.vmap(self.step)(entering, inputs)


def pieces_of(steps: int) -> tuple[int, int]:
    """How many pieces the steps are cut into, and of what size. Their product is cut the same way."""
    size = math.isqrt(steps - 1) + 1
    return math.ceil(steps / size), size


def _count(inputs: PyTree) -> int:
    return len(jax.tree.leaves(inputs)[0])


def _take(tree: PyTree, index: int | slice) -> PyTree:
    return jax.tree.map(lambda x: x[index], tree)
