"""The discrete chain's recursions, a frame at a time in log space: the reference for the other algorithms.

Each query filters forward, then walks back through p(x[t] | x[t+1], frames up to t). That is a
probability, so the backward pass can neither overflow nor lose anything that matters.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from conjugax.chains.discrete.logspace import condition, draw, logsumexp, rescale, softmax
from conjugax.chains.discrete.padding import hold, trim_filter, trim_moments, trim_path, within
from conjugax.chains.discrete.results import DiscreteFilter, DiscreteMoments


def log_normalizer(initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
    return _forward(logsumexp, initial, transition, evidence, length)[2]


def filter(initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteFilter:
    log_filtered, log_predicted, total = _forward(logsumexp, initial, transition, evidence, length)
    return trim_filter(log_filtered, softmax(log_predicted), total, length)


def moments(initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteMoments:
    log_filtered, _, total = _forward(logsumexp, initial, transition, evidence, length)
    fixed = transition.ndim == 2

    def step(carry: Any, transition: Array, frame: Any) -> Any:
        (later, counts, lost), (log_filtered, live) = carry, frame
        pairs = softmax(log_filtered[:, None] + transition, axis=0) * later
        marginal = rescale(pairs.sum(1))
        # Kahan's summation: a plain float32 count stops growing long before the sequence ends.
        addend = jnp.where(live, pairs, 0) + lost
        updated = counts + addend
        return (marginal, updated, addend - (updated - counts)), (marginal, None if fixed else pairs)

    last, zeros = softmax(log_filtered[-1]), jnp.zeros(transition.shape[-2:], transition.dtype)
    frames = log_filtered[:-1], jnp.arange(1, len(evidence)) < length
    (_, counts, _), (marginals, pairs) = _scan(step, (last, zeros, zeros), transition, frames, length, True)
    return trim_moments(jnp.vstack([marginals, last]), counts if fixed else pairs, total, length)


def mode(initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
    scores, _, total = _forward(jnp.max, initial, transition, evidence, length)
    path = _backtrack(lambda x, _: jnp.argmax(x), scores, transition, jnp.zeros(len(evidence)), length)
    return trim_path(path, total, length)


def sample(initial: Array, transition: Array, evidence: Array, length: Array, uniforms: Array) -> Array:
    log_filtered, _, total = _forward(logsumexp, initial, transition, evidence, length)
    return trim_path(_backtrack(draw, log_filtered, transition, uniforms, length), total, length)


def _forward(
    reduce: Callable[..., Array], initial: Array, transition: Array, evidence: Array, length: Array
) -> tuple[Array, Array, Array]:
    """Messages after and before each frame's evidence, and their total log scale. `reduce` sums or maximises."""

    def step(log_filtered: Array, transition: Array, evidence: Array) -> Any:
        log_predicted = reduce(log_filtered[:, None] + transition, axis=0)
        log_filtered, scale = condition(log_predicted, evidence)
        return log_filtered, (log_filtered, log_predicted, scale)

    evidence = within(length, evidence)
    first, scale = condition(initial, evidence[0])
    _, (log_filtered, log_predicted, scales) = _scan(step, first, transition, evidence[1:], length, False)
    total = within(length, jnp.append(scale, scales)).sum()
    return jnp.vstack([first, log_filtered]), jnp.vstack([initial, log_predicted]), total


def _backtrack(
    choose: Callable[[Array, Array], Array],
    messages: Array,
    transition: Array,
    uniforms: Array,
    length: Array,
) -> Array:
    """Chooses the last state, then each earlier one given its successor."""

    def step(later: Array, transition: Array, frame: Any) -> Any:
        message, uniform = frame
        state = choose(message + transition[:, later], uniform)
        return state, state

    last = choose(messages[-1], uniforms[length - 1])
    _, path = _scan(step, last, transition, (messages[:-1], uniforms[:-1]), length, True)
    return jnp.append(path, last)


def _scan(step: Callable, carry: Any, transition: Array, frames: Any, length: Array, reverse: bool) -> Any:
    """`lax.scan` of `step(carry, transition, frame)` over the T − 1 steps between frames."""
    fixed = transition.ndim == 2
    live = jnp.arange(1, len(jax.tree.leaves(frames)[0]) + 1) < length

    def body(carry: Any, inputs: Any) -> Any:
        own, live, frame = inputs
        return step(carry, hold(transition if fixed else own, live), frame)

    return jax.lax.scan(body, carry, (None if fixed else transition, live, frames), reverse=reverse)
