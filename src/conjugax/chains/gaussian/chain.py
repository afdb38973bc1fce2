"""`GaussianChain` and `BandedGaussianChain`: two layouts of one family."""

import abc
import math
from typing import Literal, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from conjugax.chains.gaussian.band import (
    Band,
    Summary,
    at_lag,
    gather,
    multiply,
    outer,
    symmetrize,
    to_windows,
    trim,
)
from conjugax.chains.gaussian.elimination import Elimination
from conjugax.chains.gaussian.kernels import Kernels
from conjugax.chains.recursion import FORMS
from conjugax.chains.steps import as_length, as_potentials, require_algorithm, require_shape, shift, within
from conjugax.runtime.linalg import cholesky, inverse_from_factor, solve_lower

Algorithm = Literal["auto", "native", "scan", "pieces", "parallel"]
_ALGORITHMS: dict[str, Elimination | Kernels] = {
    "auto": Kernels("auto"),
    "native": Kernels("native"),
    **{form: Elimination(form) for form in FORMS},
}
LOG_TWO_PI = math.log(2 * math.pi)


class GaussianMoments(NamedTuple):
    """What one forward and one backward pass over a `GaussianChain` give."""

    mean: Float[Array, "T D"]
    covariance: Float[Array, "T D D"]
    cross_covariance: Float[Array, "T-1 D D"]
    """Cov[x[t + 1], x[t]]."""
    log_normalizer: Float[Array, ""]
    entropy: Float[Array, ""]


class BandedGaussianMoments(NamedTuple):
    """What one forward and one backward pass over a `BandedGaussianChain` give."""

    mean: Float[Array, "T D"]
    covariance: Float[Array, "T L+1 D D"]
    """`covariance[t, l]` is Cov[x[t], x[t - l]], or zero where t - l < 0."""
    log_normalizer: Float[Array, ""]
    entropy: Float[Array, ""]


class GaussianFilter(NamedTuple):
    """The forward messages, in information form and as moments. With one lag, LD is just D."""

    precision: Float[Array, "T LD LD"]
    linear: Float[Array, "T LD"]
    mean: Float[Array, "T LD"]
    """NaN at a step whose `precision` is not positive definite, as is `covariance`."""
    covariance: Float[Array, "T LD LD"]


