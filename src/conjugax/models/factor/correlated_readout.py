"""The factor that shows a continuous latent through channels whose noise is correlated."""

import dataclasses
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors.base import AbstractFactor, flatten, map_chunks
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.runtime.linalg import cholesky, solve_lower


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
        (values, observed), (mean, second) = self._cells(batch), self._regressors(beliefs)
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
        (values, observed), (mean, _) = self._cells(batch), self._regressors(beliefs)
        shape = len(values), min(batch.gaps.width, len(precision))
        noise = jnp.zeros(shape) if key is None else jax.random.normal(key, shape)

        def complete(values: Array, observed: Array, mean: Array, noise: Array) -> Array:
            cells, factor, whitened = _missing(cross, precision, observed, values @ precision, shape[1])
            found = solve_lower(factor, (jnp.matvec(whitened, mean) + noise)[..., None], transpose=True)
            return values.at[jnp.arange(len(values))[:, None], cells].set(found[..., 0], mode="drop")

        if batch.gaps.partial:
            values = map_chunks(complete, values, observed, mean, noise, cells=8 * shape[1] ** 2)
        values = jnp.where(
            observed.any(1, keepdims=True), values, mean @ jnp.linalg.solve(precision, cross).T
        )
        return values.reshape(*batch.shape, -1).astype(batch.dtype)

    def _expectations(self, beliefs: Beliefs) -> tuple[Array, Array, Array, Array]:
        """Those of W'ΛW, ΛW, Λ and log det Λ / 2. Matrices are symmetrised, so that their messages are too."""
        if len(self.blocks) == 2:
            quadratic, cross, precision, log_scale = beliefs[self.blocks[1]].statistics
            return -(quadratic + quadratic.T), cross, -(precision + precision.T), log_scale
        (weights, products), (precision, log_det) = (beliefs[name].statistics for name in self.blocks[1:])
        weights, precision = weights.reshape(len(precision), -1), (precision + precision.T) / 2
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
    n, width = len(precision), min(width, len(precision))
    cells = jax.vmap(lambda row: jnp.nonzero(~row, size=width, fill_value=n)[0])(observed)
    select = jax.nn.one_hot(cells, n, dtype=precision.dtype)
    block = precision.at[cells[:, :, None], cells[:, None]].get(mode="fill", fill_value=0)
    factor = cholesky(block + (cells == n)[..., None] * jnp.eye(width))
    return cells, factor, solve_lower(factor, (select @ cross).at[..., -1].add(-jnp.matvec(select, pull)))
