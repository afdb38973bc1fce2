"""An autoencoder whose prior is an energy. The engine answers its queries, from the encoder's potentials."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.parameters import Fixed
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.quadratic import delayed
from conjugax.energy.factors.recognition import LATENT, Latents, PerFrame, Recognition, latent_message, unseen
from conjugax.errors import ModelError
from conjugax.inference.gradient.stochastic import Recipe, Scalar
from conjugax.inference.svae import structured
from conjugax.inference.svae.refinement import Refined, imitation, refine
from conjugax.models.autoencoders import starts
from conjugax.models.autoencoders.base import Encoding
from conjugax.models.autoencoders.encoder import Inference, build_encoder
from conjugax.models.autoencoders.lifted import message_without_latent
from conjugax.models.autoencoders.linear_start import Networks, Sample
from conjugax.models.autoencoders.priors import AbstractPrior
from conjugax.models.autoencoders.residual import AbstractResidual
from conjugax.models.base import Frames, Values
from conjugax.models.init.generic import states_of
from conjugax.models.parameters import Params
from conjugax.models.priors import Blocks
from conjugax.nets.layers import Dense
from conjugax.runtime.settings import check_count

PRETRAINING = 1000
REFINEMENTS = 12
_TRAINING_REFINEMENTS = 3
_REFINED_UPDATES = 1000
_SWEEPS = 20  # of mean field in a query
_TOLERANCE = 1e-5
_GIBBS_SWEEPS = 3
_VALIDATION_SAMPLES = 4


class AbstractStructured(AbstractResidual):
    """Its `encoder` gives a `Recognition`, and its `Encoding.posterior` is the surrogate model's `Inferred`."""

    inference: eqx.AbstractVar[str]
    pretraining: eqx.AbstractVar[int]
    refinements: eqx.AbstractVar[int]

    def __check_init__(self) -> None:
        check_count("pretraining", self.pretraining, least=0)
        check_count("refinements", self.refinements, least=0)

    @property
    @abc.abstractmethod
    def _potentials(self) -> Inference:
        """What the encoder's potentials depend on."""

    @abc.abstractmethod
    def prior_values(self, blocks: Values, schema: Schema) -> Values:
        """The model's values, other than its networks, that have these global blocks."""

    @property
    @abc.abstractmethod
    def _prior(self) -> AbstractPrior: ...

    @abc.abstractmethod
    def prior_energy(self, values: Values) -> Energy:
        """The prior, with the latent first among its local blocks."""

    @abc.abstractmethod
    def blocks(self, values: Values) -> Values:
        """The values of that energy's global blocks."""

    # Values

    def build(self, schema: Schema, key: PRNGKeyArray) -> Values:
        """The networks alone."""
        link = Dense(jnp.eye(self.latent_dim, dtype=jnp.float32), jnp.zeros(self.latent_dim, jnp.float32))
        return self._joined(Networks(*self.networks(schema, key), link), schema, key)

    def linear_start(self, sample: Sample, key: PRNGKeyArray) -> Values:
        blank = self.networks(sample.data.schema, key)
        return self.assembled(*starts.linear(self._prior, blank, sample, key), sample.data.schema, key)

    def curved_start(self, sample: Sample, key: PRNGKeyArray) -> Values | None:
        blank = self.networks(sample.data.schema, key)
        found = starts.curved(self._prior, blank, sample, self.pretraining, key) if self.pretraining else None
        return found and self.assembled(*found, sample.data.schema, key)

    def assembled(self, blocks: Values, networks: Networks, schema: Schema, key: PRNGKeyArray) -> Values:
        """The values with these global blocks and these networks."""
        return {**self.prior_values(jax.device_put(blocks), schema), **self._joined(networks, schema, key)}

    def _joined(self, networks: Networks, schema: Schema, key: PRNGKeyArray) -> Values:
        reader, decoder, link = networks
        # A picture has so many cells that its likelihood is nearly Gaussian in the latent, and is slow to decode.
        refinements = 0 if schema.image else self.refinements
        encoder = build_encoder(reader, link, self._potentials, refinements, key)
        return {"encoder": encoder, "decoder": dataclasses.replace(decoder, link=link)}

    def upgraded(self, params: Params) -> tuple[Self, Params]:
        """The first release refined nothing, and its FLDS had no links."""
        if "decoder.gain" in params:
            return self, params
        link = {
            "weight": np.eye(self.latent_dim, dtype=np.float32),
            "bias": np.zeros(self.latent_dim, np.float32),
        }
        links = {f"{owner}.link.{name}": link[name] for owner in ("encoder", "decoder") for name in link}
        return dataclasses.replace(self, refinements=0), super().upgraded({**links, **params})[1]

    def recipe(self, data: Dataset) -> Recipe:
        """An update that refines its potentials is several times slower, so there are fewer."""
        recipe = super().recipe(data)
        refines = self.refinements and not (
            self.observations == "real" or data.independent or data.schema.image
        )
        return recipe._replace(iterations=_REFINED_UPDATES) if refines else recipe

    # Inference

    def refinements_in_training(self, values: Values) -> int:
        """An encoder of single frames can be exact for real values, but not for a sequence of counts or bits."""
        exact = self.observations == "real" or self.needs.independent
        return 0 if exact else min(values["encoder"].refinements, _TRAINING_REFINEMENTS)

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        inexact = batch.gaps.partial or self.refinements_in_training(values)
        return self._infer(values, batch, key, samples, values["encoder"].refinements if inexact else 0)[0]

    def infer_closely(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        return self._infer(values, batch, key, samples, values["encoder"].refinements)[0]

    def _infer(
        self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int, refinements: int
    ) -> tuple[Encoding, Refined | None]:
        prior = self.prior_energy(values)
        beliefs = prior.points(self.blocks(values))
        potentials = values["encoder"](batch)
        refined = None
        if refinements:
            given = jax.lax.stop_gradient((beliefs, potentials, values["decoder"]))
            refined = refine(prior, *given, batch, refinements, self.needs.independent)
            potentials = refined.potentials
        inferred = structured.with_potentials(prior, potentials).infer(
            beliefs,
            unseen(batch, self.latent_dim),
            refined and refined.statistics,
            _SWEEPS,
            tolerance=_TOLERANCE,
        )
        return Encoding(values, batch, inferred, inferred.bound, key, samples), refined

    def objective(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
        encoding, refined = self._infer(values, batch, key, 1, self.refinements_in_training(values))
        bound = self.estimate_bound(encoding, key)
        if refined is None:
            return bound
        lesson = imitation(values["encoder"](batch), refined, batch)
        return bound + (lesson - jax.lax.stop_gradient(lesson))

    def validation_score(self, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
        encoding = self.infer(values, batch, key, _VALIDATION_SAMPLES)
        return encoding.average(lambda key: self.estimate_bound(encoding, key))

    def estimate_bound(self, encoding: Encoding, key: PRNGKeyArray) -> Scalar:
        decoder = encoding.values["decoder"]
        return structured.bound(
            encoding.posterior, lambda x: decoder.log_prob(x, encoding.batch), structured.one_draw(key)
        )

    def draw(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        energy, _, batch, _ = encoding.posterior
        return energy.locals[LATENT].sample(latent_message(encoding.posterior), batch, key).value

    def draw_with_log_ratio(self, encoding: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        """The other local blocks are summed out given x: exactly if there is one, and by their bound otherwise."""
        energy, beliefs, batch, _ = encoding.posterior
        message = latent_message(encoding.posterior)
        drawn = energy.locals[LATENT].sample(message, batch, key)
        # The block's own prior, if it has one, is in both p and q.
        products = (eta * t for eta, t in zip(message, drawn.statistics, strict=True))
        log_q = sum(part.sum(range(drawn.log_normalizer.ndim, part.ndim)) for part in products)
        log_q -= drawn.log_normalizer

        blocks: Blocks = {**energy.globals, **energy.locals, LATENT: Fixed(None)}
        factors = [factor for factor in energy.factors if not isinstance(factor, Recognition)]
        clamped = Energy({name: blocks[name] for name in energy.order}, factors)
        given = {**beliefs, LATENT: Belief(drawn.statistics)}
        local = {name: beliefs[name].statistics for name in clamped.locals}
        if not clamped.exact:
            local = clamped.infer(given, batch, local).statistics

        def total(weights: PerFrame) -> Array:
            weighted = dataclasses.replace(batch, weights=weights)
            return clamped.sweep(given, weighted, local, None)[1] - weighted.total(log_q)

        # The engine gives a weighted sum of terms, whose gradient in the weights is the terms.
        return drawn.value, jax.grad(total)(batch.mask.astype(float))

    def draw_in_gaps(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        """A draw whose states, where frames are missing, are one of the ways that the gap could have gone.

        Mean field settles on one way, and becomes sure of it. Here the states are drawn given the frames that were
        seen alone, and then a few sweeps of Gibbs sampling fit them and the latent to each other.
        """
        energy, beliefs, batch, _ = encoding.posterior
        seen = encoding.batch.observed.any(-1)
        if isinstance(energy.locals[LATENT], LatentChain):  # a state is judged by the step that it made
            seen &= ~delayed(~seen, 1)
        start = encoding.posterior.statistics
        gibbs_key, *keys = jax.random.split(key, 1 + len(energy.locals))
        for (name, block), own_key in zip(energy.locals.items(), keys, strict=True):
            if isinstance(block, AbstractStates):
                natural = beliefs[name].natural
                blind = message_without_latent(name, energy, beliefs, batch)
                natural = natural._replace(states=jnp.where(seen[..., None], natural.states, blind.states))
                start[name] = block.sample(natural, batch, own_key).statistics
        return energy.infer(beliefs, batch, start, _GIBBS_SWEEPS, gibbs_key).beliefs[LATENT].value

    def impute(self, inferred: Encoding) -> Frames:
        """Where q is one Gaussian, each draw is paired with its mirror image, so a linear decoder adds no noise.

        A single draw is one of the `completions`, and must keep its noise.
        """
        if inferred.samples == 1 or not (inferred.posterior.energy.exact and self.refinements):
            return super().impute(inferred)
        mean = inferred.posterior.beliefs[LATENT].statistics[0]

        def decoded(key: PRNGKeyArray) -> Frames:
            x = self.draw(inferred, key)
            return inferred.values["decoder"].mean(jnp.stack([x, 2 * mean - x])).mean(0)

        return inferred.average(decoded)

    def draw_predicted(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        return self._prior.draw_predicted(self._causal(encoding), key)

    def states(self, inferred: Encoding) -> Int[Array, "batch time"]:
        if not states_of(inferred.posterior.energy):
            return super().states(inferred)
        return self._prior.model.states(inferred.posterior)

    def block_states(self, inferred: Encoding, name: str) -> Int[Array, "batch time ..."]:
        return self._prior.model.block_states(inferred.posterior, name)

    def block_posterior(self, inferred: Encoding, name: str) -> Mapping[str, Array]:
        return self._prior.model.block_posterior(inferred.posterior, name)

    def posterior(self, inferred: Encoding) -> Mapping[str, Array]:
        energy, beliefs, batch, _ = inferred.posterior
        return {
            **self._prior.model.posterior(inferred.posterior),
            **energy.locals[LATENT].summary(beliefs[LATENT], batch),
        }

    def filter(self, inferred: Encoding) -> Mapping[str, Array]:
        moments = self._prior.filter(self._causal(inferred))
        return {name: part.astype(inferred.batch.dtype) for name, part in moments.items()}

    # Generation

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        return self._prior.model.begin(self._prior.model_values(self.blocks(values)), key)

    def resume(self, inferred: Encoding, key: PRNGKeyArray) -> PyTree:
        return self._prior.model.resume(inferred.posterior, key)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, Array | None]:
        blocks = self._prior.model_values(self.blocks(values))
        latent_key, frame_key = jax.random.split(key)
        carry, latent, label = self._prior.model.step(blocks, carry, inputs, state, latent_key)
        return carry, values["decoder"].sample(latent, frame_key), label

    def _causal(self, encoding: Encoding) -> Inferred:
        """The surrogate model with the encoder's own potentials, since refined ones have seen later frames."""
        if self.inference != "frames":
            raise ModelError(
                f'With inference="{self.inference}" a potential has seen later frames, so the model cannot filter or '
                'predict. Use `forecast`, or fit with inference="frames".'
            )
        potentials = encoding.values["encoder"](encoding.batch)
        energy = structured.with_potentials(self.prior_energy(encoding.values), potentials)
        return encoding.posterior._replace(energy=energy)
