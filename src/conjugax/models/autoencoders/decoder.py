"""The decoder, from a latent to the distribution of its frame, and the likelihoods of that frame's cells."""

import abc
import math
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
from conjugax.energy.factors.counts import LINKS
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.energy.factors.recognition import Latents, PerFrame, Recognition
from conjugax.nets.layers import Dense
from conjugax.nets.network import AbstractWeights
from conjugax.runtime.compiling import jit
from conjugax.runtime.linalg import cholesky, solve_lower

Cells = Float[Array, "*batch features"]

LEAST_DEVIATION = 1e-3  # in standardised units, so that data without noise have a finite likelihood
_HIGHEST_LOG_RATE = 20.0
_REACH = math.sqrt(3)  # deviations, at which a central difference also matches a Gaussian's fourth moment
# An update at the usual rate moves an output by a few hundredths. Noise that is smaller than this would feel it.
ROOMY = 0.1


def unit_for(deviation: Array) -> Array:
    """The unit of a weight's steps, if what it moves has this deviation."""
    return jnp.minimum(deviation / ROOMY, 1)


class AtMean(NamedTuple):
    """A likelihood at the mean frame. Each array has one entry for each column."""

    output: np.ndarray  # that gives the mean
    slope: np.ndarray  # of the mean in the output, which for counts and bits is also Fisher's information


class AbstractLikelihood(eqx.Module):
    support: ClassVar[Support]
    widest: ClassVar[float]  # the greatest deviation of the output that a linear start may have
    longest_step: ClassVar[float] = (
        0.8  # of refinement. Whole steps oscillate, since rates feed on the variances
    )

    @classmethod
    def blank(cls, schema: Schema) -> Self:
        return cls()

    @property
    def unit(self) -> Array | float:
        """Of the steps of the weights that give each output."""
        return 1.0

    @staticmethod
    @abc.abstractmethod
    def at_mean(means: np.ndarray) -> AtMean: ...

    @staticmethod
    def stabilize(values: Any) -> Any:
        """The variance-stabilising transform, after which the noise is of about one size whatever the level."""
        return values

    @abc.abstractmethod
    def log_prob(self, output: Cells, values: Cells) -> Cells: ...

    @abc.abstractmethod
    def expected_log_prob(self, mean: Cells, variance: Cells, values: Cells) -> Cells:
        """Under a Gaussian output."""

    @abc.abstractmethod
    def mean(self, output: Cells) -> Cells: ...

    @abc.abstractmethod
    def sample(self, output: Cells, key: PRNGKeyArray) -> Cells: ...


@final
class Gaussian(AbstractLikelihood):
    """The output is the mean. Each column has a deviation, and an image has one for all its pixels.

    The deviation does not depend on the latent, so the decoder cannot pass off a frame that it misses as noise.
    """

    log_deviation: Float[Array, "#features"]  # of what it has above the least
    least_deviation: Float[Array, ""]  # not trained
    support: ClassVar[Support] = "real"
    widest: ClassVar[float] = np.inf
    longest_step: ClassVar[float] = 1.0

    @classmethod
    def blank(cls, schema: Schema) -> "Gaussian":
        return cls.of(np.ones(1 if schema.image else schema.features))

    @classmethod
    def of(cls, variances: np.ndarray) -> "Gaussian":
        """With these variances, however small they are."""
        deviations = np.sqrt(variances)
        least = min(LEAST_DEVIATION, deviations.min() / 2)
        return cls(*jax.device_put((np.log(deviations - least).astype(np.float32), np.float32(least))))

    @property
    def unit(self) -> Array:
        return unit_for(self.deviation)

    @staticmethod
    def at_mean(means: np.ndarray) -> AtMean:
        return AtMean(means, np.ones_like(means))

    def expected_log_prob(self, mean: Cells, variance: Cells, values: Cells) -> Cells:
        return self.log_prob(mean, values) - variance / self.deviation**2 / 2

    def log_prob(self, output: Cells, values: Cells) -> Cells:
        return -(((values - output) / self.deviation) ** 2) / 2 - (jnp.log(self.deviation) + LOG_TWO_PI / 2)

    def mean(self, output: Cells) -> Cells:
        return output

    def sample(self, output: Cells, key: PRNGKeyArray) -> Cells:
        return output + self.deviation * jax.random.normal(key, output.shape, output.dtype)

    @property
    def deviation(self) -> Array:
        return jax.lax.stop_gradient(self.least_deviation) + jnp.exp(self.log_deviation)


