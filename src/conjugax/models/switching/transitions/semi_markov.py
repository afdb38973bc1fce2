"""Transitions in which each visit draws how long it lasts, and is followed by one to another state."""

from collections.abc import Mapping
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.schema import Schema
from conjugax.energy.blocks.durations import Durations, duration_law
from conjugax.energy.blocks.semi_markov import SemiMarkovStates, further_frames, other_states, visit_durations
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.base import Factor
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.errors import ModelError
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching.component import Blocks, Factors
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.models.switching.transitions.markov import dirichlet
from conjugax.runtime.settings import check_count

Visit = tuple[Array, Array]  # the state, and the frames for which it will go on


@final
class SemiMarkov(AbstractTransition):
    """Params: `initial`, `duration_means` and `duration_deviations` (K,), and `transition`, with a zero diagonal."""

    duration_cap: int

    def __check_init__(self) -> None:
        check_count("duration_cap", self.duration_cap, most=100_000)

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        return {
            "initial": dirichlet(np.full(num_states, 1 / num_states)),
            "transition": dirichlet(np.full((num_states, num_states - 1), 1 / (num_states - 1))),
            "durations": Durations(num_states, self.duration_cap),
            "states": SemiMarkovStates(num_states, self.duration_cap),
        }

    def factors(self, schema: Schema) -> Factors:
        return InitialState(), Transitions(), Factor(function=visit_durations, blocks=("states", "durations"))

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            "initial": Parameter(("states",), "simplex"),
            "transition": Parameter(("states", "states"), "simplex"),
            "duration_means": Parameter(("states",), "positive"),
            "duration_deviations": Parameter(("states",), "positive"),
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        means, ratios = np.exp(values["durations"]).T
        transition = np.zeros((len(means), len(means)))
        transition[other_states(len(means))] = values["transition"]
        return {
            "initial": values["initial"],
            "transition": transition,
            "duration_means": means,
            "duration_deviations": means * ratios,
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        means, transition = params["duration_means"], params["transition"]
        if np.diag(transition).any():
            raise ModelError(
                "The parameter 'transition' must have a zero diagonal: 'duration_means' says how long a state lasts."
            )
        return {
            "initial": params["initial"],
            "transition": transition[other_states(len(means))],
            "durations": np.log([means, params["duration_deviations"] / means]).T,
        }

    def from_markov(self, values: Values) -> Values:
        """The values that make this chain a given Markov one, whose durations are geometric."""
        matrix = np.asarray(values["transition"])
        changes = matrix[other_states(len(matrix))]
        leaving = changes.sum(1, keepdims=True)
        durations = np.hstack([-np.log(-np.log1p(-leaving)), np.zeros_like(leaving)])
        return {**values, "transition": changes / leaving, "durations": durations}

    def begin(self, values: Values) -> Visit:
        return jnp.asarray(-1), jnp.asarray(0)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> Visit:
        return _block(inferred).last_visit(inferred.beliefs["states"].natural, inferred.batch, key)

    def step(self, values: Values, carry: Visit, inputs: Array, key: PRNGKeyArray) -> tuple[Visit, Array]:
        (state, left), (state_key, duration_key, tail_key) = carry, jax.random.split(key, 3)
        size, law = len(values["initial"]), duration_law(values["durations"], self.duration_cap)
        matrix = jnp.zeros((size, size)).at[other_states(size)].set(values["transition"])
        coming = jax.random.categorical(
            state_key, jnp.log(jnp.where(state < 0, values["initial"], matrix[state]))
        )
        frames = jax.random.choice(
            duration_key,
            self.duration_cap + 1,
            p=jnp.exp(jnp.where(state < 0, law.first, law.durations))[coming],
        )
        frames += (frames == self.duration_cap) * further_frames(law.tail[coming], tail_key)
        state = jnp.where(left > 0, state, coming)
        return (state, jnp.where(left > 0, left - 1, frames)), state

    def ahead(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> Float[Array, "batch steps K"]:
        return _block(inferred).ahead(inferred.beliefs["states"].natural, inferred.batch, inputs.shape[1])


def _block(inferred: Inferred) -> SemiMarkovStates:
    block = inferred.energy.locals["states"]
    assert isinstance(block, SemiMarkovStates)
    return block
