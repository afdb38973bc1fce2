"""What `LDS` and `SLDS` share: linear dynamics of a continuous latent, seen through a linear readout."""

import abc
from collections.abc import Mapping
from typing import NamedTuple, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.schema import Needs, Scaling, Schema
from conjugax.energy.blocks.latent_chain import LatentChain, last_moments
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.constraints.restrict import with_blocks
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.dynamics import Dynamics, InitialLatent, SwitchingDynamics
from conjugax.energy.factors.readout import KNOWN
from conjugax.inference.conjugate.sweep import points
from conjugax.models.base import Frames, Streaming, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.holding import Holding
from conjugax.models.parameters import (
    Parameter,
    Params,
    covariance_of,
    join_scalings,
    precision_of,
    rescale_weights,
)
from conjugax.models.priors import Blocks, Factors, mniw_prior
from conjugax.models.state_space import coordinates, singular
from conjugax.models.state_space.readouts import (
    AbstractReadout,
    Counts,
    Observations,
    Reals,
    join_weights,
    split_weights,
)
from conjugax.models.state_space.switching_filter import filter_batch, stream_filter
from conjugax.runtime.linalg import cholesky, inverse
from conjugax.runtime.settings import MAX_LATENTS, check_choice, check_count

# Of the variance between neighbouring frames. Only the priors fix the latent's scale, and one that expected more
# noise than there is would make EM creep along that scale for hundreds of iterations.
_INNOVATION_SHARE = 0.02


class LatentCarry(NamedTuple):
    """What `step` carries from frame to frame."""

    latent: Float[Array, " M"]
    first: Array  # whether `latent` is that of the first frame, which is yet to be drawn


class LinearDynamics(NamedTuple):
    """x[t] = W[state] (x[t − 1], inputs[t], 1) + noise, with x[0] Gaussian. The blocks are `start` and `dynamics`.

    The priors suit a latent of about unit variance that is as smooth as the data. Without `num_states` the
    values still have an axis of one state, but the params do not. With `per_frame`, the latent's statistics are
    never summed over time.
    """

    size: int
    num_states: int | None = None
    per_frame: bool = False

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
            "latent": LatentChain(size, varying=self.per_frame or self.num_states is not None),
        }

    def factors(self) -> Factors:
        return InitialLatent(), Dynamics() if self.num_states is None else SwitchingDynamics()

    def parameters(self) -> Mapping[str, Parameter]:
        rows = ("latent",) if self.num_states is None else ("states", "latent")
        return {
            "start_mean": Parameter(("latent",), default=0.0),
            "start_covariance": Parameter(("latent", "latent"), "semidefinite"),
            "dynamics_weights": Parameter((*rows, "latent")),
            "dynamics_input_weights": Parameter((*rows, "inputs"), default=0.0),
            "dynamics_biases": Parameter(rows, default=0.0),
            "dynamics_covariance": Parameter((*rows, "latent"), "semidefinite"),
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        unitless = Scaling.identity(self.size)
        mean, start_precision = values["start"]
        weights, precision = (part[0] if self.num_states is None else part for part in values["dynamics"])
        weights = rescale_weights(weights, unitless, join_scalings([unitless, schema.input_scaling]))
        return {
            "start_mean": mean[:, 0],
            "start_covariance": covariance_of(start_precision, unitless),
            **split_weights("dynamics", weights, self.size),
            "dynamics_covariance": covariance_of(precision, unitless),
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        params = singular.with_least_noise(params)
        unitless = Scaling.identity(self.size)
        regressors = join_scalings([unitless, schema.input_scaling]).inverse()
        weights = rescale_weights(join_weights("dynamics", params), unitless, regressors)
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


class AbstractStateSpace(AbstractEnergyModel):
    """Linear `dynamics`, and a `readout` that suits the observations."""

    latent_dim: eqx.AbstractVar[int]
    observations: eqx.AbstractVar[Observations]

    @property
    @abc.abstractmethod
    def dynamics(self) -> LinearDynamics: ...

    @property
    def readout(self) -> AbstractReadout:
        if self.observations == "real":
            return Reals(self.latent_dim)
        return Counts(self.latent_dim, self.observations)

    @property
    def needs(self) -> Needs:
        accepts = ("inputs", "noise") if self.observations == "real" else ("inputs",)
        labels = self.dynamics.num_states or 0
        return Needs(self.observations, standardize=True, accepts=accepts, num_labels=labels)

    def __check_init__(self) -> None:
        check_count("latent_dim", self.latent_dim, most=MAX_LATENTS)
        check_choice("observations", self.observations, get_args(Observations))

    def parameters(self) -> Mapping[str, Parameter]:
        return {**self.dynamics.parameters(), **self.readout.parameters()}

    def sizes(self) -> Mapping[str, int]:
        return {"latent": self.latent_dim}

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {**self.dynamics.to_params(values, schema), **self.readout.to_params(values, schema)}

    def from_params(self, params: Params, schema: Schema) -> Values:
        params = singular.with_least_readout_noise(params)
        return {**self.dynamics.from_params(params, schema), **self.readout.from_params(params, schema)}

    def energy_holding(self, schema: Schema, fixed: Params) -> Energy:
        energy = self.energy(schema)
        latent = coordinates.latent_scaling(fixed, self.latent_dim, schema)
        if coordinates.involves_latent(fixed):
            energy = with_blocks(energy, coordinates.priors_in(energy, latent, fixed))
        fixed = singular.held_with_least_noise(fixed, latent, schema)
        return Holding(self, schema, fixed).restrict(energy)

    def arranged(self, params: Params, given: Params, schema: Schema) -> Params:
        if coordinates.involves_latent(given):
            latent = coordinates.latent_scaling(given, self.latent_dim, schema)
            params = coordinates.in_closest_coordinates(params, given, latent, schema)
        return super().arranged(params, given, schema)

    def reconstruct(self, inferred: Inferred) -> Frames:
        return self.readout.reconstruct(inferred)

    def impute(self, inferred: Inferred) -> Frames:
        return self.reconstruct(inferred)

    def streaming(self, values: Values, schema: Schema) -> Streaming:
        energy = self.energy(schema)
        return stream_filter(energy, points(energy, values))

    def predict(self, inferred: Inferred) -> Frames:
        filtered = filter_batch(inferred.energy, inferred.beliefs, inferred.batch)
        ahead = filtered.predicted, filtered.predicted_covariance
        return self.readout.moments(inferred.values, *ahead, KNOWN.regressors(inferred.batch))[0]
