"""Carrying out a plan, in log space, where no weight underflows and a zero is −inf.

The pass towards the root uses only what NumPy's and JAX's arrays share. NumPy runs it for single queries, with
nothing to compile, and JAX for batches of rows and for derivatives in the tables.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from conjugax.chains.discrete.logspace import logsumexp
from conjugax.graphs.plan import Plan, Step
from conjugax.graphs.tables import Scope

Table = Any  # NumPy's or JAX's

_MOST_LOGITS = 2**22  # held at once while drawing
_LOWEST = np.finfo(float).min


def potentials(plan: Plan, logs: Sequence[Table]) -> list[Table]:
    """The sum of each step's own factors. It does not depend on the evidence, so it is worth keeping."""
    return [sum(_spread(plan, logs[f], plan.scopes[f], step) for f in step.factors) for step in plan.steps]


def collect(
    plan: Plan, own: Sequence[Table], flat: Table, reduce: Callable[[Table, int], Table]
) -> tuple[Table, list[Table]]:
    """Reduces exp(factors + flat[x]) over every x. Also returns each step's table, as (summed, kept)."""
    xp = flat.__array_namespace__()
    slots, spans = plan.slots
    tilts = xp.concatenate([flat, xp.zeros(1, flat.dtype)])[slots].sum(0)
    tables: list[Table] = []
    messages: list[Table] = []
    for step, potential, span in zip(plan.steps, own, spans, strict=True):
        table = potential + tilts[span].reshape(step.summed_shape)
        for child, shape in zip(step.children, step.child_shapes, strict=True):
            table = table + messages[child].reshape(shape)
        tables.append(table.reshape(span.stop - span.start, -1))
        messages.append(reduce(tables[-1], 0))
    return messages[-1][0] + flat[plan.certain].sum(), tables


def log_normalizer(plan: Plan, own: Sequence[Table], flat: Float[Array, " states"]) -> Float[Array, ""]:
    return collect(plan, own, flat, logsumexp)[0]


def moments(plan: Plan, own: Sequence[np.ndarray], flat: np.ndarray) -> tuple[float, np.ndarray]:
    """log Z and its gradient in the flat vector, which is the marginal of every state of every variable.

    This is reverse mode by hand, since XLA takes a tenth of a second to compile each step's derivative and NumPy
    takes microseconds to run it. The gradient in a step's table is the marginal of that step's variables.
    """
    conditionals = []

    def reduce(table: np.ndarray, axis: int) -> np.ndarray:
        peak = np.maximum(table.max(axis), _LOWEST)
        totals = (weights := np.exp(table - peak)).sum(axis)
        conditionals.append(weights / np.maximum(totals, 1))  # a total is at least one, or else zero
        return peak + np.log(totals)

    with np.errstate(all="ignore"):
        total, _ = collect(plan, own, flat, reduce)
    if not math.isfinite(total):
        return total, flat
    slots, spans = plan.slots
    last = len(plan.steps) - 1
    kept = {last: np.ones(1)}
    summed = np.empty(slots.shape)
    for index, step in zip(range(last, -1, -1), reversed(plan.steps), strict=True):
        marginal = conditionals.pop() * kept.pop(index)
        summed[:, spans[index]] = marginal.sum(1)
        for child, shape in zip(step.children, step.child_shapes, strict=True):
            others = tuple(axis for axis, size in enumerate(shape) if size == 1)
            kept[child] = marginal.reshape(plan.shape(step.scope)).sum(others).ravel()
    gradient = np.bincount(slots.ravel(), summed.ravel(), len(flat))[: len(flat)].astype(float, copy=False)
    gradient[plan.certain] = 1
    return total, gradient


@functools.partial(jax.jit, static_argnums=0)
def expected_counts(
    plan: Plan, logs: Sequence[Table], flats: Float[Array, "rows states"], weights: Float[Array, " rows"]
) -> tuple[list[Array], Float[Array, " rows"]]:
    """The weighted sum over rows of each factor's marginal, and each row's log Z."""
    contract = jax.vmap(log_normalizer, (None, None, 0))
    totals, pull_back = jax.vjp(lambda logs: contract(plan, potentials(plan, logs), flats), logs)
    return pull_back(weights)[0], totals


def trace_back(
    plan: Plan, tables: Sequence[np.ndarray], count: int, choose: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Assignments (count, variables), settled from the root down by choosing a row of logits (states, count)."""
    codes = np.zeros((count, len(plan.sizes)), np.int32)
    for step, table in zip(reversed(plan.steps), reversed(tables), strict=True):
        if not step.summed:
            continue
        for part in np.array_split(codes, math.ceil(count * len(table) / _MOST_LOGITS)):
            columns = np.zeros(len(part), int)
            for v in step.kept:
                columns = columns * plan.sizes[v] + part[:, v]
            states = np.unravel_index(choose(table[:, columns]), plan.shape(step.summed))
            part[:, step.summed] = np.stack(states, 1)
    return codes


def draw_rows(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A row for each column, in proportion to exp logits. A row of weight zero is never drawn."""
    cumulative = np.exp(logits - logits.max(0)).cumsum(0)
    return (cumulative > rng.random(logits.shape[1]) * cumulative[-1]).argmax(0)


def _spread(plan: Plan, table: Table, scope: Scope, step: Step) -> Table:
    """A table over `scope`, with axes that broadcast against the step's."""
    varying = [v for v in scope if plan.sizes[v] > 1]
    axes = [varying.index(v) for v in step.scope if v in varying]
    if axes != sorted(axes):
        table = table.reshape(plan.shape(varying)).transpose(axes)
    return table.reshape([plan.sizes[v] if v in varying else 1 for v in step.scope])
