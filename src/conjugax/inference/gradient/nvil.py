"""Neural variational inference and learning (Mnih and Gregor, 2014), as Gan et al. (2015) apply it to sequences."""

import dataclasses
from typing import Any, NamedTuple, Self, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.inference.gradient.score_function import (
    AbstractScoreFunction,
    Drawing,
    check_discount,
    discounted,
    scored,
)
from conjugax.inference.gradient.stochastic import Scalar, Values
from conjugax.registry import register
from conjugax.runtime.settings import check_count

_SMOOTHING = 0.8


class Baseline(NamedTuple):
    """C(frame) = outward · tanh(inward · frame)."""

    inward: Float[Array, "units features"]
    outward: Float[Array, " units"]


class Moments(NamedTuple):
    started: Bool[Array, ""]
    mean: Scalar
    variance: Scalar


@final
@register("nvil")
class NVIL(AbstractScoreFunction):
    """One path for each sequence, whose learning signal is centred by a network and scaled by running moments.

    Its updates are the cheapest. `NVIL.published()` has the 2015 paper's optimiser and budget too.
    It also takes the settings of minibatch training. See docs/reference/fitting.md.

    Args:
        discount: how much the next step's signal counts. 0 is as published, and biased; 1 is unbiased, and noisier.
        baseline_units: the size of the baseline network.
        normalize: whether to use the running moments, which add a small bias of their own.
    """

    discount: float = 0.0
    baseline_units: int = 100
    normalize: bool = True

    def __check_init__(self) -> None:
        check_discount(self.discount)
        check_count("baseline_units", self.baseline_units, most=2**14)

    @classmethod
    def published(cls, **changes: Any) -> Self:
        """100,000 RMSprop updates, each on one whole sequence, with no validation. It goes with `published` models.

        Args:
            changes: any settings to give other values.
        """
        recipe = cls(
            iterations=100_000,
            batch_size=1,
            window=2**31,
            learning_rate=1e-4,
            weight_decay=1e-4,
            optimizer="rmsprop",
            holdout=0.0,
        )
        return dataclasses.replace(recipe, **changes)

    def start(self, key: PRNGKeyArray, features: int) -> tuple[Baseline, Moments]:
        shapes = (self.baseline_units, features), (self.baseline_units,)
        keys = jax.random.split(key)
        zero = jnp.zeros((), jnp.float32)
        weights = (1e-3 * jax.random.normal(*pair, jnp.float32) for pair in zip(keys, shapes, strict=True))
        return Baseline(*weights), Moments(jnp.array(False), zero, zero)

    def surrogate(
        self,
        model: Drawing,
        values: Values,
        helpers: Baseline,
        memory: Moments,
        batch: Batch,
        key: PRNGKeyArray,
    ) -> tuple[Scalar, tuple[Scalar, Moments]]:
        paths = model.paths(values, batch, key, 1)
        baseline = jnp.tanh(paths.frames @ helpers.inward.T) @ helpers.outward
        signal = discounted(scored(paths.log_weights, batch), self.discount) - baseline
        signal = jax.lax.stop_gradient(signal)
        if self.normalize:
            memory = _updated(memory, signal, batch)
            signal = (signal - memory.mean) / jnp.maximum(1, jnp.sqrt(memory.variance))
        surrogate = paths.log_p + signal * (sum(paths.log_q) + baseline)
        return batch.total(surrogate[0]), (paths.bound(batch), memory)


def _updated(moments: Moments, signal: Float[Array, "1 batch time"], batch: Batch) -> Moments:
    # As one sum, these cost several processes one exchange.
    powers = jnp.concatenate([signal.astype(float) ** power for power in range(3)])
    frames, total, squares = scored(powers, batch).sum((1, 2))
    mean = total / jnp.maximum(frames, 1)
    variance = jnp.maximum(squares - total * mean, 0) / jnp.maximum(frames - 1, 1)
    kept = jnp.where(moments.started, _SMOOTHING, 0)
    return Moments(
        jnp.array(True),
        (kept * moments.mean + (1 - kept) * mean).astype(signal.dtype),
        (kept * moments.variance + (1 - kept) * variance).astype(signal.dtype),
    )
