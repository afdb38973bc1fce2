"""The regressors that an observed frame is explained by."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from conjugax.data.batch import Batch


class Design(NamedTuple):
    """u[t] = (y[t − 1], …, y[t − lags], the inputs if used, 1)."""

    lags: int = 0
    inputs: bool = False

    def regressors(self, batch: Batch) -> Float[Array, "batch time p"]:
        """A missing lag holds the last value seen in its column, or zero."""
        values = batch.values
        if self.lags and batch.gaps.frames:
            seen = jnp.where(batch.observed, jnp.arange(batch.shape[1])[:, None], 0)
            values = jnp.take_along_axis(values, jax.lax.cummax(seen, axis=1), axis=1)
        parts = [delayed(values, lag) for lag in range(1, self.lags + 1)]
        parts += [batch.inputs] if self.inputs and batch.inputs is not None else []
        return jnp.concatenate([*parts, jnp.ones((*batch.shape, 1), batch.dtype)], -1)

    def of_frame(
        self, inputs: Float[Array, " inputs"], past: Float[Array, "lags D"] | None = None
    ) -> Float[Array, " p"]:
        """The regressors of one frame, from its inputs and the frames before it, latest first."""
        parts = ([] if past is None else [past.ravel()]) + [inputs] * self.inputs
        return jnp.concatenate([*parts, jnp.ones(1, inputs.dtype)])

    def scored(self, batch: Batch) -> Bool[Array, "batch time"]:
        """The frames that have all their lags."""
        return batch.mask & (jnp.arange(batch.shape[1]) >= self.lags)

    def touches_gap(self, batch: Batch) -> Bool[Array, "batch time"]:
        """The scored frames that lack a cell, or whose lags do."""
        lacking = ~batch.observed.all(-1)
        return self.scored(batch) & jnp.stack([delayed(lacking, lag) for lag in range(self.lags + 1)]).any(0)


def delayed(array: Array, lag: int) -> Array:
    """`array[:, t − lag]` at t, with zeros before the start."""
    return jnp.pad(array, [(0, 0), (lag, 0)] + [(0, 0)] * (array.ndim - 2))[:, : array.shape[1]]
