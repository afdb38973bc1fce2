"""The factorial hidden Markov model (Ghahramani and Jordan 1997)."""

from collections.abc import Mapping
from typing import ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.energy.terms import AbstractFactor
from conjugax.errors import ModelError
from conjugax.models.base import Frames, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.factorial.chain_sum import ChainSum, KnownDigit, Marginals, joint_marginals
from conjugax.models.factorial.start import factorial_start
from conjugax.models.parameters import Parameter, Params, covariance_of, precision_of
from conjugax.models.priors import Blocks, mniw_prior
from conjugax.models.switching.transitions.markov import Plain
from conjugax.registry import register
from conjugax.runtime.messages import called
from conjugax.runtime.settings import MAX_STATES, check_count

_MOST_LABELS = 2**20
_PRIOR_FRAMES = 0.03


@final
@register("factorial-hmm")
class FactorialHMM(AbstractEnergyModel):
    """Several independent Markov chains, whose contributions add up to each frame.

    y[t] = Σ_m contributions[m, z_m[t]] + N(0, covariance).

    Each chain is a block, so the work grows with their number and not with that of their joint states, and the
    likelihood is a mean-field bound. `states` gives one label a frame, whose digits in base `num_states` are the
    chains' Viterbi paths: `np.unravel_index(labels, (num_states,) * num_chains)` returns those. `labels=` and
    `sample(states=)` take the same labels. `posterior` gives `probabilities` (T, num_chains, num_states).

    Args:
        num_chains: the number of chains.
        num_states: the number of states in each chain.
    """

    num_chains: int
    num_states: int
    warns_of_unused_states: ClassVar[bool] = False

    def __check_init__(self) -> None:
        check_count("num_chains", self.num_chains, most=20)
        check_count("num_states", self.num_states, least=2, most=MAX_STATES)
        if int(self.num_states) ** int(self.num_chains) > _MOST_LABELS:
            raise ModelError(
                f"{called('num_states')} ** {called('num_chains')} is the number of labels; "
                f"keep it within {_MOST_LABELS}."
            )

    @property
    def needs(self) -> Needs:
        return Needs(standardize=True, num_labels=self.num_states**self.num_chains)

    def energy(self, schema: Schema) -> Energy:
        shape = schema.features, self.num_chains * self.num_states
        noise = _PRIOR_FRAMES * schema.local_variance
        prior = mniw_prior(
            np.zeros(shape), noise.min() * np.eye(shape[1]), np.diag(noise), np.float64(shape[0] + 2)
        )
        blocks: Blocks = {"emission": Global(prior, (np.zeros(shape), np.eye(shape[0])))}
        factors: list[AbstractFactor] = [self._sum]
        markov = Plain().blocks(self.num_states, schema)
        for chain, (states, place) in enumerate(zip(self._names("states"), self._places, strict=True)):
            blocks = {**blocks, **{f"{name}_{chain}": block for name, block in markov.items()}}
            factors += [
                InitialState(blocks=(states, f"initial_{chain}")),
                Transitions(blocks=(states, f"transition_{chain}")),
                KnownDigit(place, blocks=(states,)),
            ]
        return Energy(blocks, factors, guess=self._guess if self.num_chains > 1 else None)

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return factorial_start(self.energy(data.schema), self._names("states"), self.num_states, data, key)

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            "initial": Parameter(("chains", "levels"), "simplex"),
            "transition": Parameter(("chains", "levels", "levels"), "simplex"),
            "contributions": Parameter(("chains", "levels", "features")),
            "covariance": Parameter(("features", "features"), "covariance"),
        }

    def sizes(self) -> Mapping[str, int]:
        return {"chains": self.num_chains, "levels": self.num_states}

    def to_params(self, values: Values, schema: Schema) -> Params:
        center, scale = schema.scaling
        return {
            "initial": np.array([values[name] for name in self._names("initial")]),
            "transition": np.array([values[name] for name in self._names("transition")]),
            "contributions": center / self.num_chains + scale * self._contributions(values),
            "covariance": covariance_of(values["emission"][1], schema.scaling),
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        center, scale = schema.scaling
        contributions = (params["contributions"] - center / self.num_chains) / scale
        precision = precision_of(params["covariance"], schema.scaling)
        return {
            "emission": (contributions.reshape(-1, schema.features).T, precision),
            **dict(zip(self._names("initial"), params["initial"], strict=True)),
            **dict(zip(self._names("transition"), params["transition"], strict=True)),
        }

    def states(self, inferred: Inferred) -> Int[Array, "batch time"]:
        block = MarkovStates(self.num_states)
        paths = [block.mode(inferred.beliefs[name].natural, inferred.batch) for name in self._names("states")]
        return jnp.stack(paths, -1) @ np.array(self._places)

    def posterior(self, inferred: Inferred) -> Mapping[str, Array]:
        return {"probabilities": self._sum.probabilities(inferred.beliefs).astype(inferred.batch.dtype)}

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        filtered, _ = self._joint(inferred.energy, inferred.beliefs, inferred.batch, causal=True)
        return {"probabilities": filtered.astype(inferred.batch.dtype)}

    def predict(self, inferred: Inferred) -> Frames:
        _, predicted = self._joint(inferred.energy, inferred.beliefs, inferred.batch, causal=True)
        return jnp.tensordot(predicted, self._contributions(inferred.values))

    def reconstruct(self, inferred: Inferred) -> Frames:
        return jnp.tensordot(self._sum.probabilities(inferred.beliefs), self._contributions(inferred.values))

    def impute(self, inferred: Inferred) -> Frames:
        return self._sum.fill(inferred.beliefs, inferred.batch, self.reconstruct(inferred))

    def begin(self, values: Values, key: PRNGKeyArray) -> Float[Array, "M K"]:
        """The carry is each chain's probabilities for the coming frame."""
        return self._stacked("initial", values)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> Float[Array, "batch M K"]:
        return self._next_probabilities(inferred)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, Array]:
        state_key, noise_key = jax.random.split(key)
        chains = np.arange(self.num_chains)
        places = np.array(self._places)
        drawn = jax.random.categorical(state_key, jnp.log(carry))
        states = jnp.where(state < 0, drawn, state // places % self.num_states)
        mean = self._contributions(values)[chains, states].sum(0)
        frame = jax.random.multivariate_normal(noise_key, mean, jnp.linalg.inv(values["emission"][1]))
        return self._stacked("transition", values)[chains, states], frame, states @ places

    def forecast_moments(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> tuple[Frames, Frames]:
        transition = self._stacked("transition", inferred.values)
        parts = self._contributions(inferred.values)

        def step(now: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            means = jnp.einsum("bmk,mkd->bmd", now, parts)
            variances = jnp.einsum("bmk,bmkd->bd", now, (parts - means[:, :, None]) ** 2)
            return jnp.einsum("bmi,mij->bmj", now, transition), (means.sum(1), variances)

        means, variances = jax.lax.scan(step, self._next_probabilities(inferred), length=inputs.shape[1])[1]
        noise = jnp.diag(jnp.linalg.inv(inferred.values["emission"][1]))
        return means.swapaxes(0, 1), variances.swapaxes(0, 1) + noise

    def _next_probabilities(self, inferred: Inferred) -> Float[Array, "batch M K"]:
        lengths = inferred.batch.lengths
        last = self._sum.probabilities(inferred.beliefs)[jnp.arange(len(lengths)), lengths - 1]
        return jnp.einsum("bmi,mij->bmj", last, self._stacked("transition", inferred.values))

    def _guess(self, energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
        names = self._names("states")
        neutral = MarkovStates(self.num_states).start(batch)
        beliefs = {**beliefs, **dict.fromkeys(names, Belief(neutral))}
        marginals, _ = self._joint(energy, beliefs, batch, causal=False)
        return {
            name: neutral._replace(states=marginals[:, :, chain].astype(batch.dtype))
            for chain, name in enumerate(names)
        }

    def _joint(
        self, energy: Energy, beliefs: Beliefs, batch: Batch, causal: bool
    ) -> tuple[Marginals, Marginals]:
        logs = {name: beliefs[name].statistics[0] for name in energy.globals}
        known = [
            factor.evidence(beliefs, batch) for factor in energy.factors if isinstance(factor, KnownDigit)
        ]
        chains = self._stacked("initial", logs), self._stacked("transition", logs), jnp.stack(known, 2)
        return joint_marginals(*chains, self._sum.quadratic(beliefs, batch), batch, causal)

    @property
    def _sum(self) -> ChainSum:
        return ChainSum(("emission", *self._names("states")))

    @property
    def _places(self) -> list[int]:
        return [self.num_states**power for power in reversed(range(self.num_chains))]

    def _names(self, kind: str) -> list[str]:
        return [f"{kind}_{chain}" for chain in range(self.num_chains)]

    def _stacked(self, kind: str, values: Values) -> Array:
        return jnp.stack([values[name] for name in self._names(kind)])

    def _contributions(self, values: Values) -> Float[Array, "M K D"]:
        return values["emission"][0].T.reshape(self.num_chains, self.num_states, -1)
