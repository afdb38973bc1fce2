"""What HMMs and mixtures share: a transition composed with an emission, either of which may be given by name."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.chains.discrete.logspace import logsumexp
from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.blocks.states import Causal
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.terms import KnownLabels
from conjugax.errors import ModelError
from conjugax.inference.conjugate.sweep import points
from conjugax.models.base import Frames, Streaming, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.holding import best_start
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching import emissions, transitions
from conjugax.models.switching.components import AbstractEmission, AbstractTransition, Probabilities
from conjugax.models.switching.emissions.informed import AbstractInformed
from conjugax.models.switching.mixture_start import mixture_start
from conjugax.models.switching.stages import order_of_stages, staged_starts
from conjugax.models.switching.start import switching_start
from conjugax.models.switching.transitions.markov import AbstractFirstOrder
from conjugax.runtime.messages import called
from conjugax.runtime.settings import MAX_STATES, check_choice, check_count

_TRANSITIONS: Mapping[str, Callable[[], AbstractTransition]] = {
    "plain": transitions.Plain,
    "sticky": transitions.Sticky,
    "sticky-hdp": transitions.StickyHDP,
    "input-driven": transitions.InputDriven,
}
_EMISSIONS: Mapping[str, Callable[[], AbstractEmission]] = {
    "gaussian": emissions.Gaussian,
    "diagonal": lambda: emissions.Gaussian("diagonal"),
    "tied": lambda: emissions.Gaussian("tied"),
    "spherical": lambda: emissions.Gaussian("spherical"),
    "student-t": emissions.StudentT,
    "autoregressive": emissions.Autoregressive,
    "linear": emissions.LinearRegression,
    "bernoulli": emissions.Bernoulli,
    "categorical": emissions.Categorical,
    "multinomial": emissions.Multinomial,
    "poisson": emissions.Poisson,
    "negative-binomial": emissions.NegativeBinomial,
    "gamma": emissions.Gamma,
    "von-mises": emissions.VonMises,
    "gaussian-mixture": emissions.GaussianMixture,
    "logistic": emissions.LogisticRegression,
    "categorical-regression": emissions.CategoricalRegression,
    "poisson-regression": emissions.PoissonRegression,
}
# An instance, a name, or the argument of `Columns`.
Emission = AbstractEmission | str | Mapping[str, AbstractEmission | str] | Sequence[AbstractEmission | str]


class Parts(NamedTuple):
    transition: AbstractTransition
    emission: AbstractEmission


class AbstractSwitching(AbstractEnergyModel):
    """A model in which a discrete state picks how each frame is emitted."""

    num_states: eqx.AbstractVar[int]
    states_overlap: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def parts(self) -> Parts: ...

    def __check_init__(self) -> None:
        transition, emission = self.parts
        check_count("num_states", self.num_states, most=MAX_STATES)
        if emission.design.lags and transition.independent:
            raise ModelError(
                f"The rows of a {type(self).__name__} have no order, so its emission cannot have lags."
            )
        if shared := transition.parameters().keys() & emission.parameters().keys():
            raise ModelError(
                f"The transition and the emission both have a param {min(shared)!r}; rename one."
            )

    @property
    def needs(self) -> Needs:
        transition, emission = self.parts
        uses = {transition.inputs, emission.inputs}
        return Needs(
            emission.supports,
            standardize=True,
            independent=transition.independent,
            accepts=("inputs",) if "optional" in uses else (),
            requires=("inputs",) if "required" in uses else (),
            num_labels=self.num_states,
            categories=emission.sizes().get("categories"),
            columns=emission.columns,
            num_columns=emission.sizes().get("features"),
        )

    @property
    def reach(self) -> int:
        return self.parts.emission.design.lags

    def energy(self, schema: Schema) -> Energy:
        transition, emission = self.parts
        # The states come last, so that the bound needs no entropy for them.
        blocks = {**emission.blocks(self.num_states, schema), **transition.blocks(self.num_states, schema)}
        return Energy(blocks, [*emission.factors(schema), *transition.factors(schema), KnownLabels()])

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        lags = self.parts.emission.design.lags
        longest = max(data.sequences.lengths)
        if lags >= longest:
            raise ModelError(
                f"{called('lags')} is {lags}, but the longest sequence has only {longest} frames. Use fewer."
            )
        return self._start(data, key)

    def random_start(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return self._start(data, key, at_random=True)

    def _start(self, data: Dataset, key: PRNGKeyArray, at_random: bool = False) -> Values:
        transition, emission = self.parts
        if isinstance(emission, emissions.GaussianMixture):
            return mixture_start(self.energy, emission, self.num_states, data, key, at_random)
        if isinstance(emission, AbstractInformed) and emission.prior:  # the search has states to spare
            emission = dataclasses.replace(emission, prior=(), prior_frames=1.0)
        stickiness = 0.0
        if isinstance(transition, transitions.Sticky | transitions.StickyHDP):
            stickiness = float(np.mean(transition.stickiness))
        return switching_start(self.energy, emission, self.num_states, data, key, at_random, stickiness)

    def start_with(self, values: Values, given: Params, data: Dataset, search: bool) -> Values:
        values = super().start_with(values, given, data, search)
        order = order_of_stages(given["transition"]) if search and "transition" in given else None
        if order is None or "labels" in data.covariates:
            return values
        free = self.energy(dataclasses.replace(data.schema, gaps=False))
        staged = staged_starts(free, self.parts.emission, order, data)
        return best_start(self.energy_holding(data.schema, given), data, [values, *staged])

    def parameters(self) -> Mapping[str, Parameter]:
        transition, emission = self.parts
        return {**transition.parameters(), **emission.parameters()}

    def leanings(self) -> Params:
        return {name: part for own in self.parts for name, part in own.leanings(self.num_states).items()}

    def sizes(self) -> Mapping[str, int]:
        transition, emission = self.parts
        return {"states": self.num_states, **transition.sizes(), **emission.sizes()}

    def schema_of(self, sizes: Mapping[str, int]) -> Schema:
        return dataclasses.replace(super().schema_of(sizes), columns=self.parts.emission.columns)

    def to_params(self, values: Values, schema: Schema) -> Params:
        transition, emission = self.parts
        return {**transition.to_params(values, schema), **emission.to_params(values, schema)}

    def from_params(self, params: Params, schema: Schema) -> Values:
        transition, emission = self.parts
        return {**transition.from_params(params, schema), **emission.from_params(params, schema)}

    def filter_states(self, inferred: Inferred, evidence: Probabilities) -> Causal:
        """The states' filtered and predicted probabilities, under this `evidence` and any known labels."""
        known = KnownLabels().evidence(inferred.beliefs, inferred.batch)
        return self.parts.transition.filter(inferred, evidence + known)

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        evidence = self.parts.emission.causal_evidence(inferred)
        return {"probabilities": self.filter_states(inferred, evidence).filtered}

    def streaming(self, values: Values, schema: Schema) -> Streaming:
        transition, emission = self.parts
        if not isinstance(transition, AbstractFirstOrder):
            raise ModelError(f"A stream needs a Markov chain of states, which {type(self).__name__} lacks.")
        beliefs = points(self.energy(schema), values)
        log_rows = jax.vmap(functools.partial(transition.next_logits, values), (0, None))

        def step(carry: PyTree, frame: Batch) -> tuple[PyTree, Mapping[str, Array]]:
            log_filtered, started, memory = carry
            inputs = jnp.zeros(0) if frame.inputs is None else frame.inputs[0, 0]
            pairs = log_filtered[:, None] + log_rows(jnp.arange(self.num_states), inputs)
            log_predicted = jnp.where(started, logsumexp(pairs, axis=0), log_filtered)
            memory, evidence = emission.next_evidence(beliefs, memory, frame)
            log_filtered = jax.nn.log_softmax(log_predicted + evidence)
            return (log_filtered, jnp.array(True), memory), {"probabilities": jnp.exp(log_filtered)}

        first = jnp.log(values["initial"]).astype(float), jnp.array(False), emission.before_evidence(values)
        return Streaming(first, step)

    def predict(self, inferred: Inferred) -> Frames:
        emission = self.parts.emission
        states = self.filter_states(inferred, emission.causal_evidence(inferred))
        return emission.predict(inferred, states.predicted)

    def reconstruct(self, inferred: Inferred) -> Frames:
        return self.parts.emission.reconstruct(inferred)

    def impute(self, inferred: Inferred) -> Frames:
        return self.parts.emission.impute(inferred)

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        transition, emission = self.parts
        return transition.begin(values), emission.begin(values)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> PyTree:
        transition, emission = self.parts
        state_key, frame_key = jax.random.split(key)
        return transition.resume(inferred, state_key), emission.resume(inferred, frame_key)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, Array]:
        transition, emission = self.parts
        state_key, frame_key = jax.random.split(key)
        states, drawn = transition.step(values, carry[0], inputs, state_key)
        state = jnp.where(state < 0, drawn, state)
        frames, frame = emission.step(values, carry[1], state, inputs, frame_key)
        return (states, frames), frame, state

    def forecast_moments(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> tuple[Frames, Frames] | None:
        transition, emission = self.parts
        if emission.design.lags or (probabilities := transition.forecast_states(inferred, inputs)) is None:
            return None

        @functools.partial(jnp.vectorize, signature="(k),(u)->(d),(d)")
        def mixture(probabilities: Array, inputs: Array) -> tuple[Array, Array]:
            return emission.mixed(inferred.values, emission.design.of_frame(inputs), probabilities)

        return mixture(probabilities, inputs)


def as_transition(transition: AbstractTransition | str) -> AbstractTransition:
    if isinstance(transition, AbstractTransition):
        return transition
    check_choice("transition, unless it is an instance from conjugax.transitions,", transition, _TRANSITIONS)
    return _TRANSITIONS[transition]()


def as_emission(emission: Emission) -> AbstractEmission:
    if isinstance(emission, Mapping | list | tuple):
        return emissions.Columns(emission)
    if isinstance(emission, AbstractEmission):
        return emission
    check_choice("emission, unless it is an instance from conjugax.emissions,", emission, _EMISSIONS)
    return _EMISSIONS[str(emission)]()
