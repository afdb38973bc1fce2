"""What each linear primitive does to polynomials. A handler takes the term and its operands' polynomials."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from conjugax.conjugacy.algebra import indexing
from conjugax.conjugacy.algebra.cases import tabulated
from conjugax.conjugacy.algebra.contraction import as_term
from conjugax.conjugacy.algebra.functions import any_operation
from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand, eye
from conjugax.conjugacy.algebra.polynomials import (
    Names,
    Polynomial,
    add,
    broadcast,
    einsum,
    joined,
    of_free,
    polynomial,
    product_of,
    scaled,
    sliced,
)
from conjugax.conjugacy.graph.terms import Term, make


def product(
    dtype: Any, output: Names, first: tuple[Polynomial, Names], second: tuple[Polynomial, Names]
) -> Polynomial:
    if first[0].atoms and second[0].atoms:
        first, second = ((tabulated(poly, dtype), names) for poly, names in (first, second))
    return einsum(output, first, second)


def _mul(term: Term, *polys: Polynomial) -> Polynomial:
    axes = range(term.ndim)
    first, second = ((broadcast(poly, term.shape), axes) for poly in polys)
    return product(term.dtype, axes, first, second)


def _dot(term: Term, first: Polynomial, second: Polynomial) -> Polynomial:
    (inner, other_inner), (batch, other_batch) = term.params["dimension_numbers"]
    paired = dict(zip((*other_inner, *other_batch), (*inner, *batch), strict=True))
    names = [paired.get(axis, first.ndim + axis) for axis in range(second.ndim)]
    rest = [axis for axis in (*range(first.ndim), *names) if axis not in paired.values()]
    return product(term.dtype, [*batch, *rest], (first, range(first.ndim)), (second, names))


def _without(term: Term, poly: Polynomial, setting: str) -> Polynomial:
    axes = range(poly.ndim)
    return einsum([axis for axis in axes if axis not in term.params[setting]], (poly, axes))


def _slice(term: Term, poly: Polynomial) -> Polynomial:
    for axis, start in enumerate(term.params["start_indices"]):
        poly = sliced(
            poly, axis, int(start), term.shape[axis], int((term.params["strides"] or [1] * term.ndim)[axis])
        )
    return poly


def _reverse(term: Term, poly: Polynomial) -> Polynomial:
    for axis in term.params["dimensions"]:
        poly = sliced(poly, axis, term.shape[axis] - 1, term.shape[axis], -1)
    return poly


def _reshape(term: Term, poly: Polynomial) -> Polynomial:
    axes = range(poly.ndim)
    return indexing.reshape(einsum(term.params["dimensions"] or axes, (poly, axes)), term.shape)


def _stack(term: Term, *polys: Polynomial) -> Polynomial:
    axis = term.params["axis"]
    shape = polys[0].shape
    others = [n for n in range(term.ndim) if n != axis]
    return joined([broadcast(poly, (*shape[:axis], 1, *shape[axis:]), others) for poly in polys], axis)


def _tile(term: Term, poly: Polynomial) -> Polynomial:
    shape = tuple(size for pair in zip(term.params["reps"], poly.shape, strict=True) for size in pair)
    return indexing.reshape(broadcast(poly, tuple(map(int, shape)), range(1, len(shape), 2)), term.shape)


def _pad(term: Term, poly: Polynomial, fill: Polynomial) -> Polynomial:
    if any(between for _, _, between in term.params["padding_config"]):
        return any_linear(term, (0, 1), poly, fill)
    starts = []
    for axis, (low, high, _) in enumerate(term.params["padding_config"]):
        poly = sliced(poly, axis, max(-low, 0), poly.shape[axis] + min(low, 0) + min(high, 0))
        starts.append(max(int(low), 0))
    return indexing.overwritten(broadcast(fill, term.shape), poly, starts)


def _cumulative_sum(term: Term, poly: Polynomial) -> Polynomial:
    axis = term.params["axis"]
    axes = list(range(term.ndim))
    size = term.shape[axis]
    lower = of_free(
        make("lower triangle", (), (size, size), np.dtype(bool), lambda: jnp.tri(size, dtype=bool))
    )
    sides = (axis, "new") if term.params["reverse"] else ("new", axis)
    return einsum(["new" if n == axis else n for n in axes], (poly, axes), (lower, sides))


def _update_slice(term: Term, poly: Polynomial, update: Polynomial, *starts: Polynomial) -> Polynomial:
    if (fixed := indexing.fixed_starts(starts)) is None:
        return any_linear(term, (0, 1), poly, update, *starts)
    corner = np.clip(fixed, 0, np.subtract(poly.shape, update.shape))
    return indexing.overwritten(poly, update, corner.tolist())


def _one_side(term: Term, *polys: Polynomial) -> Polynomial:
    """For an operation that is linear in each of two operands."""
    return any_linear(term, (0,) if polys[0].atoms else (1,), *polys)


def any_linear(term: Term, linear: Sequence[int], *polys: Polynomial) -> Polynomial:
    """Any operation that is jointly linear in some operands: it is mapped over each monomial's coefficient."""
    if any(poly.atoms for n, poly in enumerate(polys) if n not in linear):
        return any_operation(term, *polys)

    def applied(which: int, coefficient: Polynomial, depth: int) -> Polynomial:
        empty = [poly._replace(monomials=()) if n in linear else poly for n, poly in enumerate(polys)]
        empty[which] = coefficient
        axes = [0 if n == which else None for n in range(len(polys))]
        mapped = functools.reduce(lambda function, _: jax.vmap(function, axes), range(depth), term.compute)
        args = [as_term(poly, arg.dtype) for poly, arg in zip(empty, term.args, strict=True)]
        settings = {**term.params, "mapped": (which, depth)}
        return of_free(
            make(
                "linear map",
                args,
                coefficient.shape[:depth] + term.shape,
                term.dtype,
                mapped,
                settings | {"op": term.op},
            )
        )

    parts = [product_of(term.shape, [], 0.0)]
    for which in linear:
        for monomial in polys[which].monomials:
            atoms, coefficient = _separate(monomial, polys[which].shape)
            names = range(atoms.ndim + term.ndim)
            image = applied(which, coefficient, atoms.ndim)
            parts.append(einsum(names[atoms.ndim :], (atoms, names[: atoms.ndim]), (image, names)))
    return add(*parts)


