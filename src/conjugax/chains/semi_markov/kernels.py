"""The semi-Markov chain's recursions in C++, with the arguments of those in `scan`."""

import jax
from jaxtyping import Array

from conjugax.chains import native
from conjugax.chains.discrete.results import DiscreteFilter
from conjugax.chains.linear_map import Arrays
from conjugax.chains.semi_markov.scan import SegmentMoments


def log_normalizer(*arguments: Array) -> Array:
    return _call("log_normalizer", arguments, [()])[0]


def filter(*arguments: Array) -> DiscreteFilter:
    evidence = arguments[4]
    return DiscreteFilter(*_call("filter", arguments, [evidence.shape, evidence.shape, ()]))


def moments(*arguments: Array) -> SegmentMoments:
    _, transition, duration, survival, evidence, _ = arguments
    shapes = [evidence.shape, transition.shape, duration.shape, survival.shape, ()]
    return SegmentMoments(*_call("moments", arguments, shapes))


def curvature(potentials: Arrays, length: Array, direction: Arrays) -> Arrays:
    _, transition, duration, survival, evidence = potentials
    shapes = [evidence.shape, transition.shape, duration.shape, survival.shape]
    return _call("curvature", (*potentials, length, *direction), shapes)


def mode(*arguments: Array) -> Array:
    return _call("mode", arguments, [arguments[4].shape[:1]], "int32")[0]


def sample(*arguments: Array) -> Array:
    return _call("sample", arguments, [arguments[4].shape[:1]], "int32")[0]


def _call(query: str, arguments: tuple[Array, ...], shapes: list, dtype: str | None = None) -> list[Array]:
    results = [jax.ShapeDtypeStruct(shape, dtype or arguments[0].dtype) for shape in shapes]
    return native.call("discrete", f"semi_markov_{query}", results, *arguments)
