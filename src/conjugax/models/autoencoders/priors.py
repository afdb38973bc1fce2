"""The three ways in which an energy model becomes a prior over the latent of an SVAE."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Scaling, Schema
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.local import Local
from conjugax.energy.blocks.states import AbstractStates, Causal
from conjugax.energy.energy import Energy, Guess, Inferred
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.energy.factors.readout import Potentials, Readout
from conjugax.energy.factors.recognition import LATENT, Latents, recognition_of, unseen
from conjugax.energy.factors.regression import Regression
from conjugax.energy.terms import AbstractFactor, Factor, KnownLabels
from conjugax.errors import ModelError
from conjugax.families import Gaussian
from conjugax.inference.conjugate.em import run_em
from conjugax.inference.conjugate.sweep import State, Statistics, estimates, points
from conjugax.inference.loop import run
from conjugax.models.autoencoders.lifted import (
    LatentEmission,
    Lifted,
    check_lifted,
    guess_from_potentials,
    guess_with_latent_integrated,
)
from conjugax.models.autoencoders.linear_start import Readout as Linear
from conjugax.models.autoencoders.movements import find_movements
from conjugax.models.base import Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.factor.base import AbstractFactorModel
from conjugax.models.init.arrays import kmeans
from conjugax.models.init.guesses import (
    by_piece,
    default_values,
    filled_frames,
    known_labels,
    latent_dataset,
    numpy_rng,
    stack_frames,
    state_from_guess,
)
from conjugax.models.parameters import Params, checked
from conjugax.models.priors import Blocks, Factors
from conjugax.models.state_space.base import AbstractStateSpace
from conjugax.models.state_space.lds import LDS
from conjugax.models.state_space.start import rough_lds_start
from conjugax.models.state_space.switching_filter import filter_batch
from conjugax.models.switching.base import AbstractSwitching
from conjugax.models.switching.transitions.independent import MixingWeights
from conjugax.models.switching.transitions.visits import visit_durations
from conjugax.runtime.linalg import cholesky

# The variance between neighbouring latents that the hyperparameters expect, as a share of the whole.
_ROUGHNESS = 0.1
_READOUT = "readout", "precision"


class AbstractPrior(eqx.Module):
    """A model whose frames, as its `step` draws them, are latents of about unit variance."""

    model: AbstractEnergyModel
    size: int

    @abc.abstractmethod
    def _parts(self, own: Energy) -> tuple[Blocks, Factors, Guess | None]:
        """From the model's own energy to those of one with the block `latent`."""

    def energy(self, inputs: int, pairs: bool = False) -> Energy:
        """The energy, with the latent first among the local blocks. With `pairs` it takes potentials on two frames."""
        own = self.model.energy(self.schema(Scaling.identity(inputs)))
        blocks, factors, guess = self._parts(own)
        latent = blocks[LATENT]
        if pairs and not isinstance(latent, LatentChain):
            raise ModelError(
                'inference="pairs" needs a prior whose latent is a chain, such as an LDS or an SLDS.'
            )
        rest = {name: blocks[name] for name in own.order if name in blocks and name != LATENT}
        if pairs:
            latent = LatentChain(self.size)
        return Energy({LATENT: latent, **rest}, [*factors, *own.priors], guess)

    def schema(self, input_scaling: Scaling) -> Schema:
        roughness = np.full(self.size, 1.0 if self.model.needs.independent else _ROUGHNESS)
        return Schema(Scaling.identity(self.size), input_scaling, roughness, np.ones(self.size))

    def fit(
        self, sample: Dataset, codes: np.ndarray, key: PRNGKeyArray, labels: np.ndarray | None = None
    ) -> tuple[Values, Linear]:
        """The global blocks that suit codes of the sample's frames, and how the latent gives those codes.

        Args:
            sample: the frames, of which only the lengths and the covariates count.
            codes: for each frame, at most `size` numbers of about unit variance.
            key: for the search.
            labels: each frame's state, or −1, in place of a search.
        """
        shown = codes.shape[1]
        spare = numpy_rng(key).standard_normal((len(codes), self.size - shown))
        latents = latent_dataset(sample, by_piece(sample, np.hstack([codes, spare])), self.model.needs)
        blocks = self._fit_to(latents, key) if labels is None else _from_labels(self.model, latents, labels)
        center, scale = latents.schema.scaling
        return blocks, Linear(
            np.diag(scale)[:, :shown], center[:shown], np.zeros(shown), stack_frames(latents)
        )

    def _fit_to(self, latents: Dataset, key: PRNGKeyArray) -> Values:
        return _default_fit(self.model, latents, key, {})

    def model_values(self, blocks: Values) -> Values:
        """The values as the model's own methods take them."""
        return blocks

    def to_params(self, blocks: Values, input_scaling: Scaling) -> Params:
        return self.model.to_params(blocks, self.schema(input_scaling))

    def from_params(self, params: Params, input_scaling: Scaling) -> Values:
        schema = self.schema(input_scaling)
        if (declared := self.model.parameters()) is not None:
            own = {name: params[name] for name in declared if name in params}
            params, _ = checked(declared, own, {**schema.sizes, **self.model.sizes()})
        return self.model.from_params(params, schema)

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        """Like `posterior`, given the potentials up to each frame."""
        raise self._cannot_filter()

    def draw_predicted(self, inferred: Inferred, key: PRNGKeyArray) -> Latents:
        """A draw of each latent given the potentials before it."""
        raise self._cannot_filter()

    def _cannot_filter(self) -> ModelError:
        return ModelError(
            f"An SVAE cannot filter or predict with this {type(self.model).__name__} as its prior."
        )


