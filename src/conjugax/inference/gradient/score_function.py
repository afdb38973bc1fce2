"""Gradient estimators for discrete latent variables, from drawn paths and their learning signals. See also `nvil`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.errors import ModelError
from conjugax.inference.gradient.stochastic import AbstractGradientAscent, Scalar, Values
from conjugax.registry import register
from conjugax.runtime.settings import check_count, check_positive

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


@final
@register("leave-one-out")
class LeaveOneOut(AbstractScoreFunction):
    """Several paths for each sequence; each one's baseline is the mean signal of the others at the same step.

    Each layer learns from only the terms that its draws can change. The paths share every product with the frames.
    It also takes the settings of minibatch training. See docs/reference/fitting.md.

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


@final
@register("vimco")
class VIMCO(AbstractScoreFunction):
    """An unbiased gradient of the importance-weighted bound of `samples` whole paths (Mnih and Rezende 2016).

    One path takes nearly all the weight of a long window, so it does best with a short `window`.
    It also takes the settings of minibatch training. See docs/reference/fitting.md.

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


@final
@register("wake-sleep")
class WakeSleep(AbstractScoreFunction):
    """Fits both networks to `samples` whole paths, weighted by importance: the wake phase of reweighted wake-sleep.

    It moves q towards covering the posterior rather than towards a tight bound (Bornschein and Bengio 2015). Like
    `VIMCO`, it wants short windows.
    It also takes the settings of minibatch training. See docs/reference/fitting.md.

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


@final
@register("straight-through")
class StraightThrough(AbstractScoreFunction):
    """One path for each sequence, in which every unit learns from the bound's slope in that unit.

    A score function gives all units one signal, so this is far less noisy. It is biased where the bound is not
    quadratic in a unit, and it leaves out how a draw moves the recognition network's later draws in its own layer.
    The weighting is that of Gregor, Danihelka, Mnih, Blundell and Wierstra (2014).
    It takes the settings of minibatch training. See docs/reference/fitting.md.
    """

    def surrogate(
        self, model: Drawing, values: Values, helpers: None, memory: None, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Scalar, tuple[Scalar, None]]:
        bound = model.paths(values, batch, key, 1, _relax).bound(batch)
        return bound, (bound, None)


def _relax(bits: Array, logits: Array) -> tuple[Array, Array]:
    """d E f(h) / d logit = p (1 − p) (f(1) − f(0)), and by the trapezoid rule that is E[f′(h) |h − p| / 2].

    The direct gradient of log q has mean zero, so it is stopped.
    """
    fixed = jax.lax.stop_gradient(logits)
    return bits + jnp.abs(bits - jax.nn.sigmoid(fixed)) / 2 * (logits - fixed), fixed
