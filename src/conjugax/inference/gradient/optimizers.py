"""The optimisers that a method can name."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from conjugax.nets.layers import Dense
from conjugax.nets.network import AbstractWeights

UNSAVED = "optax"  # what a model file records for an optimiser of the user's own
_WARM_UP = 30


def adam(rate: float, decay: float, iterations: int, rates: PyTree) -> optax.GradientTransformation:
    """Adam with a short warm-up and cosine decay to 1%. The matrices have decoupled weight decay."""
    warm_up = min(_WARM_UP, iterations // 10)
    schedule = optax.warmup_cosine_decay_schedule(rate / (warm_up + 1), rate, warm_up, iterations, rate / 100)
    return optax.chain(
        optax.scale_by_adam(b2=0.99),
        optax.add_decayed_weights(decay, lambda weights: jax.tree.map(lambda w: w.ndim > 1, weights)),
        _restrained(),
        optax.stateless(lambda steps, _: jax.tree.map(optax.tree.scale, rates, steps)),
        optax.scale_by_learning_rate(schedule),
    )


class _Restraint(NamedTuple):
    restraint: Float[Array, ""]


def _restrained() -> optax.GradientTransformation:
    """Further decay of whole networks' matrices, and not of single layers. A trainer may raise it from zero."""

    def is_network(part: Any) -> bool:
        return isinstance(part, AbstractWeights) and not isinstance(part, Dense)

    def update(steps: PyTree, state: _Restraint, weights: PyTree) -> tuple[PyTree, _Restraint]:
        def decayed(step: Array, weight: Array) -> Array:
            return step + state.restraint * weight if weight.ndim > 1 else step

        def of_part(step: PyTree, part: PyTree) -> PyTree:
            return jax.tree.map(decayed, step, part) if is_network(part) else step

        return jax.tree.map(of_part, steps, weights, is_leaf=is_network), state

    return optax.GradientTransformation(lambda _: _Restraint(jnp.zeros((), jnp.float32)), update)


def rmsprop(rate: float, decay: float, iterations: int, rates: PyTree) -> optax.GradientTransformation:
    """Graves's (2013) centred RMSprop with momentum, as Gan et al. (2015) used it: one constant rate for all.

    Optax's differs in two ways. Here the running means start at the first gradient, and leave out the decay.
    """

    def init(weights: PyTree) -> tuple:
        return jnp.array(False), *(optax.tree.zeros_like(weights) for _ in range(2))

    def update(gradient: PyTree, state: tuple, weights: PyTree) -> tuple[PyTree, tuple]:
        started, mean, square = state
        share = jnp.where(started, 0.05, 1).astype(optax.tree.dtype(gradient, "lowest"))
        mean = jax.tree.map(lambda g, m: m + share * (g - m), gradient, mean)
        square = jax.tree.map(lambda g, s: s + share * (g**2 - s), gradient, square)
        steps = jax.tree.map(
            lambda g, w, m, s: (g + decay * w) / jnp.sqrt(jnp.maximum(s - m**2, 0) + 1e-4),
            *(gradient, weights, mean, square),
        )
        return steps, (jnp.array(True), mean, square)

    return optax.chain(optax.GradientTransformation(init, update), optax.scale(-rate), optax.trace(0.9))


NAMED: Mapping[str, Callable[..., optax.GradientTransformation]] = {"adam": adam, "rmsprop": rmsprop}
