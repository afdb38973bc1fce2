"""Nonlinear functions of polynomials: each leaf pulls out the atoms that all the monomials share."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from conjugax.conjugacy.algebra.cases import UNDECIDED, by_cases, table
from conjugax.conjugacy.algebra.contraction import as_term
from conjugax.conjugacy.algebra.monomials import (
    Index,
    Operand,
    clipped,
    function_of,
    is_matrix,
    one_hot_rows,
)
from conjugax.conjugacy.algebra.polynomials import (
    Polynomial,
    Stuck,
    add,
    broadcast,
    collect,
    einsum,
    multiply,
    polynomial,
    product_of,
    scaled,
)
from conjugax.conjugacy.graph.facts import interval_of, is_positive
from conjugax.conjugacy.graph.terms import Term, constant, make

COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_ELEMENTWISE_NAMES = """
    abs acos acosh and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp convert_element_type cos cosh
    digamma div erf erf_inv erfc exp exp2 expm1 floor igamma igammac integer_pow is_finite lgamma log log1p log2
    logistic logit max min nextafter not or polygamma pow rem round rsqrt select_n sign sin sinh sqrt square
    tan tanh xor
"""
ELEMENTWISE = {*COMPARISONS, *_ELEMENTWISE_NAMES.split()}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "reduce_max": jnp.max,
    "reduce_min": jnp.min,
    "reduce_prod": jnp.prod,
    "argmax": jnp.argmax,
    "argmin": jnp.argmin,
    "reduce_and": jnp.all,
    "reduce_or": jnp.any,
}


def factored(poly: Polynomial, batch: int) -> tuple[tuple[Operand, ...], Polynomial]:
    """The atoms that multiply each position of the batch axes as a whole, and what they multiply."""
    if not poly.monomials:
        return (), poly
    shared = tuple(
        atom
        for atom in poly.monomials[0].atoms
        if atom.is_continuous
        and all(label < batch for label in atom.labels())
        and all(m.atoms.count(atom) == 1 for m in poly.monomials)
    )
    return shared, polynomial(poly.shape, (monomial.swap(shared) for monomial in poly.monomials))


def has_sign(atom: Operand) -> bool:
    """Whether the atom's base is positive."""
    return atom.indices[-1] == atom.indices[-2] if is_matrix(atom.term) else is_positive(atom.term)


def is_regular(atom: Operand) -> bool:
    """Whether the atom is almost surely finite and not zero, as √x and floor(x) of a real x are not."""
    term = atom.term
    if term.op == "log":
        return is_positive(term.args[0]) or (is_matrix(term.args[0]) and atom.indices[-1] == atom.indices[-2])
    return term.op in ("argument", "inv", "log_det") or has_sign(atom)


def powers(shape: tuple[int, ...], atoms: tuple[Operand, ...], power: Fraction | int) -> Polynomial:
    return product_of(shape, [atom._replace(power=atom.power * power) for atom in atoms])


def logarithms(shape: tuple[int, ...], atoms: tuple[Operand, ...]) -> list[Polynomial]:
    def logarithm(atom: Operand) -> Polynomial:
        return product_of(shape, [Operand(function_of("log", atom.term), atom.indices)], float(atom.power))

    return list(map(logarithm, atoms))


def _operation(op: str, function: Callable[..., Any], dtype: Any, **params: Any) -> Term:
    """Stands for an elementwise operation that no traced term performs."""
    return Term(op, [constant(0, dtype)], (), dtype, function, params)


def log(dtype: Any, batch: int, poly: Polynomial) -> Polynomial:
    operation = _operation("log", jnp.log, dtype)
    shared, rest = factored(poly, batch)
    if not rest.atoms and all(map(has_sign, shared)):
        return add(table(operation, batch, rest), *logarithms(poly.shape, shared))
    atom, slope, intercept = _affine(poly, batch)
    scale = intercept if intercept > 0 else 1.0  # so that log(2 − 2x) has the statistic log(1 − x)
    logarithm = Operand(function_of("log", _line(atom, slope / scale, intercept / scale)), atom.indices)
    return add(product_of(poly.shape, [logarithm]), product_of(poly.shape, [], math.log(scale)))


