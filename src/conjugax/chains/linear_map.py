"""Lets a pair of kernels stand in for a derivative and its transpose, under every JAX transformation.

`jax.custom_vjp` rules out forward mode, and `jax.custom_derivatives.linear_call` rules out `vmap`. So a
kernel's `custom_jvp` rule applies a `LinearMap` to its tangents, and reverse mode transposes that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

Arrays = Sequence[Array]
Operator = Callable[[Arrays, Arrays], Arrays]


@dataclass(frozen=True)
class LinearMap:
    """A map `(point, vector) -> result`, between sequences of arrays, that is linear in `vector`."""

    forward: Operator
    transpose: Operator
    reference: Operator
    """`forward` in plain JAX. It runs only to differentiate in `point`, which is a further order."""

    def __call__(self, point: Arrays, vector: Arrays) -> Arrays:
        return _apply_p.bind(*point, *vector, operator=self, split=len(point))


def transposed(operator: Operator, like: Sequence[Any]) -> Operator:
    """The transpose of an operator in plain JAX, whose `vector` has the shapes and types of `like`."""

    def transpose(point: Arrays, cotangent: Arrays) -> Arrays:
        zeros = [jnp.zeros(x.shape, x.dtype) for x in like]
        return jax.vjp(lambda *vector: list(operator(point, vector)), *zeros)[1](list(cotangent))

    return transpose


def _evaluate(*args: Array, operator: LinearMap, split: int) -> list[Array]:
    return list(operator.forward(args[:split], args[split:]))


def _shapes(*args: Any, **params: Any) -> list[Any]:
    results = jax.eval_shape(partial(_evaluate, **params), *args)
    return [jax.core.ShapedArray(x.shape, x.dtype) for x in results]


def _jvp(args: Arrays, tangents: Sequence[Any], *, operator: LinearMap, split: int) -> tuple[Arrays, Arrays]:
    point, vector = args[:split], args[split:]
    change = operator(point, [ad.instantiate_zeros(x) for x in tangents[split:]])
    moving = [i for i in range(split) if not isinstance(tangents[i], ad.Zero)]
    if moving:

        def at(*moved: Array) -> list[Array]:
            replacements = dict(zip(moving, moved, strict=True))
            return list(operator.reference([replacements.get(i, x) for i, x in enumerate(point)], vector))

        _, drift = jax.jvp(at, [point[i] for i in moving], [tangents[i] for i in moving])
        change = jax.tree.map(jnp.add, change, drift)
    return operator(point, vector), change


def _transpose(cotangents: Sequence[Any], *args: Any, operator: LinearMap, split: int) -> list[Array | None]:
    if all(isinstance(x, ad.Zero) for x in cotangents):
        return [None] * len(args)
    like = [x.aval if ad.is_undefined_primal(x) else jax.typeof(x) for x in args[split:]]
    adjoint = LinearMap(operator.transpose, operator.forward, transposed(operator.reference, like))
    results = adjoint(args[:split], [ad.instantiate_zeros(x) for x in cotangents])
    wanted = map(ad.is_undefined_primal, args[split:])
    return [None] * split + [x if keep else None for x, keep in zip(results, wanted, strict=True)]


def _repeat(x: Array, count: int) -> Array:
    # Not a broadcast, whose transpose is a sum over a short leading axis: XLA's CPU back end (0.10) takes 80
    # times as long for that as for the same sum written as a product.
    return jnp.tensordot(jnp.ones(count, x.dtype), x, axes=0, precision="highest")


def _batch(
    args: Arrays, axes: Sequence[int | None], *, operator: LinearMap, split: int
) -> tuple[Arrays, list]:
    # The whole vector is mapped, so that the transpose maps the same axes. A shared point stays shared.
    size = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)
    mapped = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True)]
    vector = [
        _repeat(x, size) if axis is None else x for x, axis in zip(mapped[split:], axes[split:], strict=True)
    ]
    point_axes = tuple(None if axis is None else 0 for axis in axes[:split])

    def over_batch(function: Operator) -> Operator:
        return lambda point, vector: jax.vmap(function, (point_axes, 0))(tuple(point), vector)

    batched = LinearMap(*map(over_batch, (operator.forward, operator.transpose, operator.reference)))
    results = batched(mapped[:split], vector)
    return results, [0] * len(results)


_apply_p = Primitive("linear_map")
_apply_p.multiple_results = True
_apply_p.def_impl(_evaluate)
_apply_p.def_abstract_eval(_shapes)
mlir.register_lowering(_apply_p, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_apply_p] = _jvp
ad.primitive_transposes[_apply_p] = _transpose
batching.primitive_batchers[_apply_p] = _batch
