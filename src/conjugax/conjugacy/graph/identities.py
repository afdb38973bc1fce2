"""The built-in rules. Ring arithmetic needs none: the normal form does that."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.conjugacy.graph import library
from conjugax.conjugacy.graph.facts import MOVES, is_free, is_positive, is_sum_of_squares, value_of
from conjugax.conjugacy.graph.patterns import Choice, Operation, Segment, Var
from conjugax.conjugacy.graph.rules import Rule, rule
from conjugax.conjugacy.graph.terms import Term, ancestors
from conjugax.conjugacy.supports import outcomes

RULES: list[Rule] = []

A, B = Var("a"), Var("b")
POSITIVE_A = Var("a", is_positive)


def _built_in(pattern: Any) -> Any:
    def add(function: Any) -> Rule:
        RULES.append(Rule(pattern, function))
        return RULES[-1]

    return add


def _either_order(op: str, first: Any, second: Any) -> Choice:
    return Choice((op, first, second), (op, second, first))


def _is_continuous(term: Term) -> bool:
    return any(not outcomes(latent.support) for latent in term.latents)


def _is_lower_triangle(term: Term) -> bool:
    mask = value_of(term)
    return mask is not None and mask.ndim >= 2 and bool((mask == np.tri(*mask.shape[-2:])).all())


# Logarithms and powers


@_built_in(("log1p", A))
def log_of_one_plus(a: Array) -> Array:
    return jnp.log(1 + a)


@_built_in(("log2", A))
def log_to_base_two(a: Array) -> Array:
    return jnp.log(a) / math.log(2)


@_built_in(("logit", A))
def log_odds(a: Array) -> Array:
    return jnp.log(a) - jnp.log(1 - a)


@_built_in(("log", ("exp", A)))
def log_of_exp(a: Array) -> Array:
    return a


@_built_in(("log", _either_order("mul", POSITIVE_A, B)))
def log_of_product(a: Array, b: Array) -> Array:
    return jnp.log(a) + jnp.log(b)


@_built_in(("log", Choice(("div", POSITIVE_A, B), ("div", A, Var("b", is_positive)))))
def log_of_ratio(a: Array, b: Array) -> Array:
    return jnp.log(a) - jnp.log(b)


@_built_in(("log", ("pow", POSITIVE_A, B)))
def log_of_power(a: Array, b: Array) -> Array:
    return b * jnp.log(a)


@_built_in(("log", ("pow", Var("a", is_free), Var("b", _is_continuous))))
def log_of_exponential(a: Array, b: Array) -> Array:
    """A base that is not positive gives NaN either way."""
    return b * jnp.log(a)


@_built_in(("log", ("integer_pow", POSITIVE_A, {"y": Var("power")})))
def log_of_whole_power(a: Array, power: int) -> Array:
    return power * jnp.log(a)


@_built_in(("log", ("sqrt", A)))
def log_of_root(a: Array) -> Array:
    return jnp.log(a) / 2


@_built_in(("log", ("reduce_prod", A, {"axes": Var("axes")})))
def log_of_many_factors(a: Array, axes: tuple[int, ...]) -> Array:
    """Only for factors of which each has a logarithm; a negative one gives NaN."""
    return jnp.log(a).sum(axes)


@_built_in(("log", ("cumprod", POSITIVE_A, {"axis": Var("axis"), "reverse": Var("reverse")})))
def log_of_running_product(a: Array, axis: int, reverse: bool) -> Array:
    return jax.lax.cumsum(jnp.log(a), axis, reverse)


def _moves_running_product(operation: Operation) -> bool:
    """The normal form takes a logarithm through any other move by itself."""
    term = operation.term
    if operation not in (*MOVES, "concatenate", "pad") or not is_positive(term):
        return False
    return any(earlier.op == "cumprod" for earlier in ancestors([term], lambda term: bool(term.latents)))


@_built_in(("log", (Var("move", _moves_running_product), Segment("operands"))))
def log_of_moved(move: Operation, operands: tuple[Array, ...]) -> Array:
    """For stick-breaking weights. Whole numbers among the operands are positions."""
    return move(*(jnp.log(x) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in operands))


@_built_in(("exp", ("log", POSITIVE_A)))
def exp_of_log(a: Array) -> Array:
    return a


@_built_in(("exp", _either_order("add", Var("a", is_free), B)))
def exp_of_shift(a: Array, b: Array) -> Array:
    return jnp.exp(a) * jnp.exp(b)


@_built_in(("exp", _either_order("mul", ("log", POSITIVE_A), B)))
def exp_of_scaled_log(a: Array, b: Array) -> Array:
    return a**b


def _squared(pattern: Any) -> Choice:
    return Choice(
        ("square", pattern),
        ("integer_pow", pattern, {"y": 2}),
        ("pow", pattern, 2),
        ("mul", pattern, pattern),
    )


@_built_in(_squared(("abs", A)))
def square_of_magnitude(a: Array) -> Array:
    return a * a


@_built_in(_squared(("sqrt", Var("a", is_sum_of_squares))))
def square_of_root(a: Array) -> Array:
    """Such as a squared norm."""
    return a


@_built_in(("cos", (Var("op", {"add", "sub"}.__contains__), A, B)))
def cosine_of_sum(op: Operation, a: Array, b: Array) -> Array:
    return jnp.cos(a) * jnp.cos(b) - op(jnp.zeros_like(b), jnp.ones_like(b)) * jnp.sin(a) * jnp.sin(b)


@_built_in(("sin", (Var("op", {"add", "sub"}.__contains__), A, B)))
def sine_of_sum(op: Operation, a: Array, b: Array) -> Array:
    return op(jnp.sin(a) * jnp.cos(b), jnp.cos(a) * jnp.sin(b))


# Guards. A continuous latent is almost surely finite and not zero.


_XLOGY = "select_n", ("or", ("ne", A, 0), Var("nan")), 0, ("mul", A, B)


@_built_in(_XLOGY)
def xlogy(a: Array, b: Array) -> Array:
    """Guarding the logarithm, and not the product, keeps the derivative where `a` is zero."""
    return a * jnp.where(jnp.isinf(b) & (a == 0), 0, b)


@_built_in(_XLOGY)
def unguarded_xlogy(a: Array, b: Array) -> Array:
    return a * b


@_built_in(("add", ("max", A, B), ("log1p", ("exp", ("neg", ("abs", ("sub", A, B)))))))
def logaddexp(a: Array, b: Array) -> Array:
    """A form that has the right derivative at a tie."""
    top = jnp.maximum(a, b)
    return top + jnp.log(jnp.exp(a - top) + jnp.exp(b - top))


SMOOTHING = xlogy, logaddexp
"""These stand in for custom derivatives, which tracing drops, so they go ahead of everything else."""


def _spread(pattern: Any) -> Choice:
    return Choice(pattern, ("broadcast_in_dim", pattern))


_INFINITE = _spread(("eq", ("abs", Var("factor")), math.inf))
_ZERO = _spread(("eq", Var("other", _is_continuous), 0))


@_built_in(("select_n", ("and", _INFINITE, _ZERO), _spread(Var("factor")), 0))
def unguarded_factor(factor: Array) -> Array:
    """The families' own guard against ∞ × 0. Where it would have mattered, the result is not finite."""
    return factor


