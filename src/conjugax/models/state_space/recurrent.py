"""The transition of a recurrent switching LDS."""

from collections.abc import Mapping
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from conjugax.data.schema import Schema
from conjugax.energy.blocks.parameters import Optimized
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.markov import InitialState
from conjugax.energy.factors.recurrence import Gate, Recurrence
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching.component import Blocks, Factors
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.models.switching.transitions.markov import dirichlet, last_probabilities

_RARE = -4.0  # the log odds of a switch, to start from


@final
class Recurrent(AbstractTransition):
    """The next state depends on the state and on the block `latent`, which `step` takes as its `inputs`."""

    latent_dim: int

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        parts = np.zeros((num_states, num_states, self.latent_dim)), _RARE * (1 - np.eye(num_states))
        return {
            "initial": dirichlet(np.full(num_states, 1 / num_states)),
            "gate": Optimized(Gate(*map(jnp.asarray, parts))),
            "states": MarkovStates(num_states, varying=True),
        }

    def factors(self, schema: Schema) -> Factors:
        return InitialState(), Recurrence()

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            "initial": Parameter(("states",), "simplex"),
            "switch_weights": Parameter(("states", "states", "latent")),
            "switch_biases": Parameter(("states", "states")),
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        weights, biases = values["gate"]
        return {"initial": values["initial"], "switch_weights": weights, "switch_biases": biases}

    def from_params(self, params: Params, schema: Schema) -> Values:
        gate = Gate(*(jnp.asarray(params[name]) for name in ("switch_weights", "switch_biases")))
        return {"initial": params["initial"], "gate": gate}

    def begin(self, values: Values) -> Int[Array, ""]:
        return jnp.asarray(-1)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> Int[Array, " batch"]:
        return jax.random.categorical(key, jnp.log(last_probabilities(inferred)))

    def step(self, values: Values, carry: Array, inputs: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        logits = jnp.where(
            carry < 0, jnp.log(values["initial"]), values["gate"].log_transitions(inputs)[carry]
        )
        state = jax.random.categorical(key, logits)
        return state, state
