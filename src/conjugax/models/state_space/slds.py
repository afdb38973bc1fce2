"""The switching linear dynamical system, and the transitions of its recurrent form, which depend on the latent."""

from collections.abc import Mapping
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.parameters import Optimized
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.markov import InitialState
from conjugax.energy.terms import AbstractFactor, KnownLabels
from conjugax.errors import ModelError
from conjugax.inference.loop import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.priors import Blocks, Factors, even_dirichlet_block
from conjugax.models.state_space.base import AbstractStateSpace, LinearDynamics
from conjugax.models.state_space.count_start import count_slds_start
from conjugax.models.state_space.lds import LDS
from conjugax.models.state_space.readouts import Observations
from conjugax.models.state_space.start import slds_start
from conjugax.models.state_space.switching_filter import filter_batch, guess_states
from conjugax.models.switching.base import as_transition
from conjugax.models.switching.components import AbstractTransition
from conjugax.models.switching.transitions.markov import AbstractFirstOrder, AbstractMarkov, Sticky
from conjugax.registry import register
from conjugax.runtime.settings import MAX_STATES, check_count

_STICKINESS = 10.0

_RARE = -4.0  # the log odds of a switch, to start from


@final
@register("slds")
class SLDS(AbstractStateSpace):
    """An `LDS` in which a Markov chain of states picks A, B, b and Q for each step; the readout is shared.

    The exact posterior has K^T parts, so the states and the latent are taken as independent chains (structured
    mean field), and the likelihood is a bound. `states` gives the most probable path of that chain of states;
    state t is the one that moved the latent from t − 1 to t.

    Args:
        num_states: the most that a fit may use.
        latent_dim: the size of the continuous latent.
        transition: one of `conjugax.transitions`, or "plain", "sticky" or "sticky-hdp"; by default `Sticky(10)`.
        recurrent: let the chance of each switch depend on the latent, in place of a `transition`.
        observations: "real" for Gaussian noise, "count" for Poisson or "binary" for Bernoulli.
    """

    num_states: int
    latent_dim: int
    transition: AbstractTransition | None
    recurrent: bool
    observations: Observations

    def __init__(
        self,
        num_states: int,
        latent_dim: int,
        *,
        transition: AbstractTransition | str | None = None,
        recurrent: bool = False,
        observations: Observations = "real",
    ) -> None:
        check_count("num_states", num_states, most=MAX_STATES)
        if recurrent and transition is not None:
            raise ModelError(
                "A recurrent SLDS takes its transitions from the latent; leave `transition` out."
            )
        self.num_states = num_states
        self.latent_dim = latent_dim
        self.recurrent = bool(recurrent)
        self.observations = observations
        self.transition = None if recurrent else as_transition(transition or Sticky(_STICKINESS))
        if not isinstance(self.transition, AbstractMarkov | None):
            raise ModelError('The transition of an SLDS must be "plain", "sticky" or "sticky-hdp".')

    @property
    def dynamics(self) -> LinearDynamics:
        return LinearDynamics(self.latent_dim, self.num_states)

    @property
    def _transition(self) -> AbstractTransition:
        return self.transition or Recurrent(self.latent_dim)

    def energy(self, schema: Schema) -> Energy:
        blocks, readout = self.readout.parts(schema)
        return Energy(
            {**blocks, **self.dynamics.blocks(schema), **self._transition.blocks(self.num_states, schema)},
            [readout, *self.dynamics.factors(), *self._transition.factors(schema), KnownLabels()],
            guess_states,
        )

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        markov = SLDS(self.num_states, self.latent_dim, transition=self.transition)
        if self.observations != "real":
            lds = LDS(self.latent_dim, observations=self.observations)
            return count_slds_start(self.energy(data.schema), markov, lds, data, key)
        plain = LDS(self.latent_dim).energy(data.schema)
        latent = LatentChain(self.latent_dim, varying=True)
        single = Energy({**plain.globals, "latent": latent}, plain.factors)
        energies = self.energy(data.schema), markov.energy(data.schema), single
        return slds_start(*energies, self.num_states, data, key)

    def parameters(self) -> Mapping[str, Parameter]:
        return {**self._transition.parameters(), **super().parameters()}

    def leanings(self) -> Params:
        return self._transition.leanings(self.num_states)

    def sizes(self) -> Mapping[str, int]:
        return {"states": self.num_states, **super().sizes()}

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {**self._transition.to_params(values, schema), **super().to_params(values, schema)}

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {**self._transition.from_params(params, schema), **super().from_params(params, schema)}

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        filtered = filter_batch(inferred.energy, inferred.beliefs, inferred.batch)
        names = "probabilities", "mean", "covariance"
        return {name: getattr(filtered, name).astype(inferred.batch.dtype) for name in names}

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        return self._transition.begin(values), self.dynamics.begin(values, key)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> PyTree:
        state_key, latent_key = jax.random.split(key)
        return self._transition.resume(inferred, state_key), self.dynamics.resume(inferred, latent_key)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, Array]:
        last_state, moving = carry
        state_key, latent_key, frame_key = jax.random.split(key, 3)
        _, drawn = self._transition.step(values, last_state, moving.latent, state_key)
        state = jnp.where(state < 0, drawn, state)
        moving = self.dynamics.step(values, moving, state, inputs, latent_key)
        return (state, moving), self.readout.draw(values, moving.latent, inputs, frame_key), state


