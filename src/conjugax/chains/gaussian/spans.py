"""What a stretch of steps does in each pass of the elimination, so that stretches can run side by side.

After Särkkä and García-Fernández (2021), "Temporal parallelization of Bayesian smoothers", but in information
form, so that a step without evidence needs no special case.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.chains.gaussian.band import Conditional, Message, Window
from conjugax.runtime.linalg import cholesky, solve_lower


class Span(NamedTuple):
    """exp(-a'Pa/2 - b'Ba - b'Rb/2 + p'a + r'b) on a stretch's ends (a, b), its inside integrated out."""

    first: Message
    """(P, p)."""
    coupling: Float[Array, "... LD LD"]
    """B."""
    last: Message
    """(R, r)."""


def span_of(group: tuple[Float[Array, "L (L+1)*D D"], Float[Array, "L D"]]) -> Span:
    """From the columns of J and the terms of h of L steps. Between such groups, J is tridiagonal."""
    columns, linear = group
    lags, dim = linear.shape
    staircase = [jnp.pad(columns[i], [(i * dim, (lags - i - 1) * dim), (0, 0)]) for i in range(lags)]
    own, coupling = jnp.split(jnp.concatenate(staircase, axis=1), 2)
    first = Message(jnp.tril(own) + jnp.tril(own, -1).T, linear.ravel())
    return Span(first, coupling, jax.tree.map(jnp.zeros_like, first))


def join(left: Span, right: Span) -> Span:
    """Integrate out the end that two spans share."""
    root = cholesky(left.last.precision + right.first.precision)
    size = len(left.coupling)
    columns = jnp.column_stack([left.coupling, right.coupling.T, left.last.linear + right.first.linear])
    solved = solve_lower(root, columns)
    to_first, to_last, whitened = solved[:, :size], solved[:, size:-1], solved[:, -1]

    def update(end: Message, coupling: Array) -> Message:
        return Message(end.precision - coupling.T @ coupling, end.linear - coupling.T @ whitened)

    return Span(update(left.first, to_first), -to_last.T @ to_first, update(right.last, to_last))


def pass_on(message: Message, span: Span) -> Message:
    """A message is a span that is not tied to its first end."""
    return join(Span(message, jnp.zeros_like(span.coupling), message), span).last


class Affine(NamedTuple):
    """An earlier window is `gain` times a later one, plus Gaussian noise with the given moments."""

    gain: Float[Array, "... LD LD"]
    noise: Window


def companion(conditional: Conditional) -> Affine:
    offset, gain, scale = conditional
    dim, size = gain.shape
    noise = Window(jnp.pad(offset, (0, size - dim)), jnp.pad(scale @ scale.T, (0, size - dim)))
    return Affine(jnp.concatenate([gain, jnp.eye(size - dim, size, dtype=gain.dtype)]), noise)


def compose(later: Affine, earlier: Affine) -> Affine:
    return Affine(earlier.gain @ later.gain, transform(later.noise, earlier))


def transform(later: Window, affine: Affine) -> Window:
    gain, (mean, covariance) = affine
    return Window(gain @ later.mean + mean, gain @ later.covariance @ gain.T + covariance)
