"""Factor analysis and probabilistic PCA (Tipping and Bishop 1999)."""

from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.readout import Readout
from conjugax.errors import ModelError
from conjugax.models.base import Frames, Values
from conjugax.models.factor.base import AbstractFactorModel, Loadings, Scores
from conjugax.models.factor.start import (
    Solution,
    factor_analysis_solution,
    ppca_solution,
    without_idle_factors,
)
from conjugax.models.parameters import Parameter, Params
from conjugax.models.priors import Blocks, gamma_prior
from conjugax.registry import register
from conjugax.runtime.messages import called

_NOISE_PRIOR = 1e-3, 1e-6  # concentration and rate: next to nothing, yet a variance stays above zero


class AbstractIndependentNoise(AbstractFactorModel):
    """The noise is independent between columns, with a variance for each or, if they have one scale, for all."""

    def energy(self, schema: Schema) -> Energy:
        if self.latent_dim > schema.features:
            raise ModelError(
                f"{called('latent_dim')} is {self.latent_dim}, but the data have only {schema.features} columns."
            )
        loadings = Loadings("readout", self.sparse)
        count = 1 if self.needs.one_scale else schema.features
        blocks: Blocks = {
            **loadings.blocks(schema.features, self.latent_dim),
            "precision": Global(gamma_prior(np.full(count, _NOISE_PRIOR[0]), _NOISE_PRIOR[1])),
            "latent": Scores(self.latent_dim),
        }
        return Energy(blocks, [Readout(), *loadings.priors()])

    def values(self, weights: np.ndarray, noise: np.ndarray) -> Values:
        return {**Loadings("readout", self.sparse).values(weights), "precision": 1 / noise}

    def weights(self, values: Values) -> Array:
        return values["readout"]

    def noise(self, values: Values, white: Array) -> Array:
        return white / jnp.sqrt(values["precision"])

    def impute(self, inferred: Inferred) -> Frames:
        return self.reconstruct(inferred)


@final
@register("factor-analysis")
class FactorAnalysis(AbstractIndependentNoise):
    """Explains how the columns of independent rows vary together, by a few standard normal factors x.

    y = loadings x + mean + noise, with a noise variance for each column.
    Params: `loadings` (D, M), `mean` (D,) and `noise_variances` (D,).

    Args:
        latent_dim: M, the number of factors.
        sparse: give each loading a gamma-distributed precision, which takes those that the data do not need, and
            whole surplus factors, to nearly zero.
    """

    latent_dim: int
    sparse: bool = eqx.field(default=False, kw_only=True)

    def maximum_likelihood(self, data: Dataset, rng: np.random.Generator) -> Solution:
        return factor_analysis_solution(data, self.latent_dim, rng)

    def sparsest(self, start: Solution, frames: float) -> Solution:
        return without_idle_factors(super().sparsest(start, frames), frames)

    def parameters(self) -> Mapping[str, Parameter]:
        return {**super().parameters(), "noise_variances": Parameter(("features",), "positive")}

    def to_params(self, values: Values, schema: Schema) -> Params:
        variances = schema.scaling.scale**2 / values["precision"]
        return {**super().to_params(values, schema), "noise_variances": variances}

    def from_params(self, params: Params, schema: Schema) -> Values:
        variances = params["noise_variances"] / schema.scaling.scale**2
        return self.values(self.standardized_weights(params, schema), variances)


@final
@register("ppca")
class PPCA(AbstractIndependentNoise):
    """Probabilistic PCA: `FactorAnalysis` with one noise variance for all columns, in the user's units.

    The loadings span the principal components. Params: `loadings` (D, M), `mean` (D,) and `noise_variance` ().

    Args:
        latent_dim: M, the number of components.
        sparse: take the loadings that the data do not need to nearly zero, as `FactorAnalysis` does.
    """

    latent_dim: int
    sparse: bool = eqx.field(default=False, kw_only=True)

    @property
    def needs(self) -> Needs:
        return super().needs._replace(one_scale=True)

    def maximum_likelihood(self, data: Dataset, rng: np.random.Generator) -> Solution:
        return ppca_solution(data, self.latent_dim, rng)

    def parameters(self) -> Mapping[str, Parameter]:
        return {**super().parameters(), "noise_variance": Parameter((), "positive")}

    def to_params(self, values: Values, schema: Schema) -> Params:
        variance = schema.scaling.scale[0] ** 2 / values["precision"][0]
        return {**super().to_params(values, schema), "noise_variance": variance}

    def from_params(self, params: Params, schema: Schema) -> Values:
        variance = params["noise_variance"] / schema.scaling.scale[:1] ** 2
        return self.values(self.standardized_weights(params, schema), variance)