@final
class Recurrent(AbstractFirstOrder):
    """The next state depends on the state and on the block `latent`, which `step` takes as its `inputs`."""

    latent_dim: int

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        weights = jnp.asarray(np.zeros((num_states, num_states, self.latent_dim)))
        biases = jnp.asarray(_RARE * (1 - np.eye(num_states)))
        return {
            "initial": even_dirichlet_block(num_states),
            "gate": Optimized(StickBreaking(weights, biases)),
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
        gate = StickBreaking(*(jnp.asarray(params[name]) for name in ("switch_weights", "switch_biases")))
        return {"initial": params["initial"], "gate": gate}

    def next_logits(self, values: Values, state: Array, inputs: Array) -> Array:
        return values["gate"].log_transitions(inputs)[state]


class StickBreaking(NamedTuple):
    """w and b of transitions that depend on a latent x, as [from, to]. The diagonals have no effect.

    From state j, every other state k in turn takes over with probability σ(ψ[j, k]), where ψ = w[j, k]'x + b[j, k].
    If none does, j stays. This is stick breaking (Linderman et al. 2017) with staying last, so each state is kept
    within a polytope of latents, and the order of the states matters only where two would take over at once.
    """

    weights: Float[Array, "K K M"]
    biases: Float[Array, "K K"]

    def log_transitions(
        self, mean: Float[Array, "*batch M"], second: Float[Array, "*batch M M"] | None = None
    ) -> Float[Array, "*batch K K"]:
        """log p(next state | state, x) at x = `mean` or, given E[xx'] too, a lower bound on its expectation.

        The bound is Jaakkola and Jordan's at its best point: E[log σ(±ψ)] ≥ ±E[ψ]/2 − log 2cosh(√E[ψ²]/2).
        """
        slopes = jnp.einsum("...i,jki->...jk", mean, self.weights)
        size = logits = slopes + self.biases
        if second is not None:
            products = self.weights[..., :, None] * self.weights[..., None, :]
            square = jnp.einsum("...mn,jkmn->...jk", second, products) + self.biases * (slopes + logits)
            # The root has no slope at zero.
            size = jnp.sqrt(jnp.maximum(square, 0) + jnp.finfo(square.dtype).eps)
        shared = jnp.logaddexp(size / 2, -size / 2)
        others = ~np.eye(len(self.biases), dtype=bool)
        takes = logits / 2 - shared
        passes = jnp.where(others, -logits / 2 - shared, 0)
        switches = takes + passes @ np.triu(others).astype(passes.dtype)
        return jnp.where(others, switches, passes.sum(-1, keepdims=True))


@final
class Recurrence(AbstractFactor):
    """Σ_t log p(state[t + 1] | state[t], x[t]).

    The blocks are varying `MarkovStates`, the latent and a `StickBreaking`.

    Its bound is a maximum over quadratics in x, so it is convex in the latent's statistics, and the message is
    a Gaussian potential with which the bound cannot fall.
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "latent", "gate"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        states, latent, gate = (beliefs[name].statistics for name in self.blocks)
        terms = states.transitions * gate.log_transitions(latent.mean[:, :-1], latent.second[:, :-1])
        return jnp.pad(terms.sum((-2, -1)), ((0, 0), (1, 0)))  # a step belongs to its end

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        return jnp.zeros(batch.shape[0]) if name == self.blocks[0] else super().offset(name, beliefs, batch)
