"""The update of a Gaussian local block that a factor is not affine in: conjugate computation (Khan and Lin 2017).

The gradient of such a factor in the block's statistics is still a message, and the best Gaussian is the one that
reproduces its own message. Moving the block's natural parameters towards the message is a natural-gradient step on
the bound, and costs one conjugate update. A step that would lower the bound is shortened.
"""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs, add
from conjugax.energy.terms import AbstractFactor

Rows = Float[Array, " rows"]

_LONGEST_STEP = 0.8  # whole steps oscillate where counts are sparse, since the rates feed on the variances
_SHORTEST_STEP = 1e-9
_MOST_STEPS = 100
_TOLERANCE = 1e-6  # nats a frame


class AbstractNonconjugate(AbstractFactor):
    """A factor whose `log_density` is any smooth function of the statistics of its first block, a Gaussian one.

    It gives a term for each frame. Its other blocks are global.
    """

    affine: ClassVar[bool] = False

    @abc.abstractmethod
    def first_message(self, beliefs: Beliefs, batch: Batch) -> PyTree:
        """A rough message to the Gaussian block that needs no belief about it, and under which the term is finite."""


class Approximation(NamedTuple):
    """What one update of such a block leaves for the next, beside its statistics. Each row is a sequence."""

    message: PyTree  # that the block last received or, before any update, the factors' first message
    bound: Rows  # the block's own term in the objective; −inf before any update

    @classmethod
    def first(cls, message: PyTree) -> "Approximation":
        return cls(message, jnp.full(len(message[0]), -jnp.inf, float))


class _Search(NamedTuple):
    tries: Array | int
    message: PyTree  # the best so far
    target: PyTree  # the message that this one leads to
    objective: Rows
    step: Rows  # the share of the way to try next; zero once a row is done
    going: Bool[Array, " rows"]
    belief: Belief  # from the last try


def conjugate_computation(
    expect: Callable[[PyTree], Belief],
    term: Callable[[PyTree], Rows],
    conjugate: PyTree,
    statistics: PyTree,
    last: Approximation,
    frames: ArrayLike,
    tolerance: float = _TOLERANCE,
) -> tuple[Belief, Approximation]:
    """One step that does not lower the bound or, in a row that has had no update yet, as many as it takes to settle.

    Args:
        expect: the block's conjugate update.
        term: the expected value of the non-conjugate factors, given the block's statistics.
        conjugate: the message from all the other factors.
        statistics: the block's, so far.
        last: what the last update left.
        frames: how many each row has.
        tolerance: the least gain, in nats a frame, that is worth another step.
    """
    fresh = jnp.isneginf(last.bound)

    def assess(statistics: PyTree, bound: Array) -> tuple[Rows, Rows, PyTree]:
        """The part of the objective that depends on the block, its rounding error, and the message to the block."""
        terms, pull_back = jax.vjp(term, statistics)
        products = jax.tree.leaves(jax.tree.map(jnp.multiply, conjugate, statistics))
        size = jnp.abs(terms) + sum(_by_row(jnp.abs(part)) for part in products)
        objective = _by_row(bound) + terms + sum(map(_by_row, products))
        (gradient,) = pull_back(jnp.ones_like(terms))
        return objective, 16 * jnp.finfo(products[0].dtype).eps * size, add([conjugate, gradient])

    def attempt(search: _Search) -> _Search:
        moved = _between(search.message, search.target, search.step)
        message = _choose(search.step > 0, moved, search.message)
        belief = expect(message)
        objective, rounding, target = assess(belief.statistics, belief.bound)
        gain = objective - search.objective
        kept = (gain >= -rounding) | (search.step == 0) | jnp.isneginf(search.objective)
        going = search.going & (~kept | (fresh & (gain > rounding + tolerance * frames)))
        step = jnp.where(kept, jnp.minimum(2 * search.step, _LONGEST_STEP), search.step / 4)
        # A row that gives up tries a step of zero, so the last belief is always that of the best message.
        step = jnp.where(going & (step > _SHORTEST_STEP) & (search.tries < _MOST_STEPS), step, 0)
        return _Search(
            tries=search.tries + 1,
            message=_choose(kept, message, search.message),
            target=_choose(kept, target, search.target),
            objective=jnp.where(kept, objective, search.objective),
            step=step,
            going=going,
            belief=belief,
        )

    objective, _, target = assess(statistics, last.bound)
    search = _Search(
        tries=0,
        message=last.message,
        target=_choose(fresh, add([conjugate, last.message]), target),
        objective=jnp.where(fresh, -jnp.inf, objective),
        step=jnp.where(fresh, 1.0, _LONGEST_STEP).astype(float),
        going=jnp.ones_like(fresh),
        belief=jax.tree.map(jnp.zeros_like, jax.eval_shape(expect, conjugate)),
    )
    search = jax.lax.while_loop(lambda search: search.going.any(), attempt, search)
    return search.belief, Approximation(search.message, _by_row(search.belief.bound))


def _by_row(terms: Array) -> Rows:
    return terms.sum(range(1, terms.ndim), dtype=float)


def _along_rows(rows: Array, like: Array) -> Array:
    return jnp.expand_dims(rows, range(1, like.ndim))


def _between(starts: PyTree, ends: PyTree, share: Rows) -> PyTree:
    def between(start: Array, end: Array) -> Array:
        return start + _along_rows(share, start).astype(start.dtype) * (end - start)

    return jax.tree.map(between, starts, ends)


def _choose(rows: Bool[Array, " rows"], these: PyTree, others: PyTree) -> PyTree:
    return jax.tree.map(lambda this, other: jnp.where(_along_rows(rows, this), this, other), these, others)
