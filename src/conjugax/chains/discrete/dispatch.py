"""Runs a query by the chosen algorithm, and gives it derivatives.

An algorithm is a module or an object with `log_normalizer`, `filter`, `moments`, `mode` and `sample`, each
taking the log potentials and then the length. Moments have a method `statistics`, shaped like the potentials.
Kernels also have `curvature`: how the marginals and the counts change along a direction.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from conjugax.chains import native
from conjugax.chains.discrete.logspace import inner
from conjugax.chains.linear_map import Arrays, LinearMap


@dataclass(frozen=True)
class Algorithm:
    """One of "auto" and "native", which use `kernels`, or any other name, which uses `reference`."""

    name: str
    kernels: ModuleType
    reference: Any

    def log_normalizer(self, potentials: tuple[Array, ...], length: Array) -> Array:
        return _log_normalizer(self, potentials, length)

    def filter(self, potentials: tuple[Array, ...], length: Array) -> Any:
        return _filter(self, potentials, length)

    def moments(self, potentials: tuple[Array, ...], length: Array) -> Any:
        return _moments(self, potentials, length)

    def entropy(self, potentials: tuple[Array, ...], length: Array) -> Array:
        moments = self.moments(potentials, length)
        return moments.log_normalizer - inner(moments.statistics(), potentials)

    def path(self, query: str, potentials: tuple[Array, ...], length: Array, *uniforms: Array) -> Array:
        return self.run(query, *jax.lax.stop_gradient(potentials), length, *uniforms)

    def run(self, query: str, *args: Array) -> Any:
        return self._choose(getattr(self.kernels, query), getattr(self.reference, query), *args)

    def curvature(self, potentials: tuple[Array, ...], length: Array, direction: Arrays) -> Arrays:
        """The Hessian of the log normaliser times a direction, shaped like the potentials."""

        def kernel(point: Arrays, direction: Arrays) -> Arrays:
            marginals, *counts = self.kernels.curvature(point[:-1], point[-1], direction)
            return [marginals[0], *counts, marginals]

        def reference(point: Arrays, direction: Arrays) -> Arrays:
            return list(self.tangent("moments", (tuple(point[:-1]), point[-1]), direction).statistics())

        # A Hessian is its own transpose, so reverse mode runs the same recursions and stores nothing.
        product = partial(self._choose, kernel, reference)
        return LinearMap(product, product, reference)((*potentials, length), direction)

    def tangent(self, query: str, arguments: tuple, direction: Any) -> Any:
        """A directional derivative through the JAX recursion, which can be transposed and differentiated."""
        reference = getattr(self.reference, query)
        potentials, length = arguments
        # An impossible event's tangent is often NaN, as that of log 0 is, and it must have no effect.
        direction = tuple(jnp.where(p == -jnp.inf, 0, d) for p, d in zip(potentials, direction, strict=True))
        return jax.jvp(lambda potentials: reference(*potentials, length), (potentials,), (direction,))[1]

    def _choose(self, kernel: Callable[..., Any], reference: Callable[..., Any], *args: Any) -> Any:
        if self.name not in ("auto", "native"):
            return reference(*args)
        return native.choose("discrete", self.name, kernel, reference, *args)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_normalizer(algorithm: Algorithm, potentials: tuple[Array, ...], length: Array) -> Array:
    return algorithm.run("log_normalizer", *potentials, length)


@_log_normalizer.defjvp
def _log_normalizer_jvp(algorithm: Algorithm, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # ∇A is the moments. Differentiating the forward pass would store K² numbers a frame to find the same.
    moments = _moments(algorithm, *primals)
    return moments.log_normalizer, inner(moments.statistics(), tangents[0])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _moments(algorithm: Algorithm, potentials: tuple[Array, ...], length: Array) -> Any:
    return algorithm.run("moments", *potentials, length)


@_moments.defjvp
def _moments_jvp(algorithm: Algorithm, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    potentials, length = primals
    moments = _moments(algorithm, potentials, length)
    _, *counts, marginals = algorithm.curvature(potentials, length, tangents[0])
    return moments, type(moments)(marginals, *counts, inner(moments.statistics(), tangents[0]))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _filter(algorithm: Algorithm, potentials: tuple[Array, ...], length: Array) -> Any:
    return algorithm.run("filter", *potentials, length)


@_filter.defjvp
def _filter_jvp(algorithm: Algorithm, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    return _filter(algorithm, *primals), algorithm.tangent("filter", primals, tangents[0])
