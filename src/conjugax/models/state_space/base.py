"""What `LDS` and `SLDS` share: linear dynamics, seen through noisy linear channels."""

import abc
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.schema import Scaling, Schema
from conjugax.energy.blocks.parameters import Fixed, Global
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.readout import KNOWN, Readout
from conjugax.families import Gamma, Gaussian
from conjugax.models.base import Frames, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.parameters import Parameter, Params
from conjugax.models.state_space.dynamics import LinearDynamics, join_weights, split_weights
from conjugax.models.switching.component import Blocks
from conjugax.models.units import joined, rescale_weights
from conjugax.runtime.settings import MAX_LATENTS, check_count

# What the prior on each variance is worth. The likelihood often barely tells noise in the readout from noise in the
# dynamics, so a prior worth even one frame would settle that.
_PRIOR_FRAMES = 0.03


class AbstractStateSpace(AbstractEnergyModel):
    """y[t] = C x[t] + E inputs[t] + d + noise. The blocks of that are `readout` and `precision`."""

    latent_dim: eqx.AbstractVar[int]

    @property
    @abc.abstractmethod
    def dynamics(self) -> LinearDynamics: ...

    def __check_init__(self) -> None:
        check_count("latent_dim", self.latent_dim, most=MAX_LATENTS)

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            **self.dynamics.parameters(),
            "readout_weights": Parameter(("features", "latent")),
            "readout_input_weights": Parameter(("features", "inputs"), default=0.0),
            "readout_biases": Parameter(("features",), default=0.0),
            "readout_variances": Parameter(("features",), "positive"),
        }

    def sizes(self) -> Mapping[str, int]:
        return {"latent": self.latent_dim}

    def to_params(self, values: Values, schema: Schema) -> Params:
        weights = rescale_weights(values["readout"], schema.scaling, self._regressor_scaling(schema))
        return {
            **self.dynamics.to_params(values, schema),
            **split_weights("readout", weights, self.latent_dim),
            "readout_variances": schema.scaling.scale**2 / values["precision"],
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        scalings = schema.scaling.inverse(), self._regressor_scaling(schema).inverse()
        return {
            **self.dynamics.from_params(params, schema),
            "readout": rescale_weights(join_weights("readout", params), *scalings),
            "precision": schema.scaling.scale**2 / params["readout_variances"],
        }

    def reconstruct(self, inferred: Inferred) -> Frames:
        return self._expected(inferred, inferred.beliefs["latent"].statistics.mean)

    def impute(self, inferred: Inferred) -> Frames:
        return self.reconstruct(inferred)

    def _readout(self, schema: Schema) -> tuple[Blocks, Readout]:
        """Where the noise is known, `precision` is left as it is, for the frames that are yet to be drawn."""
        shape = schema.features, self.latent_dim + schema.inputs + 1
        readout = Global(Gaussian((jnp.asarray(np.zeros(shape)), jnp.asarray(-np.eye(shape[1]) / 2))))
        if schema.noise:
            blocks: Blocks = {"readout": readout, "precision": Fixed(np.ones(schema.features))}
            return blocks, Readout(blocks=("latent", "readout"))
        rates = _PRIOR_FRAMES / 2 * schema.local_variance
        precision = Gamma((jnp.asarray(np.float64(_PRIOR_FRAMES / 2 - 1)), jnp.asarray(-rates)))
        return {"readout": readout, "precision": Global(precision, np.ones(schema.features))}, Readout()

    def _expected(self, inferred: Inferred, latent: Float[Array, "batch time M"]) -> Frames:
        return jnp.concatenate([latent, KNOWN.regressors(inferred.batch)], -1) @ inferred.values["readout"].T

    def _frame(self, values: Values, latent: Array, inputs: Array, key: PRNGKeyArray) -> Float[Array, " D"]:
        mean = values["readout"] @ KNOWN.of_frame(inputs, latent[None])
        return mean + jax.random.normal(key, mean.shape) / jnp.sqrt(values["precision"])

    def _regressor_scaling(self, schema: Schema) -> Scaling:
        return joined([Scaling.identity(self.latent_dim), schema.input_scaling])
