"""What `LDS` and `SLDS` share: linear dynamics of a continuous latent, seen through a noisy linear readout."""

import abc
from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.schema import Scaling, Schema
from conjugax.energy.blocks.latent_chain import LatentChain, last_moments
from conjugax.energy.blocks.parameters import Fixed, Global
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.dynamics import Dynamics, InitialLatent, SwitchingDynamics
from conjugax.energy.factors.readout import KNOWN, Readout
from conjugax.families import Gamma, Gaussian
from conjugax.models.base import Frames, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.parameters import (
    Parameter,
    Params,
    covariance_of,
    join_scalings,
    precision_of,
    rescale_weights,
)
from conjugax.models.priors import Blocks, Factors, mniw_prior
from conjugax.runtime.linalg import cholesky, inverse
from conjugax.runtime.settings import MAX_LATENTS, check_count

# Of the variance between neighbouring frames. Only the priors fix the latent's scale, and one that expected more
# noise than there is would make EM creep along that scale for hundreds of iterations.
_INNOVATION_SHARE = 0.02

# What the prior on each variance is worth. The likelihood often barely tells noise in the readout from noise in the
# dynamics, so a prior worth even one frame would settle that.
_PRIOR_FRAMES = 0.03


class LatentCarry(NamedTuple):
    """What `step` carries from frame to frame."""

    latent: Float[Array, " M"]
    first: Array  # whether `latent` is that of the first frame, which is yet to be drawn


