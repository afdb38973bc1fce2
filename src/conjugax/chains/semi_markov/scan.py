"""The semi-Markov chain's recursions, a frame at a time in log space: the reference for the kernels.

The message `visits[d, k]` weighs the paths whose current visit is to state k and began d frames ago. It
leaves out that visit's duration potential, which is `duration` if it ends here and `survival` if the data do.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains.discrete.logspace import condition, draw, finite_or_zero, logsumexp, softmax
from conjugax.chains.discrete.results import DiscreteFilter, trim_filter, trim_path
from conjugax.chains.steps import within


class SemiMarkovMoments(NamedTuple):
    """Posterior expectations given every frame."""

    marginals: Float[Array, "T K"]
    """p(x[t] = k)."""
    transitions: Float[Array, "K K"]
    """Expected counts as [from, to], with a zero diagonal."""
    durations: Float[Array, "K D"]
    """Expected counts of visits by state and duration. The last visit counts at the durations it may reach."""
    log_normalizer: Float[Array, ""]


class SegmentMoments(NamedTuple):
    """The same, with the last visit kept apart and counted at the duration seen."""

    marginals: Float[Array, "T K"]
    transitions: Float[Array, "K K"]
    complete: Float[Array, "K D"]
    censored: Float[Array, "K D"]
    log_normalizer: Float[Array, ""]

    def statistics(self) -> tuple[Array, ...]:
        return self.marginals[0], self.transitions, self.complete, self.censored, self.marginals


class _Frame(NamedTuple):
    log_predicted: Array
    log_filtered: Array
    scale: Array
    ending: Array  # [d, k]: the visit ends at this frame
    lasting: Array  # [d, k]: the data end at this frame
    switching: Array  # [from, to]: a visit ends at this frame, and the next begins


def log_normalizer(
    initial: Array, transition: Array, duration: Array, survival: Array, evidence: Array, length: Array
) -> Array:
    step = _step(logsumexp, transition, duration, survival)

    # In blocks of √T frames, the gradient stores √T messages and not T.
    @jax.checkpoint
    def block(visits: Array, evidence: Array) -> tuple[Array, Array]:
        visits, frames = jax.lax.scan(step, visits, evidence)
        return visits, frames.scale

    frames, states = evidence.shape
    size = math.isqrt(frames)
    blocks = jnp.pad(within(length, evidence), ((0, -frames % size), (0, 0))).reshape(-1, size, states)
    _, scales = jax.lax.scan(block, _start(initial, duration), blocks)
    return within(length, scales.ravel()).sum()


def filter(
    initial: Array, transition: Array, duration: Array, survival: Array, evidence: Array, length: Array
) -> DiscreteFilter:
    step = _step(logsumexp, transition, duration, survival)
    _, frames = jax.lax.scan(step, _start(initial, duration), within(length, evidence))
    total = within(length, frames.scale).sum()
    return trim_filter(frames.log_filtered, softmax(frames.log_predicted), total, length)


def moments(*arguments: Array) -> SegmentMoments:
    total, gradients = jax.value_and_grad(log_normalizer, argnums=(4, 1, 2, 3))(*arguments)
    return SegmentMoments(*(jnp.where(total == -jnp.inf, 0, g) for g in gradients), total)  # type: ignore[call-arg]


def mode(*arguments: Array) -> Array:
    return _path(jnp.max, lambda x, _: jnp.argmax(x, -1), *arguments, jnp.zeros((len(arguments[4]), 2)))


def sample(*arguments: Array) -> Array:
    return _path(logsumexp, draw, *arguments)


def _start(initial: Array, duration: Array) -> Array:
    return jnp.full_like(duration.T, -jnp.inf).at[0].set(initial)


def _step(reduce: Callable[..., Array], transition: Array, duration: Array, survival: Array) -> Callable:
    """One frame of the forward pass. `reduce` sums or maximises."""

    def step(visits: Array, evidence: Array) -> tuple[Array, _Frame]:
        lasting = visits + survival.T
        log_predicted = reduce(lasting, axis=0)
        log_filtered, scale = condition(log_predicted, evidence)
        ending = visits + duration.T
        evidence = evidence - finite_or_zero(scale)
        switching = (reduce(ending, axis=0) + evidence)[:, None] + transition
        visits = jnp.vstack([reduce(switching, axis=0), visits[:-1] + evidence])
        return visits, _Frame(log_predicted, log_filtered, scale, ending, lasting, switching)

    return step


def _path(reduce: Callable[..., Array], choose: Callable[[Array, Array], Array], *arguments: Array) -> Array:
    """Makes every choice that the way back could need on the way forward, then follows those that it does."""
    initial, transition, duration, survival, evidence, length, uniforms = arguments
    step = _step(reduce, transition, duration, survival)

    def forward(visits: Array, inputs: Any) -> Any:
        evidence, (for_state, for_age), last = inputs
        visits, frame = step(visits, evidence)
        states = choose(jnp.where(last, frame.log_filtered, frame.switching.T), for_state)
        ages = choose(jnp.where(last, frame.lasting, frame.ending).T, for_age)
        return visits, (frame.scale, states.astype("int32"), ages.astype("int32"))

    def backward(carry: Any, inputs: Any) -> Any:
        (state, age), (states, ages, last) = carry, inputs
        switch = last | (age == 0)
        state = jnp.where(switch, states[state], state)
        return (state, jnp.where(switch, ages[state], age - 1)), state

    last = jnp.arange(len(evidence)) == length - 1
    inputs = within(length, evidence), uniforms, last
    _, (scales, states, ages) = jax.lax.scan(forward, _start(initial, duration), inputs)
    _, path = jax.lax.scan(backward, (jnp.int32(0), jnp.int32(0)), (states, ages, last), reverse=True)
    return trim_path(path, within(length, scales).sum(), length)