def exponent(number: float) -> Fraction:
    """1/3 should cube to 1, though it arrives rounded."""
    near = Fraction(number).limit_denominator(1000)
    return near if math.isclose(near, number, rel_tol=1e-7) else Fraction(number)


def power(dtype: Any, degree: Fraction | int, batch: int, poly: Polynomial) -> Polynomial:
    whole = degree.denominator == 1
    if whole:
        operation = _operation("integer_pow", lambda x: x ** int(degree), dtype, y=int(degree))
    else:
        operation = _operation("power", lambda x, xp=jnp: x ** float(degree), dtype, y=degree, portable=True)
    shared, rest = factored(poly, batch)
    if not rest.atoms and (whole or all(map(has_sign, shared))):
        return multiply(powers(poly.shape, shared, degree), table(operation, batch, rest))
    atom, slope, intercept = _affine(poly, batch)
    base = _line(atom, slope, intercept)
    if not whole and not is_positive(base):
        return _statistic(_operation("pow", jnp.power, dtype), poly, batch, constant(float(degree), dtype))
    return product_of(poly.shape, [Operand(base, atom.indices, degree)])


def elementwise(term: Term, batch: int, *polys: Polynomial) -> Polynomial:
    """The leaf for an operation with no algebra of its own, which of a lone atom makes another."""
    if not any(poly.atoms for poly in polys):
        return table(term, batch, *polys)
    if len(polys) > 1 or not jnp.issubdtype(term.dtype, jnp.floating):
        raise Stuck
    shared, rest = factored(polys[0], batch)
    if term.op in ("abs", "sign") and not rest.atoms and all(map(has_sign, shared)):
        return multiply(powers(rest.shape, shared if term.op == "abs" else (), 1), table(term, batch, rest))
    return _statistic(term, polys[0], batch)


def sign(dtype: Any, batch: int, poly: Polynomial) -> Polynomial:
    return elementwise(_operation("sign", jnp.sign, dtype), batch, poly)


def magnitude(dtype: Any, batch: int, poly: Polynomial) -> Polynomial:
    return elementwise(_operation("abs", jnp.abs, dtype), batch, poly)


def _statistic(operation: Term, poly: Polynomial, batch: int, *more: Term) -> Polynomial:
    atom, slope, intercept = _affine(poly, batch)
    base = make(operation.op, [_line(atom, slope, intercept), *more], atom.term.shape, atom.term.dtype)
    return product_of(poly.shape, [Operand(base, atom.indices)])


def _affine(poly: Polynomial, batch: int) -> tuple[Operand, float, float]:
    """The atom, a and b of a polynomial that is a × atom + b, for plain numbers a and b."""
    atoms = set(poly.atoms)
    numbers = [0.0, 0.0]
    for monomial in poly.monomials:
        if len(atoms) != 1 or monomial.operands not in ((), tuple(atoms)):
            raise Stuck
        numbers[bool(monomial.operands)] += monomial.scale * math.prod(monomial.sizes[batch:])
    (atom,) = atoms
    if not atom.is_continuous or any(label >= batch for label in atom.labels()):
        raise Stuck
    return atom, numbers[1], numbers[0]


def _line(atom: Operand, slope: float, intercept: float) -> Term:
    """a × atom + b, as the base of another atom."""

    def combine(op: str, *args: Term | float) -> Term:
        terms = [arg if isinstance(arg, Term) else constant(arg, atom.term.dtype) for arg in args]
        return make(op, terms, atom.term.shape, atom.term.dtype, params={"atom": True})

    term = atom.term if atom.power == 1 else combine("pow", atom.term, float(atom.power))
    term = term if abs(slope) == 1 else combine("mul", term, abs(slope))
    if slope < 0:
        return combine("sub", intercept, term) if intercept else combine("neg", term)
    return combine("add", intercept, term) if intercept else term


def decided(term: Term) -> bool | None:
    """The outcome of a comparison, if the declared supports settle it."""
    (low, high), (other_low, other_high) = map(interval_of, term.args)
    if high <= other_low:
        return term.op in ("lt", "le", "ne")
    return term.op in ("gt", "ge", "ne") if low >= other_high else None


