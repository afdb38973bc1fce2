"""Emissions whose mean is linear in their regressors, with Gaussian or Student-t noise."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, final, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.schema import Scaling, Schema, Support
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import AbstractGlobal, Global
from conjugax.energy.constraints.regression import ConstrainedRegression, Sharing
from conjugax.energy.factors.regression import DiagonalRegression, Regression
from conjugax.energy.terms import AbstractEvidence
from conjugax.errors import ModelError
from conjugax.models.base import Values
from conjugax.models.parameters import (
    Parameter,
    Params,
    covariance_of,
    join_scalings,
    precision_of,
    rescale_weights,
)
from conjugax.models.priors import Blocks, mniw_prior
from conjugax.models.switching.emissions.informed import AbstractInformed
from conjugax.registry import register
from conjugax.runtime.linalg import cholesky, inverse, solve_lower
from conjugax.runtime.settings import check_choice, check_count, check_positive

Covariance = Literal["full", "tied", "diagonal", "spherical"]
_BY_COLUMN = "diagonal", "spherical"
_PRIOR_FRAMES = 0.03  # how much of one frame's noise the prior scatter holds
_FEW_CELLS = 3  # as many as one keypoint has


class Noise(NamedTuple):
    covariance: Covariance = "full"
    dof: float | None = None  # of Student-t noise
    rank: int | None = None
    by_column: bool = False  # whether each column is a regression of its own

    @property
    def name(self) -> str:
        """That of its param."""
        if self.dof:
            return "scales"
        return "variances" if self.by_column else "covariances"


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(names) if isinstance(names, list | tuple | set) else (names,)  # type: ignore[return-value]


class AbstractLinear(AbstractInformed):
    """y = W[state] u + noise, with an MNIW prior on each state's W and noise.

    The prior is weak and follows the data: its scatter is a small share of the variance between neighbouring
    frames, so it keeps covariances positive definite without widening those of well-separated states.
    """

    shared: eqx.AbstractVar[tuple[str, ...]]
    support: ClassVar[Support] = "real"

    @property
    @abc.abstractmethod
    def noise(self) -> Noise: ...

    def __check_init__(self) -> None:
        covariance = self.noise.covariance
        forms = get_args(Covariance)
        check_choice("covariance", covariance, forms[:-1] if self.design.lags or self.noise.dof else forms)
        for name in self.shared:
            check_choice("Each name in shared", name, self.learned)
        if self.noise.rank is not None:
            check_count("rank", self.noise.rank)
            if covariance not in ("full", "tied"):
                raise ModelError(
                    f'A {covariance} covariance has no rank to choose; leave it "full" or "tied".'
                )
        if self.noise.dof is not None:
            check_positive("dof", self.noise.dof)
            if self.noise.dof <= 2:
                raise ModelError(f"dof must exceed 2, so that frames have a variance; got {self.noise.dof}.")

    @property
    def factor(self) -> AbstractEvidence:
        if self.noise.by_column:
            return DiagonalRegression(self.design)
        return Regression(self.design, None if self.noise.dof is None else float(self.noise.dof))

    def blocks(self, num_states: int, schema: Schema) -> Blocks:
        size = schema.features
        variances = schema.local_variance
        lagged = self.design.lags * size
        regressors = lagged + (schema.inputs if self.design.inputs else 0) + 1
        mean = np.zeros((num_states, size, regressors))
        mean[..., :lagged] = np.eye(size, lagged) * (1 - variances)[:, None]  # the lag-one correlations
        column_precision = np.diag(
            np.where(np.arange(regressors) < lagged, 1, _PRIOR_FRAMES) * variances.min()
        )
        if not self.noise.by_column:
            # A full covariance has size² entries to estimate, so in many dimensions it needs more from the prior.
            frames = np.clip(_PRIOR_FRAMES * (size / 4) ** 2, _PRIOR_FRAMES, size / 2)
            scatter = np.diag(frames * variances)
            precision = np.tile(np.eye(size), (num_states, 1, 1))
        else:  # each column is a regression of its own
            mean = mean[:, :, None]
            scatter = (_PRIOR_FRAMES * variances)[:, None, None]
            precision = np.ones((num_states, size, 1, 1))
        standard = mean, column_precision, scatter, np.float64(precision.shape[-1] + 2)
        if self.prior:
            standard = self._informed(*standard, precision, schema)
        return {"emission": self._constrained(Global(mniw_prior(*standard), (mean, precision)), schema)}

    @property
    def learned(self) -> list[str]:
        return list(AbstractLinear.parameters(self))

    def _informed(
        self, mean: Any, column_precision: Any, scatter: Any, dof: Any, precision: np.ndarray, schema: Schema
    ) -> tuple[Any, Any, Any, Any]:
        """The prior's parameters with the imaginary frames, whose regressors are independent and standard."""
        given, frames = self.imagined(len(mean), schema)
        neutral = AbstractLinear.to_params(self, {"emission": (mean, precision)}, schema)
        weights, precision = AbstractLinear.from_params(self, {**neutral, **given}, schema)["emission"]
        frames = np.expand_dims(frames, tuple(range(1, mean.ndim)))
        names = {name for name, array in neutral.items() if array.size} - {self.noise.name}
        if missing := names - given.keys():
            if missing != names:
                raise ModelError(f"A prior on some of the weights needs them all; give {min(missing)!r} too.")
        else:
            mean = np.where(frames > 0, weights, mean)
            column_precision = np.where(frames > 0, frames * np.eye(mean.shape[-1]), column_precision)
        if self.noise.name in given:
            scatter = scatter + frames * np.linalg.inv(precision)
            dof = dof + frames[..., 0, 0]
        return mean, column_precision, scatter, dof

    def _constrained(self, block: Global, schema: Schema) -> AbstractGlobal:
        covariance, _, rank, by_column = self.noise
        if rank is not None and rank >= schema.features:
            raise ModelError(f"rank is {rank}, but must be less than the data's {schema.features} columns.")
        tied = []
        if covariance == "tied" or self.noise.name in self.shared:
            tied.append(0)
        if covariance == "spherical":
            tied.append(1)
        diagonal = covariance == "diagonal" and not by_column
        sharing = self._sharing(schema)
        if not (tied or diagonal or rank or sharing):
            return block
        units = schema.scaling.scale[:, None, None] ** 2 if covariance == "spherical" else None
        return ConstrainedRegression.of(
            block, tied=tuple(tied), units=units, diagonal=diagonal, rank=rank, sharing=sharing
        )

    def _sharing(self, schema: Schema) -> Sharing | None:
        names = "weights", "input_weights", self._constant_name
        widths = self.design.lags * schema.features, schema.inputs if self.design.inputs else 0, 1
        shared = np.repeat([name in self.shared for name in names], widths)
        if not shared.any():
            return None
        identity = np.eye(len(shared))
        return Sharing(
            rescale_weights(identity, Scaling.identity(1), self._regressor_scaling(schema)), shared
        )

    def moments(
        self, values: Values, regressors: Float[Array, " p"]
    ) -> tuple[Float[Array, "K D"], Float[Array, "K D"]]:
        weights, precision = values["emission"]
        variance = jnp.diagonal(inverse(precision), axis1=-2, axis2=-1)
        if self.noise.dof is not None:
            variance *= self.noise.dof / (self.noise.dof - 2)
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

    def next_evidence(self, beliefs: Beliefs, memory: PyTree, frame: Batch) -> tuple[PyTree, Array]:
        evidence = functools.partial(super().next_evidence, beliefs, memory)
        if self.noise.by_column or frame.gaps.width <= _FEW_CELLS:
            return evidence(frame)
        # The cost grows with the square of the cells that may be missing, and a frame mostly lacks a few or all.
        narrow = dataclasses.replace(frame, gaps=frame.gaps._replace(width=_FEW_CELLS))
        is_narrow = (jnp.sum(~frame.observed) <= _FEW_CELLS) | ~frame.observed.any()
        return jax.lax.cond(is_narrow, lambda: evidence(narrow), lambda: evidence(frame))

    @property
    def _constant_name(self) -> str:
        return "biases" if any(self.design) else "means"

    def parameters(self) -> Mapping[str, Parameter]:
        frame = "states", "features"
        declared = {self._constant_name: Parameter(frame)}
        if self.design.lags:
            declared["weights"] = Parameter(("states", "lags", "features", "features"))
        if self.design.inputs:
            default = 0.0 if self.inputs == "optional" else None
            declared["input_weights"] = Parameter((*frame, "inputs"), default=default)
        if not self.noise.by_column:
            return declared | {self.noise.name: Parameter((*frame, "features"), "covariance")}
        return declared | {self.noise.name: Parameter(frame, "positive")}

    def to_params(self, values: Values, schema: Schema) -> Params:
        weights, precision = values["emission"]
        size = schema.features
        weights = weights.reshape(len(weights), size, -1)
        weights = rescale_weights(weights, schema.scaling, self._regressor_scaling(schema))
        if not self.noise.by_column:
            noise = covariance_of(precision, schema.scaling)
        else:
            noise = schema.scaling.scale**2 / precision[..., 0, 0]
        lags = self.design.lags
        params = {
            "weights": weights[..., : lags * size].reshape(len(weights), size, lags, size).swapaxes(1, 2),
            "input_weights": weights[..., lags * size : -1],
            self._constant_name: weights[..., -1],
            self.noise.name: noise,
        }
        return {name: array for name, array in params.items() if name in self.parameters()}

    def from_params(self, params: Params, schema: Schema) -> Values:
        parts = list(params["weights"].swapaxes(0, 1)) if self.design.lags else []
        if self.design.inputs:
            parts.append(params["input_weights"])
        weights = np.concatenate([*parts, params[self._constant_name][..., None]], -1)
        weights = rescale_weights(
            weights, schema.scaling.inverse(), self._regressor_scaling(schema).inverse()
        )
        noise = params[self.noise.name]
        if not self.noise.by_column:
            return {"emission": (weights, precision_of(noise, schema.scaling))}
        return {"emission": (weights[:, :, None], (schema.scaling.scale**2 / noise)[..., None, None])}

    def _regressor_scaling(self, schema: Schema) -> Scaling:
        lagged = [schema.scaling] * self.design.lags
        return join_scalings([*lagged, schema.input_scaling] if self.design.inputs else lagged)


