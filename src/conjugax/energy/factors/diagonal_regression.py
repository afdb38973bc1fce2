"""A Gaussian regression, with independent cells, that switches with the state."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors.base import AbstractEvidence
from conjugax.energy.factors.chunks import flatten, map_chunks, sum_chunks
from conjugax.energy.factors.design import Design
from conjugax.energy.factors.quadratic import LOG_TWO_PI, gram_message, guard_rounding, whiten


@final
class DiagonalRegression(AbstractEvidence):
    """y[t, d] = W[state, d] u[t] + noise. The blocks are the states and an MNIW with one output, (K, D).

    A missing cell simply drops out.
    """

    design: Design = eqx.field(static=True, default=Design())
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        projector, spread, log_scale = whiten(beliefs[self.blocks[1]], batch.dtype)
        slopes, root = projector[:, :, 0, :-1].T, projector[:, :, 0, -1].T  # the states last, to vectorise

        def evidence(regressors: Array, values: Array, observed: Array) -> Array:
            residuals = values[..., None] * root + slopes[-1]
            if len(slopes) > 1:
                residuals += jnp.einsum("rp,pdk->rdk", regressors[:, :-1], slopes[:-1])
            distances = residuals**2
            if spread is not None:
                distances += jnp.einsum("ri,rj,kdij->rdk", regressors, regressors, spread)
            return observed @ (log_scale.T - LOG_TWO_PI / 2) - jnp.sum(observed[..., None] * distances, 1) / 2

        return map_chunks(evidence, *self._rows(batch), cells=root.size).reshape(*batch.shape, -1)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> PyTree:
        def gram(regressors: Array, values: Array, observed: Array, shares: Array) -> Array:
            rows = jnp.concatenate(
                [regressors[..., None] * observed[:, None], (values * observed)[:, None]], 1
            )
            return jnp.einsum("rk,rijd->kdij", shares, rows[:, :, None] * rows[:, None])

        rows, shares = self._rows(batch), flatten(self.responsibilities(beliefs, batch))
        total = sum_chunks(gram, *rows, shares, cells=rows[1].shape[1] * (rows[0].shape[1] + 1) ** 2)
        return gram_message(guard_rounding(total, batch.dtype), total[..., -2, -2], 1)  # the constant counts

    def _rows(self, batch: Batch) -> tuple[Array, Array, Array]:
        observed = (batch.observed & self.design.scored(batch)[..., None]).astype(batch.dtype)
        return flatten(self.design.regressors(batch)), flatten(batch.values), flatten(observed)
