"""Batched Cholesky factors and triangular solves that cannot deadlock. Use them in place of JAX's own.

jaxlib's CPU kernels hand a large batch to XLA's thread pool and block until it is done. They run on that
same pool, so once as many of them run at a time as there are cores, the program hangs for good: on two cores,
two independent solves suffice. Here a large batch is fed to them in pieces too small to be handed on.

`cholesky` and `solve_lower` are primitives, so that the pieces are cut last, after every `vmap` and derivative.
`jax.custom_jvp` would not do: inside a scan, JAX forgets it after the first derivative.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

Square = Float[Array, "*batch d d"]

_MOST_OPERATIONS = 100_000  # half of what jaxlib keeps on one thread


def cholesky(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d d"]:
    """The lower triangular L with LL' the symmetric part of `matrix`; NaN unless it is positive definite."""
    return _cholesky_p.bind(jnp.asarray(matrix, jnp.result_type(matrix, float)))


def solve_lower(
    factor: Float[Array, "... d d"], right: Float[Array, "... d m"], transpose: bool = False
) -> Array:
    """L⁻¹B, or L'⁻¹B, for a lower triangular L."""
    batch = jnp.broadcast_shapes(factor.shape[:-2], right.shape[:-2])
    dtype = jnp.result_type(factor, right)
    matrices = (jnp.broadcast_to(jnp.asarray(x, dtype), batch + x.shape[-2:]) for x in (factor, right))
    return _solve_p.bind(*matrices, transpose_a=transpose)


def inverse_from_factor(factor: Square) -> Square:
    """(LL')⁻¹."""
    root = solve_lower(factor, jnp.eye(factor.shape[-1], dtype=factor.dtype))
    return root.mT @ root


def log_det_from_factor(factor: Square) -> Float[Array, "*batch"]:
    """log det LL'."""
    return 2 * jnp.log(jnp.linalg.diagonal(factor)).sum(-1)


def inverse(matrix: Square) -> Square:
    """The inverse of a positive definite matrix; NaN for any other."""
    return inverse_from_factor(cholesky(matrix))


def log_det(matrix: Square) -> Float[Array, "*batch"]:
    """The log determinant of a positive definite matrix; NaN for any other."""
    return log_det_from_factor(cholesky(matrix))


def _primitive(name: str, kernel: Callable[..., Array]) -> Primitive:
    """Wraps a kernel on matrices of one batch shape, whose result is shaped like its last argument."""

    def in_pieces(*matrices: Array, **options: bool) -> Array:
        *batch, rows, columns = matrices[-1].shape
        count = math.prod(batch)
        piece = max(1, _MOST_OPERATIONS // max(1, rows * rows * columns))
        if count <= piece:
            return kernel(*matrices, **options)
        flat = [matrix.reshape(count, *matrix.shape[-2:]) for matrix in matrices]
        results = jax.lax.map(lambda one: kernel(*one, **options), flat, batch_size=piece)
        return results.reshape(matrices[-1].shape)

    def batched(matrices: Sequence[Array], axes: Sequence[int | None], **options: bool) -> tuple[Array, int]:
        pairs = list(zip(matrices, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        leading = (jax.lax.broadcast(x, (size,)) if a is None else jnp.moveaxis(x, a, 0) for x, a in pairs)
        return primitive.bind(*leading, **options), 0

    primitive = Primitive(name)
    primitive.def_impl(jax.jit(in_pieces, static_argnames="transpose_a"))
    primitive.def_abstract_eval(lambda *matrices, **_: matrices[-1].update(weak_type=False))
    mlir.register_lowering(primitive, mlir.lower_fun(kernel, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(in_pieces, multiple_results=False), platform="cpu")
    batching.primitive_batchers[primitive] = batched
    return primitive


def _cholesky_change(change: Array, factor: Array, _: Array) -> Array:
    # L⁻¹ dA L'⁻¹ = X + X', where X = L⁻¹ dL is lower triangular.
    whitened = solve_lower(factor, solve_lower(factor, (change + change.mT) / 2).mT)
    size = factor.shape[-1]
    dtype = factor.dtype
    return factor @ (whitened * (jnp.tri(size, dtype=dtype) - jnp.eye(size, dtype=dtype) / 2))


def _change_with_factor(change: Array, solution: Array, factor: Array, _: Array, transpose_a: bool) -> Array:
    change = jnp.tril(change)
    return -solve_lower(factor, (change.mT if transpose_a else change) @ solution, transpose_a)


def _change_with_right(change: Array, _: Array, factor: Array, __: Array, transpose_a: bool) -> Array:
    return solve_lower(factor, change, transpose_a)


def _transposed_solve(cotangent: Any, factor: Array, _: Any, transpose_a: bool) -> list[Array | None]:
    return [None, None if isinstance(cotangent, ad.Zero) else solve_lower(factor, cotangent, not transpose_a)]


_cholesky_p = _primitive("cholesky_in_pieces", jnp.linalg.cholesky)
_solve_p = _primitive(
    "solve_in_pieces", functools.partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)
)
ad.defjvp2(_cholesky_p, _cholesky_change)
ad.defjvp2(_solve_p, _change_with_factor, _change_with_right)
ad.primitive_transposes[_solve_p] = _transposed_solve
