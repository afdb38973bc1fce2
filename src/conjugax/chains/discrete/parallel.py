"""The discrete chain's recursions as associative scans (Särkkä and García-Fernández, 2021).

The depth is log T, for K³ work a step in place of K². The backward passes compose the same conditionals
p(x[t] | x[t+1], frames up to t) that `scan` walks through.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from conjugax.chains.discrete.logspace import condition, draw, logsumexp, peak, rescale, softmax
from conjugax.chains.discrete.padding import hold, trim_filter, trim_moments, trim_path, within
from conjugax.chains.discrete.results import DiscreteFilter, DiscreteMoments


def log_normalizer(initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
    return _forward(logsumexp, initial, transition, evidence, length)[2]


def filter(initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteFilter:
    log_filtered, log_predicted, total = _forward(logsumexp, initial, transition, evidence, length)
    return trim_filter(log_filtered, softmax(log_predicted), total, length)


def moments(initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteMoments:
    log_filtered, _, total = _forward(logsumexp, initial, transition, evidence, length)
    origins = softmax(_origins(log_filtered, transition, length))
    marginals = rescale(
        jax.lax.associative_scan(lambda a, b: jnp.matmul(a, b, precision="highest"), origins, reverse=True)[
            :, 0
        ]
    )
    pairs = within(length - 1, origins[:-1].mT * marginals[1:, None, :])
    return trim_moments(marginals, pairs.sum(0) if transition.ndim == 2 else pairs, total, length)


def mode(initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
    scores, _, total = _forward(jnp.max, initial, transition, evidence, length)
    return trim_path(_follow(_origins(scores, transition, length).argmax(-1)), total, length)


def sample(initial: Array, transition: Array, evidence: Array, length: Array, uniforms: Array) -> Array:
    log_filtered, _, total = _forward(logsumexp, initial, transition, evidence, length)
    uniforms = uniforms.at[-1].set(uniforms[length - 1])
    return trim_path(
        _follow(draw(_origins(log_filtered, transition, length), uniforms[:, None])), total, length
    )


def _forward(
    reduce: Callable[..., Array], initial: Array, transition: Array, evidence: Array, length: Array
) -> tuple[Array, Array, Array]:
    """Messages after and before each frame's evidence, and their total log scale. `reduce` sums or maximises."""

    def multiply(a: Array, b: Array) -> Array:
        product = reduce(a[..., None] + b[..., None, :, :], axis=-2)
        return product - peak(product, (-2, -1))

    evidence, steps = within(length, evidence), _steps(transition, len(evidence), length)
    # The first factor has equal rows, so every product from the start has the filter in each of its rows.
    factors = jnp.concatenate([jnp.broadcast_to(initial, (1, *steps.shape[1:])), steps])
    products = jax.lax.associative_scan(multiply, factors + (evidence - peak(evidence, 1))[:, None, :])
    before = products[:-1, 0]
    before = jax.vmap(condition)(before, jnp.zeros_like(before))[0]
    log_predicted = jnp.vstack([initial, reduce(before[..., None] + steps, axis=1)])
    log_filtered, scales = jax.vmap(condition)(log_predicted, evidence)
    return log_filtered, log_predicted, within(length, scales).sum()


def _steps(transition: Array, frames: int, length: Array) -> Array:
    return hold(transition, jnp.arange(1, frames) < length)


def _origins(messages: Array, transition: Array, length: Array) -> Array:
    """Log weights as [t, x[t+1], x[t]]. The last frame has no successor, so its rows are equal."""
    steps = _steps(transition, len(messages), length)
    return messages[:, None, :] + jnp.concatenate([steps.mT, jnp.zeros((1, *steps.shape[1:]), steps.dtype)])


def _follow(choices: Array) -> Array:
    """The path through `choices[t, x[t+1]] = x[t]`, by composing them."""
    return jax.lax.associative_scan(lambda a, b: jnp.take_along_axis(b, a, -1), choices, reverse=True)[:, 0]