class LinearDynamics(NamedTuple):
    """x[t] = W[state] (x[t − 1], inputs[t], 1) + noise, with x[0] Gaussian. The blocks are `start` and `dynamics`.

    The priors suit a latent of about unit variance that is as smooth as the data. Without `num_states` the
    values still have an axis of one state, but the params do not.
    """

    size: int
    num_states: int | None = None

    def blocks(self, schema: Schema) -> Blocks:
        size = self.size
        roughness = float(np.median(schema.local_variance))
        innovation = _INNOVATION_SHARE * roughness
        dof = np.float64(size)
        mean = np.tile((1 - roughness) * np.eye(size, size + schema.inputs + 1), (self.num_states or 1, 1, 1))
        dynamics = mniw_prior(mean, innovation * np.eye(mean.shape[-1]), dof * innovation * np.eye(size), dof)
        return {
            "start": Global(mniw_prior(np.zeros((size, 1)), np.ones((1, 1)), dof * np.eye(size), dof)),
            "dynamics": Global(dynamics),
            "latent": LatentChain(size, varying=self.num_states is not None),
        }

    def factors(self) -> Factors:
        return InitialLatent(), Dynamics() if self.num_states is None else SwitchingDynamics()

    def parameters(self) -> Mapping[str, Parameter]:
        rows = ("latent",) if self.num_states is None else ("states", "latent")
        return {
            "start_mean": Parameter(("latent",), default=0.0),
            "start_covariance": Parameter(("latent", "latent"), "covariance"),
            "dynamics_weights": Parameter((*rows, "latent")),
            "dynamics_input_weights": Parameter((*rows, "inputs"), default=0.0),
            "dynamics_biases": Parameter(rows, default=0.0),
            "dynamics_covariance": Parameter((*rows, "latent"), "covariance"),
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        unitless = Scaling.identity(self.size)
        mean, start_precision = values["start"]
        weights, precision = (part[0] if self.num_states is None else part for part in values["dynamics"])
        weights = rescale_weights(weights, unitless, join_scalings([unitless, schema.input_scaling]))
        return {
            "start_mean": mean[:, 0],
            "start_covariance": covariance_of(start_precision, unitless),
            **_split_weights("dynamics", weights, self.size),
            "dynamics_covariance": covariance_of(precision, unitless),
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        unitless = Scaling.identity(self.size)
        regressors = join_scalings([unitless, schema.input_scaling]).inverse()
        weights = rescale_weights(_join_weights("dynamics", params), unitless, regressors)
        precision = precision_of(params["dynamics_covariance"], unitless)
        return {
            "start": (params["start_mean"][:, None], precision_of(params["start_covariance"], unitless)),
            "dynamics": (weights[None], precision[None]) if self.num_states is None else (weights, precision),
        }

    def begin(self, values: Values, key: PRNGKeyArray) -> LatentCarry:
        mean, precision = values["start"]
        latent = jax.random.multivariate_normal(key, mean[:, 0], inverse(precision))
        return LatentCarry(latent, jnp.asarray(True))

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> LatentCarry:
        mean, covariance = last_moments(inferred.beliefs["latent"].statistics, inferred.batch)
        # Rounding may leave the covariance of a sharply known latent slightly indefinite.
        variances, axes = jnp.linalg.eigh(covariance)
        noise = jnp.sqrt(jnp.maximum(variances, 0)) * jax.random.normal(key, mean.shape)
        return LatentCarry(mean + jnp.matvec(axes, noise), jnp.zeros(len(mean), bool))

    def step(
        self, values: Values, carry: LatentCarry, state: Array | int, inputs: Array, key: PRNGKeyArray
    ) -> LatentCarry:
        weights, precision = values["dynamics"]
        noise = cholesky(inverse(precision))[state] @ jax.random.normal(key, (self.size,))
        moved = weights[state] @ KNOWN.of_frame(inputs, carry.latent[None]) + noise
        return LatentCarry(jnp.where(carry.first, carry.latent, moved), jnp.asarray(False))


def _split_weights(name: str, weights: np.ndarray, size: int) -> Params:
    """The params of a regression on (latent, inputs, 1)."""
    return {
        f"{name}_weights": weights[..., :size],
        f"{name}_input_weights": weights[..., size:-1],
        f"{name}_biases": weights[..., -1],
    }


def _join_weights(name: str, params: Params) -> np.ndarray:
    """The inverse of `_split_weights`."""
    parts = params[f"{name}_weights"], params[f"{name}_input_weights"], params[f"{name}_biases"][..., None]
    return np.concatenate(parts, -1)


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
            **_split_weights("readout", weights, self.latent_dim),
            "readout_variances": schema.scaling.scale**2 / values["precision"],
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        scalings = schema.scaling.inverse(), self._regressor_scaling(schema).inverse()
        return {
            **self.dynamics.from_params(params, schema),
            "readout": rescale_weights(_join_weights("readout", params), *scalings),
            "precision": schema.scaling.scale**2 / params["readout_variances"],
        }

    def reconstruct(self, inferred: Inferred) -> Frames:
        return self.frame_means(inferred, inferred.beliefs["latent"].statistics.mean)

    def impute(self, inferred: Inferred) -> Frames:
        return self.reconstruct(inferred)

    def readout_parts(self, schema: Schema) -> tuple[Blocks, Readout]:
        """The readout's blocks and factor. Where the noise is known, `precision` serves only frames that are drawn."""
        shape = schema.features, self.latent_dim + schema.inputs + 1
        readout = Global(Gaussian((jnp.asarray(np.zeros(shape)), jnp.asarray(-np.eye(shape[1]) / 2))))
        if schema.noise:
            blocks: Blocks = {"readout": readout, "precision": Fixed(np.ones(schema.features))}
            return blocks, Readout(blocks=("latent", "readout"))
        rates = _PRIOR_FRAMES / 2 * schema.local_variance
        precision = Gamma((jnp.asarray(np.float64(_PRIOR_FRAMES / 2 - 1)), jnp.asarray(-rates)))
        return {"readout": readout, "precision": Global(precision, np.ones(schema.features))}, Readout()

    def frame_means(self, inferred: Inferred, latent: Float[Array, "batch time M"]) -> Frames:
        return jnp.concatenate([latent, KNOWN.regressors(inferred.batch)], -1) @ inferred.values["readout"].T

    def draw_frame(
        self, values: Values, latent: Array, inputs: Array, key: PRNGKeyArray
    ) -> Float[Array, " D"]:
        mean = values["readout"] @ KNOWN.of_frame(inputs, latent[None])
        return mean + jax.random.normal(key, mean.shape) / jnp.sqrt(values["precision"])

    def _regressor_scaling(self, schema: Schema) -> Scaling:
        return join_scalings([Scaling.identity(self.latent_dim), schema.input_scaling])
