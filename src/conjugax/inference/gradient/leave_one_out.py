"""The score-function estimator with other paths as the baseline."""

from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.inference.gradient.score_function import (
    AbstractScoreFunction,
    Drawing,
    check_discount,
    discounted,
    frame_mean,
    scored,
)
from conjugax.inference.gradient.stochastic import Scalar, Values
from conjugax.registry import register
from conjugax.runtime.settings import check_count


@final
@register("leave-one-out")
class LeaveOneOut(AbstractScoreFunction):
    """Several paths for each sequence; each one's baseline is the mean signal of the others at the same step.

    Each layer learns from only the terms that its draws can change. The paths share every product with the frames.

    Args:
        samples: the paths for each sequence.
        discount: how much the next step's signal counts. 0 is biased; 1 is unbiased, and noisier.
        normalize: whether to divide the signal by its root mean square, where that is above 1.
    """

    samples: int = 4
    discount: float = 0.0
    normalize: bool = True

    def __check_init__(self) -> None:
        check_count("samples", self.samples, least=2, most=2**14)
        check_discount(self.discount)

    def surrogate(
        self, model: Drawing, values: Values, helpers: None, memory: None, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, None]]:
        paths = model.paths(values, batch, key, self.samples)
        surrogate = paths.log_p
        for log_q, signal in zip(paths.log_q, jax.lax.stop_gradient(paths.signals), strict=True):
            signal = discounted(scored(signal, batch), self.discount)
            signal = (signal - signal.mean(0)) * (self.samples / (self.samples - 1))
            if self.normalize:
                signal /= jnp.maximum(1, jnp.sqrt(frame_mean(signal**2, batch)))
            surrogate += signal * log_q
        return batch.total(surrogate.mean(0)), (paths.bound(batch), None)
