"""Markov transitions that do not change with time. They differ only in their prior."""

import abc
from collections.abc import Mapping
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from conjugax.data.schema import Schema
from conjugax.energy.blocks.hdp import HierarchicalTransitions
from conjugax.energy.blocks.parameters import AbstractGlobal, Global
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.families import Dirichlet
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching.component import Blocks, Factors
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.registry import register
from conjugax.runtime.settings import check_positive


def dirichlet(concentration: np.ndarray) -> Global:
    return Global(Dirichlet((concentration - 1,)))


def last_probabilities(inferred: Inferred) -> Float[Array, "batch K"]:
    """The state probabilities in the last frame of each sequence."""
    return inferred.beliefs["states"].statistics.states[
        jnp.arange(inferred.batch.shape[0]), inferred.batch.lengths - 1
    ]


class AbstractMarkov(AbstractTransition):
    """Params: `initial` (K,) and `transition` (K, K) as [from, to]."""

    @abc.abstractmethod
    def _rows(self, num_states: int) -> AbstractGlobal:
        """The block that holds the transition matrix."""

    def matrix(self, values: Values) -> Float[Array, "K K"]:
        return values["transition"]

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        initial = dirichlet(np.full(num_states, 1 / num_states))
        return {"initial": initial, "transition": self._rows(num_states), "states": MarkovStates(num_states)}

    def factors(self, schema: Schema) -> Factors:
        return InitialState(), Transitions()

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            "initial": Parameter(("states",), "simplex"),
            "transition": Parameter(("states", "states"), "simplex"),
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {"initial": values["initial"], "transition": np.asarray(self.matrix(values))}

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {"initial": params["initial"], "transition": params["transition"]}

    def begin(self, values: Values) -> Int[Array, ""]:
        return jnp.asarray(-1)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> Int[Array, " batch"]:
        return jax.random.categorical(key, jnp.log(last_probabilities(inferred)))

    def step(self, values: Values, carry: Array, inputs: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        state = jax.random.categorical(
            key, jnp.log(jnp.where(carry < 0, values["initial"], self.matrix(values)[carry]))
        )
        return state, state

    def ahead(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> Float[Array, "batch steps K"]:
        matrix = self.matrix(inferred.values)
        last = last_probabilities(inferred).astype(matrix.dtype)
        return jax.lax.scan(lambda now, _: (now @ matrix,) * 2, last, length=inputs.shape[1])[1].swapaxes(
            0, 1
        )


@final
@register("plain-transition")
class Plain(AbstractMarkov):
    """Each row is Dirichlet, with `concentration` imaginary transitions spread evenly over it."""

    concentration: float = 1.0

    def __check_init__(self) -> None:
        check_positive("concentration", self.concentration)

    def _rows(self, num_states: int) -> AbstractGlobal:
        return dirichlet(np.full((num_states, num_states), self.concentration / num_states))


@final
@register("sticky-transition")
class Sticky(AbstractMarkov):
    """`Plain`, with `stickiness` more imaginary transitions from each state to itself.

    Stickiness is a penalty on switching that competes with the real counts, so larger data need more of it.
    """

    stickiness: float = 100.0
    concentration: float = 1.0

    def __check_init__(self) -> None:
        check_positive("stickiness", self.stickiness, or_zero=True)
        check_positive("concentration", self.concentration)

    def _rows(self, num_states: int) -> AbstractGlobal:
        return dirichlet(self.concentration / num_states + self.stickiness * np.eye(num_states))


@final
@register("sticky-hdp-transition")
class StickyHDP(AbstractMarkov):
    """`Sticky`, with the rows' imaginary transitions spread by shared, learned `state_weights` (K,).

    A state that few rows enter becomes rare in all of them. A small `top_concentration` favours few states.
    """

    stickiness: float = 100.0
    concentration: float = 5.0
    top_concentration: float = 5.0

    def __check_init__(self) -> None:
        check_positive("stickiness", self.stickiness, or_zero=True)
        check_positive("concentration", self.concentration)
        check_positive("top_concentration", self.top_concentration)

    def _rows(self, num_states: int) -> AbstractGlobal:
        settings = jnp.array([self.concentration, self.stickiness, self.top_concentration], float)
        return HierarchicalTransitions(num_states, *settings)

    def matrix(self, values: Values) -> Float[Array, "K K"]:
        return values["transition"][1]

    def parameters(self) -> Mapping[str, Parameter]:
        return {**super().parameters(), "state_weights": Parameter(("states",), "positive", 1.0)}

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {**super().to_params(values, schema), "state_weights": values["transition"][0]}

    def from_params(self, params: Params, schema: Schema) -> Values:
        weights = params["state_weights"] / params["state_weights"].sum()
        return {"initial": params["initial"], "transition": (weights, params["transition"])}
