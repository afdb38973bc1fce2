"""Both passes of the elimination as associative scans, of depth log T.

After Särkkä and García-Fernández (2021), "Temporal parallelization of Bayesian smoothers", but in information
form, so that a step without evidence needs no special case.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains.gaussian.band import Band, Message, Summary, decouple, shift, to_columns, within
from conjugax.chains.gaussian.elimination import Conditional, Elimination, Window, eliminate_all
from conjugax.linalg import cholesky, solve_lower


class Span(NamedTuple):
    """exp(-a'Pa/2 - b'Ba - b'Rb/2 + p'a + r'b) on a stretch's ends (a, b), its inside integrated out."""

    first: Message
    """(P, p)."""
    coupling: Float[Array, "... LD LD"]
    """B."""
    last: Message
    """(R, r)."""


class Affine(NamedTuple):
    """An earlier window is `gain` times a later one, plus Gaussian noise with the given moments."""

    gain: Float[Array, "... LD LD"]
    noise: Window


def join(left: Span, right: Span) -> Span:
    """Integrate out the end that two spans share."""
    root, size = cholesky(left.last.precision + right.first.precision), len(left.coupling)
    columns = jnp.column_stack([left.coupling, right.coupling.T, left.last.linear + right.first.linear])
    solved = solve_lower(root, columns)
    to_first, to_last, whitened = solved[:, :size], solved[:, size:-1], solved[:, -1]

    def update(end: Message, coupling: Array) -> Message:
        return Message(end.precision - coupling.T @ coupling, end.linear - coupling.T @ whitened)

    return Span(update(left.first, to_first), -to_last.T @ to_first, update(right.last, to_last))


def compose(later: Affine, earlier: Affine) -> Affine:
    gain, (mean, covariance) = earlier
    noise = Window(gain @ later.noise.mean + mean, gain @ later.noise.covariance @ gain.T + covariance)
    return Affine(gain @ later.gain, noise)


def forward(band: Band) -> tuple[Message, Conditional, Summary]:
    """Group the steps L at a time, which makes J tridiagonal; scan over the groups; then finish each."""
    (steps, dim), lags = band.vector.shape, band.lags
    size, spare = lags * dim, -steps % lags
    padded = jax.tree.map(lambda x: jnp.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), band)
    padded = decouple(padded, jnp.asarray(steps))
    columns = to_columns(padded).reshape(-1, lags, size + dim, dim)
    linear = padded.vector.reshape(-1, lags, dim)

    def span(columns: Float[Array, "L (L+1)*D D"], linear: Float[Array, "L D"]) -> Span:
        staircase = [jnp.pad(columns[i], [(i * dim, size - (i + 1) * dim), (0, 0)]) for i in range(lags)]
        own, coupling = jnp.split(jnp.concatenate(staircase, axis=1), 2)
        first = Message(jnp.tril(own) + jnp.tril(own, -1).T, linear.ravel())
        return Span(first, coupling, jax.tree.map(jnp.zeros_like, first))

    # A leading span of zeros has no first end, so joining it to a prefix leaves just the outgoing message.
    spans = jax.tree.map(lambda x: shift(x, 1), jax.vmap(span)(columns, linear))
    incoming = jax.lax.associative_scan(jax.vmap(join), spans).last
    grouped = jax.vmap(eliminate_all)(incoming, columns, linear)
    messages, conditionals, shares = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:steps], grouped)
    # Only `eliminate` checks its pivot, so pass a failure on to the later steps, as the sequential scan does.
    failed = jnp.isnan(shares.log_determinant)
    sound = jnp.where(failed.any(), failed.argmax(), steps)
    return (
        jax.tree.map(lambda x: within(sound + 1, x, jnp.nan), messages),
        jax.tree.map(lambda x: within(sound, x, jnp.nan), conditionals),
        shares,
    )


def backward(conditionals: Conditional) -> Window:
    dim, size = conditionals.gain.shape[1:]

    def companion(conditional: Conditional) -> Affine:
        offset, gain, scale = conditional
        noise = Window(jnp.pad(offset, (0, size - dim)), jnp.pad(scale @ scale.T, (0, size - dim)))
        return Affine(jnp.concatenate([gain, jnp.eye(size - dim, size, dtype=gain.dtype)]), noise)

    windows = jax.lax.associative_scan(jax.vmap(compose), jax.vmap(companion)(conditionals), reverse=True)
    return jax.tree.map(lambda x: shift(x, -1), windows.noise)


PARALLEL = Elimination(forward, backward)