class AbstractGaussianChain(eqx.Module):
    """p(x) = exp(-x'Jx/2 + h'x - A), for a block-banded J."""

    linear: eqx.AbstractVar[Float[Array, "T D"]]
    length: eqx.AbstractVar[Int[Array, ""]]
    algorithm: eqx.AbstractVar[str]

    @property
    @abc.abstractmethod
    def _band(self) -> Band:
        """(J, h) in the algorithms' layout."""

    def __check_init__(self) -> None:
        require_algorithm(self.algorithm, _ALGORITHMS)

    @property
    def _solver(self) -> Elimination | Kernels:
        return _ALGORITHMS[self.algorithm]

    @jax.jit
    def log_normalizer(self) -> Float[Array, ""]:
        """A = log ∫ exp(-x'Jx/2 + h'x) dx, or NaN if J is not positive definite."""
        return self._scalars(self._solver.summary(self._band, self.length))[0]

    @jax.jit
    def entropy(self) -> Float[Array, ""]:
        """-E[log p(x)], from log det J alone, so that a large mean costs no accuracy."""
        return self._scalars(self._solver.summary(self._band, self.length))[1]

    @jax.jit
    def log_prob(self, x: Float[ArrayLike, "T D"]) -> Float[Array, ""]:
        """log p(x). The steps of `x` from `length` on are ignored."""
        x = jnp.asarray(x)
        require_shape("x", x, self.linear.shape)
        # Centred, because -x'Jx/2, h'x and A all grow with the square of the mean and then cancel.
        residual = within(self.length, x) - self.mode()
        distance = jnp.sum(residual * multiply(trim(self._band, self.length), residual))
        return (self._size - distance) / 2 - self.entropy()

    @jax.jit
    def mode(self) -> Float[Array, "T D"]:
        """The most probable path, J⁻¹h, which is also the mean."""
        return self._solver.sample(self._band, jnp.zeros_like(self.linear), self.length)

    def mean(self) -> Float[Array, "T D"]:
        """E[x], without the covariances that `moments` works out."""
        return self.mode()

    @jax.jit
    def sample(self, key: PRNGKeyArray) -> Float[Array, "T D"]:
        """One path, differentiable in the potentials. Every algorithm gives the same path for a key."""
        # Drawn flat: over two short axes, LLVM unrolls the generator's loops and takes seconds to compile them.
        noise = jax.random.normal(key, (self.linear.size,), self.linear.dtype).reshape(self.linear.shape)
        return self._solver.sample(self._band, noise, self.length)

    @jax.jit
    def filter(
        self, without: tuple[Float[ArrayLike, "T LD LD"], Float[ArrayLike, "T LD"]] | None = None
    ) -> GaussianFilter:
        """For each t, the chain cut off after step t, with all but its last L steps integrated out.

        The message at t is on x[t] for a `GaussianChain`. For a `BandedGaussianChain` it is on
        x[t - L + 1], ..., x[t] stacked, with zeros for steps before 0.

        In a state-space model J[t, t] and h[t] also hold terms of the transition that *leaves* t. Pass those
        as `without` to get the Kalman filter, p(x[t] | y[:t + 1]). Add the terms of y[t] to them to get the
        prediction, p(x[t] | y[:t]).

        Args:
            without: a precision and a linear term for each step, taken out of that step's message alone.
        """
        band = trim(self._band, self.length)
        length = self.length
        precision, linear = to_windows(band)
        incoming = self._solver.messages(self._band, length)
        precision += shift(incoming.precision, band.lags - 1)
        linear += shift(incoming.linear, band.lags - 1)
        if without is not None:
            require_shape("without[0]", without[0], precision.shape)
            require_shape("without[1]", without[1], linear.shape)
            precision -= jnp.asarray(without[0], precision.dtype)
            linear -= jnp.asarray(without[1], linear.dtype)

        steps, dim = self.linear.shape
        step = jnp.arange(steps)[:, None]
        real = (step < length) & (step + jnp.arange(band.lags * dim) // dim >= band.lags - 1)
        both_real = real[:, :, None] & real[:, None, :]
        precision, linear = jnp.where(both_real, symmetrize(precision), 0), jnp.where(real, linear, 0)
        root = cholesky(jnp.where(both_real, precision, jnp.eye(band.lags * dim, dtype=linear.dtype)))
        mean = solve_lower(root, solve_lower(root, linear[..., None]), transpose=True)[..., 0]
        covariance = jnp.where(both_real, inverse_from_factor(root), 0)
        return GaussianFilter(precision, linear, mean, covariance)

    @property
    def _size(self) -> Float[Array, ""]:
        return self.length.astype(self.linear.dtype) * self.linear.shape[1]

    def _scalars(self, summary: Summary) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The log normaliser and the entropy."""
        log_volume = (self._size * LOG_TWO_PI - summary.log_determinant) / 2
        return log_volume + summary.quadratic / 2, log_volume + self._size / 2

    def _statistics(self) -> Band:
        """The gradient of the log normaliser in the band."""
        central, _ = self._solver.moments(self._band, self.length)
        rows = len(self._band.lower)
        mean = central.vector
        diagonal, lower, _ = outer(mean, central.lags, rows)
        return Band(-(central.diagonal + diagonal) / 2, -(gather(central.lower, rows) + lower), mean)


@final
class GaussianChain(AbstractGaussianChain):
    """A Gaussian Markov chain, p(x) ∝ exp(-x'Jx/2 + h'x) with J block-tridiagonal.

    An object is one sequence; use `jax.vmap` for a batch. If J is not positive definite, every result is NaN.

    Args:
        diagonal: J[t, t]. Only the symmetric part counts.
        lower: J[t + 1, t], of shape (T - 1, D, D), or (D, D) if it is the same at every step.
        linear: h.
        length: the number of real steps, from 0 to T. The potentials that touch a later step are ignored, and
            its moments and samples are zero.
        algorithm: "native" is the C++ kernels, which work in float64 whatever the inputs' type, "scan" a JAX
            loop, "pieces" √T such loops side by side, and "parallel" an associative scan of depth log T. "auto"
            is "native" on a CPU, and elsewhere chooses among the others by size.
    """

    diagonal: Float[Array, "T D D"]
    lower: Float[Array, "*pairs D D"]
    linear: Float[Array, "T D"]
    length: Int[Array, ""]
    algorithm: str = eqx.field(static=True)

    def __init__(
        self,
        diagonal: Float[ArrayLike, "T D D"],
        lower: Float[ArrayLike, "*pairs D D"],
        linear: Float[ArrayLike, "T D"],
        length: Int[ArrayLike, ""] | None = None,
        *,
        algorithm: Algorithm = "auto",
    ) -> None:
        self.linear, self.diagonal, self.lower = as_potentials(
            "linear", "dimensions", linear, diagonal, lower
        )
        steps, dim = self.linear.shape
        require_shape("diagonal", self.diagonal, (steps, dim, dim))
        require_shape("lower", self.lower, (steps - 1, dim, dim), (dim, dim))
        self.length = as_length(length, steps)
        self.algorithm = algorithm

    @property
    def natural(self) -> tuple[Float[Array, "T D D"], Float[Array, "*pairs D D"], Float[Array, "T D"]]:
        """`(diagonal, lower, linear)`, which pair with -x[t]x[t]'/2, -x[t + 1]x[t]' and x[t]."""
        return self.diagonal, self.lower, self.linear

    @jax.jit
    def expected_statistics(
        self,
    ) -> tuple[Float[Array, "T D D"], Float[Array, "*pairs D D"], Float[Array, "T D"]]:
        """E[-x[t]x[t]'/2], E[-x[t + 1]x[t]'] and E[x[t]]: the log normaliser's gradient in `natural`.

        If the steps share `lower`, its statistic is summed over them.
        """
        diagonal, lower, mean = self._statistics()
        return diagonal, lower.reshape(self.lower.shape), mean

    @jax.jit
    def moments(self) -> GaussianMoments:
        """The smoothed means and covariances, with the log normaliser and the entropy."""
        (covariance, cross, mean), summary = self._solver.moments(self._band, self.length)
        return GaussianMoments(mean, covariance, cross[:, 0], *self._scalars(summary))

    @property
    def _band(self) -> Band:
        return Band(self.diagonal, self.lower.reshape(-1, 1, *self.diagonal.shape[1:]), self.linear)


@final
class BandedGaussianChain(AbstractGaussianChain):
    """A Gaussian chain in which each step is coupled to the L before it, as in an autoregression.

    It costs about L²D³ a step, against (LD)³ for a stacked state. In all else it is like `GaussianChain`.

    Args:
        bands: `bands[t, l]` is J[t, t - l]. The entries with t - l < 0 are ignored.
        linear: h.
        length: the number of real steps, from 0 to T.
        algorithm: as for `GaussianChain`.
    """

    bands: Float[Array, "T L+1 D D"]
    linear: Float[Array, "T D"]
    length: Int[Array, ""]
    algorithm: str = eqx.field(static=True)

    def __init__(
        self,
        bands: Float[ArrayLike, "T L+1 D D"],
        linear: Float[ArrayLike, "T D"],
        length: Int[ArrayLike, ""] | None = None,
        *,
        algorithm: Algorithm = "auto",
    ) -> None:
        self.linear, self.bands = as_potentials("linear", "dimensions", linear, bands)
        steps, dim = self.linear.shape
        width = max(self.bands.shape[1], 2) if self.bands.ndim == 4 else 2
        require_shape("bands", self.bands, (steps, width, dim, dim))
        self.length = as_length(length, steps)
        self.algorithm = algorithm

    @property
    def natural(self) -> tuple[Float[Array, "T L+1 D D"], Float[Array, "T D"]]:
        """`(bands, linear)`, which pair with -x[t]x[t - l]' (halved at l = 0) and x[t]."""
        return self.bands, self.linear

    @jax.jit
    def expected_statistics(self) -> tuple[Float[Array, "T L+1 D D"], Float[Array, "T D"]]:
        """E[-x[t]x[t - l]'] (halved at l = 0) and E[x[t]]: the log normaliser's gradient in `natural`."""
        statistics = self._statistics()
        return _stack_lags(statistics), statistics.vector

    @jax.jit
    def moments(self) -> BandedGaussianMoments:
        """The smoothed means and covariances up to lag L, with the log normaliser and the entropy."""
        moments, summary = self._solver.moments(self._band, self.length)
        return BandedGaussianMoments(moments.vector, _stack_lags(moments), *self._scalars(summary))

    @property
    def _band(self) -> Band:
        return Band(self.bands[:, 0], self.bands[1:, 1:], self.linear)


def _stack_lags(band: Band) -> Float[Array, "T L+1 D D"]:
    return jnp.stack([at_lag(band, lag) for lag in range(band.lags + 1)], axis=1)
