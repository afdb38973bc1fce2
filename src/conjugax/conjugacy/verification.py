"""A second opinion on the algebra: the energy must equal the log-joint at random points of the support.

The derivation is the proof. This catches a false rule, and costs one small compilation.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.conjugacy import energy
from conjugax.conjugacy.blocks.base import AbstractBlock
from conjugax.conjugacy.energy import Piece
from conjugax.conjugacy.errors import refusal
from conjugax.conjugacy.graph.terms import Term, ancestors
from conjugax.conjugacy.log_joint import LogJoint
from conjugax.conjugacy.supports import random_point
from conjugax.runtime.effort import QUICK

_MOST_CELLS = 2**17  # in any one array, beyond which checking would slow the analysis down
_POINTS = 3


def compiled(function: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """Compiled for a few calls, and so without optimisation."""
    return jax.jit(function).lower(*args).compile(QUICK)


def tolerance(terms: Sequence[Term]) -> float:
    """Relative to the sum of the magnitudes of what was added up."""
    floats = (term.dtype for term in terms if term.inputs and jnp.issubdtype(term.dtype, jnp.floating))
    return max(float(jnp.finfo(dtype).eps) for dtype in (*floats, jnp.result_type(float))) ** 0.5


def random_values(variables: Sequence[Term], rng: np.random.Generator) -> dict[Term, np.ndarray]:
    return {v: np.asarray(random_point(v.support, v.shape, rng), v.dtype) for v in variables}


def verify(
    joint: LogJoint, blocks: Sequence[AbstractBlock], pieces: Sequence[Piece], args: Sequence[Any]
) -> None:
    """Checks at these values of the other arguments, unless they are being traced or are very large."""
    graph = ancestors([joint.root])
    leaves = joint.leaves
    given = {
        leaf: value for leaf, value in zip(leaves, jax.tree.leaves(args), strict=True) if not leaf.latents
    }
    sizes = [term.size for term in graph] + [math.prod(shape) for block in blocks for shape in block.shapes]
    abstract = any(isinstance(value, jax.core.Tracer | jax.ShapeDtypeStruct) for value in given.values())
    if abstract or max(sizes) > _MOST_CELLS or any(term.op == "unknown" for term in graph):
        return

    def both(*arrays: Array) -> tuple[Array, Array]:
        values = dict(zip(leaves, arrays, strict=True))
        statistics = {block.name: block.statistics(*map(values.get, block.variables)) for block in blocks}
        parts = energy.terms(pieces, statistics, {leaf: values[leaf] for leaf in given}, joint.dtype)
        return joint.function(*jax.tree.map(values.get, joint.args)), jnp.stack(
            [jnp.zeros((), joint.dtype), *parts]
        )

    rng = np.random.default_rng(0)
    points = [list(map((given | random_values(joint.variables, rng)).get, leaves)) for _ in range(_POINTS)]
    points = [
        [
            np.asarray(v, leaf.dtype) if isinstance(v, int | float) else v
            for v, leaf in zip(p, leaves, strict=True)
        ]
        for p in points
    ]
    run = compiled(both, *points[0])
    for point in points:
        expected, parts = map(np.asarray, run(*point))
        slack = tolerance(graph) * (1 + np.abs(parts).sum())
        if np.isfinite(expected).all() and not abs(parts.sum() - expected.item()) <= slack < math.inf:
            raise refusal(
                joint.variables,
                None,
                f"at a random point it is {expected.item():.6g}, but the energy derived from it is {parts.sum():.6g}. "
                "If you have registered a rule or a family, check that",
            )