@final
@register("gaussian-emission")
class Gaussian(AbstractLinear):
    """Each state has a Gaussian. Params: `means` (K, D), and `covariances` (K, D, D) or `variances` (K, D).

    Args:
        covariance: "full"; "tied", for one that all states share; "diagonal", for columns that are independent
            given the state; or "spherical", for those with one variance. The last two have `variances`.
        rank: make each covariance diagonal but for this many factors, as in factor analysis.
        shared: the names of params that are the same in every state.
        prior: params, by name and in your units, with which imaginary frames are added to the prior.
        prior_frames: how many of those each state has: a number, or (K,).
    """

    covariance: Covariance = "full"
    rank: int | None = eqx.field(default=None, kw_only=True)
    shared: tuple[str, ...] = eqx.field(default=(), kw_only=True, converter=as_names)

    @property
    def noise(self) -> Noise:
        return Noise(self.covariance, None, self.rank, self.covariance in _BY_COLUMN)


@final
@register("student-t-emission")
class StudentT(AbstractLinear):
    """Each state has a Student-t, which outliers disturb less. Params: `means` (K, D) and `scales` (K, D, D).

    Args:
        dof: the degrees of freedom, above 2. They are not learned, and fewer give heavier tails.
        covariance: "full", "tied" or "diagonal": the form of the `scales`.
        rank, shared, prior, prior_frames: as in `Gaussian`.
    """

    dof: float = 4.0
    covariance: Covariance = eqx.field(default="full", kw_only=True)
    rank: int | None = eqx.field(default=None, kw_only=True)
    shared: tuple[str, ...] = eqx.field(default=(), kw_only=True, converter=as_names)

    @property
    def noise(self) -> Noise:
        return Noise(self.covariance, self.dof, self.rank)


@final
@register("linear-emission")
class LinearRegression(AbstractLinear):
    """y = input_weights[state] u + biases[state] + Gaussian noise, for the `inputs` u.

    Params: `input_weights` (K, D, U), `biases` (K, D), and `covariances` (K, D, D) or `variances` (K, D).

    Args:
        covariance, rank: the form of the noise, as in `Gaussian`.
        shared: the names of params that are the same in every state, such as "input_weights".
        prior, prior_frames: as in `Gaussian`.
    """

    covariance: Covariance = "full"
    rank: int | None = eqx.field(default=None, kw_only=True)
    shared: tuple[str, ...] = eqx.field(default=(), kw_only=True, converter=as_names)
    inputs: ClassVar = "required"

    @property
    def noise(self) -> Noise:
        return Noise(self.covariance, None, self.rank, self.covariance in _BY_COLUMN)
