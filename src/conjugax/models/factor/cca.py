"""Probabilistic canonical correlation analysis (Bach and Jordan 2005), and its readout with correlated noise."""

import dataclasses
from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.linalg import block_diag, solve_triangular
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.energy.terms import AbstractFactor, Prior, flatten, map_chunks
from conjugax.errors import ModelError
from conjugax.models.base import Frames, Values
from conjugax.models.factor.base import AbstractFactorModel, Loadings, Scores
from conjugax.models.factor.start import Solution, cca_solution
from conjugax.models.parameters import Parameter, Params, covariance_of
from conjugax.models.priors import mniw_prior, wishart_prior
from conjugax.registry import register
from conjugax.runtime.linalg import cholesky, solve_lower
from conjugax.runtime.messages import called
from conjugax.runtime.settings import check_count

_VIEWS = "first", "second"
_PRIOR_FRAMES = 1e-3  # how much of one frame the prior's scatter and column precision hold


@final
@register("cca")
class CCA(AbstractFactorModel):
    """Canonical correlation analysis: finds the factors that two groups of columns, or views, share.

    y = loadings x + mean + noise, with x standard normal.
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
            n = readout.stop - readout.start
            loadings = Loadings(view, sparse=True, joint=True)
            if self.sparse:
                blocks |= loadings.blocks(n, self.latent_dim)
                blocks[f"{view}_noise"] = Global(wishart_prior(np.eye(n) / _PRIOR_FRAMES, float(n)))
                factors += [readout, *loadings.priors()]
            else:
                weak = _PRIOR_FRAMES * np.eye(p), _PRIOR_FRAMES * np.eye(n)
                blocks[view] = Global(mniw_prior(np.zeros((n, p)), *weak, float(n)))
                factors.append(readout)
        return Energy({**blocks, "latent": Scores(self.latent_dim)}, factors)

    def maximum_likelihood(self, data: Dataset, rng: np.random.Generator) -> Solution:
        return cca_solution(data, self.latent_dim, self.split, prune=self.sparse)

    def values(self, weights: np.ndarray, noise: np.ndarray) -> Values:
        values: dict[str, PyTree] = {}
        for view, rows in zip(_VIEWS, (slice(self.split), slice(self.split, None)), strict=True):
            precision = np.linalg.inv(noise[rows, rows])
            precision = (precision + precision.T) / 2
            if self.sparse:
                values |= Loadings(view, sparse=True, joint=True).values(weights[rows])
                values[f"{view}_noise"] = precision
            else:
                values[view] = weights[rows], precision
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
        covariance = params["noise_covariance"]
        scale = schema.scaling.scale
        if covariance[: self.split, self.split :].any():
            raise ModelError(
                f"noise_covariance must be zero between the first {self.split} columns and the rest."
            )
        return self.values(self.standardized_weights(params, schema), covariance / np.outer(scale, scale))

    def impute(self, inferred: Inferred) -> Frames:
        readouts = self._readouts(inferred.batch.values.shape[-1]).values()
        return jnp.concatenate([readout.fill(inferred.beliefs, inferred.batch) for readout in readouts], -1)

    def _readouts(self, features: int) -> "dict[str, CorrelatedReadout]":
        readouts = {}
        for view, columns in zip(_VIEWS, ((0, self.split), (self.split, features)), strict=True):
            blocks = ("latent", view, f"{view}_noise") if self.sparse else ("latent", view)
            readouts[view] = CorrelatedReadout(*columns, blocks=blocks)
        return readouts

    def _precisions(self, values: Values) -> list[Array]:
        return [values[f"{view}_noise"] if self.sparse else values[view][1] for view in _VIEWS]


@final
class CorrelatedReadout(AbstractFactor):
    """y[t, start:stop] = W u[t] + N(0, Λ⁻¹), where u = (x, 1). Missing cells are integrated out exactly.

    The first block is a local one with the statistics (x, xx'). Then comes an MNIW for W and Λ together or, so
    that each weight may have a prior of its own, a Gaussian for W flattened by rows and a Wishart for Λ.
    """

    start: int = eqx.field(static=True)
    stop: int = eqx.field(static=True)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True)

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        quadratic, cross, precision, log_scale = self._expectations(beliefs)
        values, observed = self._cells(batch)
        mean, second = self._regressors(beliefs)
        pull = values @ precision
        terms = jnp.vecdot(values, mean @ cross.T - pull / 2) - jnp.sum(quadratic * second, (1, 2)) / 2
        terms += log_scale - observed.sum(1) * LOG_TWO_PI / 2
        if batch.gaps.partial:

            @jax.checkpoint
            def integral(observed: Array, pull: Array, second: Array) -> Array:
                _, factor, whitened = _missing(cross, precision, observed, pull, batch.gaps.width)
                volume = jnp.log(jnp.linalg.diagonal(factor)).sum(1)
                return jnp.sum(whitened @ second * whitened, (1, 2)) / 2 - volume

            terms += map_chunks(integral, observed, pull, second, cells=8 * batch.gaps.width**2)
        return jnp.where(observed.any(1), terms, 0).reshape(batch.shape)

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        if key is not None and name != self.blocks[0] and batch.gaps.partial:
            seen = batch.observed[..., self.start : self.stop].any(-1, keepdims=True)
            values = batch.values.at[..., self.start : self.stop].set(self.fill(beliefs, batch, key))
            batch = dataclasses.replace(batch, values=values, observed=batch.observed | seen, gaps=Gaps())
        return super().message(name, beliefs, batch)

    def fill(
        self, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None
    ) -> Float[Array, "batch time n"]:
        """The columns with their missing cells at their expected values or, with a `key`, drawn.

        A frame that lacks them all has its expected value either way.
        """
        _, cross, precision, _ = self._expectations(beliefs)
        values, observed = self._cells(batch)
        mean, _ = self._regressors(beliefs)
        shape = len(values), min(batch.gaps.width, len(precision))
        noise = jnp.zeros(shape) if key is None else jax.random.normal(key, shape)

        def complete(values: Array, observed: Array, mean: Array, noise: Array) -> Array:
            cells, factor, whitened = _missing(cross, precision, observed, values @ precision, shape[1])
            found = solve_lower(factor, (jnp.matvec(whitened, mean) + noise)[..., None], transpose=True)
            return values.at[jnp.arange(len(values))[:, None], cells].set(found[..., 0], mode="drop")

        if batch.gaps.partial:
            values = map_chunks(complete, values, observed, mean, noise, cells=8 * shape[1] ** 2)
        expected = mean @ jnp.linalg.solve(precision, cross).T
        values = jnp.where(observed.any(1, keepdims=True), values, expected)
        return values.reshape(*batch.shape, -1).astype(batch.dtype)

    def _expectations(self, beliefs: Beliefs) -> tuple[Array, Array, Array, Array]:
        """Those of W'ΛW, ΛW, Λ and log det Λ / 2. Matrices are symmetrised, so that their messages are too."""
        if len(self.blocks) == 2:
            quadratic, cross, precision, log_scale = beliefs[self.blocks[1]].statistics
            return -(quadratic + quadratic.T), cross, -(precision + precision.T), log_scale
        (weights, products), (precision, log_det) = (beliefs[name].statistics for name in self.blocks[1:])
        weights = weights.reshape(len(precision), -1)
        precision = (precision + precision.T) / 2
        products = ((products + products.T) / 2).reshape(2 * weights.shape)
        return jnp.einsum("aibj,ab->ij", products, precision), precision @ weights, precision, log_det / 2

    def _cells(self, batch: Batch) -> tuple[Float[Array, "frames n"], Bool[Array, "frames n"]]:
        columns = slice(self.start, self.stop)
        return flatten(batch.values)[:, columns].astype(float), flatten(batch.observed)[:, columns]

    def _regressors(self, beliefs: Beliefs) -> tuple[Float[Array, "frames p"], Float[Array, "frames p p"]]:
        """E[u] and E[uu']."""
        latent, second = map(flatten, beliefs[self.blocks[0]].statistics)
        mean = jnp.pad(latent, ((0, 0), (0, 1)), constant_values=1)
        return mean, jnp.concatenate([jnp.concatenate([second, latent[..., None]], 2), mean[:, None]], 1)


def _missing(
    cross: Array, precision: Array, observed: Array, pull: Array, width: int
) -> tuple[Int[Array, "frames width"], Float[Array, "frames width width"], Float[Array, "frames width p"]]:
    """Each frame's missing cells, and the L and B for which their precision is LL' and their mean L'⁻¹Bu.

    `pull` is Λy with zero in those cells. A slot that a frame does not need is out of range, with B zero.
    """
    n = len(precision)
    width = min(width, len(precision))
    cells = jax.vmap(lambda row: jnp.nonzero(~row, size=width, fill_value=n)[0])(observed)
    select = jax.nn.one_hot(cells, n, dtype=precision.dtype)
    block = precision.at[cells[:, :, None], cells[:, None]].get(mode="fill", fill_value=0)
    factor = cholesky(block + (cells == n)[..., None] * jnp.eye(width))
    return cells, factor, solve_lower(factor, (select @ cross).at[..., -1].add(-jnp.matvec(select, pull)))
