"""Back-propagation through drawn bits, with the weighting of Gregor, Danihelka, Mnih, Blundell and Wierstra (2014)."""

from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.inference.gradient.score_function import AbstractScoreFunction, Drawing
from conjugax.inference.gradient.stochastic import Scalar, Values
from conjugax.registry import register


@final
@register("straight-through")
class StraightThrough(AbstractScoreFunction):
    """One path for each sequence, in which every unit learns from the bound's slope in that unit.

    A score function gives all units one signal, so this is far less noisy. It is biased where the bound is not
    quadratic in a unit, and it leaves out how a draw moves the recognition network's later draws in its own layer.
    """

    def surrogate(
        self, model: Drawing, values: Values, helpers: None, memory: None, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, None]]:
        bound = model.paths(values, batch, key, 1, _relax).bound(batch)
        return bound, (bound, None)


def _relax(bits: Array, logits: Array) -> tuple[Array, Array]:
    """d E f(h) / d logit = p (1 − p) (f(1) − f(0)), and by the trapezoid rule that is E[f′(h) |h − p| / 2].

    The direct gradient of log q has mean zero, so it is stopped.
    """
    fixed = jax.lax.stop_gradient(logits)
    return bits + jnp.abs(bits - jax.nn.sigmoid(fixed)) / 2 * (logits - fixed), fixed
