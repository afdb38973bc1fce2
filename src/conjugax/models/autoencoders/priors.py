"""The three ways in which an energy model becomes a prior over the latent of an SVAE."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Scaling, Schema
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.local import Local
from conjugax.energy.energy import Energy, Guess, Inferred
from conjugax.energy.factors.base import AbstractFactor, Factor, KnownLabels
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.energy.factors.readout import Readout
from conjugax.energy.factors.recognition import LATENT, Latents
from conjugax.energy.factors.regression import Regression
from conjugax.errors import ModelError
from conjugax.families import Gaussian
from conjugax.models.autoencoders import filters, guesses
from conjugax.models.autoencoders.cycles import label_cycles
from conjugax.models.autoencoders.lifted import LatentEmission, Lifted
from conjugax.models.autoencoders.pretraining import labelled
from conjugax.models.autoencoders.prior_starts import check_lifted, start_from_codes
from conjugax.models.autoencoders.valleys import start_on_hills
from conjugax.models.base import Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.factor.base import AbstractFactorModel
from conjugax.models.parameters import Params, checked
from conjugax.models.priors import Blocks, Factors
from conjugax.models.state_space.base import AbstractStateSpace
from conjugax.models.switching.base import AbstractSwitching
from conjugax.models.switching.mixtures import GMM
from conjugax.models.switching.transitions.independent import MixingWeights
from conjugax.models.switching.transitions.visits import visit_durations

_ROUGHNESS = (
    0.1  # the variance between neighbouring latents that the hyperparameters expect, as a share of the whole
)
_READOUT = "readout", "precision"


class Start(NamedTuple):
    """Values of the global blocks, under which the standardised codes are x @ weight + bias + noise."""

    blocks: Values
    weight: np.ndarray
    bias: np.ndarray
    noise: np.ndarray
    labels: list[np.ndarray] | None = (
        None  # of each piece, if the networks must first learn to agree with them
    )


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
        return Energy(
            {LATENT: LatentChain(self.size) if pairs else latent, **rest}, [*factors, *own.priors], guess
        )

    def schema(self, input_scaling: Scaling) -> Schema:
        roughness = np.full(self.size, 1.0 if self.model.needs.independent else _ROUGHNESS)
        return Schema(Scaling.identity(self.size), input_scaling, roughness, np.ones(self.size))

    def start(self, codes: Dataset, key: PRNGKeyArray) -> Start:
        return self._as_they_are(self.model.initialize(codes, key))

    def whole(self, blocks: Values) -> Values:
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
        raise ModelError(
            f"An SVAE cannot filter or predict with this {type(self.model).__name__} as its prior."
        )

    def draw_ahead(self, inferred: Inferred, key: PRNGKeyArray) -> Latents:
        """A draw of each latent given the potentials before it."""
        raise ModelError(
            f"An SVAE cannot filter or predict with this {type(self.model).__name__} as its prior."
        )

    def _as_they_are(self, blocks: Values) -> Start:
        return Start(blocks, np.eye(self.size), np.zeros(self.size), np.zeros(self.size))


@final
class Emitting(AbstractPrior):
    """A model of real frames, such as a GMM or an HMM. The latent takes the frames' place."""

    def _parts(self, own: Energy) -> tuple[Blocks, Factors, Guess | None]:
        latent = Local(Gaussian((jnp.zeros(self.size), -jnp.eye(self.size) / 2)), flat=True)
        factors = list(map(_lifted, own.factors))
        guess = guesses.with_latent_integrated if self._gaussian(factors) else guesses.from_potentials
        return {**own.globals, **own.locals, LATENT: latent}, factors, guess

    def start(self, codes: Dataset, key: PRNGKeyArray) -> Start:
        check_lifted(self.energy(codes.schema.inputs), codes, type(self.model).__name__)
        if isinstance(self.model, GMM) and "labels" not in codes.covariates:
            blocks, labels = start_on_hills(self.model, codes, key)
            return self._as_they_are(blocks)._replace(labels=labels)
        return super().start(codes, key)

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        if not self._gaussian(inferred.energy.factors):
            return super().filter(inferred)
        assert isinstance(self.model, AbstractSwitching)
        return filters.filter_emitted(self.model, inferred)

    def draw_ahead(self, inferred: Inferred, key: PRNGKeyArray) -> Latents:
        if not self._gaussian(inferred.energy.factors):
            return super().draw_ahead(inferred, key)
        assert isinstance(self.model, AbstractSwitching)
        return filters.draw_emitted(self.model, inferred, key)

    def _gaussian(self, factors: Factors) -> bool:
        emits = any(isinstance(factor, LatentEmission) for factor in factors)
        return emits and isinstance(self.model, AbstractSwitching)