@final
class Emitting(AbstractPrior):
    """A model of real frames, such as a GMM or an HMM. The latent takes the frames' place."""

    def _parts(self, own: Energy) -> tuple[Blocks, Factors, Guess | None]:
        latent = Local(Gaussian((jnp.zeros(self.size), -jnp.eye(self.size) / 2)), flat=True)
        factors = list(map(_lifted, own.factors))
        guess = guess_with_latent_integrated if self._gaussian(factors) else guess_from_potentials
        return {**own.globals, **own.locals, LATENT: latent}, factors, guess

    def _fit_to(self, latents: Dataset, key: PRNGKeyArray) -> Values:
        check_lifted(self.energy(latents.schema.inputs), latents, type(self.model).__name__)
        return super()._fit_to(latents, key)

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        potentials, states = self._filter_states(inferred)
        mean, covariance = LatentEmission().mixed(inferred.beliefs, potentials, states.filtered)
        return {"probabilities": states.filtered, "mean": mean, "covariance": covariance}

    def draw_predicted(self, inferred: Inferred, key: PRNGKeyArray) -> Latents:
        _, states = self._filter_states(inferred)
        state_key, latent_key = jax.random.split(key)
        drawn = jax.random.categorical(state_key, jnp.log(states.predicted))

        def draw(state: Array, key: PRNGKeyArray) -> Array:
            assert isinstance(self.model, AbstractSwitching)
            return self.model.parts.emission.sample(inferred.values, state, jnp.ones(1), key)

        return jax.vmap(jax.vmap(draw))(drawn, jax.random.split(latent_key, drawn.shape))

    def _filter_states(self, inferred: Inferred) -> tuple[Potentials, Causal]:
        """The encoder's potentials, and the exact filter of the states given those."""
        if not self._gaussian(inferred.energy.factors):
            raise self._cannot_filter()
        assert isinstance(self.model, AbstractSwitching)
        potentials = recognition_of(inferred.energy).potentials(inferred.beliefs, inferred.batch)
        evidence = LatentEmission().integrated(inferred.beliefs, potentials)
        return potentials, self.model.filter_states(inferred, evidence.astype(inferred.batch.dtype))

    def _gaussian(self, factors: Factors) -> bool:
        emits = any(isinstance(factor, LatentEmission) for factor in factors)
        return emits and isinstance(self.model, AbstractSwitching)


