"""The one kind of layer that every prior, emission and recognition network here is made of."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Units = Float[Array, "*rows units"]
Past = Float[Array, "*rows lags_by_units"]  # earlier steps side by side, the latest first
Absent = Float[Array, "*rows lags"]  # 1 for a lag that reaches back before the sequence


class Layer(NamedTuple):
    """a[t] = bias + given · parent[t] + Σ_k (own_k · self[t−k] + below_k · lower[t−k]). What it lacks is None.

    Before the sequence, everything is zero, and column k of `start` is added in place of lag k's terms.
    """

    bias: Float[Array, " out"]
    start: Float[Array, "out lags"] | None = None
    given: Float[Array, "out parent"] | None = None
    own: Float[Array, "out lags self"] | None = None
    below: Float[Array, "out lags lower"] | None = None

    def __call__(
        self, absent: Absent, given: Units | None = None, own: Past | None = None, below: Past | None = None
    ) -> Units:
        """The activations, less the terms of any input that is None. Leading axes broadcast."""
        offset = self.bias if self.start is None else self.bias + absent @ self.start.T
        return self.add(offset, given, own, below)

    def add(
        self, total: Units, given: Units | None = None, own: Past | None = None, below: Past | None = None
    ) -> Units:
        """`total` plus the terms of these inputs."""
        for weights, inputs in ((self.below, below), (self.own, own), (self.given, given)):
            if weights is not None and inputs is not None:
                total = total + inputs @ weights.reshape(len(weights), -1).T
        return total


def lagged(sequence: Float[Array, "*rows time units"], lags: int) -> Past:
    """The past of every step at once."""
    time = sequence.shape[-2]
    padded = jnp.pad(sequence, [(0, 0)] * (sequence.ndim - 2) + [(lags, 0), (0, 0)])
    return jnp.concatenate([padded[..., lags - k : lags - k + time, :] for k in range(1, lags + 1)], -1)


def absent_lags(time: int, lags: int, dtype: jnp.dtype) -> Absent:
    return (jnp.arange(time)[:, None] <= jnp.arange(lags)).astype(dtype)


def pushed(past: Past, latest: Units) -> Past:
    """The past of the next step."""
    latest = jnp.broadcast_to(latest, past.shape[:-1] + latest.shape[-1:])
    return jnp.concatenate([latest, past[..., : -latest.shape[-1]]], -1)


def log_bernoulli(bits: Units, logits: Units) -> Units:
    """For grey values it is minus the cross-entropy."""
    return bits * logits - _softplus(logits)


@jax.custom_jvp
def _softplus(logits: Units) -> Units:
    return jnp.maximum(logits, 0) + jnp.log(1 + jnp.exp(-jnp.abs(logits)))


# jax.nn.softplus takes two more exponentials for its derivative, which is much of an update.
_softplus.defjvps(lambda tangent, _, logits: tangent * jax.nn.sigmoid(logits))
