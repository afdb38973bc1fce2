"""Markov transitions that the inputs steer."""

from collections.abc import Mapping
from typing import ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from conjugax.data.schema import Schema
from conjugax.energy.blocks.parameters import Optimized
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.gates import GatedTransitions, log_transitions
from conjugax.energy.factors.markov import InitialState
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching.component import Blocks, Factors
from conjugax.models.switching.logits import Affine
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.models.switching.transitions.markov import dirichlet, last_probabilities
from conjugax.registry import register
from conjugax.runtime.settings import check_positive

_LOGITS = Affine("transition_weights", "transition_biases", ("states", "states"))


@final
@register("input-driven-transition")
class InputDriven(AbstractTransition):
    """p(z[t] | z[t − 1] = i, u[t]) = softmax(transition_weights[i] u[t] + transition_biases[i]).

    Params: `initial` (K,), `transition_weights` (K, K, U) and `transition_biases` (K, K), as [from, to].

    Args:
        precision: that of the Gaussian prior on each weight and bias, for standardised inputs.
    """

    precision: float = 0.1
    inputs: ClassVar = "required"

    def __check_init__(self) -> None:
        check_positive("precision", self.precision)

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        return {
            "initial": dirichlet(np.full(num_states, 1 / num_states)),
            "transition": Optimized(
                np.zeros((num_states, num_states, schema.inputs + 1)), jnp.asarray(self.precision, float)
            ),
            "states": MarkovStates(num_states, varying=True),
        }

    def factors(self, schema: Schema) -> Factors:
        return InitialState(), GatedTransitions()

    def parameters(self) -> Mapping[str, Parameter]:
        return {"initial": Parameter(("states",), "simplex"), **_LOGITS.parameters()}

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {"initial": values["initial"], **_LOGITS.to_params(values["transition"], schema.input_scaling)}

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {"initial": params["initial"], "transition": _LOGITS.from_params(params, schema.input_scaling)}

    def begin(self, values: Values) -> Int[Array, ""]:
        return jnp.asarray(-1)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> Int[Array, " batch"]:
        return jax.random.categorical(key, jnp.log(last_probabilities(inferred)))

    def step(self, values: Values, carry: Array, inputs: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        onward = log_transitions(values["transition"][carry], inputs)
        state = jax.random.categorical(key, jnp.where(carry < 0, jnp.log(values["initial"]), onward))
        return state, state

    def ahead(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> Float[Array, "batch steps K"]:
        def step(now: Array, inputs: Array) -> tuple[Array, Array]:
            now = jnp.einsum(
                "bi,bij->bj", now, jnp.exp(log_transitions(inferred.values["transition"], inputs))
            )
            return now, now

        last = last_probabilities(inferred).astype(float)
        return jax.lax.scan(step, last, inputs.swapaxes(0, 1))[1].swapaxes(0, 1)
