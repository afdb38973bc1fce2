"""What the estimators for discrete latent variables share: drawn paths, and their learning signals."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.errors import ModelError
from conjugax.inference.gradient.stochastic import AbstractGradientAscent, Scalar, Values
from conjugax.runtime.settings import check_positive

Steps = Float[Array, "paths batch time"]
# Of drawn bits and their logits, which it leaves unchanged but for their gradients.
Relax = Callable[[Array, Array], tuple[Array, Array]]


class Paths(NamedTuple):
    """Paths drawn from a recognition network q. The draws are constants, and all else can be differentiated.

    Attributes:
        log_p: the model's log probability of each step's states and frame.
        log_q: that of each step's states under q, for each layer of draws.
        signals: for each of those layers, the terms of log p − log q that its draws can change.
        frames: as the networks see them.
    """

    log_p: Steps
    log_q: tuple[Steps, ...]
    signals: tuple[Steps, ...]
    frames: Float[Array, "batch time features"]

    @property
    def log_weights(self) -> Steps:
        """Their sum along a path estimates the bound."""
        return self.log_p - sum(self.log_q)

    def bound(self, batch: Batch) -> Scalar:
        return batch.total(self.log_weights.mean(0))


class Drawing(Protocol):
    def paths(
        self, values: Values, batch: Batch, key: PRNGKeyArray, samples: int, relax: Relax | None = None
    ) -> Paths: ...


class AbstractScoreFunction(AbstractGradientAscent):
    """A method that trains q by weighting the gradient of its log probability."""

    def objection(self, model: Any) -> str | None:
        return None if hasattr(model, "paths") else "it is for sigmoid belief networks"


def scored(steps: Steps, batch: Batch) -> Steps:
    """Zero in the padding and in a window's context."""
    return jnp.where(batch.weights > 0, steps, 0)


def discounted(signal: Steps, discount: float) -> Steps:
    """Σ_{s ≥ t} discount^(s − t) signal[s]."""
    if discount == 0:
        return signal
    by_step = jnp.moveaxis(signal, -1, 0)
    _, sums = jax.lax.scan(
        lambda later, now: (now + discount * later,) * 2, 0 * by_step[0], by_step, reverse=True
    )
    return jnp.moveaxis(sums, 0, -1)


def frame_mean(steps: Steps, batch: Batch) -> Scalar:
    return scored(steps, batch).mean(0).sum() / jnp.maximum(jnp.sum(batch.weights > 0), 1).astype(steps.dtype)


def check_discount(discount: float) -> None:
    check_positive("discount", discount, or_zero=True)
    if discount > 1:
        raise ModelError(f"discount must be from 0 to 1, not {discount}.")
