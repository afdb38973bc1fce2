"""The prior over a continuous latent path. It knows nothing of how the path is seen."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.schema import Scaling, Schema
from conjugax.energy.blocks.latent_chain import LatentChain, last_moments
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.energy import Inferred
from conjugax.energy.factors.dynamics import Dynamics, InitialLatent, SwitchingDynamics
from conjugax.energy.factors.readout import KNOWN
from conjugax.families import MNIW
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching.component import Blocks, Factors
from conjugax.models.units import covariance_of, joined, precision_of, rescale_weights
from conjugax.runtime.linalg import cholesky, inverse

# Of the variance between neighbouring frames. Only the priors fix the latent's scale, and one that expected more
# noise than there is would make EM creep along that scale for hundreds of iterations.
_INNOVATION_SHARE = 0.02


class Position(NamedTuple):
    """Where a simulation stands."""

    latent: Float[Array, " M"]
    fresh: Array  # whether `latent` is that of the first frame, not yet shown


class LinearDynamics(NamedTuple):
    """x[t] = W[state] (x[t − 1], inputs[t], 1) + noise, with x[0] Gaussian. The blocks are `start` and `dynamics`.

    The priors suit a latent of about unit variance that is as smooth as the data. Without `num_states` the
    values still have an axis of one state, but the params do not.
    """

    size: int
    num_states: int | None = None

    def blocks(self, schema: Schema) -> Blocks:
        size, count, roughness = self.size, self.num_states or 1, float(np.median(schema.local_variance))
        innovation, dof = _INNOVATION_SHARE * roughness, np.float64(size)
        mean = np.repeat((1 - roughness) * np.eye(size, size + schema.inputs + 1)[None], count, 0)
        columns, scatter = innovation * np.eye(mean.shape[-1]), dof * innovation * np.eye(size)
        return {
            "start": Global(_mniw(np.zeros((size, 1)), np.ones((1, 1)), dof * np.eye(size), dof)),
            "dynamics": Global(_mniw(mean, columns, scatter, dof)),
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
        own, (mean, start_precision) = Scaling.identity(self.size), values["start"]
        weights, precision = (part[0] if self.num_states is None else part for part in values["dynamics"])
        weights = rescale_weights(weights, own, joined([own, schema.input_scaling]))
        return {
            "start_mean": mean[:, 0],
            "start_covariance": covariance_of(start_precision, own),
            **split_weights("dynamics", weights, self.size),
            "dynamics_covariance": covariance_of(precision, own),
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        own = Scaling.identity(self.size)
        regressors = joined([own, schema.input_scaling]).inverse()
        weights = rescale_weights(join_weights("dynamics", params), own, regressors)
        precision = precision_of(params["dynamics_covariance"], own)
        return {
            "start": (params["start_mean"][:, None], precision_of(params["start_covariance"], own)),
            "dynamics": (weights[None], precision[None]) if self.num_states is None else (weights, precision),
        }

    def begin(self, values: Values, key: PRNGKeyArray) -> Position:
        mean, precision = values["start"]
        return Position(
            jax.random.multivariate_normal(key, mean[:, 0], inverse(precision)), jnp.asarray(True)
        )

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> Position:
        mean, covariance = last_moments(inferred.beliefs["latent"].statistics, inferred.batch)
        # Rounding may leave the covariance of a sharply known latent slightly indefinite.
        variances, axes = jnp.linalg.eigh(covariance)
        noise = jnp.sqrt(jnp.maximum(variances, 0)) * jax.random.normal(key, mean.shape)
        return Position(mean + jnp.matvec(axes, noise), jnp.zeros(len(mean), bool))

    def step(
        self, values: Values, position: Position, state: Array | int, inputs: Array, key: PRNGKeyArray
    ) -> Position:
        weights, precision = values["dynamics"]
        noise = cholesky(inverse(precision))[state] @ jax.random.normal(key, (self.size,))
        moved = weights[state] @ KNOWN.of_frame(inputs, position.latent[None]) + noise
        return Position(jnp.where(position.fresh, position.latent, moved), jnp.asarray(False))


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


_mniw = jax.jit(MNIW.from_standard)