@final
class Dynamic(AbstractPrior):
    """An LDS or an SLDS. The decoder takes its readout's place."""

    def _parts(self, own: Energy) -> tuple[Blocks, Factors, Guess | None]:
        factors = [factor for factor in own.factors if not isinstance(factor, Readout)]
        return {**_without_readout(own.globals), **own.locals}, factors, own.guess

    def fit(
        self, sample: Dataset, codes: np.ndarray, key: PRNGKeyArray, labels: np.ndarray | None = None
    ) -> tuple[Values, Linear]:
        """The codes are the model's own frames, so the latent can also hold what they do not show, such as speed."""
        data = latent_dataset(sample, by_piece(sample, codes), self.model.needs)
        known = known_labels(data)
        if known is None and self.model.needs.num_labels > 1:
            known = find_movements(data, codes, self.model.needs.num_labels, numpy_rng(key))
        if isinstance(self.model, LDS):  # the networks will move the latent, so a rough fit is enough
            values, found = _rough_lds(self.size, data, key)
        elif known is not None and known.min() >= 0:
            values, found = _rough_lds(self.size, data.without("labels"), key)
            energy = self.model.energy(data.schema)
            values = default_values(energy) | {"precision": values["precision"]}
            state = state_from_guess(energy, data, {"states": known}, values=values, inferred=found)
            values = estimates(energy, state.beliefs)
        else:
            values = self.model.initialize(data, key)
            found = _statistics(self.model.energy(data.schema), values, data)
        blocks, (weights, bias, variances, latents) = self._parted(values, found, data)
        center, scale = data.schema.scaling
        return blocks, Linear(weights * scale, center + scale * bias, variances * scale**2, latents)

    def fit_to_frames(self, sample: Dataset, observations: str, key: PRNGKeyArray) -> tuple[Values, Linear]:
        """The model's own fit with its linear readout, which like the decoder takes no inputs."""
        model = dataclasses.replace(self.model, observations=observations)  # type: ignore[call-arg]
        schema = sample.schema
        fixed = {"readout_input_weights": np.zeros((schema.features, schema.inputs))} if schema.inputs else {}
        values = _default_fit(model, sample, key, fixed)
        return self._parted(values, _statistics(model.energy(schema), values, sample), sample)

    def _parted(self, values: Values, found: Sequence[Statistics], data: Dataset) -> tuple[Values, Linear]:
        """The dynamics, and the readout."""
        values = jax.device_get(values)
        latents = np.concatenate(data.unpad(statistics[LATENT].mean for statistics in found))
        readout = values["readout"]
        variances = 1 / values["precision"] if "precision" in values else None
        return _without_readout(values), Linear(readout[:, : self.size].T, readout[:, -1], variances, latents)

    def model_values(self, blocks: Values) -> Values:
        columns = blocks["dynamics"][0].shape[-1]
        return {**blocks, "readout": np.eye(self.size, columns), "precision": np.full(self.size, np.inf)}

    def to_params(self, blocks: Values, input_scaling: Scaling) -> Params:
        params = super().to_params(self.model_values(blocks), input_scaling)
        return {name: part for name, part in params.items() if not name.startswith("readout")}

    def from_params(self, params: Params, input_scaling: Scaling) -> Values:
        unread = {"readout_weights": np.eye(self.size), "readout_variances": np.ones(self.size)}
        return _without_readout(super().from_params({**params, **unread}, input_scaling))

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        filtered = filter_batch(inferred.energy, inferred.beliefs, inferred.batch)
        states = {"probabilities": filtered.probabilities} if "states" in inferred.beliefs else {}
        return {**states, "mean": filtered.mean, "covariance": filtered.covariance}

    def draw_predicted(self, inferred: Inferred, key: PRNGKeyArray) -> Latents:
        filtered = filter_batch(inferred.energy, inferred.beliefs, inferred.batch)
        noise = jax.random.normal(key, filtered.predicted.shape)
        return filtered.predicted + jnp.matvec(cholesky(filtered.predicted_covariance), noise)


