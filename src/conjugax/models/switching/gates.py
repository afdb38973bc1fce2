"""Factors in which the inputs choose the state or explain the frame.

Their parameters are not conjugate, so they are `Optimized`.
"""

from collections.abc import Callable, Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs, only
from conjugax.energy.factors.base import AbstractEvidence, AbstractFactor


def affine(weights: Float[Array, "*outputs U+1"], inputs: Float[Array, "*frames U"]) -> Float[Array, "..."]:
    """W (u, 1) for every frame, (*frames, *outputs)."""
    return jnp.inner(inputs, weights[..., :-1]) + weights[..., -1]


def log_gate(layers: Sequence[Array], inputs: Float[Array, "*frames U"]) -> Float[Array, "*frames K"]:
    """The log probabilities that a network gives the states. Its hidden units are tanh."""
    for weights in layers[:-1]:
        inputs = jnp.tanh(affine(weights, inputs))
    return jax.nn.log_softmax(affine(layers[-1], inputs))


def log_transitions(
    weights: Float[Array, "K K U+1"], inputs: Float[Array, "*frames U"]
) -> Float[Array, "*frames K K"]:
    """The log probabilities, as [from, to], of the step into a frame that has these inputs."""
    return jax.nn.log_softmax(affine(weights, inputs))


@final
class Gate(AbstractEvidence):
    """log p(state | inputs). The blocks are the states and the layers of `log_gate`."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "gate"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        assert batch.inputs is not None
        return log_gate(beliefs[self.blocks[1]].statistics, batch.inputs).astype(batch.dtype)


@final
class GatedTransitions(AbstractFactor):
    """Σ_t log p(state t | state t − 1, inputs t). The blocks are a varying state chain and the weights."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "transition"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        terms = self._potentials(beliefs, batch) * beliefs[self.blocks[0]].statistics.transitions
        return jnp.pad(terms.sum((-2, -1)), ((0, 0), (1, 0)))  # a step belongs to its end

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        if name != self.blocks[0]:
            return super().message(name, beliefs, batch)
        return only(beliefs[name].statistics, transitions=self._potentials(beliefs, batch))

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        return jnp.zeros(batch.shape[0])

    def _potentials(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch steps K K"]:
        assert batch.inputs is not None
        return log_transitions(beliefs[self.blocks[1]].statistics, batch.inputs[:, 1:])


@final
class GeneralizedLinear(AbstractEvidence):
    """Independent cells, each with natural parameters W[state, d] (u, 1). The blocks are the states and W.

    Args:
        log_prob: of cells (..., 1, D), given their natural parameters (..., K, D) or (..., K, D, C).
    """

    log_prob: Callable[[Array, Array], Array]
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        assert batch.inputs is not None
        natural = affine(beliefs[self.blocks[1]].statistics, batch.inputs)
        cells = self.log_prob(batch.values[:, :, None].astype(natural.dtype), natural)
        return jnp.where(batch.observed[:, :, None], cells, 0).sum(-1).astype(batch.dtype)
