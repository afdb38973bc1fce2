"""What can be known about a term before its arguments are: a constant's value, and a latent term's range.

Constants are computed in NumPy, because JAX would compile each operation.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conjugax.conjugacy.graph.terms import Term, ancestors
from conjugax.conjugacy.supports import INTERVALS, outcomes

Interval = tuple[float, float]

_MOST_COMPARED = 4096  # cells, so that analysis does not slow down with the data
_ANYTHING: Interval = (-math.inf, math.inf)
_POSITIVE: Interval = (0, math.inf)
MOVES = {
    "broadcast_in_dim",
    "reshape",
    "squeeze",
    "transpose",
    "slice",
    "rev",
    "gather",
    "dynamic_slice",
    "copy",
}


def _spread(array: np.ndarray, shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    sizes = dict(zip(axes, array.shape, strict=True))
    return np.broadcast_to(array.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _iota(term: Term) -> np.ndarray:
    axis = term.params["dimension"]
    return _spread(np.arange(term.shape[axis], dtype=term.dtype), term.shape, (axis,))


def _slice(term: Term, array: np.ndarray) -> np.ndarray:
    steps = term.params["strides"] or [1] * array.ndim
    return array[tuple(map(slice, term.params["start_indices"], term.params["limit_indices"], steps))]


_PLAIN: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.true_divide,
    "neg": np.negative,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "max": np.maximum,
    "min": np.minimum,
    "rem": np.fmod,
    "abs": np.abs,
    "sign": np.sign,
    "pow": np.float_power,
    "square": np.square,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
    "is_finite": np.isfinite,
    "convert_element_type": np.asarray,
    "copy": np.asarray,
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases, mode="clip"),
}
_WITH_SETTINGS: dict[str, Callable[..., Any]] = {
    "constant": lambda term: term.compute(),
    "iota": _iota,
    "slice": _slice,
    "broadcast_in_dim": lambda term, x: _spread(x, term.shape, term.params["broadcast_dimensions"]),
    "reshape": lambda term, x: x.transpose(term.params["dimensions"] or range(x.ndim)).reshape(term.shape),
    "squeeze": lambda term, x: x.reshape(term.shape),
    "transpose": lambda term, x: x.transpose(term.params["permutation"]),
    "rev": lambda term, x: np.flip(x, term.params["dimensions"]),
    "concatenate": lambda term, *xs: np.concatenate(xs, term.params["dimension"]),
    "integer_pow": lambda term, x: np.float_power(x, term.params["y"]),
    "reduce_sum": lambda term, x: x.sum(term.params["axes"]),
    "reduce_and": lambda term, x: x.all(term.params["axes"]),
    "reduce_or": lambda term, x: x.any(term.params["axes"]),
}


def value_of(term: Term) -> np.ndarray | None:
    """The term's value, if it depends on no argument and NumPy can work it out."""
    return None if term.inputs else _fact("value", term, _value)


def number_of(term: Term) -> float | None:
    """The one number that fills the term, if that is known."""
    while term.op == "broadcast_in_dim":
        term = term.args[0]
    if not 0 < term.size <= _MOST_COMPARED or (value := value_of(term)) is None or value.dtype.kind == "c":
        return None
    first = value.flat[0]
    return float(first) if np.array_equal(value, np.full_like(value, first), equal_nan=True) else None


def interval_of(term: Term) -> Interval:
    """Bounds that hold on the whole support. A term with a latent variable never reaches them."""
    if term.latents:
        return _fact("interval", term, _interval, lambda term: bool(term.latents))
    while term.op == "broadcast_in_dim":
        term = term.args[0]
    value = value_of(term)
    return _ANYTHING if value is None or not value.size else (float(value.min()), float(value.max()))


def is_positive(term: Term) -> bool:
    """Whether the declared supports make every element of `term` positive."""
    low, _ = interval_of(term)
    return low >= 0 if term.latents else low > 0


def is_sum_of_squares(term: Term) -> bool:
    """Whether its form alone keeps every element from being negative."""
    if term.op in ("mul", "dot_general") and term.args[0] is term.args[1]:
        left, right = zip(*term.params.get("dimension_numbers", [((), ())]), strict=True)
        return left == right and (term.op == "mul" or term.ndim == len(left[1]))
    if term.op in ("add", "mul", "div", "reduce_sum", "broadcast_in_dim"):
        return all(map(is_sum_of_squares, term.args))
    even = term.op == "integer_pow" and term.params["y"] % 2 == 0
    return even or term.op in ("square", "abs") or is_positive(term)


def is_free(term: Term) -> bool:
    """Whether the term depends on no latent variable."""
    return not term.latents


def _fact(
    name: str, term: Term, work_out: Callable[[Term], Any], enter: Callable[[Term], bool] = lambda _: True
) -> Any:
    for earlier in ancestors([term], lambda term: name not in term.facts and enter(term)):
        earlier.facts[name] = work_out(earlier)
    return term.facts[name]


def _value(term: Term) -> np.ndarray | None:
    if term.op in _WITH_SETTINGS:
        function: Any = functools.partial(_WITH_SETTINGS[term.op], term)
    elif term.params.get("portable"):
        function = functools.partial(term.compute, xp=np)
    else:
        function = _PLAIN.get(term.op)
    arrays = [arg.facts["value"] for arg in term.args]
    if function is None or any(array is None for array in arrays):
        return None
    with np.errstate(all="ignore"):
        return np.broadcast_to(np.asarray(function(*arrays)).astype(term.dtype, copy=False), term.shape)


def _interval(term: Term) -> Interval:
    if term.op == "argument":
        single = term.support == "positive_definite" and term.shape[-1] == 1
        return _POSITIVE if single else INTERVALS.get(term.support, _ANYTHING)
    if all(outcomes(latent.support) for latent in term.latents):  # a table may hold anything, even −inf
        return _ANYTHING
    if term.op == "exp":
        return _POSITIVE
    (low, high), *others = map(interval_of, term.args)
    fill = term.params.get("fill_value")
    if term.op in MOVES and term.args[0].latents and (fill is None or math.isnan(fill)):
        return low, high
    match term.op:
        case "convert_element_type" if np.issubdtype(term.dtype, np.floating):
            return low, high
        case "neg":
            return -high, -low
        case "add":
            return low + others[0][0], high + others[0][1]
        case "sub":
            return low - others[0][1], high - others[0][0]
        case "mul" | "div" if all(map(is_positive, term.args)):
            factor = number_of(term.args[1])
            return (low, high) if factor == 1 else _POSITIVE
        case "concatenate" | "pad" | "cumprod" if all(map(is_positive, term.args)):
            return _POSITIVE
        case "pow" | "integer_pow" | "square" | "sqrt" | "rsqrt" if is_positive(term.args[0]):
            return _POSITIVE
    return _ANYTHING
