"""From latents to the distribution of frames."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.models.autoencoders.likelihoods import AbstractLikelihood, Cells
from conjugax.nets.mlp import Dense
from conjugax.nets.network import AbstractWeights


@final
class Decoder(eqx.Module):
    """The likelihood's parameter is linear(c) + network(c), for the code c = link(x), or x itself with no link."""

    linear: Dense
    network: AbstractWeights
    likelihood: AbstractLikelihood
    link: Dense | None = None

    def log_prob(self, x: Latents, batch: Batch) -> PerFrame:
        """Of the observed cells."""
        return self.log_prob_of(x, batch.values, batch.observed)

    def log_prob_of(
        self, x: Float[Array, "*batch M"], values: Cells, observed: Cells
    ) -> Float[Array, "*batch"]:
        return jnp.where(observed, self.likelihood.log_prob(self._output(x), values), 0).sum(-1)

    def mean(self, x: Float[Array, "*batch M"]) -> Cells:
        return self.likelihood.mean(self._output(x))

    def sample(self, x: Float[Array, "*batch M"], key: PRNGKeyArray) -> Cells:
        return self.likelihood.sample(self._output(x), key)

    def _output(self, x: Float[Array, "*batch M"]) -> Cells:
        code = x.astype(self.linear.weight.dtype)
        code = code if self.link is None else self.link(code)
        return self.linear(code) + self.network(code)
