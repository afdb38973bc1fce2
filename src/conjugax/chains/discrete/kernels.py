"""The discrete chain's recursions in C++. `filter.h` and `mixing.h` in `cpp/discrete/` explain the methods."""

import jax
from jaxtyping import Array

from conjugax.chains import native
from conjugax.chains.discrete.results import DiscreteFilter, DiscreteMoments
from conjugax.chains.linear_map import Arrays


def log_normalizer(initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
    results = jax.ShapeDtypeStruct((), evidence.dtype)
    return native.call("discrete", "markov_log_normalizer", results, initial, transition, evidence, length)


def filter(initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteFilter:
    results = [jax.ShapeDtypeStruct(shape, evidence.dtype) for shape in (evidence.shape, evidence.shape, ())]
    return DiscreteFilter(
        *native.call("discrete", "markov_filter", results, initial, transition, evidence, length)
    )


def moments(initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteMoments:
    results = [
        jax.ShapeDtypeStruct(shape, evidence.dtype) for shape in (evidence.shape, transition.shape, ())
    ]
    return DiscreteMoments(
        *native.call("discrete", "markov_moments", results, initial, transition, evidence, length)
    )


def curvature(potentials: Arrays, length: Array, direction: Arrays) -> Arrays:
    _, transition, evidence = potentials
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (evidence, transition)]
    return native.call("discrete", "markov_curvature", results, *potentials, length, *direction)


def mode(initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
    results = jax.ShapeDtypeStruct(evidence.shape[:1], "int32")
    return native.call("discrete", "markov_mode", results, initial, transition, evidence, length)


def sample(initial: Array, transition: Array, evidence: Array, length: Array, uniforms: Array) -> Array:
    results = jax.ShapeDtypeStruct(evidence.shape[:1], "int32")
    return native.call("discrete", "markov_sample", results, initial, transition, evidence, length, uniforms)
