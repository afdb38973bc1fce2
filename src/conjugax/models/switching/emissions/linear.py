"""Emissions whose mean is linear in their regressors, with Gaussian or Student-t noise."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from conjugax.data.schema import Scaling, Schema
from conjugax.data.survey import Support
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.factors.base import AbstractEvidence
from conjugax.energy.factors.diagonal_regression import DiagonalRegression
from conjugax.energy.factors.regression import Regression
from conjugax.errors import ModelError
from conjugax.families import MNIW
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params
from conjugax.models.switching.component import Blocks
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.units import covariance_of, joined, precision_of, rescale_weights
from conjugax.registry import register
from conjugax.runtime.linalg import cholesky, inverse, solve_lower
from conjugax.runtime.settings import check_choice, check_positive

Covariance = Literal["full", "diagonal"]
_PRIOR_FRAMES = 0.03  # how much of one frame's noise the prior scatter holds


class Noise(NamedTuple):
    covariance: Covariance = "full"
    dof: float | None = None  # of Student-t noise


class AbstractLinear(AbstractEmission):
    """y = W[state] u + noise, with an MNIW prior on each state's W and noise.

    The prior is weak and follows the data: its scatter is a small share of the variance between neighbouring
    frames, so it keeps covariances positive definite without widening those of well-separated states.
    """

    support: ClassVar[Support] = "real"

    @property
    @abc.abstractmethod
    def noise(self) -> Noise: ...

    def __check_init__(self) -> None:
        check_choice("covariance", self.noise.covariance, ("full", "diagonal"))
        if self.noise.dof is not None:
            check_positive("dof", self.noise.dof)
            if self.noise.dof <= 2:
                raise ModelError(f"dof must exceed 2, so that frames have a variance; got {self.noise.dof}.")

    @property
    def factor(self) -> AbstractEvidence:
        if self.noise.covariance == "diagonal":
            return DiagonalRegression(self.design)
        return Regression(self.design, None if self.noise.dof is None else float(self.noise.dof))

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        n, lagged, noise = schema.features, self.design.lags * schema.features, schema.local_variance
        p = lagged + schema.inputs * self.design.inputs + 1
        mean, full = np.zeros((n, p)), self.noise.covariance == "full"
        mean[:, :lagged] = np.eye(n, lagged) * (1 - noise)[:, None]  # the lag-one correlations
        columns = np.diag(np.where(np.arange(p) < lagged, 1, _PRIOR_FRAMES) * noise.min())
        # A full covariance has n² entries to estimate, so in many dimensions it needs more from the prior.
        frames = np.clip(_PRIOR_FRAMES * (n / 4) ** 2, _PRIOR_FRAMES, n / 2) if full else _PRIOR_FRAMES
        scatter, unit = np.diag(frames * noise), np.eye(n)
        if not full:
            mean, scatter, unit = mean[:, None], np.diag(scatter)[:, None, None], np.ones((n, 1, 1))
        mean, unit = (np.repeat(part[None], num_states, 0) for part in (mean, unit))
        return {
            "emission": Global(_mniw(mean, columns, scatter, np.float64(unit.shape[-1] + 2)), (mean, unit))
        }

    def moments(
        self, values: Values, regressors: Float[Array, " p"]
    ) -> tuple[Float[Array, "K D"], Float[Array, "K D"]]:
        weights, precision = values["emission"]
        variance = jnp.diagonal(inverse(precision), axis1=-2, axis2=-1)
        variance *= 1 if self.noise.dof is None else self.noise.dof / (self.noise.dof - 2)
        return (weights @ regressors).reshape(len(weights), -1), variance.reshape(len(weights), -1)

    def sample(
        self, values: Values, state: Int[Array, ""], regressors: Float[Array, " p"], key: PRNGKeyArray
    ) -> Float[Array, " D"]:
        weights, precision = values["emission"]
        roots = solve_lower(cholesky(precision), jnp.eye(precision.shape[-1]), True)  # the same in every step
        noise_key, scale_key = jax.random.split(key)
        noise = (roots[state] @ jax.random.normal(noise_key, (*precision.shape[1:-1], 1)))[..., 0]
        if self.noise.dof is not None:
            noise /= jnp.sqrt(jax.random.chisquare(scale_key, self.noise.dof) / self.noise.dof)
        return (weights[state] @ regressors + noise).ravel()

    @property
    def _names(self) -> tuple[str, str]:
        """Those of the constant term and of the noise."""
        noise = (
            "scales" if self.noise.dof else "covariances" if self.noise.covariance == "full" else "variances"
        )
        return "biases" if any(self.design) else "means", noise

    def parameters(self) -> Mapping[str, Parameter]:
        frame, (constant, noise) = ("states", "features"), self._names
        declared = {constant: Parameter(frame)}
        if self.design.lags:
            declared["weights"] = Parameter(("states", "lags", "features", "features"))
        if self.design.inputs:
            declared["input_weights"] = Parameter(
                (*frame, "inputs"), default=0.0 if self.inputs == "optional" else None
            )
        full = self.noise.covariance == "full"
        return declared | {
            noise: Parameter((*frame, "features"), "covariance") if full else Parameter(frame, "positive")
        }

    def to_params(self, values: Values, schema: Schema) -> Params:
        weights, precision = values["emission"]
        count, n, lags = len(weights), schema.features, self.design.lags
        weights = rescale_weights(
            weights.reshape(count, n, -1), schema.scaling, self._regressor_scaling(schema)
        )
        if self.noise.covariance == "full":
            noise = covariance_of(precision, schema.scaling)
        else:
            noise = schema.scaling.scale**2 / precision[..., 0, 0]
        parts = {
            "weights": weights[..., : lags * n].reshape(count, n, lags, n).swapaxes(1, 2),
            "input_weights": weights[..., lags * n : -1],
            **dict(zip(self._names, (weights[..., -1], noise), strict=True)),
        }
        return {name: parts[name] for name in parts if name in self.parameters()}

    def from_params(self, params: Params, schema: Schema) -> Values:
        constant, noise = (params[name] for name in self._names)
        parts = [*params["weights"].swapaxes(0, 1)] if self.design.lags else []
        parts += [params["input_weights"]] if self.design.inputs else []
        weights = np.concatenate([*parts, constant[..., None]], -1)
        weights = rescale_weights(
            weights, schema.scaling.inverse(), self._regressor_scaling(schema).inverse()
        )
        if self.noise.covariance == "full":
            return {"emission": (weights, precision_of(noise, schema.scaling))}
        return {"emission": (weights[:, :, None], (schema.scaling.scale**2 / noise)[..., None, None])}

    def _regressor_scaling(self, schema: Schema) -> Scaling:
        return joined([schema.scaling] * self.design.lags + [schema.input_scaling] * self.design.inputs)


_mniw = jax.jit(MNIW.from_standard)


@final
@register("gaussian-emission")
class Gaussian(AbstractLinear):
    """Params: `means` (K, D), and `covariances` (K, D, D) or, if diagonal, `variances` (K, D)."""

    covariance: Covariance = "full"

    @property
    def noise(self) -> Noise:
        return Noise(self.covariance)


@final
@register("student-t-emission")
class StudentT(AbstractLinear):
    """Heavy tails, with fixed degrees of freedom. Params: `means` (K, D) and the matrices `scales` (K, D, D)."""

    dof: float = 4.0

    @property
    def noise(self) -> Noise:
        return Noise(dof=self.dof)


@final
@register("linear-emission")
class LinearRegression(AbstractLinear):
    """y = input_weights[state] u + biases[state] + Gaussian noise, whose params are those of `Gaussian`."""

    covariance: Covariance = "full"
    inputs: ClassVar = "required"

    @property
    def noise(self) -> Noise:
        return Noise(self.covariance)
