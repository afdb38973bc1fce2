"""Inverses and determinants of positive definite matrices. Any other matrix gives NaN."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.linalg._triangular import cholesky, solve_lower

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
