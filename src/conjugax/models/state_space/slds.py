"""The switching linear dynamical system."""

from collections.abc import Mapping
from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.needs import Needs
from conjugax.data.schema import Schema
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.base import KnownLabels
from conjugax.errors import ModelError
from conjugax.models.base import Frames, Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.state_space.base import AbstractStateSpace
from conjugax.models.state_space.dynamics import LinearDynamics
from conjugax.models.state_space.lds import LDS
from conjugax.models.state_space.recurrent import Recurrent
from conjugax.models.state_space.start import slds_start
from conjugax.models.state_space.tracking import guess_states, track
from conjugax.models.switching.names import as_transition
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.models.switching.transitions.markov import AbstractMarkov, Sticky
from conjugax.registry import register
from conjugax.runtime.settings import MAX_STATES, check_count

_STICKINESS = 10.0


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
    """

    num_states: int
    latent_dim: int
    transition: AbstractTransition | None
    recurrent: bool

    def __init__(
        self,
        num_states: int,
        latent_dim: int,
        *,
        transition: AbstractTransition | str | None = None,
        recurrent: bool = False,
    ) -> None:
        check_count("num_states", num_states, most=MAX_STATES)
        if recurrent and transition is not None:
            raise ModelError(
                "A recurrent SLDS takes its transitions from the latent; leave `transition` out."
            )
        self.num_states, self.latent_dim, self.recurrent = num_states, latent_dim, bool(recurrent)
        self.transition = None if recurrent else as_transition(transition or Sticky(_STICKINESS))
        if not isinstance(self.transition, AbstractMarkov | None):
            raise ModelError('The transition of an SLDS must be "plain", "sticky" or "sticky-hdp".')

    @property
    def dynamics(self) -> LinearDynamics:
        return LinearDynamics(self.latent_dim, self.num_states)

    @property
    def _switches(self) -> AbstractTransition:
        return self.transition or Recurrent(self.latent_dim)

    @property
    def needs(self) -> Needs:
        return Needs(standardize=True, accepts=("inputs", "noise"), num_labels=self.num_states)

    def energy(self, schema: Schema) -> Energy:
        blocks, readout = self._readout(schema)
        return Energy(
            {**blocks, **self.dynamics.blocks(schema), **self._switches.blocks(self.num_states, schema)},
            [readout, *self.dynamics.factors(), *self._switches.factors(schema), KnownLabels()],
            guess_states,
        )

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        plain = LDS(self.latent_dim).energy(data.schema)
        single = Energy(
            {**plain.globals, "latent": LatentChain(self.latent_dim, varying=True)}, plain.factors
        )
        markov = SLDS(self.num_states, self.latent_dim, transition=self.transition).energy(data.schema)
        return slds_start(self.energy(data.schema), markov, single, self.num_states, data, key)

    def parameters(self) -> Mapping[str, Parameter]:
        return {**self._switches.parameters(), **super().parameters()}

    def sizes(self) -> Mapping[str, int]:
        return {"states": self.num_states, **super().sizes()}

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {**self._switches.to_params(values, schema), **super().to_params(values, schema)}

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {**self._switches.from_params(params, schema), **super().from_params(params, schema)}

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        found = track(inferred.energy, inferred.beliefs, inferred.batch)._asdict()
        return {
            name: found[name].astype(inferred.batch.dtype) for name in ("probabilities", "mean", "covariance")
        }

    def predict(self, inferred: Inferred) -> Frames:
        return self._expected(inferred, track(inferred.energy, inferred.beliefs, inferred.batch).predicted)

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        return self._switches.begin(values), self.dynamics.begin(values, key)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> PyTree:
        state_key, latent_key = jax.random.split(key)
        return self._switches.resume(inferred, state_key), self.dynamics.resume(inferred, latent_key)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, Array]:
        (last, position), (state_key, latent_key, frame_key) = carry, jax.random.split(key, 3)
        state = jnp.where(state < 0, self._switches.step(values, last, position.latent, state_key)[1], state)
        position = self.dynamics.step(values, position, state, inputs, latent_key)
        return (state, position), self._frame(values, position.latent, inputs, frame_key), state