@_built_in(("max", A, B))
def greater_of_two(a: Array, b: Array) -> Array:
    return jnp.where(a >= b, a, b)


@_built_in(("min", A, B))
def lesser_of_two(a: Array, b: Array) -> Array:
    return jnp.where(a <= b, a, b)


# Matrices


@_built_in(("log", ("det", A)))
def log_of_determinant(a: Array) -> Array:
    sign, log_magnitude = jnp.linalg.slogdet(a)
    return jnp.log(sign) + log_magnitude


@_built_in(("log", ("pow", ("det", A), B)))
def log_of_power_of_determinant(a: Array, b: Array) -> Array:
    """A negative determinant gives NaN."""
    return b * jnp.log(jnp.linalg.det(a))


@_built_in(("log", ("abs", ("det", A))))
def log_of_volume(a: Array) -> Array:
    return jnp.linalg.slogdet(a)[1]


@_built_in(("det", A))
def determinant(a: Array) -> Array:
    sign, log_magnitude = jnp.linalg.slogdet(a)
    return sign * jnp.exp(log_magnitude)


@_built_in(("select_n", Var("mask", _is_lower_triangle), 0, Var("a", lambda term: term.op == "cholesky")))
def factor_is_triangular(a: Array) -> Array:
    return a


@_built_in(("solve_in_pieces", A, B, {"transpose_a": Var("transpose")}))
def lower_solve(a: Array, b: Array, transpose: bool) -> Array:
    inverse = library.lower_inverse(a)
    return (inverse.mT if transpose else inverse) @ b


_SOLVE = {
    "left_side": Var("left"),
    "lower": Var("lower"),
    "transpose_a": Var("transpose"),
    "unit_diagonal": False,
}


@_built_in(("triangular_solve", A, B, _SOLVE))
def triangular_solve(a: Array, b: Array, left: bool, lower: bool, transpose: bool) -> Array:
    inverse = library.lower_inverse(a if lower else a.mT)
    inverse = inverse.mT if transpose == lower else inverse
    return inverse @ b if left else b @ inverse


_SUM = Var("combine", {"add", "sub"}.__contains__), A, B


@rule((Var("product", {"mul", "dot_general"}.__contains__), Segment("before"), _SUM, Segment("after")))
def distribute(
    product: Operation, before: tuple, combine: Operation, a: Array, b: Array, after: tuple
) -> Array:
    """A product of a sum is a sum of products. The normal form does this itself; the rule is for `rewrite`."""
    return combine(*(product(*before, part, *after) for part in jnp.broadcast_arrays(a, b)))
