"""The root finder behind every inversion that has no closed form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array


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
