"""The discrete chain's recursions in JAX, in log space: the reference, and the path for accelerators.

Each query filters forward, then walks back through p(x[t] | x[t+1], frames up to t). That is a
probability, so the backward pass can neither overflow nor lose anything that matters. The spans are those of
Särkkä and García-Fernández (2021): K × K tables, which take K³ work to join where a step takes K².
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from conjugax.chains.discrete.logspace import condition, draw, logsumexp, peak, rescale, softmax
from conjugax.chains.discrete.results import (
    DiscreteFilter,
    DiscreteMoments,
    hold,
    trim_filter,
    trim_moments,
    trim_path,
)
from conjugax.chains.recursion import Recursion, choose_form
from conjugax.chains.steps import within


@dataclass(frozen=True)
class Recursions:
    """The five queries, run in one of `recursion.FORMS` or as "auto" chooses."""

    form: str

    def log_normalizer(self, initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
        return self._forward(logsumexp, initial, transition, evidence, length)[2]

    def filter(self, initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteFilter:
        log_filtered, log_predicted, total = self._forward(logsumexp, initial, transition, evidence, length)
        return trim_filter(log_filtered, softmax(log_predicted), total, length)

    def moments(self, initial: Array, transition: Array, evidence: Array, length: Array) -> DiscreteMoments:
        log_filtered, _, total = self._forward(logsumexp, initial, transition, evidence, length)
        fixed = transition.ndim == 2
        zeros = jnp.zeros(transition.shape[-2:], transition.dtype)

        def origins(transition: Array, frame: Any) -> Array:
            return softmax(frame[0][:, None] + transition, axis=0)

        def step(carry: Any, transition: Array, frame: Any) -> Any:
            later, counts, lost = carry
            pairs = origins(transition, frame) * later
            marginal = rescale(pairs.sum(1))
            # Kahan's summation: a plain float32 count stops growing long before the sequence ends.
            addend = jnp.where(frame[1], pairs, 0) + lost
            updated = counts + addend
            return (marginal, updated, addend - (updated - counts)), (marginal, None if fixed else pairs)

        def join(later: Array, earlier: Array) -> Array:
            return rescale(jnp.matmul(earlier, later, precision="highest"), axis=0)

        def cross(carry: Any, span: Array) -> Any:  # Each stretch keeps counts of its own.
            return join(carry[0], span), zeros, zeros

        last = softmax(log_filtered[-1])
        frames = (log_filtered[:-1], jnp.arange(1, len(evidence)) < length)
        (_, counts, _), (marginals, pairs) = self._run(
            (step, origins, join, cross), (last, zeros, zeros), transition, frames, length, reverse=True
        )
        return trim_moments(jnp.vstack([marginals, last]), counts.sum(0) if fixed else pairs, total, length)

    def mode(self, initial: Array, transition: Array, evidence: Array, length: Array) -> Array:
        scores, _, total = self._forward(jnp.max, initial, transition, evidence, length)
        unused = jnp.zeros(len(evidence))
        path = self._backtrack(lambda x, _: jnp.argmax(x, -1), scores, transition, unused, length)
        return trim_path(path, total, length)

    def sample(
        self, initial: Array, transition: Array, evidence: Array, length: Array, uniforms: Array
    ) -> Array:
        log_filtered, _, total = self._forward(logsumexp, initial, transition, evidence, length)
        return trim_path(self._backtrack(draw, log_filtered, transition, uniforms, length), total, length)

    def _forward(
        self, reduce: Callable[..., Array], initial: Array, transition: Array, evidence: Array, length: Array
    ) -> tuple[Array, Array, Array]:
        """Messages after and before each frame's evidence, and their total log scale. `reduce` sums or maximises."""

        def step(log_filtered: Array, transition: Array, evidence: Array) -> Any:
            log_predicted = reduce(log_filtered[:, None] + transition, axis=0)
            log_filtered, scale = condition(log_predicted, evidence)
            return log_filtered, (log_filtered, log_predicted, scale)

        def span(transition: Array, evidence: Array) -> Array:
            return transition + (evidence - peak(evidence))

        def join(earlier: Array, later: Array) -> Array:
            product = reduce(earlier[..., None] + later, axis=-2)
            return product - peak(product)

        def cross(log_filtered: Array, span: Array) -> Array:
            return condition(join(log_filtered, span), jnp.zeros_like(log_filtered))[0]

        evidence = within(length, evidence)
        first, scale = condition(initial, evidence[0])
        _, (log_filtered, log_predicted, scales) = self._run(
            (step, span, join, cross), first, transition, evidence[1:], length, reverse=False
        )
        total = within(length, jnp.append(scale, scales)).sum()
        return jnp.vstack([first, log_filtered]), jnp.vstack([initial, log_predicted]), total

    def _backtrack(
        self,
        choose: Callable[[Array, Array], Array],
        messages: Array,
        transition: Array,
        uniforms: Array,
        length: Array,
    ) -> Array:
        """Chooses the last state, then each earlier one given its successor."""

        def step(later: Array, transition: Array, frame: Any) -> Any:
            state = choose(frame[0] + transition[:, later], frame[1])
            return state, state

        def choices(transition: Array, frame: Any) -> Array:
            return choose(frame[0] + transition.T, frame[1])

        def follow(later: Array, choices: Array) -> Array:
            return choices[later]

        last = choose(messages[-1], uniforms[length - 1])
        frames = (messages[:-1], uniforms[:-1])
        _, path = self._run((step, choices, follow, follow), last, transition, frames, length, reverse=True)
        return jnp.append(path, last)

    def _run(
        self, parts: tuple, first: Any, transition: Array, frames: Any, length: Array, reverse: bool
    ) -> Any:
        """Runs over the T − 1 steps between frames. The step and the span of `parts` take (transition, frame)."""
        step, span, join, cross = parts
        fixed = transition.ndim == 2
        steps = len(jax.tree.leaves(frames)[0])

        def unpack(own: Array, live: Array, frame: Any) -> tuple[Array, Any]:
            return hold(transition if fixed else own, live), frame

        recursion = Recursion(
            lambda carry, x: step(carry, *unpack(*x)), lambda x: span(*unpack(*x)), join, cross
        )
        inputs = None if fixed else transition, jnp.arange(1, steps + 1) < length, frames
        return recursion.run(choose_form(self.form, steps, transition.shape[-1]), first, inputs, reverse)
