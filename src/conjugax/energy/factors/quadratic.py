"""The algebra that every Gaussian regression shares.

For y = Wu + N(0, Λ⁻¹) and the row v = (u, y), E[log p(y | u)] = −v'Ωv/2 + E[log det Λ]/2 − (n/2) log 2π.
Here Ω, and the message that rows send back, are written in terms of the statistics of an MNIW block.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float

from conjugax.energy.belief import Belief
from conjugax.runtime.linalg import cholesky, solve_lower

LOG_TWO_PI = math.log(2 * math.pi)


class Whitened(NamedTuple):
    """v'Ωv = |projector v|² + u' spread u. Unlike the expanded form, this does not cancel in float32."""

    projector: Float[Array, "*batch n p+n"]
    spread: Float[Array, "*batch p p"] | None  # from uncertainty in W; None at a point
    log_scale: Float[Array, "*batch"]  # E[log det Λ]/2


def whiten(belief: Belief, dtype: jnp.dtype) -> Whitened:
    quadratic, cross, precision, log_scale = belief.statistics
    root = cholesky(-2 * precision)
    if belief.value is None:
        weights = solve_lower(root, solve_lower(root, cross), transpose=True)
        spread = (-2 * quadratic - weights.mT @ cross).astype(dtype)
    else:
        weights, spread = belief.value[0], None
    projector = jnp.concatenate([-root.mT @ weights, root.mT], -1)
    return Whitened(projector.astype(dtype), spread, log_scale.astype(dtype))


def joint_precision(statistics: tuple[Array, ...]) -> Float[Array, "*batch p+n p+n"]:
    """Ω."""
    quadratic, cross, precision, _ = statistics
    return -jnp.block([[2 * quadratic, cross.mT], [cross, 2 * precision]])


def gram_message(
    gram: Float[Array, "*batch p+n p+n"], count: Float[Array, "*batch"], n: int
) -> tuple[Array, ...]:
    """The message to an MNIW block from `count` rows with Σ E[vv'] = `gram`."""
    return gram[..., :-n, :-n], gram[..., -n:, :-n], gram[..., -n:, -n:], count


def guard_rounding(gram: Float[Array, "*batch q q"], dtype: jnp.dtype) -> Float[Array, "*batch q q"]:
    """Raises the diagonal by the rounding error of summing in `dtype`, which could make it indefinite."""
    return gram * (1 + 4 * float(jnp.finfo(dtype).eps) * jnp.eye(gram.shape[-1], dtype=gram.dtype))


def log_kernel(distance: Array, cells: ArrayLike, dof: float | None) -> Array:
    """The log density of `cells` whitened cells at a squared `distance`: Gaussian, or Student-t with `dof`."""
    if dof is None:
        return -(distance + jnp.asarray(cells, distance.dtype) * LOG_TWO_PI) / 2
    cells = jnp.asarray(cells, float)
    constant = gammaln((dof + cells) / 2) - math.lgamma(dof / 2) - cells / 2 * math.log(dof * math.pi)
    return constant.astype(distance.dtype) - ((dof + cells) / 2).astype(distance.dtype) * jnp.log1p(
        distance / dof
    )
