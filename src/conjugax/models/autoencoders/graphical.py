"""The queries of an autoencoder whose prior is an energy: the engine answers them, from the encoder's potentials."""

import abc
from collections.abc import Mapping

import equinox as eqx
import jax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import LATENT, Latents, PerFrame, latent_message, unseen
from conjugax.errors import ModelError
from conjugax.inference.gradient.stochastic import Scalar
from conjugax.inference.svae import structured
from conjugax.models.autoencoders import draws
from conjugax.models.autoencoders.autoencoder import AbstractAutoencoder, Encoding
from conjugax.models.autoencoders.priors import AbstractPrior
from conjugax.models.base import Values

_SWEEPS, _TOLERANCE = 20, 1e-5  # of mean field in a query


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
        beliefs, blind = energy.points(self.blocks(values)), unseen(batch, self.latent_dim)
        inferred = energy.infer(beliefs, blind, sweeps=_SWEEPS, tolerance=_TOLERANCE)
        return Encoding(values, batch, inferred, inferred.bound, key, samples)

    def drawn_bound(self, found: Encoding, key: PRNGKeyArray) -> Scalar:
        decoder = found.values["decoder"]
        return structured.bound(
            found.posterior, lambda x: decoder.log_prob(x, found.batch), structured.one_draw(key)
        )

    def draw(self, found: Encoding, key: PRNGKeyArray) -> Latents:
        energy, _, batch, _ = found.posterior
        return energy.locals[LATENT].sample(latent_message(found.posterior), batch, key).value

    def weighed_draw(self, found: Encoding, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
        return draws.weighed(found.posterior, key)

    def draw_in_gaps(self, found: Encoding, key: PRNGKeyArray) -> Latents:
        return draws.in_gaps(found.posterior, found.batch.observed.any(-1), key)

    def draw_ahead(self, found: Encoding, key: PRNGKeyArray) -> Latents:
        return self._causal_prior.draw_ahead(found.posterior, key)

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
        found = self._causal_prior.filter(inferred.posterior)
        return {name: part.astype(inferred.batch.dtype) for name, part in found.items()}

    # Generation

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        return self._prior.model.begin(self._prior.whole(self.blocks(values)), key)

    def resume(self, inferred: Encoding, key: PRNGKeyArray) -> PyTree:
        return self._prior.model.resume(inferred.posterior, key)

    def step(
        self, values: Values, carry: PyTree, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Array, Array | None]:
        blocks, (latent_key, frame_key) = self._prior.whole(self.blocks(values)), jax.random.split(key)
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
