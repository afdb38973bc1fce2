"""What the Poisson and multinomial families share: values that are counts, and a base measure of 1/x!."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_STEP = 0.25
_NODES = np.exp(np.arange(-60, 3.6, _STEP))


def is_count(x: Array) -> Array:
    return jnp.isfinite(x) & (x >= 0) & (x == jnp.floor(x))


def expected_log_factorial(mean: Array, log_generating: Callable[[Array], Array]) -> Array:
    """E[log x!] of a count, given the function q ↦ log E[(1 − q)^x], which takes q along a new last axis.

    Malmstén's formula is log x! = ∫ (x − (1 − (1 − q)^x) / q) e⁻ˢ ds/s over s > 0, with q = 1 − e⁻ˢ. The
    trapezoid rule in log s reaches rounding error on one grid, whereas a sum over x would grow with the mean.
    """
    q = jnp.asarray(-np.expm1(-_NODES), mean.dtype)
    weights = jnp.asarray(_STEP * np.exp(-_NODES), mean.dtype)
    return ((mean[..., None] + jnp.expm1(log_generating(q)) / q) * weights).sum(-1)
