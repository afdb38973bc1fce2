"""Probabilistic canonical correlation analysis (Bach and Jordan 2005)."""

from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.linalg import block_diag, solve_triangular
from jaxtyping import Array, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.base import AbstractFactor, Prior
from conjugax.errors import ModelError
from conjugax.families import MNIW, Wishart
from conjugax.models.base import Frames, Values
from conjugax.models.factor.base import AbstractFactorModel
from conjugax.models.factor.correlated_readout import CorrelatedReadout
from conjugax.models.factor.loadings import Loadings
from conjugax.models.factor.scores import Scores
from conjugax.models.factor.start import Start, canonical_factors
from conjugax.models.parameters import Parameter, Params, covariance_of
from conjugax.registry import register
from conjugax.runtime.messages import called
from conjugax.runtime.settings import check_count

_VIEWS = "first", "second"
_PRIOR_FRAMES = 1e-3  # how much of one frame the prior's scatter and column precision hold
_mniw, _wishart = jax.jit(MNIW.from_standard), jax.jit(Wishart.from_standard)


@final
@register("cca")
class CCA(AbstractFactorModel):
    """Two views of each row share a standard normal x: y = loadings x + mean + noise.

    The noise has a full covariance within a view and none between them, so x explains only what they share.
    Params: `loadings` (D, M), `mean` (D,) and the block-diagonal `noise_covariance` (D, D).

    Args:
        latent_dim: M, at most the columns of the narrower view.
        split: the first `split` columns are one view, and the rest the other.
        sparse: as for `FactorAnalysis`. An iteration then costs the cube of a view's columns times M.
    """

    latent_dim: int
    split: int
    sparse: bool = eqx.field(default=False, kw_only=True)

    def __check_init__(self) -> None:
        check_count("split", self.split, least=self.latent_dim if isinstance(self.latent_dim, int) else 1)

    def energy(self, schema: Schema) -> Energy:
        if schema.features - self.split < self.latent_dim:
            raise ModelError(
                f"Each view needs at least {called('latent_dim')}={self.latent_dim} columns, but the data have "
                f"{schema.features} in all and split is {self.split}."
            )
        p = self.latent_dim + 1
        blocks: dict[str, Global] = {}
        factors: list[AbstractFactor | Prior] = []
        for view, readout in self._readouts(schema.features).items():
            n, loadings = readout.stop - readout.start, Loadings(view, sparse=True, joint=True)
            if self.sparse:
                blocks |= loadings.blocks(n, self.latent_dim)
                blocks[f"{view}_noise"] = Global(_wishart(np.eye(n) / _PRIOR_FRAMES, float(n)))
            else:
                weak = _PRIOR_FRAMES * np.eye(p), _PRIOR_FRAMES * np.eye(n)
                blocks[view] = Global(_mniw(np.zeros((n, p)), *weak, float(n)))
            factors += [readout, *loadings.priors() * self.sparse]
        return Energy({**blocks, "latent": Scores(self.latent_dim)}, factors)

    def maximum_likelihood(self, data: Dataset, rng: np.random.Generator) -> Start:
        return canonical_factors(data, self.latent_dim, self.split, prune=self.sparse)

    def values(self, weights: np.ndarray, noise: np.ndarray) -> Values:
        values: dict[str, PyTree] = {}
        for view, rows in zip(_VIEWS, (slice(self.split), slice(self.split, None)), strict=True):
            precision = np.linalg.inv(noise[rows, rows])
            precision = (precision + precision.T) / 2
            if self.sparse:
                values |= Loadings(view, sparse=True, joint=True).values(weights[rows])
            values |= {f"{view}_noise": precision} if self.sparse else {view: (weights[rows], precision)}
        return values

    def weights(self, values: Values) -> Array:
        parts = [values[view] if self.sparse else values[view][0] for view in _VIEWS]
        return jnp.concatenate([part.reshape(-1, self.latent_dim + 1) for part in parts])

    def noise(self, values: Values, white: Array) -> Array:
        return solve_triangular(jnp.linalg.cholesky(block_diag(*self._precisions(values))).T, white)

    def parameters(self) -> Mapping[str, Parameter]:
        return {**super().parameters(), "noise_covariance": Parameter(("features", "features"), "covariance")}

    def to_params(self, values: Values, schema: Schema) -> Params:
        covariance = covariance_of(scipy.linalg.block_diag(*self._precisions(values)), schema.scaling)
        return {**super().to_params(values, schema), "noise_covariance": covariance}

    def from_params(self, params: Params, schema: Schema) -> Values:
        covariance, scale = params["noise_covariance"], schema.scaling.scale
        if covariance[: self.split, self.split :].any():
            raise ModelError(
                f"noise_covariance must be zero between the first {self.split} columns and the rest."
            )
        return self.values(self.standardised_weights(params, schema), covariance / np.outer(scale, scale))

    def impute(self, inferred: Inferred) -> Frames:
        readouts = self._readouts(inferred.batch.values.shape[-1]).values()
        return jnp.concatenate([readout.fill(inferred.beliefs, inferred.batch) for readout in readouts], -1)

    def _readouts(self, features: int) -> dict[str, CorrelatedReadout]:
        return {
            view: CorrelatedReadout(*columns, blocks=("latent", view, *[f"{view}_noise"] * self.sparse))
            for view, columns in zip(_VIEWS, ((0, self.split), (self.split, features)), strict=True)
        }

    def _precisions(self, values: Values) -> list[Array]:
        return [values[f"{view}_noise"] if self.sparse else values[view][1] for view in _VIEWS]
