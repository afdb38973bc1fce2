"""The decoder, from a latent to the distribution of its frame, and the likelihoods of that frame's cells."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.schema import Schema, Support
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.energy.factors.recognition import Latents, PerFrame
from conjugax.nets.layers import Dense
from conjugax.nets.network import AbstractWeights

Cells = Float[Array, "*batch features"]

_LEAST_DEVIATION = 1e-3  # in standardised units, so that data without noise have a finite likelihood
_LEAST_FIRST_VARIANCE = 0.003  # a start that is any surer leaves the latent no room to move
_HIGHEST_LOG_RATE = 20.0


class Linearized(NamedTuple):
    """A likelihood near the mean frame. Each array has one entry for each column."""

    likelihood: "AbstractLikelihood"
    output: np.ndarray  # that gives the mean
    slope: np.ndarray  # of the mean in the output
    information: np.ndarray  # Fisher's, about the output


class AbstractLikelihood(eqx.Module):
    support: ClassVar[Support]
    widest: ClassVar[float]  # the greatest deviation of the output that a linear start may have

    @classmethod
    def blank(cls, schema: Schema) -> Self:
        return cls()

    @abc.abstractmethod
    def linearize(self, means: np.ndarray, residuals: np.ndarray) -> Linearized:
        """For a start, from the columns' means and the variances that a linear code leaves."""

    @staticmethod
    def stabilize(values: Any) -> Any:
        """The variance-stabilising transform, after which the noise is of about one size whatever the level."""
        return values

    @abc.abstractmethod
    def log_prob(self, output: Cells, values: Cells) -> Cells: ...

    @abc.abstractmethod
    def mean(self, output: Cells) -> Cells: ...

    @abc.abstractmethod
    def sample(self, output: Cells, key: PRNGKeyArray) -> Cells: ...


@final
class Gaussian(AbstractLikelihood):
    """The output is the mean. Each column has a deviation, and an image has one for all its pixels.

    The deviation does not depend on the latent, so the decoder cannot pass off a frame that it misses as noise.
    """

    log_deviation: Float[Array, "#features"]
    support: ClassVar[Support] = "real"
    widest: ClassVar[float] = np.inf

    @classmethod
    def blank(cls, schema: Schema) -> "Gaussian":
        return cls(jnp.zeros(1 if schema.image else schema.features, jnp.float32))

    def linearize(self, means: np.ndarray, residuals: np.ndarray) -> Linearized:
        variances = np.maximum(residuals.reshape(len(self.log_deviation), -1).mean(1), _LEAST_FIRST_VARIANCE)
        likelihood = Gaussian(jnp.asarray(np.log(variances) / 2, jnp.float32))
        return Linearized(likelihood, means, np.ones_like(means), np.ones_like(means) / variances)

    def log_prob(self, output: Cells, values: Cells) -> Cells:
        return -(((values - output) / self._deviation) ** 2) / 2 - (jnp.log(self._deviation) + LOG_TWO_PI / 2)

    def mean(self, output: Cells) -> Cells:
        return output

    def sample(self, output: Cells, key: PRNGKeyArray) -> Cells:
        return output + self._deviation * jax.random.normal(key, output.shape, output.dtype)

    @property
    def _deviation(self) -> Array:
        return _LEAST_DEVIATION + jnp.exp(self.log_deviation)


@final
class Bernoulli(AbstractLikelihood):
    """The output is the log odds. A grey value is scored by its cross-entropy."""

    support: ClassVar[Support] = "unit"
    widest: ClassVar[float] = 3.0

    def linearize(self, means: np.ndarray, residuals: np.ndarray) -> Linearized:
        means = np.clip(means, 1e-4, 1 - 1e-4)
        return Linearized(self, scipy.special.logit(means), means * (1 - means), means * (1 - means))

    def log_prob(self, output: Cells, values: Cells) -> Cells:
        return values * output - jax.nn.softplus(output)

    def mean(self, output: Cells) -> Cells:
        return jax.nn.sigmoid(output)

    def sample(self, output: Cells, key: PRNGKeyArray) -> Cells:
        return jax.random.bernoulli(key, self.mean(output)).astype(output.dtype)


@final
class Poisson(AbstractLikelihood):
    """The output is the log rate."""

    support: ClassVar[Support] = "count"
    widest: ClassVar[float] = 1.0

    def linearize(self, means: np.ndarray, residuals: np.ndarray) -> Linearized:
        means = np.maximum(means, 1e-4)
        # The information is that of a count whose variance is the residual one, where that is above Poisson's.
        return Linearized(self, np.log(means), means, means**2 / np.maximum(means, residuals))

    @staticmethod
    def stabilize(values: Any) -> Any:
        return values**0.5

    def log_prob(self, output: Cells, values: Cells) -> Cells:
        # Centred on the count itself, since terms as large as y log y would cancel in float32.
        excess = jnp.minimum(output, _HIGHEST_LOG_RATE) - jnp.log(jnp.maximum(values, 1))
        wide = values.astype(float)
        peak = jax.scipy.special.xlogy(wide, wide) - wide - jax.scipy.special.gammaln(wide + 1)
        below_peak = jnp.where(values > 0, values * (excess - jnp.expm1(excess)), -jnp.exp(excess))
        return below_peak + peak.astype(output.dtype)

    def mean(self, output: Cells) -> Cells:
        return jnp.exp(jnp.minimum(output, _HIGHEST_LOG_RATE))

    def sample(self, output: Cells, key: PRNGKeyArray) -> Cells:
        return jax.random.poisson(key, self.mean(output)).astype(output.dtype)


LIKELIHOODS: Mapping[str, type[AbstractLikelihood]] = {
    "real": Gaussian,
    "binary": Bernoulli,
    "count": Poisson,
}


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
        if self.link is not None:
            code = self.link(code)
        return self.linear(code) + self.network(code)