@final
class Explicit(AbstractPrior):
    """A user's energy that has a Gaussian block `latent`. To its factors, every frame is missing."""

    def _parts(self, own: Energy) -> tuple[Blocks, Factors, Guess | None]:
        block = own.locals[LATENT]
        gaussian = isinstance(block, Local) and isinstance(block.prior, Gaussian)
        shape = block.prior.natural[0].shape if isinstance(block, Local) and gaussian else None
        if (self.size,) != ((block.size,) if isinstance(block, LatentChain) else shape):
            raise ModelError(
                f"The prior's block 'latent' must be a LatentChain, or a Local of one Gaussian, of size {self.size}."
            )
        return {**own.globals, **own.locals}, own.factors, own.guess or guess_from_potentials

    def _fit_to(self, latents: Dataset, key: PRNGKeyArray) -> Values:
        if type(self.model).initialize is not AbstractEnergyModel.initialize:
            return self.model.initialize(latents, key)
        return _start_from_codes(self.energy(latents.schema.inputs), latents, key)


def as_prior(model: AbstractEnergyModel, size: int) -> AbstractPrior:
    if isinstance(model, AbstractStateSpace):
        return Dynamic(model, size)
    if isinstance(model, AbstractFactorModel):
        raise ModelError(f"As a prior, {type(model).__name__} is one Gaussian; use a VAE.")
    if isinstance(model, AbstractSwitching):
        return Emitting(model, size)
    schema = Schema.unscaled(size, 1 if "inputs" in model.needs.requires else 0)
    return (Explicit if LATENT in model.energy(schema).locals else Emitting)(model, size)


def _default_fit(model: AbstractEnergyModel, data: Dataset, key: PRNGKeyArray, fixed: Params) -> Values:
    """What `fit` would find, with these params held."""
    start = model.initialize(data, key)
    if fixed:
        start = model.start_with(start, fixed, data, search=False)
    method = model.default_method.planned(model, data)
    return jax.device_get(run(model.trainer(method, data, None, key, None, fixed), start).values)


def _rough_lds(size: int, data: Dataset, key: PRNGKeyArray) -> tuple[Values, Sequence[Statistics]]:
    """The values of one LDS whose latent has about unit variance, and the statistics of each of its steps."""
    plain = LDS(size).energy(data.schema)
    energy = Energy({**plain.globals, LATENT: LatentChain(size)}, plain.factors)
    values = rough_lds_start(energy, data, key)
    return values, _statistics(energy, values, data)


def _statistics(energy: Energy, values: Values, data: Dataset) -> Sequence[Statistics]:
    """Of the local blocks, for each batch."""
    found = run_em(energy, State(points(energy, values)), data, 1).state.locals
    assert found is not None
    return found


def _from_labels(model: AbstractEnergyModel, latents: Dataset, labels: np.ndarray) -> Values:
    """A mixture with a component for each label. Any other stays empty, or it would gather the points between them."""
    energy = model.energy(latents.schema)
    values = jax.device_get(estimates(energy, state_from_guess(energy, latents, {"states": labels}).beliefs))
    if "proportions" in values:
        shares = values["proportions"] * np.isin(np.arange(model.needs.num_labels), labels)
        values["proportions"] = shares / shares.sum()
    return values


def _start_from_codes(energy: Energy, codes: Dataset, key: PRNGKeyArray) -> Values:
    """The global blocks that best explain the codes as the latent, with any states from k-means on them."""
    rng = numpy_rng(key)
    latents = filled_frames(codes)
    guesses = {
        name: kmeans(latents, block.num_states, rng)
        for name, block in energy.locals.items()
        if isinstance(block, AbstractStates)
    }
    batches = [unseen(batch, codes.schema.features) for batch in codes]
    state = state_from_guess(energy, codes, {**guesses, LATENT: latents}, batches=batches)
    return estimates(energy, state.beliefs)


def _lifted(factor: AbstractFactor) -> AbstractFactor:
    of_states_alone = isinstance(factor, InitialState | Transitions | MixingWeights | KnownLabels)
    if of_states_alone or (isinstance(factor, Factor) and factor.function is visit_durations):
        return factor
    plain = isinstance(factor, Regression) and factor == Regression()
    return LatentEmission() if plain else Lifted(factor)


def _without_readout(blocks: Values) -> Values:
    return {name: part for name, part in blocks.items() if name not in _READOUT}
