"""What the recursions on a discrete chain return, and how they pass over the padding.

Frames past a sequence's length carry no evidence and keep the state, so a recursion runs through them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from conjugax.chains.discrete.logspace import peak
from conjugax.chains.steps import require_shape, within
from conjugax.errors import DataError


class DiscreteMoments(NamedTuple):
    """Posterior expectations given every frame."""

    marginals: Float[Array, "T K"]
    """p(x[t] = k)."""
    transitions: Float[Array, "*steps K K"]
    """Expected counts as [from, to]: summed over time if the transition is fixed, else one table a step."""
    log_normalizer: Float[Array, ""]

    def statistics(self) -> tuple[Array, Array, Array]:
        """The same expectations, shaped like the chain's natural parameters."""
        return self.marginals[0], self.transitions, self.marginals


class DiscreteFilter(NamedTuple):
    """State probabilities that use no later frame."""

    filtered: Float[Array, "T K"]
    """After frame t's evidence."""
    predicted: Float[Array, "T K"]
    """Before frame t's evidence."""
    log_normalizer: Float[Array, ""]


def as_path(x: ArrayLike, evidence: Array, length: Array) -> tuple[Int[Array, " T"], Bool[Array, ""]]:
    """Labels that are safe to index with, and whether every real frame's label was a state."""
    x = jnp.asarray(x)
    frames, states = evidence.shape
    require_shape("x", x, (frames,))
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise DataError(f"A path holds integer labels, not {x.dtype}.")
    x = within(length, x.astype("int32"))
    return jnp.clip(x, 0, states - 1), jnp.all((x >= 0) & (x < states))


def centred(length: Array, evidence: Array) -> Array:
    """Evidence for the same distribution with each frame's largest at zero, so that less cancels in sums."""
    evidence = within(length, evidence)
    return evidence - peak(evidence, axis=1)


def hold(transition: Float[Array, "*steps K K"], live: Array) -> Float[Array, "*steps K K"]:
    """The transition where a step is `live`; elsewhere, one that keeps the state."""
    stay = jnp.log(jnp.eye(transition.shape[-1], dtype=transition.dtype))
    return jnp.where(live[..., None, None], transition, stay)


def trim_filter(
    log_filtered: Array, predicted: Array, log_normalizer: Array, length: Array
) -> DiscreteFilter:
    """The filter of the first `length` frames."""
    return DiscreteFilter(within(length, jnp.exp(log_filtered)), within(length, predicted), log_normalizer)


def trim_moments(marginals: Array, counts: Array, log_normalizer: Array, length: Array) -> DiscreteMoments:
    """The moments of the first `length` frames."""
    counts = within(length - 1, counts) if counts.ndim == 3 else counts
    return DiscreteMoments(within(length, marginals), counts, log_normalizer)


def trim_path(path: Int[Array, " T"], score: Float[Array, ""], length: Array) -> Int[Array, " T"]:
    """The labels of the first `length` frames: −1 if the chain's `score` shows that it has no path."""
    return within(length, jnp.where(jnp.isfinite(score), path, -1)).astype("int32")
