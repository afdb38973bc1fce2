"""The factors that make states a Markov chain."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs, only, weigh
from conjugax.energy.terms import AbstractFactor

_WINDOW_OPENING = -30.0  # in place of log 0; the window's first frames only give context


@final
class InitialState(AbstractFactor):
    """log p(first state).

    Args:
        blocks: the names of a chain of states and of a Dirichlet block, (K,).
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "initial"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        states, (log_initial,) = (beliefs[name].statistics for name in self.blocks)
        return weigh(log_initial, states.initial).sum(-1)

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        states, (log_initial,) = (beliefs[name].statistics for name in self.blocks)
        if name == self.blocks[0]:
            if batch.windowed:  # a window may open in a state that no sequence opens in
                log_initial = jnp.where(jnp.isneginf(log_initial), _WINDOW_OPENING, log_initial)
            return only(states, initial=log_initial)
        return (batch.weights[:, 0] @ states.initial,)

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        return jnp.zeros(batch.shape[0])


@final
class Transitions(AbstractFactor):
    """Σ_t log p(state t + 1 | state t).

    Under mean field the potentials are E[log π], whose rows sum to less than one; they are not renormalised.

    Args:
        blocks: the names of a chain of states and of a block with a Dirichlet for each row, (K, K).
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "transition"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        states, (log_transition,) = (beliefs[name].statistics for name in self.blocks)
        terms = weigh(log_transition, states.transitions).sum((-2, -1))
        return terms if terms.ndim == 1 else jnp.pad(terms, ((0, 0), (1, 0)))  # a step belongs to its end

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        states, (log_transition,) = (beliefs[name].statistics for name in self.blocks)
        if name == self.blocks[0]:
            return only(states, transitions=log_transition)
        weights = batch.weights[:, 0] if states.transitions.ndim == 3 else batch.weights[:, 1:]
        return (jnp.tensordot(weights, states.transitions, weights.ndim),)

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, " batch"]:
        return jnp.zeros(batch.shape[0])
