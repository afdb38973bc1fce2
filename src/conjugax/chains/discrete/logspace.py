"""Arithmetic on log weights in which −inf is an ordinary value, with zero derivatives of every order."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def finite_or_zero(x: Array) -> Array:
    """What to subtract for `x`, so that an impossible event stays at −inf and does not become NaN."""
    return jnp.where(x == -jnp.inf, 0, x)


def peak(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """A constant shift that brings the largest entry to zero, with the reduced axes kept."""
    return jax.lax.stop_gradient(finite_or_zero(x.max(axis, keepdims=True)))


def logsumexp(x: Array, axis: int | None = None) -> Array:
    """log Σ exp x."""
    shift = peak(x, axis)
    total = jnp.exp(x - shift).sum(axis)
    empty = total == 0
    return jnp.where(empty, -jnp.inf, jnp.log(jnp.where(empty, 1, total)) + shift.squeeze(axis))


def softmax(x: Array, axis: int = -1) -> Array:
    """exp x, scaled to sum to one; all zero where every entry is −inf."""
    weights = jnp.exp(x - peak(x, axis))
    return rescale(weights, axis)


def rescale(weights: Array, axis: int = -1) -> Array:
    """Weights scaled to sum to one, unless all are zero."""
    total = weights.sum(axis, keepdims=True)
    return weights / jnp.where(total == 0, 1, total)


def condition(
    log_prior: Float[Array, " K"], evidence: Float[Array, " K"]
) -> tuple[Float[Array, " K"], Float[Array, ""]]:
    """Bayes' rule: the normalised log posterior, and the log of what it was divided by."""
    # Shifting first keeps the digits of the prior when the evidence is of order 1e4.
    shift = peak(log_prior + evidence)
    joint = log_prior + (evidence - shift)
    total = logsumexp(joint)
    return joint - finite_or_zero(total), total + shift[0]


def inner(moments: tuple[Array, ...], potentials: tuple[Array, ...]) -> Float[Array, ""]:
    """<moments, potentials>, to which an event of probability zero adds nothing, whatever its potential."""
    terms = [jnp.sum(m * jnp.where(m == 0, 0, p)) for m, p in zip(moments, potentials, strict=True)]
    return jnp.stack(terms).sum()


def draw(log_weights: Float[Array, "*batch K"], uniform: Float[Array, "*#batch"]) -> Int[Array, "*batch"]:
    """Inverts the cumulative distribution. An entry of weight zero is never drawn."""
    weights = jnp.exp(log_weights - peak(log_weights, -1))
    cumulative = jnp.where(weights > 0, weights.cumsum(-1), 0)
    return jnp.argmax(cumulative > uniform[..., None] * cumulative.max(-1, keepdims=True), -1).astype("int32")
