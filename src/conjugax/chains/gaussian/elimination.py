"""Block Cholesky elimination of a banded precision, in JAX: the reference for the native kernels.

The forward pass integrates out x[0], x[1], ... in turn, which leaves the law of each step given the L steps
after it. The backward pass runs those conditionals from the end. Each pass is a recursion, and `Elimination`
takes the way of running it as a parameter, so the associative scan shares everything else.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains.gaussian.band import (
    Band,
    Length,
    Message,
    Summary,
    decouple,
    from_columns,
    symmetrize,
    to_columns,
    trim,
    within,
)
from conjugax.linalg import cholesky, solve_lower

# A pivot within this many roundings of zero is noise, and so would be anything computed from it.
PIVOT_ROUNDINGS = 16


class Conditional(NamedTuple):
    """x[t] = offset + gain · (x[t + 1], ..., x[t + L]) + scale · noise."""

    offset: Float[Array, "... D"]
    gain: Float[Array, "... D LD"]
    scale: Float[Array, "... D D"]


class Window(NamedTuple):
    """The moments of x[t], ..., x[t + L - 1]."""

    mean: Float[Array, "... LD"]
    covariance: Float[Array, "... LD LD"]


def eliminate(
    message: Message, column: Float[Array, "(L+1)*D D"], linear: Float[Array, " D"]
) -> tuple[Message, Conditional, Summary]:
    """Integrate out one step, given its column of J and the message from the steps before it."""
    dim = len(linear)
    precision = jnp.pad(message.precision, (0, dim))
    column, diagonal = precision[:, :dim] + column, jnp.diag(column)
    linear = jnp.pad(message.linear, (0, dim)) + jnp.pad(linear, (0, len(message.linear)))

    root = cholesky(column[:dim])
    noise_floor = PIVOT_ROUNDINGS * jnp.finfo(root.dtype).eps * diagonal
    root = jnp.where(jnp.all(jnp.diag(root) ** 2 > noise_floor), root, jnp.nan)
    scale = solve_lower(root, jnp.eye(dim, dtype=root.dtype)).T
    coupling, whitened = column[dim:] @ scale, linear[:dim] @ scale

    return (
        Message(precision[dim:, dim:] - coupling @ coupling.T, linear[dim:] - coupling @ whitened),
        Conditional(scale @ whitened, -scale @ coupling.T, scale),
        Summary(2 * jnp.sum(jnp.log(jnp.diag(root))), whitened @ whitened),
    )


def eliminate_all(
    first: Message, columns: Float[Array, "T (L+1)*D D"], linear: Float[Array, "T D"]
) -> tuple[Message, Conditional, Summary]:
    """Each step's incoming message, conditional and share of the summary."""

    def step(message: Message, inputs: tuple[Array, Array]) -> tuple[Message, tuple]:
        outgoing, conditional, summary = eliminate(message, *inputs)
        return outgoing, (message, conditional, summary)

    return jax.lax.scan(step, first, (columns, linear))[1]


def extend(later: Window, conditional: Conditional) -> Window:
    """From the moments of x[t + 1], ..., x[t + L] to those of x[t], ..., x[t + L]."""
    offset, gain, scale = conditional
    cross = later.covariance @ gain.T
    own = symmetrize(scale @ scale.T + gain @ cross)
    return Window(
        jnp.concatenate([offset + gain @ later.mean, later.mean]),
        jnp.block([[own, cross.T], [cross, later.covariance]]),
    )


def forward_scan(band: Band) -> tuple[Message, Conditional, Summary]:
    size = band.lags * band.vector.shape[1]
    nothing = Message(jnp.zeros((size, size), band.vector.dtype), jnp.zeros(size, band.vector.dtype))
    return eliminate_all(nothing, to_columns(band), band.vector)


def backward_scan(conditionals: Conditional) -> Window:
    size, dtype = conditionals.gain.shape[-1], conditionals.gain.dtype

    def step(later: Window, conditional: Conditional) -> tuple[Window, Window]:
        mean, covariance = extend(later, conditional)
        return Window(mean[:size], covariance[:size, :size]), later

    nothing = Window(jnp.zeros(size, dtype), jnp.zeros((size, size), dtype))
    return jax.lax.scan(step, nothing, conditionals, reverse=True)[1]


@dataclass(frozen=True)
class Elimination:
    """The four queries of a Gaussian chain, from a way to run each pass."""

    forward: Callable[[Band], tuple[Message, Conditional, Summary]]
    """For each step of a decoupled band: the incoming message, the conditional, the share of the summary."""
    backward: Callable[[Conditional], Window]
    """For each step t: the moments of x[t + 1], ..., x[t + L]."""

    @partial(jax.jit, static_argnums=0)
    @jax.default_matmul_precision("highest")
    def summary(self, band: Band, length: Length) -> Summary:
        _, _, shares = self.forward(decouple(band, length))
        return jax.tree.map(jnp.sum, shares)

    @partial(jax.jit, static_argnums=0)
    @jax.default_matmul_precision("highest")
    def messages(self, band: Band, length: Length) -> Message:
        messages, _, _ = self.forward(decouple(band, length))
        return Message(within(length, messages.precision), within(length, messages.linear))

    @partial(jax.jit, static_argnums=0)
    @jax.default_matmul_precision("highest")
    def moments(self, band: Band, length: Length) -> tuple[Band, Summary]:
        dim = band.vector.shape[1]
        _, conditionals, shares = self.forward(decouple(band, length))
        mean, covariance = jax.vmap(extend)(self.backward(conditionals), conditionals)
        moments = from_columns(covariance[:, :, :dim], mean[:, :dim])
        return trim(moments, length), jax.tree.map(jnp.sum, shares)

    @partial(jax.jit, static_argnums=0)
    @jax.default_matmul_precision("highest")
    def sample(self, band: Band, noise: Float[Array, "T D"], length: Length) -> Float[Array, "T D"]:
        _, conditionals, _ = self.forward(decouple(band, length))
        # A draw is the mean of the chain whose offsets carry the noise. XLA drops the unused covariances.
        offset = conditionals.offset + jnp.einsum("tij,tj->ti", conditionals.scale, within(length, noise))
        perturbed = conditionals._replace(offset=offset)
        mean, _ = jax.vmap(extend)(self.backward(perturbed), perturbed)
        return within(length, mean[:, : noise.shape[1]])


SCAN = Elimination(forward_scan, backward_scan)
