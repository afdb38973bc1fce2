"""Reweighted wake-sleep (Bornschein and Bengio, 2015)."""

from typing import final

import jax
from jaxtyping import PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.inference.gradient.score_function import AbstractScoreFunction, Drawing, scored
from conjugax.inference.gradient.stochastic import Scalar, Values
from conjugax.registry import register
from conjugax.runtime.settings import check_count


@final
@register("wake-sleep")
class WakeSleep(AbstractScoreFunction):
    """Fits both networks to `samples` whole paths, weighted by importance: the wake phase alone.

    It moves q towards covering the posterior rather than towards a tight bound. Like `VIMCO`, it wants short windows.

    Args:
        samples: the paths for each window.
    """

    samples: int = 4

    def __check_init__(self) -> None:
        check_count("samples", self.samples, least=2, most=2**14)

    def surrogate(
        self, model: Drawing, values: Values, helpers: None, memory: None, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, None]]:
        paths = model.paths(values, batch, key, self.samples)
        weights = jax.nn.softmax(scored(paths.log_weights, batch).sum(-1, keepdims=True), 0)
        surrogate = jax.lax.stop_gradient(weights) * (paths.log_p + sum(paths.log_q))
        return batch.total(surrogate.sum(0)), (paths.bound(batch), None)
