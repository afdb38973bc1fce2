"""Markov transitions: constant ones, which differ only in their prior, and ones that the inputs steer."""

import abc
import functools
from collections.abc import Mapping
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema
from conjugax.energy.belief import Beliefs, only
from conjugax.energy.blocks.hdp import HierarchicalTransitions
from conjugax.energy.blocks.parameters import AbstractGlobal, Optimized
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.energy.terms import AbstractFactor
from conjugax.inference.loop import Values
from conjugax.models.parameters import LogitWeights, Parameter, Params
from conjugax.models.priors import (
    Blocks,
    Counts,
    Factors,
    as_counts,
    check_counts,
    counts_array,
    dirichlet_block,
    even_dirichlet_block,
    spread_counts,
)
from conjugax.models.switching.components import AbstractTransition, affine
from conjugax.registry import register
from conjugax.runtime.settings import check_positive

_LOGITS = LogitWeights("transition_weights", "transition_biases", ("states", "states"))


def _last_probabilities(inferred: Inferred) -> Float[Array, "batch K"]:
    """The state probabilities in the last frame of each sequence."""
    lengths = inferred.batch.lengths
    return inferred.beliefs["states"].statistics.states[jnp.arange(len(lengths)), lengths - 1]


class AbstractFirstOrder(AbstractTransition):
    """A transition that remembers the last state alone. `step` carries that, or −1 before the first frame."""

    @abc.abstractmethod
    def next_logits(self, values: Values, state: Int[Array, ""], inputs: Array) -> Float[Array, " K"]:
        """The log probabilities of the state that follows this one."""

    def begin(self, values: Values) -> Int[Array, ""]:
        return jnp.asarray(-1)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> Int[Array, " batch"]:
        return jax.random.categorical(key, jnp.log(_last_probabilities(inferred)))

    def step(self, values: Values, carry: Array, inputs: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        logits = jnp.where(carry < 0, jnp.log(values["initial"]), self.next_logits(values, carry, inputs))
        state = jax.random.categorical(key, logits)
        return state, state

    def forecast_states(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> Float[Array, "batch steps K"]:
        last = _last_probabilities(inferred).astype(float)
        rows = jax.vmap(functools.partial(self.next_logits, inferred.values), (0, None))

        def step(now: Array, inputs: Array) -> tuple[Array, Array]:
            matrices = jnp.exp(jax.vmap(rows, (None, 0))(jnp.arange(now.shape[1]), inputs))
            now = jnp.einsum("bi,bij->bj", now, matrices)
            return now, now

        return jax.lax.scan(step, last, inputs.swapaxes(0, 1))[1].swapaxes(0, 1)


class AbstractMarkov(AbstractFirstOrder):
    """A constant transition matrix. Params: `initial` (K,) and `transition` (K, K) as [from, to]."""

    @abc.abstractmethod
    def _counts(self, num_states: int) -> Float[np.ndarray, "K K"]:
        """The prior's imaginary transitions."""

    def _rows(self, num_states: int) -> AbstractGlobal:
        """The block that holds the transition matrix."""
        return dirichlet_block(self._counts(num_states))

    def leanings(self, num_states: int) -> Params:
        counts = self._counts(num_states)
        if not any(isinstance(setting, tuple) for setting in vars(self).values()):
            return {}
        return {"transition": counts / counts.sum(1, keepdims=True)}

    def matrix(self, values: Values) -> Float[Array, "K K"]:
        return values["transition"]

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        initial = even_dirichlet_block(num_states)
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

    def next_logits(self, values: Values, state: Array, inputs: Array) -> Array:
        return jnp.log(self.matrix(values)[state])

    def forecast_states(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> Float[Array, "batch steps K"]:
        matrix = self.matrix(inferred.values)

        def step(now: Array, _: None) -> tuple[Array, Array]:
            return now @ matrix, now @ matrix

        last = _last_probabilities(inferred).astype(matrix.dtype)
        return jax.lax.scan(step, last, length=inputs.shape[1])[1].swapaxes(0, 1)


@final
@register("plain-transition")
class Plain(AbstractMarkov):
    """A transition matrix with a Dirichlet prior on each row.

    Params: `initial` (K,) and `transition` (K, K), as [from, to].

    Args:
        concentration: the imaginary transitions that the prior spreads evenly over each row. An array gives them
            for each entry: (K, K), or (K,) for every row.
    """

    concentration: Counts = eqx.field(default=1.0, converter=as_counts)

    def __check_init__(self) -> None:
        check_counts("concentration", self.concentration)

    def _counts(self, num_states: int) -> Float[np.ndarray, "K K"]:
        return spread_counts("concentration", self.concentration, num_states, num_states)


@final
@register("sticky-transition")
class Sticky(AbstractMarkov):
    """A transition matrix whose prior favours staying in a state. Its params are those of `Plain`.

    Args:
        stickiness: the imaginary transitions from each state to itself. They compete with the real ones, so larger
            data need more. An array (K,) gives each state its own.
        concentration: as in `Plain`.
    """

    stickiness: Counts = eqx.field(default=100.0, converter=as_counts)
    concentration: Counts = eqx.field(default=1.0, converter=as_counts)

    def __check_init__(self) -> None:
        check_counts("stickiness", self.stickiness, or_zero=True)
        check_counts("concentration", self.concentration)

    def _counts(self, num_states: int) -> Float[np.ndarray, "K K"]:
        stays = np.diag(counts_array("stickiness", self.stickiness, num_states))
        return spread_counts("concentration", self.concentration, num_states, num_states) + stays


@final
@register("sticky-hdp-transition")
class StickyHDP(AbstractMarkov):
    """A sticky transition matrix in which a state that few rows enter becomes rare in all of them.

    This is the weak limit of the sticky hierarchical Dirichlet process. Params: those of `Plain`, and the learned
    `state_weights` (K,).

    Args:
        stickiness: the imaginary transitions from each state to itself. An array (K,) gives each state its own.
        concentration: the imaginary transitions in each row that are spread in proportion to `state_weights`.
        top_concentration: that of the prior on `state_weights`. A small one favours few states.
    """

    stickiness: Counts = eqx.field(default=100.0, converter=as_counts)
    concentration: float = 5.0
    top_concentration: float = 5.0

    def __check_init__(self) -> None:
        check_counts("stickiness", self.stickiness, or_zero=True)
        check_positive("concentration", self.concentration)
        check_positive("top_concentration", self.top_concentration)

    def _counts(self, num_states: int) -> Float[np.ndarray, "K K"]:
        return self.concentration / num_states + np.diag(
            counts_array("stickiness", self.stickiness, num_states)
        )

    def _rows(self, num_states: int) -> AbstractGlobal:
        stickiness = counts_array("stickiness", self.stickiness, num_states)
        settings = (
            jnp.asarray(each, float) for each in (self.concentration, stickiness, self.top_concentration)
        )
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


def log_transitions(
    weights: Float[Array, "K K U+1"], inputs: Float[Array, "*frames U"]
) -> Float[Array, "*frames K K"]:
    """The log probabilities, as [from, to], of the step into a frame that has these inputs."""
    return jax.nn.log_softmax(affine(weights, inputs))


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
@register("input-driven-transition")
class InputDriven(AbstractFirstOrder):
    """p(z[t] | z[t − 1] = i, u[t]) = softmax(transition_weights[i] u[t] + transition_biases[i]).

    Params: `initial` (K,), `transition_weights` (K, K, U) and `transition_biases` (K, K), as [from, to].

    Args:
        precision: that of the Gaussian prior on each weight and bias, for standardised inputs: a number,
            (U + 1,) with the bias last, or (K, K, U + 1).
    """

    precision: Counts = eqx.field(default=0.1, converter=as_counts)
    inputs: ClassVar = "required"

    def __check_init__(self) -> None:
        check_counts("precision", self.precision)

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        weights = np.zeros((num_states, num_states, schema.inputs + 1))
        return {
            "initial": even_dirichlet_block(num_states),
            "transition": Optimized(
                weights, jnp.asarray(counts_array("precision", self.precision, *weights.shape))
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

    def next_logits(self, values: Values, state: Array, inputs: Array) -> Array:
        return log_transitions(values["transition"][state], inputs)