@final
class Dynamic(AbstractPrior):
    """An LDS or an SLDS. The decoder takes its readout's place."""

    def _parts(self, own: Energy) -> tuple[Blocks, Factors, Guess | None]:
        factors = [factor for factor in own.factors if not isinstance(factor, Readout)]
        return {**_without_readout(own.globals), **own.locals}, factors, own.guess

    def start(self, codes: Dataset, key: PRNGKeyArray) -> Start:
        if labels := label_cycles(codes, self.model.needs.num_labels, key):
            codes = labelled(codes, codes.pieces, labels)
        values = jax.device_get(self.model.initialize(codes, key))
        readout, precision = (values[name] for name in _READOUT)
        return Start(
            _without_readout(values), readout[:, : self.size].T, readout[:, -1], 1 / precision, labels
        )

    def whole(self, blocks: Values) -> Values:
        columns = blocks["dynamics"][0].shape[-1]
        return {**blocks, "readout": np.eye(self.size, columns), "precision": np.full(self.size, np.inf)}

    def to_params(self, blocks: Values, input_scaling: Scaling) -> Params:
        params = super().to_params(self.whole(blocks), input_scaling)
        return {name: part for name, part in params.items() if not name.startswith("readout")}

    def from_params(self, params: Params, input_scaling: Scaling) -> Values:
        unread = {"readout_weights": np.eye(self.size), "readout_variances": np.ones(self.size)}
        return _without_readout(super().from_params({**params, **unread}, input_scaling))

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        return filters.filter_dynamic(inferred)

    def draw_ahead(self, inferred: Inferred, key: PRNGKeyArray) -> Latents:
        return filters.draw_dynamic(inferred, key)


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
        return {**own.globals, **own.locals}, own.factors, own.guess or guesses.from_potentials

    def start(self, codes: Dataset, key: PRNGKeyArray) -> Start:
        if type(self.model).initialize is not AbstractEnergyModel.initialize:
            return super().start(codes, key)
        return self._as_they_are(start_from_codes(self.energy(codes.schema.inputs), codes, key))


def as_prior(model: AbstractEnergyModel, size: int) -> AbstractPrior:
    if isinstance(model, AbstractStateSpace):
        return Dynamic(model, size)
    if isinstance(model, AbstractFactorModel):
        raise ModelError(f"As a prior, {type(model).__name__} is one Gaussian; use a VAE.")
    if isinstance(model, AbstractSwitching):
        return Emitting(model, size)
    schema = dataclasses.replace(
        Schema.unscaled(size), input_scaling=Scaling.identity(int("inputs" in model.needs.requires))
    )
    return (Explicit if LATENT in model.energy(schema).locals else Emitting)(model, size)


def _lifted(factor: AbstractFactor) -> AbstractFactor:
    structural = isinstance(factor, InitialState | Transitions | MixingWeights | KnownLabels)
    if structural or (
        isinstance(factor, Factor) and factor.function is visit_durations
    ):  # these read no frames
        return factor
    plain = isinstance(factor, Regression) and factor == Regression()
    return LatentEmission() if plain else Lifted(factor)


def _without_readout(blocks: Values) -> Values:
    return {name: part for name, part in blocks.items() if name not in _READOUT}
