"""Inverses, determinants and Cholesky factors of matrices that hold latent variables.

Such a matrix must be positive latent numbers times one of: a free matrix, a diagonal one, or a matrix atom.
"""

import functools
from fractions import Fraction

from conjugax.conjugacy.algebra import functions
from conjugax.conjugacy.algebra.cases import by_cases, table
from conjugax.conjugacy.algebra.monomials import (
    Index,
    Monomial,
    Operand,
    eye,
    function_of,
    is_matrix,
    is_symmetric,
)
from conjugax.conjugacy.algebra.polynomials import (
    Polynomial,
    Stuck,
    add,
    broadcast,
    einsum,
    multiply,
    polynomial,
    product_of,
    scaled,
)
from conjugax.conjugacy.graph.terms import Term

# f(sM) = s^degree f(M)
_DEGREES = {"inv": Fraction(-1), "lower_inverse": Fraction(-1), "cholesky": Fraction(1, 2)}
OPERATIONS = {*_DEGREES, "log_det", "det_sign", "cholesky_in_pieces"}


def matrix_function(term: Term, poly: Polynomial) -> Polynomial:
    if term.op == "cholesky_in_pieces":  # of the symmetric part
        axes = list(range(poly.ndim))
        poly = scaled(add(poly, einsum([*axes[:-2], axes[-1], axes[-2]], (poly, axes))), 0.5)
    op = term.op.removesuffix("_in_pieces")
    return by_cases(functools.partial(_leaf, term, op), poly.ndim - 2, poly)


def _leaf(term: Term, op: str, batch: int, poly: Polynomial) -> Polynomial:
    size = poly.shape[-1]
    if poly.atoms and all(map(_is_diagonal, poly.monomials)):
        return _of_diagonal(term, op, batch, poly)

    shared, rest = functions.factored(poly, batch)
    if not all(map(functions.has_sign, shared)):
        raise Stuck
    if rest.atoms:
        result = _of_atom(term, op, batch, rest)
    else:
        core = poly.shape[batch:] if op in _DEGREES else ()
        result = table(term, batch, rest, function=term.function, core=core)
    if op == "log_det":
        return add(result, *(scaled(part, size) for part in functions.logarithms(result.shape, shared)))
    return (
        multiply(result, functions.powers(result.shape, shared, _DEGREES[op])) if op in _DEGREES else result
    )


def _is_diagonal(monomial: Monomial) -> bool:
    """Whether its window is one cell of the diagonal, or an identity ties its row to its column."""
    axes = monomial.rank - 2, monomial.rank - 1
    row, column = (Index(axis if monomial.sizes[axis] > 1 else None, monomial.offsets[axis]) for axis in axes)
    ties = (operand.indices for operand in monomial.operands if operand.term.op == "eye")
    return row == column or any(tie in ((row, column), (column, row)) for tie in ties)


def _of_diagonal(term: Term, op: str, batch: int, poly: Polynomial) -> Polynomial:
    lead = list(range(batch))
    size = poly.shape[-1]
    diagonal = einsum([*lead, "i"], (poly, [*lead, "i", "i"]))
    if op in _DEGREES:
        entries = by_cases(functools.partial(functions.power, term.dtype, _DEGREES[op]), batch + 1, diagonal)
        identity = product_of((size, size), [Operand(eye(size), (Index(0), Index(1)))])
        return einsum([*lead, "i", "j"], (entries, [*lead, "i"]), (identity, "ij"))
    if op == "det_sign":
        signs = by_cases(functools.partial(functions.sign, term.dtype), batch + 1, diagonal)
        return functions.product_along_last(signs, term.dtype)
    magnitudes = by_cases(functools.partial(functions.magnitude, term.dtype), batch + 1, diagonal)
    logarithms = by_cases(functools.partial(functions.log, term.dtype), batch + 1, magnitudes)
    return einsum(lead, (logarithms, [*lead, "i"]))


def _of_atom(term: Term, op: str, batch: int, poly: Polynomial) -> Polynomial:
    """For cM, where M is a matrix atom and c is free and constant across the matrix."""
    atom = poly.atoms[0]
    size = poly.shape[-1]
    lead = poly.shape[:batch]
    sides = Index(batch), Index(batch + 1)
    if not (is_matrix(atom.term) and atom.power == 1 and set(atom.indices[-2:]) == set(sides)):
        raise Stuck
    if atom.term.shape[-1] != size or any(label >= batch for i in atom.indices[:-2] for label in i.labels()):
        raise Stuck
    if any(monomial.atoms != (atom,) for monomial in poly.monomials):
        raise Stuck
    rest = polynomial(poly.shape, (monomial.swap([atom]) for monomial in poly.monomials))
    if rest.varies(batch) or rest.varies(batch + 1):
        raise Stuck
    factor = scaled(einsum(range(batch), (rest, range(batch + 2))), 1 / size**2)

    matrix = atom.term
    if op == "det_sign":
        return functions.power(term.dtype, size, batch, functions.sign(term.dtype, batch, factor))
    if op == "log_det":
        weight = 1.0
        while matrix.args:
            weight = weight * float(_DEGREES[matrix.op])
            matrix = matrix.args[0]
        own = product_of(lead, [Operand(function_of("log_det", matrix), atom.indices[:-2])], weight)
        return add(
            own,
            scaled(functions.log(term.dtype, batch, functions.magnitude(term.dtype, batch, factor)), size),
        )
    if is_symmetric(matrix) and op != "lower_inverse":
        matrix = function_of(op, matrix)
    elif not is_symmetric(matrix) and (op == "inv" or (op == "lower_inverse" and atom.indices[-2:] == sides)):
        matrix = function_of("lower_inverse", matrix) if matrix.op == "cholesky" else matrix.args[0]
    else:
        raise Stuck
    indices = atom.indices[:-2] + sides if op == "cholesky" else atom.indices
    factor = broadcast(functions.power(term.dtype, _DEGREES[op], batch, factor), poly.shape, range(batch))
    return multiply(product_of(poly.shape, [Operand(matrix, indices)]), factor)
