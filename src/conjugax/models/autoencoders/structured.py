"""The queries of an autoencoder whose prior is an energy: the engine answers them, from the encoder's potentials."""

import abc
import dataclasses
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.parameters import Fixed
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.quadratic import delayed
from conjugax.energy.factors.recognition import LATENT, Latents, PerFrame, Recognition, latent_message, unseen
from conjugax.errors import ModelError
from conjugax.inference.gradient.stochastic import Scalar
from conjugax.inference.svae import structured
from conjugax.models.autoencoders.base import AbstractAutoencoder, Encoding
from conjugax.models.autoencoders.lifted import message_without_latent
from conjugax.models.autoencoders.priors import AbstractPrior
from conjugax.models.base import Values
from conjugax.models.priors import Blocks

_SWEEPS = 20  # of mean field in a query
_TOLERANCE = 1e-5
_GIBBS_SWEEPS = 3


class AbstractStructured(AbstractAutoencoder):
    """Its `encoder` gives a `Recognition`, and its `Encoding.posterior` is the surrogate model's `Inferred`."""

    inference: eqx.AbstractVar[str]

    @property
    @abc.abstractmethod
    def _prior(self) -> AbstractPrior: ...

    @abc.abstractmethod
    def prior_energy(self, values: Values) -> Energy:
        """The prior, with the latent first among its local blocks."""

    @abc.abstractmethod
    def blocks(self, values: Values) -> Values:
        """The values of that energy's global blocks."""

    # Inference

    def infer(self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int) -> Encoding:
        energy = structured.with_potentials(self.prior_energy(values), values["encoder"](batch))
        beliefs = energy.points(self.blocks(values))
        blind = unseen(batch, self.latent_dim)
        inferred = energy.infer(beliefs, blind, sweeps=_SWEEPS, tolerance=_TOLERANCE)
        return Encoding(values, batch, inferred, inferred.bound, key, samples)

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

    def draw_predicted(self, encoding: Encoding, key: PRNGKeyArray) -> Latents:
        return self._causal_prior.draw_predicted(encoding.posterior, key)

    def states(self, inferred: Encoding) -> Int[Array, "batch time"]:
        if not self._prior.model.needs.num_labels:
            return super().states(inferred)
        return self._prior.model.states(inferred.posterior)

    def posterior(self, inferred: Encoding) -> Mapping[str, Array]:
        energy, beliefs, batch, _ = inferred.posterior
        return {
            **self._prior.model.posterior(inferred.posterior),
            **energy.locals[LATENT].summary(beliefs[LATENT], batch),
        }

    def filter(self, inferred: Encoding) -> Mapping[str, Array]:
        moments = self._causal_prior.filter(inferred.posterior)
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

    @property
    def _causal_prior(self) -> AbstractPrior:
        if self.inference != "frames":
            raise ModelError(
                f'With inference="{self.inference}" a potential has seen later frames, so the model cannot filter or '
                'predict. Use `forecast`, or fit with inference="frames".'
            )
        return self._prior
