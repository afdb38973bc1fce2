"""Variational inference for Monte Carlo objectives (Mnih and Rezende, 2016)."""

from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.inference.gradient.score_function import AbstractScoreFunction, Drawing, scored
from conjugax.inference.gradient.stochastic import Scalar, Values
from conjugax.registry import register
from conjugax.runtime.settings import check_count


@final
@register("vimco")
class VIMCO(AbstractScoreFunction):
    """An unbiased gradient of the importance-weighted bound of `samples` whole paths.

    One path takes nearly all the weight of a long window, so it does best with a short `window`.

    Args:
        samples: the paths for each window.
    """

    samples: int = 4

    def __check_init__(self) -> None:
        check_count("samples", self.samples, least=2, most=2**10)

    def surrogate(
        self, model: Drawing, values: Values, helpers: None, memory: None, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, None]]:
        paths = model.paths(values, batch, key, self.samples)
        totals = jax.lax.stop_gradient(scored(paths.log_weights, batch).sum(-1, keepdims=True))
        others = (totals.sum(0) - totals) / (self.samples - 1)
        replaced = jnp.where(jnp.eye(self.samples, dtype=bool)[..., None, None], others, totals)
        signal = jax.nn.logsumexp(totals, 0) - jax.nn.logsumexp(replaced, 1)
        weights = jax.nn.softmax(totals, 0)
        surrogate = weights * paths.log_p + (signal - weights) * sum(paths.log_q)
        return batch.total(surrogate.sum(0)), (paths.bound(batch), None)
