"""Batched Cholesky factors and triangular solves that cannot deadlock.

jaxlib's CPU kernels hand a large batch to XLA's thread pool and block until it is done. They run on that
same pool, so once as many of them run at a time as there are cores, the program hangs for good: on two cores,
two independent solves suffice. Here a large batch is fed to them in pieces too small to be handed on. The
derivative and batching rules keep to these pieces, where JAX's own would call the kernels directly.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_MOST_OPERATIONS = 100_000  # half of what jaxlib keeps on one thread


def _in_pieces(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Wrap a kernel on matrices of one batch shape, whose result is shaped like its last argument."""

    @jax.custom_batching.custom_vmap
    def apply(*matrices: Array) -> Array:
        *batch, rows, columns = matrices[-1].shape
        count, piece = math.prod(batch), max(1, _MOST_OPERATIONS // max(1, rows * rows * columns))
        if count <= piece:
            return kernel(*matrices)

        def loop(*matrices: Array) -> Array:
            flat = [matrix.reshape(count, *matrix.shape[-2:]) for matrix in matrices]
            return jax.lax.map(lambda one: kernel(*one), flat, batch_size=piece).reshape(matrices[-1].shape)

        return jax.lax.platform_dependent(*matrices, cpu=loop, default=kernel)

    @apply.def_vmap
    def _(size: int, batched: list[bool], *matrices: Array) -> tuple[Array, bool]:
        pairs = zip(matrices, batched, strict=True)
        return apply(*(m if is_batched else jax.lax.broadcast(m, (size,)) for m, is_batched in pairs)), True

    return apply


@functools.partial(jax.jit, static_argnames="transpose")
def solve_lower(
    factor: Float[Array, "... d d"], right: Float[Array, "... d m"], transpose: bool = False
) -> Array:
    """L⁻¹B, or L'⁻¹B, for a lower triangular L."""
    batch = jnp.broadcast_shapes(factor.shape[:-2], right.shape[:-2])
    factor, right = (jnp.broadcast_to(matrix, batch + matrix.shape[-2:]) for matrix in (factor, right))

    def solver(transpose: bool) -> Callable[..., Array]:
        kernel = functools.partial(
            jax.lax.linalg.triangular_solve, left_side=True, lower=True, transpose_a=transpose
        )
        return lambda _, right: _in_pieces(kernel)(factor, right)

    matrix = factor.mT if transpose else factor
    return jax.lax.custom_linear_solve(lambda x: matrix @ x, right, solver(transpose), solver(not transpose))


@jax.custom_jvp
@jax.jit
def cholesky(matrix: Float[Array, "*batch d d"]) -> Float[Array, "*batch d d"]:
    """The lower triangular L with LL' the symmetric part of `matrix`; NaN unless it is positive definite."""
    return _in_pieces(jnp.linalg.cholesky)(matrix)


@cholesky.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # L⁻¹ dA L'⁻¹ = X + X', where X = L⁻¹ dL is lower triangular.
    factor, (change,) = cholesky(*primals), tangents
    whitened = solve_lower(factor, solve_lower(factor, (change + change.mT) / 2).mT)
    size = factor.shape[-1]
    return factor, factor @ (
        whitened * (jnp.tri(size, dtype=factor.dtype) - jnp.eye(size, dtype=factor.dtype) / 2)
    )
