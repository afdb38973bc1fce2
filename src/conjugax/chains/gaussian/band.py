"""The layout that every Gaussian-chain algorithm reads and writes: a symmetric block band and a vector."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from conjugax.chains.steps import shift, within

Length = Int[Array, ""]


class Band(NamedTuple):
    """The band of a symmetric block matrix M, and a vector: (J, h), or (covariance, mean)."""

    diagonal: Float[Array, "T D D"]
    lower: Float[Array, "T-1 L D D"]
    """`lower[t - 1, l - 1]` is M[t, t - l]. In a chain's potentials, one row may serve for every t."""
    vector: Float[Array, "T D"]

    @property
    def lags(self) -> int:
        return self.lower.shape[1]


class Summary(NamedTuple):
    """The two scalars that the log normaliser and the entropy are made of."""

    log_determinant: Float[Array, ""]
    """log det J."""
    quadratic: Float[Array, ""]
    """h'J⁻¹h."""


class Message(NamedTuple):
    """What integrating out the steps before t adds to (J, h) on the window x[t], ..., x[t + L - 1]."""

    precision: Float[Array, "... LD LD"]
    linear: Float[Array, "... LD"]


class Conditional(NamedTuple):
    """x[t] = offset + gain · (x[t + 1], ..., x[t + L]) + scale · noise."""

    offset: Float[Array, "... D"]
    gain: Float[Array, "... D LD"]
    scale: Float[Array, "... D D"]


class Window(NamedTuple):
    """The moments of x[t], ..., x[t + L - 1]."""

    mean: Float[Array, "... LD"]
    covariance: Float[Array, "... LD LD"]


def symmetrize(blocks: Float[Array, "... D D"]) -> Float[Array, "... D D"]:
    return (blocks + blocks.mT) / 2


def spread(band: Band) -> Band:
    """Give every step its own row of `lower`."""
    return band._replace(lower=jnp.broadcast_to(band.lower, (len(band.vector) - 1, *band.lower.shape[1:])))


def gather(lower: Float[Array, "T-1 L D D"], rows: int) -> Float[Array, "rows L D D"]:
    """The transpose of `spread`: sums over the steps if they share one row."""
    return lower.sum(axis=0, keepdims=True) if rows == 1 else lower


def mask(band: Band, length: Length) -> Band:
    """Zero every entry that touches a step before 0 or from `length` on. A shared row counts as the first."""
    step = jnp.arange(1, len(band.lower) + 1)[:, None, None, None]
    lag = jnp.arange(1, band.lags + 1)[:, None, None]
    lower = jnp.where((step < length) & (step >= lag), band.lower, 0)
    return Band(within(length, band.diagonal), lower, within(length, band.vector))


def trim(band: Band, length: Length) -> Band:
    """Spread the band and mask it."""
    return mask(spread(band), length)


def decouple(band: Band, length: Length) -> Band:
    """Make the steps from `length` on independent standard normals, which add nothing to a `Summary`."""
    identity = jnp.eye(band.vector.shape[1], dtype=band.vector.dtype)
    trimmed = trim(band, length)
    return trimmed._replace(diagonal=within(length, symmetrize(trimmed.diagonal), identity))


def at_lag(band: Band, lag: int) -> Float[Array, "T D D"]:
    """M[t, t - lag] for every t."""
    return band.diagonal if lag == 0 else jnp.pad(band.lower[:, lag - 1], [(1, 0), (0, 0), (0, 0)])


def to_columns(band: Band) -> Float[Array, "T (L+1)*D D"]:
    """The blocks M[t, t], ..., M[t + L, t], stacked."""
    return jnp.concatenate([shift(at_lag(band, lag), -lag) for lag in range(band.lags + 1)], axis=1)


def from_columns(columns: Float[Array, "T (L+1)*D D"], vector: Float[Array, "T D"]) -> Band:
    """The inverse of `to_columns`."""
    diagonal, *below = jnp.split(columns, columns.shape[1] // columns.shape[2], axis=1)
    lower = jnp.stack([shift(blocks, lag)[1:] for lag, blocks in enumerate(below, start=1)], axis=1)
    return Band(diagonal, lower, vector)


def multiply(band: Band, x: Float[Array, "T D"]) -> Float[Array, "T D"]:
    """Mx, for a trimmed band."""
    # Broadcast and sum: XLA fuses this, whereas it runs T tiny matrix products one by one.
    product = jnp.sum(symmetrize(band.diagonal) * x[:, None, :], axis=2)
    for lag in range(1, band.lags + 1):
        blocks = at_lag(band, lag)
        product += jnp.sum(blocks * shift(x, lag)[:, None, :], axis=2)
        product += shift(jnp.sum(blocks * x[:, :, None], axis=1), -lag)
    return product


def outer(x: Float[Array, "T D"], lags: int, rows: int) -> Band:
    """The band of xx', gathered into `rows` rows, and x."""
    earlier = jnp.stack([shift(x, lag)[1:] for lag in range(1, lags + 1)], axis=1)
    if rows == 1:
        lower = jnp.einsum("ti,tlj->lij", x[1:], earlier, precision="highest")[None]
    else:
        lower = x[1:, None, :, None] * earlier[:, :, None, :]
    return Band(x[:, :, None] * x[:, None, :], lower, x)


def to_windows(band: Band) -> tuple[Float[Array, "T LD LD"], Float[Array, "T LD"]]:
    """A trimmed band's dense parts on x[t - L + 1], ..., x[t]; zero for steps before 0."""
    ages = range(band.lags - 1, -1, -1)

    def block(row: int, column: int) -> Array:
        return shift(at_lag(band, column - row), row) if row <= column else block(column, row).mT

    matrix = jnp.block([[block(row, column) for column in ages] for row in ages])
    return matrix, jnp.concatenate([shift(band.vector, age) for age in ages], axis=1)
