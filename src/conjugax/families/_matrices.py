"""Batched algebra on positive definite matrices. A matrix that is not positive definite gives NaN."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from conjugax.families._parameters import expand, nan_unless
from conjugax.families._triangular import cholesky, solve_lower

Square = Float[Array, "*batch d d"]


def inverse_from_factor(factor: Square) -> Square:
    """(LL')⁻¹."""
    root = solve_lower(factor, jnp.eye(factor.shape[-1], dtype=factor.dtype))
    return root.mT @ root


def log_det_from_factor(factor: Square) -> Float[Array, "*batch"]:
    """log det LL'."""
    return 2 * jnp.log(jnp.linalg.diagonal(factor)).sum(-1)


def inverse(matrix: Square) -> Square:
    return inverse_from_factor(cholesky(matrix))


def log_det(matrix: Square) -> Float[Array, "*batch"]:
    return log_det_from_factor(cholesky(matrix))


def is_symmetric(matrix: Square) -> Bool[Array, "*batch"]:
    """True up to the rounding that inverting a matrix in float32 leaves."""
    scale = jnp.sqrt(abs(jnp.linalg.diagonal(matrix)))
    return (abs(matrix - matrix.mT) <= 1e-3 * scale[..., :, None] * scale[..., None, :]).all((-2, -1))


def is_positive_definite(matrix: Square) -> Bool[Array, "*batch"]:
    return is_symmetric(matrix) & jnp.isfinite(log_det(matrix))


def symmetric(matrix: Square) -> Square:
    """The matrix, or NaN if it is lopsided: `cholesky` would silently average it with its transpose."""
    return nan_unless(expand(is_symmetric(matrix), 2), matrix)
