"""The linear dynamical system."""

import dataclasses
from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.chains import GaussianChain
from conjugax.chains.gaussian.chain import GaussianFilter
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.data.schema import Schema
from conjugax.energy.blocks.latent_chain import LatentChain, last_moments
from conjugax.energy.energy import SOLVER, Energy, Inferred
from conjugax.energy.factors.readout import KNOWN
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.base import Frames, Values
from conjugax.models.init.guesses import SAMPLE_FRAMES, numpy_rng
from conjugax.models.parameters import Parameter, Params
from conjugax.models.state_space import singular
from conjugax.models.state_space.base import AbstractStateSpace, LatentCarry, LinearDynamics
from conjugax.models.state_space.count_start import count_lds_start
from conjugax.models.state_space.kalman import KalmanSmoother, Moments
from conjugax.models.state_space.readouts import Observations
from conjugax.models.state_space.start import lds_start
from conjugax.models.state_space.switching_filter import SwitchingFilter, filter_batch
from conjugax.registry import register
from conjugax.runtime.linalg import inverse


@final
@register("lds")
class LDS(AbstractStateSpace):
    """The linear dynamical system: a continuous latent x with linear dynamics, seen through noisy frames y.

    x[t] = A x[t − 1] + B u[t] + b + N(0, Q) and y[t] = C x[t] + E u[t] + d + N(0, diag r), with x[0] Gaussian.
    The inputs u are optional. Known variances, given as `noise`, take the place of r. Given the params every
    query is exact: `posterior` is the Kalman smoother, `filter` the Kalman filter, and `predict` its prediction.

    For counts or bits, C x[t] + E u[t] + d holds the log rates or the log odds, and there is no r. The posterior is
    then the best Gaussian chain, and the likelihood is a bound.

    Args:
        latent_dim: the size of x, which may exceed that of y.
        observations: "real" for Gaussian noise, "count" for Poisson or "binary" for Bernoulli.
    """

    latent_dim: int
    observations: Observations = eqx.field(kw_only=True, default="real")

    @property
    def dynamics(self) -> LinearDynamics:
        return LinearDynamics(self.latent_dim, per_frame=self.observations != "real")

    @property
    def reach(self) -> int:
        return 0

    def energy(self, schema: Schema) -> Energy:
        blocks, readout = self.readout.parts(schema)
        return Energy({**blocks, **self.dynamics.blocks(schema)}, [readout, *self.dynamics.factors()])

    def parameters(self) -> Mapping[str, Parameter]:
        declared = super().parameters()
        if self.observations != "real":
            return declared
        return {**declared, "readout_variances": Parameter(("features",), "non-negative")}

    def for_queries(self, params: Params, schema: Schema) -> Values:
        values = self.from_params(params, schema)
        if self.observations != "real" or not singular.is_nearly_singular(params):
            return values
        return {**values, SOLVER: KalmanSmoother(params["start_covariance"], params["dynamics_covariance"])}

    def energy_holding(self, schema: Schema, fixed: Params) -> Energy:
        energy = super().energy_holding(schema, fixed)
        if self.observations != "real" or not singular.holds_little_noise(fixed, self.latent_dim, schema):
            return energy
        free = np.full((self.latent_dim, self.latent_dim), np.nan)
        held = (fixed.get(name, free) for name in ("start_covariance", "dynamics_covariance"))
        return energy.solved_by(KalmanSmoother(*held))

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return self._start(data, key, at_random=False)

    def random_start(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return self._start(data, key, at_random=True)

    def _start(self, data: Dataset, key: PRNGKeyArray, at_random: bool) -> Values:
        if self.observations != "real":
            gaussian = dataclasses.replace(self, observations="real")
            return count_lds_start(self.energy(data.schema), gaussian, data, key)
        energy = self.energy(data.schema)
        rng = numpy_rng(key)
        sample = subsample(data, SAMPLE_FRAMES, rng)
        return estimates(energy, lds_start(energy, sample, rng, at_random).beliefs)

    def filter(self, inferred: Inferred) -> Mapping[str, Array]:
        filtered: GaussianFilter | Moments | SwitchingFilter
        if inferred.energy.exact:
            filtered = self._filter(inferred)
        else:
            filtered = filter_batch(inferred.energy, inferred.beliefs, inferred.batch)
        dtype = inferred.batch.dtype
        return {"mean": filtered.mean.astype(dtype), "covariance": filtered.covariance.astype(dtype)}

    def predict(self, inferred: Inferred) -> Frames:
        if not inferred.energy.exact:
            return super().predict(inferred)
        slopes, drive = self._motion(inferred)
        ahead = jnp.roll(self._filter(inferred).mean, 1, 1) @ slopes.T + drive
        ahead = ahead.at[:, 0].set(inferred.values["start"][0][:, 0])
        return jnp.concatenate([ahead, KNOWN.regressors(inferred.batch)], -1) @ inferred.values["readout"].T

    def _motion(self, inferred: Inferred) -> tuple[Float[Array, "M M"], Float[Array, "batch time M"]]:
        """A, and each step's B u + b."""
        slopes, others = jnp.split(inferred.values["dynamics"][0][0], [self.latent_dim], 1)
        return slopes, KNOWN.regressors(inferred.batch) @ others.T

    def _filter(self, inferred: Inferred) -> GaussianFilter | Moments:
        batch = inferred.batch
        if isinstance(smoother := inferred.energy.solver, KalmanSmoother):
            return smoother.filter(inferred.beliefs, batch).filtered
        block = inferred.energy.locals["latent"]
        assert isinstance(block, LatentChain)
        slopes, drive = self._motion(inferred)
        (precision,) = inferred.values["dynamics"][1]

        # The chain's potential on x[t] includes the step that leaves t, which the filter must not see yet.
        leaves = jnp.arange(1, batch.shape[1] + 1)[:, None] < batch.lengths[:, None, None]
        pull = precision @ slopes
        quadratic = jnp.where(leaves[..., None], slopes.T @ pull, 0)
        linear = jnp.where(leaves, -jnp.roll(drive, -1, 1) @ pull, 0)
        chains = block.chains(inferred.beliefs["latent"].natural, batch)
        return jax.vmap(GaussianChain.filter)(chains, (quadratic, linear))

    def begin(self, values: Values, key: PRNGKeyArray) -> LatentCarry:
        return self.dynamics.begin(values, key)

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> LatentCarry:
        return self.dynamics.resume(inferred, key)

    def step(
        self, values: Values, carry: LatentCarry, inputs: Array, state: Array, key: PRNGKeyArray
    ) -> tuple[LatentCarry, Array, None]:
        latent_key, frame_key = jax.random.split(key)
        carry = self.dynamics.step(values, carry, 0, inputs, latent_key)
        return carry, self.readout.draw(values, carry.latent, inputs, frame_key), None

    def forecast_moments(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> tuple[Frames, Frames]:
        (weights,), (precision,) = inferred.values["dynamics"]
        slopes = weights[:, : self.latent_dim]
        noise = inverse(precision)

        def step(latent: tuple[Array, Array], inputs: Array) -> tuple[PyTree, PyTree]:
            mean, covariance = latent
            mean = weights @ KNOWN.of_frame(inputs, mean[None])
            covariance = slopes @ covariance @ slopes.T + noise
            frame = self.readout.moments(inferred.values, mean, covariance, KNOWN.of_frame(inputs))
            return (mean, covariance), frame

        last = last_moments(inferred.beliefs["latent"].statistics, inferred.batch)
        return jax.vmap(lambda last, inputs: jax.lax.scan(step, last, inputs)[1])(last, inputs)
