"""Batched linear algebra. Use it in place of JAX's own, which can deadlock on large batches on a CPU."""

from conjugax.linalg._definite import Square, inverse, inverse_from_factor, log_det, log_det_from_factor
from conjugax.linalg._triangular import cholesky, solve_lower

__all__ = [
    "Square",
    "cholesky",
    "inverse",
    "inverse_from_factor",
    "log_det",
    "log_det_from_factor",
    "solve_lower",
]