def compare(term: Term, batch: int, first: Polynomial, second: Polynomial) -> Polynomial:
    """The leaf for comparisons: positive factors of the difference do not matter, nor any to equality."""
    if not first.atoms and not second.atoms:
        return table(term, batch, first, second)
    shared, rest = factored(collect(add(first, scaled(second, -1))), batch)
    if term.op in ("eq", "ne") and _joins_two_logarithms(rest, batch):
        # a log p + b log(1 − p), as in a binomial density, is almost surely zero just where a² + b² is.
        own = (
            [m.swap([atom]) for m in rest.monomials if atom in m.atoms] for atom in dict.fromkeys(rest.atoms)
        )
        rest = add(*(multiply(*[polynomial(rest.shape, monomials)] * 2) for monomials in own))
    if rest.atoms or not all(map(is_regular if term.op in ("eq", "ne") else has_sign, shared)):
        raise Stuck(UNDECIDED)
    return table(term, batch, rest, product_of(rest.shape, [], 0.0))


def _joins_two_logarithms(poly: Polynomial, batch: int) -> bool:
    atoms = set(poly.atoms)
    plain = all(
        a.term.op == "log" and a.power == 1 and is_regular(a) and all(n < batch for n in a.labels())
        for a in atoms
    )
    distinct = len(atoms) == len({atom.term for atom in atoms}) == 2
    return plain and distinct and all(len(monomial.atoms) == 1 for monomial in poly.monomials)


def without_continuous(poly: Polynomial) -> Polynomial:
    """Its coefficients alone. Its atoms are almost surely finite, so these are finite where it is."""
    if not all(is_regular(atom) or is_matrix(atom.term) for atom in poly.atoms if atom.is_continuous):
        raise Stuck(UNDECIDED)
    return polynomial(poly.shape, (m.swap([a for a in m.atoms if a.is_continuous]) for m in poly.monomials))


def any_operation(term: Term, *polys: Polynomial) -> Polynomial:
    """An operation on whole arrays, or a reduction, as a table over the discrete values that they hold."""
    if term.op in _REDUCTIONS:
        axes = term.params["axes"]
        kept = [axis for axis in range(polys[0].ndim) if axis not in axes]
        moved = einsum([*kept, *axes], (polys[0], range(polys[0].ndim)))

        def reduce(array: Any) -> Any:
            flat = array.reshape(*array.shape[: array.ndim - len(axes)], -1)
            return _REDUCTIONS[term.op](flat, axis=-1).astype(term.dtype)

        return by_cases(functools.partial(table, term, function=reduce), len(kept), moved)

    def leaf(batch: int, *cases: Polynomial) -> Polynomial:
        mapped = functools.reduce(lambda function, _: jax.vmap(function), range(batch), term.compute)
        return table(term, batch, *cases, function=mapped, core=term.shape)

    return by_cases(leaf, 0, *polys)


def product_along_last(poly: Polynomial, dtype: Any) -> Polynomial:
    return any_operation(_operation("reduce_prod", jnp.prod, dtype, axes=(poly.ndim - 1,)), poly)


def indicators(index: Polynomial, size: int, clip: bool) -> Polynomial:
    """[index = j], with j below `size` as a new last axis."""

    if not index.atoms:
        labels = as_term(index, np.int32, compact=index.ndim)
        at = tuple(Index(axis if length > 1 else None) for axis, length in enumerate(labels.shape))
        rows = one_hot_rows(clipped(labels, 0, size - 1) if clip else labels, at, Index(index.ndim), size)
        return product_of((*index.shape, size), rows)

    def function(index: Any, positions: Any, xp: Any = jnp) -> Any:
        return xp.equal(xp.clip(index, 0, size - 1) if clip else index, positions)

    positions = constant(np.arange(size), np.int32)
    operation = Term(
        "indicator", [positions] * 2, (), np.dtype(bool), function, {"clip": clip and size, "portable": True}
    )
    shape = *index.shape, size
    wide = broadcast(index, shape, range(index.ndim))
    along = broadcast(product_of((size,), [Operand(positions, (Index(0),))]), shape)
    return by_cases(functools.partial(table, operation), len(shape), wide, along)
