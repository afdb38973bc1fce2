"""How an LDS or an SLDS shows its latent: as real values with Gaussian noise, as counts, or as bits."""

import abc
from collections.abc import Mapping
from typing import Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.schema import Scaling, Schema
from conjugax.energy.blocks.parameters import Fixed, Global, Optimized
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.counts import LINKS, Cells, CountReadout, central, project
from conjugax.energy.factors.readout import KNOWN, Readout
from conjugax.energy.terms import AbstractFactor
from conjugax.families import Gamma, Gaussian
from conjugax.models.base import Frames, Values
from conjugax.models.parameters import Parameter, Params, join_scalings, rescale_weights
from conjugax.models.priors import Blocks

Observations = Literal["real", "count", "binary"]

# What the prior on each variance is worth. The likelihood often barely tells noise in the readout from noise in the
# dynamics, so a prior worth even one frame would settle that.
_PRIOR_FRAMES = 0.03

_BIAS_PRECISION = 0.01  # a column with no counts at all is then expected to have about 0.1 of one


def split_weights(name: str, weights: np.ndarray, size: int) -> Params:
    """The params of a regression on (latent, inputs, 1)."""
    return {
        f"{name}_weights": weights[..., :size],
        f"{name}_input_weights": weights[..., size:-1],
        f"{name}_biases": weights[..., -1],
    }


def join_weights(name: str, params: Params) -> np.ndarray:
    """The inverse of `split_weights`."""
    parts = params[f"{name}_weights"], params[f"{name}_input_weights"], params[f"{name}_biases"][..., None]
    return np.concatenate(parts, -1)


class AbstractReadout(eqx.Module):
    """Independent cells, each of which depends on its entry of C x[t] + E inputs[t] + d. That block is `readout`."""

    size: eqx.AbstractVar[int]

    @abc.abstractmethod
    def parts(self, schema: Schema) -> tuple[Blocks, AbstractFactor]:
        """The blocks and the factor."""

    @abc.abstractmethod
    def moments(self, values: Values, mean: Array, covariance: Array, known: Array) -> tuple[Cells, Cells]:
        """Each cell's mean and variance, given the latent's moments and the regressors beside it."""

    @abc.abstractmethod
    def reconstruct(self, inferred: Inferred) -> Frames: ...

    @abc.abstractmethod
    def draw(self, values: Values, latent: Array, inputs: Array, key: PRNGKeyArray) -> Float[Array, " D"]: ...

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            "readout_weights": Parameter(("features", "latent")),
            "readout_input_weights": Parameter(("features", "inputs"), default=0.0),
            "readout_biases": Parameter(("features",), default=0.0),
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        weights = rescale_weights(values["readout"], schema.scaling, self._regressor_scaling(schema))
        return split_weights("readout", weights, self.size)

    def from_params(self, params: Params, schema: Schema) -> Values:
        scalings = schema.scaling.inverse(), self._regressor_scaling(schema).inverse()
        return {"readout": rescale_weights(join_weights("readout", params), *scalings)}

    def _regressor_scaling(self, schema: Schema) -> Scaling:
        return join_scalings([Scaling.identity(self.size), schema.input_scaling])


@final
class Reals(AbstractReadout):
    """Gaussian noise, with the block `precision`. Where the noise is known, that serves only frames that are drawn."""

    size: int

    def parts(self, schema: Schema) -> tuple[Blocks, AbstractFactor]:
        shape = schema.features, self.size + schema.inputs + 1
        natural: PyTree = np.zeros(shape), -np.eye(shape[1]) / 2
        readout = Global(Gaussian(natural))
        if schema.noise:
            blocks: Blocks = {"readout": readout, "precision": Fixed(np.ones(schema.features))}
            return blocks, Readout(blocks=("latent", "readout"))
        natural = np.float64(_PRIOR_FRAMES / 2 - 1), -_PRIOR_FRAMES / 2 * schema.local_variance
        precision = Global(Gamma(natural), np.ones(schema.features))
        return {"readout": readout, "precision": precision}, Readout()

    def moments(self, values: Values, mean: Array, covariance: Array, known: Array) -> tuple[Cells, Cells]:
        mean, variance = project(values["readout"], mean, covariance, known)
        return mean, variance + 1 / values["precision"]

    def reconstruct(self, inferred: Inferred) -> Frames:
        latent = inferred.beliefs["latent"].statistics.mean
        return jnp.concatenate([latent, KNOWN.regressors(inferred.batch)], -1) @ inferred.values["readout"].T

    def draw(self, values: Values, latent: Array, inputs: Array, key: PRNGKeyArray) -> Float[Array, " D"]:
        mean = values["readout"] @ KNOWN.of_frame(inputs, latent[None])
        return mean + jax.random.normal(key, mean.shape) / jnp.sqrt(values["precision"])

    def parameters(self) -> Mapping[str, Parameter]:
        return {**super().parameters(), "readout_variances": Parameter(("features",), "positive")}

    def to_params(self, values: Values, schema: Schema) -> Params:
        variances = schema.scaling.scale**2 / values["precision"]
        return {**super().to_params(values, schema), "readout_variances": variances}

    def from_params(self, params: Params, schema: Schema) -> Values:
        precision = schema.scaling.scale**2 / params["readout_variances"]
        return {**super().from_params(params, schema), "precision": precision}


@final
class Counts(AbstractReadout):
    """Poisson counts or Bernoulli bits. Each weight has a standard normal prior, and each bias a far wider one."""

    size: int
    observations: Observations

    def parts(self, schema: Schema) -> tuple[Blocks, AbstractFactor]:
        precision = np.ones((schema.features, self.size + schema.inputs + 1))
        precision[:, -1] = _BIAS_PRECISION
        readout = Optimized(np.zeros(precision.shape), jnp.asarray(precision))
        return {"readout": readout}, CountReadout(self.observations)

    def moments(self, values: Values, mean: Array, covariance: Array, known: Array) -> tuple[Cells, Cells]:
        return LINKS[self.observations].moments(*project(values["readout"], mean, covariance, known))

    def reconstruct(self, inferred: Inferred) -> Frames:
        mean, covariance = central(inferred.beliefs["latent"].statistics)
        return self.moments(inferred.values, mean, covariance, KNOWN.regressors(inferred.batch))[0]

    def draw(self, values: Values, latent: Array, inputs: Array, key: PRNGKeyArray) -> Float[Array, " D"]:
        return LINKS[self.observations].sample(values["readout"] @ KNOWN.of_frame(inputs, latent[None]), key)