@final
class Bernoulli(AbstractLikelihood):
    """The output is the log odds. A grey value is scored by its cross-entropy."""

    support: ClassVar[Support] = "unit"
    widest: ClassVar[float] = 3.0

    @staticmethod
    def at_mean(means: np.ndarray) -> AtMean:
        means = np.clip(means, 1e-4, 1 - 1e-4)
        return AtMean(scipy.special.logit(means), means * (1 - means))

    def expected_log_prob(self, mean: Cells, variance: Cells, values: Cells) -> Cells:
        return values * mean - LINKS["binary"].log_normalizer(mean, variance)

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

    @staticmethod
    def at_mean(means: np.ndarray) -> AtMean:
        means = np.maximum(means, 1e-4)
        return AtMean(np.log(means), means)

    def expected_log_prob(self, mean: Cells, variance: Cells, values: Cells) -> Cells:
        return self.log_prob(mean + variance / 2, values) - values * variance / 2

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
    """The likelihood's parameter is linear(c) + gain network(c), for the code c = link(x), or else x itself."""

    linear: Dense
    network: AbstractWeights
    likelihood: AbstractLikelihood
    gain: Float[Array, " features"]
    link: Dense | None = None

    @property
    def unit(self) -> Array | float:
        return self.likelihood.unit

    @property
    def longest_step(self) -> float:
        return self.likelihood.longest_step

    def is_linear(self) -> bool:
        """Whether the network still gives zero."""
        code = np.ones((1, len(self.linear.weight)), np.float32)
        return not np.any(
            np.asarray(self.gain) * np.asarray(jit(type(self.network).__call__)(self.network, code))
        )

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

    def linearized(
        self, mean: Latents, covariance: Float[Array, "batch time M M"], batch: Batch
    ) -> tuple[PerFrame, Recognition]:
        """Each frame's expected log likelihood under a Gaussian latent, and the potential that stands for it there.

        The output is taken as Gaussian, with moments from central differences along the latent's axes (Nørgaard,
        Poulsen and Ravn 2000). That is exact for a linear decoder.
        """
        root = cholesky(covariance)
        center = self._output(mean)

        def differences(axis: Latents) -> tuple[Cells, Cells]:
            ahead, behind = self._output(jnp.stack([mean + _REACH * axis, mean - _REACH * axis]))
            return (ahead - behind) / (2 * _REACH), (ahead + behind - 2 * center) / (2 * _REACH**2)

        def expected(output: Cells, variance: Cells) -> tuple[Array, PerFrame]:
            terms = self.likelihood.expected_log_prob(output, variance, batch.values)
            terms = jnp.where(batch.observed, terms, 0).sum(-1)
            return terms.sum(), terms

        slopes, bends = jax.lax.map(differences, jnp.moveaxis(root, -1, 0))
        moments = center + bends.sum(0), jnp.sum(slopes**2 + 2 * bends**2, 0)
        (pull, narrowing), terms = jax.grad(expected, (0, 1), has_aux=True)(*moments)

        slopes = solve_lower(root, jnp.moveaxis(slopes, 0, -2).astype(root.dtype), transpose=True)
        precision = (slopes * (-2 * narrowing[..., None, :])) @ slopes.mT
        pull = jnp.matvec(slopes, pull)
        held = jnp.matvec(precision, mean)
        constant = -jnp.sum(mean * (pull + held / 2), -1)
        return terms, Recognition(*(part.astype(float) for part in (constant, pull + held, precision)))

    def _output(self, x: Float[Array, "*batch M"]) -> Cells:
        code = x.astype(self.linear.weight.dtype)
        if self.link is not None:
            code = self.link(code)
        return self.linear(code) + self.gain * self.network(code)