def _separate(monomial: Monomial, shape: tuple[int, ...]) -> tuple[Polynomial, Polynomial]:
    """The product of the atoms, with an axis for each of their labels, and its coefficient, led by those axes."""
    labels = list(dict.fromkeys(label for atom in monomial.atoms for label in atom.labels()))
    lead = tuple(monomial.sizes[label] for label in labels)
    count = len(labels)
    leading = {old: Index(new) for new, old in enumerate(labels)}
    atoms = product_of(lead, [atom.substitute(leading) for atom in monomial.atoms])
    rest = monomial.swap(monomial.atoms).substitute({n: Index(n + count) for n in range(len(monomial.sizes))})
    ties = [Operand(eye(lead[new]), (Index(new), Index(old + count))) for new, old in enumerate(labels)]
    rest = rest.swap([], ties)._replace(sizes=lead + rest.sizes, offsets=(0,) * count + rest.offsets)
    return atoms, polynomial(lead + shape, [rest])


def _sum(term: Term, *polys: Polynomial) -> Polynomial:
    first, second = (broadcast(poly, term.shape) for poly in polys)
    return add(first, scaled(second, -1) if term.op == "sub" else second)


HANDLERS: dict[str, Callable[..., Polynomial]] = {
    **dict.fromkeys(["add", "add_any", "sub"], _sum),
    **dict.fromkeys(
        ["copy", "real", "stop_gradient", "name", "sharding_constraint"], lambda term, poly: poly
    ),
    "device_put": lambda term, *polys: polys[term.params["output"]],
    "optimization_barrier": lambda term, *polys: polys[term.params["output"]],
    "neg": lambda term, poly: scaled(poly, -1),
    "mul": _mul,
    "dot_general": _dot,
    "reduce_sum": functools.partial(_without, setting="axes"),
    "squeeze": functools.partial(_without, setting="dimensions"),
    "transpose": lambda term, poly: einsum(term.params["permutation"], (poly, range(poly.ndim))),
    "broadcast_in_dim": lambda term, poly: broadcast(poly, term.shape, term.params["broadcast_dimensions"]),
    "reshape": _reshape,
    "slice": _slice,
    "rev": _reverse,
    "concatenate": lambda term, *polys: joined(polys, term.params["dimension"]),
    "stack": _stack,
    "tile": _tile,
    "pad": _pad,
    "cumsum": _cumulative_sum,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": _update_slice,
    "conv_general_dilated": _one_side,
    "reduce_window_sum": lambda term, poly: any_linear(term, (0,), poly),
    "triangular_solve": lambda term, *polys: any_linear(term, (1,), *polys),
    "chain_solve": lambda term, *polys: any_linear(term, (len(polys) - 1,), *polys),
}
