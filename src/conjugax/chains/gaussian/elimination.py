"""Block Cholesky elimination of a banded precision, in JAX: the reference, and the path for accelerators.

The forward pass integrates out x[0], x[1], ... in turn, which leaves the law of each step given the L steps
after it. The backward pass runs those conditionals from the end. Each pass is a `Recursion`, so
it can also run in pieces or as an associative scan.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains.gaussian import spans
from conjugax.chains.gaussian.band import (
    Band,
    Conditional,
    Length,
    Message,
    Summary,
    Window,
    decouple,
    from_columns,
    spread,
    symmetrize,
    to_columns,
    trim,
)
from conjugax.chains.recursion import Recursion, choose_form, pieces_of
from conjugax.chains.steps import within
from conjugax.runtime.linalg import cholesky, solve_lower

# A pivot within this many roundings of zero is noise, and so would be anything computed from it.
PIVOT_ROUNDINGS = 16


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
    coupling = column[dim:] @ scale
    whitened = linear[:dim] @ scale

    return (
        Message(precision[dim:, dim:] - coupling @ coupling.T, linear[dim:] - coupling @ whitened),
        Conditional(scale @ whitened, -scale @ coupling.T, scale),
        Summary(2 * jnp.sum(jnp.log(jnp.diag(root))), whitened @ whitened),
    )


def eliminate_all(
    first: Message, steps: tuple[Float[Array, "T (L+1)*D D"], Float[Array, "T D"]]
) -> tuple[Message, tuple[Message, Conditional, Summary]]:
    """The outgoing message; and each step's incoming message, conditional and share of the summary."""

    def step(message: Message, inputs: tuple[Array, Array]) -> tuple[Message, tuple]:
        outgoing, conditional, summary = eliminate(message, *inputs)
        return outgoing, (message, conditional, summary)

    return jax.lax.scan(step, first, steps)


def extend(later: Window, conditional: Conditional) -> Window:
    """From the moments of x[t + 1], ..., x[t + L] to those of x[t], ..., x[t + L]."""
    offset, gain, scale = conditional
    cross = later.covariance @ gain.T
    own = symmetrize(scale @ scale.T + gain @ cross)
    return Window(
        jnp.concatenate([offset + gain @ later.mean, later.mean]),
        jnp.block([[own, cross.T], [cross, later.covariance]]),
    )


def forward(form: str, band: Band, length: Length) -> tuple[Message, Conditional, Summary]:
    """For each step: the incoming message, the conditional, and the share of the summary."""
    steps, dim = band.vector.shape
    lags = band.lags
    dtype = band.vector.dtype
    nothing = Message(jnp.zeros((lags * dim, lags * dim), dtype), jnp.zeros(lags * dim, dtype))
    if form == "scan":
        band = decouple(band, length)
        return eliminate_all(nothing, (to_columns(band), band.vector))[1]

    # Spans join groups of L steps. Zeros would be a singular filling, so the chain itself is made to fit.
    groups = math.ceil(steps / lags)
    groups = math.prod(pieces_of(groups)) if form == "pieces" else groups
    spare = [(0, groups * lags - steps)]
    band = decouple(jax.tree.map(lambda x: jnp.pad(x, spare + [(0, 0)] * (x.ndim - 1)), spread(band)), length)
    inputs = to_columns(band).reshape(groups, lags, -1, dim), band.vector.reshape(groups, lags, dim)
    _, grouped = Recursion(eliminate_all, spans.span_of, spans.join, spans.pass_on).run(form, nothing, inputs)
    messages, conditionals, shares = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:steps], grouped)
    # Only `eliminate` checks its pivot, so pass a failure on to the later steps, as the sequential scan does.
    failed = jnp.isnan(shares.log_determinant)
    sound = jnp.where(failed.any(), failed.argmax(), steps)
    return (
        jax.tree.map(lambda x: within(sound + 1, x, jnp.nan), messages),
        jax.tree.map(lambda x: within(sound, x, jnp.nan), conditionals),
        shares,
    )


def backward(form: str, conditionals: Conditional) -> Window:
    """For each step t, the moments of x[t], ..., x[t + L]."""
    size = conditionals.gain.shape[-1]
    dtype = conditionals.gain.dtype

    def step(later: Window, conditional: Conditional) -> tuple[Window, Window]:
        mean, covariance = extended = extend(later, conditional)
        return Window(mean[:size], covariance[:size, :size]), extended

    nothing = Window(jnp.zeros(size, dtype), jnp.zeros((size, size), dtype))
    recursion = Recursion(step, spans.companion, spans.compose, spans.transform)
    return recursion.run(form, nothing, conditionals, reverse=True)[1]


def _query(method: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a method of `Elimination` with full-precision products, and settles what "auto" stands for."""

    @partial(jax.jit, static_argnums=0)
    @jax.default_matmul_precision("highest")
    @wraps(method)
    def query(self: "Elimination", band: Band, *rest: Array) -> Any:
        if self.form != "auto":
            return method(self, band, *rest)
        (steps, dim), dtype = band.vector.shape, band.vector.dtype
        chosen = Elimination(choose_form("auto", steps, band.lags * dim))
        # As in the kernels: a float32 Cholesky factor of a random walk fails at a noise ratio of 1e-8.
        results = method(chosen, jax.tree.map(lambda x: x.astype(float), band), *rest)
        return jax.tree.map(lambda x: x.astype(dtype), results)

    return query


@dataclass(frozen=True)
class Elimination:
    """The four queries of a Gaussian chain."""

    form: str
    """One of `recursion.FORMS`, in the inputs' type; or "auto", in the widest type that is enabled."""

    @_query
    def summary(self, band: Band, length: Length) -> Summary:
        return jax.tree.map(jnp.sum, forward(self.form, band, length)[2])

    @_query
    def messages(self, band: Band, length: Length) -> Message:
        return jax.tree.map(partial(within, length), forward(self.form, band, length)[0])

    @_query
    def moments(self, band: Band, length: Length) -> tuple[Band, Summary]:
        dim = band.vector.shape[1]
        _, conditionals, shares = forward(self.form, band, length)
        mean, covariance = backward(self.form, conditionals)
        moments = from_columns(covariance[:, :, :dim], mean[:, :dim])
        return trim(moments, length), jax.tree.map(jnp.sum, shares)

    @_query
    def sample(self, band: Band, noise: Float[Array, "T D"], length: Length) -> Float[Array, "T D"]:
        _, conditionals, _ = forward(self.form, band, length)
        # A draw is the mean of the chain whose offsets carry the noise. XLA drops the unused covariances.
        offset = conditionals.offset + jnp.einsum("tij,tj->ti", conditionals.scale, within(length, noise))
        mean, _ = backward(self.form, conditionals._replace(offset=offset))
        return within(length, mean[:, : noise.shape[1]])
