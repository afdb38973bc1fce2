"""Checks on the matrices that users give."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from conjugax.families.parameters import expand, nan_unless
from conjugax.runtime.linalg import Square, log_det


def is_symmetric(matrix: Square) -> Bool[Array, "*batch"]:
    """True up to the rounding that inverting a matrix in float32 leaves."""
    scale = jnp.sqrt(abs(jnp.linalg.diagonal(matrix)))
    return (abs(matrix - matrix.mT) <= 1e-3 * scale[..., :, None] * scale[..., None, :]).all((-2, -1))


def is_positive_definite(matrix: Square) -> Bool[Array, "*batch"]:
    return is_symmetric(matrix) & jnp.isfinite(log_det(matrix))


def symmetric(matrix: Square) -> Square:
    """The matrix, or NaN if it is lopsided: `cholesky` would silently average it with its transpose."""
    return nan_unless(expand(is_symmetric(matrix), 2), matrix)
