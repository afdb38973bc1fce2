"""What the families cannot compute in closed form: roots, for inverting moments, and E[log x!]."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_LOG_STEP = 0.25
_NODES = np.exp(np.arange(-60, 3.6, _LOG_STEP))


class _Search(NamedTuple):
    point: Array
    lower: Array
    upper: Array
    step: Array


def positive_root(function: Callable[[Array], Array], lower: Array, upper: Array) -> Array:
    """The root of an elementwise `function` that is negative below it and positive above.

    Newton's method runs on log x within the positive bounds, and bisects whenever a step would leave the
    bracket or fail to halve, so it always ends. Derivatives, of any order, come from the implicit function
    theorem. A NaN in the function or its bounds gives NaN.
    """
    # A root may lie on its bound to within rounding, where Newton steps would be refused.
    lower, upper = jax.lax.stop_gradient((jnp.log(lower) - 0.1, jnp.log(upper) + 0.1))
    tolerance = float(jnp.finfo(lower.dtype).eps) ** 0.75

    def solve(residual: Callable[[Array], Array], start: Array) -> Array:
        def advance(search: _Search) -> _Search:
            value, slope = jax.jvp(residual, (search.point,), (jnp.ones_like(start),))
            lower = jnp.where(value < 0, search.point, search.lower)
            upper = jnp.where(value > 0, search.point, search.upper)
            newton = search.point - jnp.where(value == 0, 0, value / slope)
            safe = (lower <= newton) & (newton <= upper) & (2 * abs(newton - search.point) <= search.step)
            point = jnp.where(safe | jnp.isnan(value), newton, (lower + upper) / 2)
            point = jnp.where(search.step <= tolerance, search.point, point)
            return _Search(point, lower, upper, abs(point - search.point))

        search = _Search(start, lower, upper, upper - lower)
        return jax.lax.while_loop(lambda search: (search.step > tolerance).any(), advance, search).point

    root = jax.lax.custom_root(
        lambda point: function(jnp.exp(point)),
        (lower + upper) / 2,
        solve,
        tangent_solve=lambda linear, value: value / linear(jnp.ones_like(value)),
    )
    return jnp.exp(root)


def is_count(x: Array) -> Array:
    return jnp.isfinite(x) & (x >= 0) & (x == jnp.floor(x))


def expected_log_factorial(mean: Array, log_generating: Callable[[Array], Array]) -> Array:
    """E[log x!] of a count, given the function q ↦ log E[(1 − q)^x], which takes q along a new last axis.

    Malmstén's formula is log x! = ∫ (x − (1 − (1 − q)^x) / q) e⁻ˢ ds/s over s > 0, with q = 1 − e⁻ˢ. The
    trapezoid rule in log s reaches rounding error on one grid, whereas a sum over x would grow with the mean.
    """
    q = jnp.asarray(-np.expm1(-_NODES), mean.dtype)
    weights = jnp.asarray(_LOG_STEP * np.exp(-_NODES), mean.dtype)
    return ((mean[..., None] + jnp.expm1(log_generating(q)) / q) * weights).sum(-1)
