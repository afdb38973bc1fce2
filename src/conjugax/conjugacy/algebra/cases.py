"""A function of a polynomial, taken case by case.

Any function of a discrete z is Σ_k [z = k] f(k). That one fact covers indexing, one-hot codes, `where`, and
logarithms behind any of them. The pieces of a concatenation and the two sides of a free mask are cases too.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from conjugax.conjugacy.algebra.contraction import as_term, needs
from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand, clipped, eye, mask, whole
from conjugax.conjugacy.algebra.polynomials import (
    Polynomial,
    Stuck,
    add,
    broadcast,
    collect,
    einsum,
    joined,
    of_free,
    polynomial,
    product_of,
    sliced,
)
from conjugax.conjugacy.algebra.simplify import is_same_mask
from conjugax.conjugacy.graph.facts import value_of
from conjugax.conjugacy.graph.terms import Shape, Term, ancestors, make

Leaf = Callable[..., Polynomial]
"""Takes the number of batch axes, and then polynomials that have one form all along those axes."""

UNDECIDED = "a condition on it may go either way within its support"
_MOST_CASES = 2**16


def by_cases(leaf: Leaf, batch: int, *polys: Polynomial, deciding: int | None = None) -> Polynomial:
    """A function that acts apart on each position of the first `batch` axes, which the polynomials share.

    Args:
        deciding: split only on the discrete variables of so many of the polynomials.
    """
    chosen = polys[:deciding]
    for axis in range(batch):
        if not all(poly.covers(axis) for poly in chosen):
            windows = [(m.offsets[axis], m.sizes[axis]) for poly in chosen for m in poly.monomials]
            edges = sorted(
                {0, polys[0].shape[axis], *(at for low, size in windows for at in (low, low + size))}
            )
            cells = (
                [sliced(p, axis, low, high - low) for p in polys] for low, high in itertools.pairwise(edges)
            )
            return joined([by_cases(leaf, batch, *cell, deciding=deciding) for cell in cells], axis)

    polys = tuple(map(collect, polys))
    if sites := selectors(polys[:deciding], batch):
        if math.prod(site.term.shape[-1] for site in sites) > _MOST_CASES:
            raise Stuck("one term joins too many discrete values")
        inner = by_cases(leaf, batch + 1, *(_given(poly, sites[0]) for poly in polys), deciding=deciding)
        picker = _picker(sites[0], polys[0].shape[:batch])
        axes = range(inner.ndim)
        return einsum(axes[1:], (picker, axes[: batch + 1]), (inner, axes))

    for poly in polys[:deciding]:
        masks = [
            op for m in poly.monomials for op in m.operands if op.term.op == "mask" and _within(op, batch)
        ]
        if masks and len({monomial.atoms for monomial in poly.monomials}) > 1:
            (condition,) = masks[0].term.args
            last = condition.params["to"][1] if condition.op == "clipped" else 1
            sides = [masks[0]._replace(term=mask(condition, side)) for side in range(last + 1)]
            parts = [
                by_cases(leaf, batch, *(_assuming(p, s) for p in polys), deciding=deciding) for s in sides
            ]
            return add(*map(guarded, parts, sides))
    return leaf(batch, *polys)


def selectors(polys: Sequence[Polynomial], batch: int) -> list[Operand]:
    """The discrete values that each position of the batch axes sees singly: one-hots, less their last index."""
    sites = (a._replace(indices=a.indices[:-1]) for poly in polys for a in poly.atoms if a.is_one_hot)
    return [site for site in dict.fromkeys(sites) if _within(site, batch)]


def _within(operand: Operand, batch: int) -> bool:
    return all(label < batch for label in operand.labels())


def _picker(site: Operand, shape: Shape) -> Polynomial:
    """[z = k], with k as a new first axis."""
    count = site.term.shape[-1]
    category = Index(len(shape) + 1)
    site = site.substitute({axis: Index(axis + 1) for axis in range(len(shape))})
    operands = site._replace(indices=(*site.indices, category)), Operand(eye(count), (category, Index(0)))
    return product_of((count, *shape), operands, summed=(count,))


def _given(poly: Polynomial, site: Operand) -> Polynomial:
    """The polynomial for each value of the discrete variable at a site, along a new first axis."""
    count = site.term.shape[-1]

    def given(monomial: Monomial) -> Monomial:
        found = [
            atom for atom in monomial.atoms if atom.term is site.term and atom.indices[:-1] == site.indices
        ]
        monomial = monomial.swap(
            found, [Operand(eye(count), (atom.indices[-1], Index(-1))) for atom in found]
        )
        monomial = monomial.substitute({label: Index(label + 1) for label in range(-1, len(monomial.sizes))})
        return monomial._replace(sizes=(count, *monomial.sizes), offsets=(0, *monomial.offsets))

    if not all(map(poly.covers, site.labels())):  # then its labels are not those of the site
        return broadcast(poly, (count, *poly.shape))
    return polynomial((count, *poly.shape), map(given, poly.monomials))


def _assuming(poly: Polynomial, side: Operand) -> Polynomial:
    def assume(monomial: Monomial) -> Monomial:
        found = [op for op in monomial.operands if op.term.op == "mask" and is_same_mask(op, side)]
        return monomial.swap(found)._replace(scale=monomial.scale if set(found) <= {side} else 0.0)

    return (
        polynomial(poly.shape, map(assume, poly.monomials)) if all(map(poly.covers, side.labels())) else poly
    )


def guarded(poly: Polynomial, keep: Operand) -> Polynomial:
    """The polynomial where a mask over its axes holds, and zero elsewhere, even where a coefficient is NaN."""

    def guard(monomial: Monomial) -> Monomial:
        here = keep.substitute({axis: Index(axis, offset) for axis, offset in enumerate(monomial.offsets)})
        ours = set(here.labels())
        scale = monomial.scale
        risky = [op for op in monomial.operands if not op.term.latents and _may_overflow(op.term)]
        risky = [op for op in risky if ours & set(op.labels()) or not ours or not set(op.labels())]
        safe = [_where(here, [operand], 1.0, monomial.sizes) for operand in risky]
        if not math.isfinite(scale):
            safe = [*safe, _where(here, [], scale, monomial.sizes)]
            scale = 1.0
        return monomial.swap(risky, [*safe, here])._replace(scale=scale)

    return polynomial(poly.shape, map(guard, poly.monomials))


def is_guarded(monomial: Monomial) -> bool:
    """Whether it holds a coefficient from one side of a `where` that has a latent variable in it."""
    return any(term.op == "guarded" for term in ancestors(needs([monomial])))


def _may_overflow(term: Term) -> bool:
    if not jnp.issubdtype(term.dtype, jnp.floating):
        return False
    return (value := value_of(term)) is None or not np.isfinite(value).all()


def _where(keep: Operand, operands: list[Operand], scale: float, sizes: Shape) -> Operand:
    labels = list(dict.fromkeys(label for operand in (*operands, keep) for label in operand.labels()))
    shape = tuple(sizes[label] for label in labels)
    mapping = {old: Index(new) for new, old in enumerate(labels)}
    dtype = operands[0].term.dtype if operands else jnp.result_type(float)
    condition = as_term(product_of(shape, [keep.substitute(mapping)]), bool)
    value = as_term(product_of(shape, [operand.substitute(mapping) for operand in operands], scale), dtype)

    def function(condition: Any, value: Any, xp: Any = jnp) -> Any:
        return xp.where(condition, value, 0)

    term = make("guarded", [condition, value], shape, dtype, function, {"portable": True})
    return Operand(term, tuple(map(Index, labels)))


def select(batch: int, which: Polynomial, *options: Polynomial) -> Polynomial:
    """The leaf for `select_n`."""
    if which.atoms:
        raise Stuck(UNDECIDED)
    condition = as_term(which, np.int32, compact=batch)
    if (value := value_of(condition)) is not None and (value == value.flat[0]).all():
        return options[int(value.flat[0])]
    if len(options) > 2:  # which records how many sides there are
        condition = clipped(condition, 0, len(options) - 1)
    unit = {axis: Index(None) for axis, size in enumerate(condition.shape) if size == 1}
    return add(
        *(guarded(option, whole(mask(condition, n)).substitute(unit)) for n, option in enumerate(options))
    )


def table(
    term: Term, batch: int, *polys: Polynomial, function: Callable[..., Any] | None = None, core: Shape = ()
) -> Polynomial:
    """The leaf for polynomials with no atoms: the term's own operation, applied to their values.

    Args:
        function: that operation, for arrays that lead with the batch axes. By default it is elementwise.
        core: the axes of its result that follow those.
    """
    if any(poly.atoms for poly in polys):
        raise Stuck
    args = [as_term(poly, arg.dtype, compact=batch) for poly, arg in zip(polys, term.args, strict=True)]
    lead = np.broadcast_shapes(*(arg.shape[:batch] for arg in args))

    def run(*arrays: Any, **settings: Any) -> Any:
        xp = settings.get("xp", jnp)
        arrays = tuple(
            xp.broadcast_to(array, lead + array.shape[batch:]) for array in map(xp.asarray, arrays)
        )
        return (function or functools.partial(term.compute, **settings))(*arrays)

    op = term.op if function is None else f"{term.op} of cases"
    result = make(op, args, lead + core, term.dtype, run, {**term.params, "batch": batch}, term.source)
    return broadcast(of_free(result), polys[0].shape[:batch] + core)


def tabulated(poly: Polynomial, dtype: Any) -> Polynomial:
    """Merges a polynomial's constants, or all of it if it is a function of one discrete site.

    Squaring y − μ[z] afterwards then squares residuals, which unlike y² − 2yμ + μ² does not cancel.
    """

    def merged(batch: int, part: Polynomial) -> Polynomial:
        return broadcast(of_free(as_term(part, dtype, compact=batch)), part.shape)

    atoms = poly.atoms
    axes = range(poly.ndim)
    if len(poly.monomials) > 1 and atoms and all(map(poly.covers, axes)):
        sites = selectors([poly], poly.ndim)
        if len(sites) == 1 and all(
            a.term is sites[0].term and a.indices[:-1] == sites[0].indices for a in atoms
        ):
            return by_cases(merged, poly.ndim, poly)
    constants = tuple(
        monomial
        for monomial in poly.monomials
        if not monomial.atoms and monomial.sizes[: poly.ndim] == poly.shape
    )
    if len(constants) < 2:
        return poly
    rest = tuple(monomial for monomial in poly.monomials if monomial not in constants)
    return add(poly._replace(monomials=rest), merged(poly.ndim, poly._replace(monomials=constants)))
