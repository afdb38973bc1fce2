"""The factor that shows a continuous latent through counts or bits, whose natural parameters ψ are linear in it.

A cell's log probability is yψ − A(ψ) + log h(y). Under a Gaussian belief about the latent, ψ is Gaussian too, so
the factor needs only E[A(ψ)] as a function of the mean and the variance of ψ.
"""

import abc
from collections.abc import Callable, Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.latent_chain import PooledStatistics
from conjugax.energy.factors.readout import KNOWN
from conjugax.energy.nonconjugate import AbstractNonconjugate
from conjugax.energy.terms import flatten
from conjugax.errors import ModelError
from conjugax.runtime.settings import check_choice

Cells = Float[Array, "*frames D"]

_LARGEST_LOG_RATE = 60.0  # a line search may try weights whose rates would overflow
_LARGEST_EXACT_RATE = 1e4  # JAX draws Poisson counts in float32
_LARGEST_COUNT = 2.0**53
_LOG_FACTORIALS = np.log(np.arange(1024).clip(1)).cumsum()
_NODES = 12  # of Gauss-Hermite quadrature, for a latent that the frames have been seen with
_PREDICTIVE_NODES = 96  # for one that may be far less certain


class AbstractLink(eqx.Module):
    """The law of a cell given its natural parameter ψ, which is Gaussian with the given `mean` and `variance`."""

    @abc.abstractmethod
    def log_normalizer(self, mean: Cells, variance: Cells) -> Cells:
        """E[A(ψ)]."""

    @abc.abstractmethod
    def log_base_measure(self, values: Cells) -> Cells:
        """log h(y)."""

    @abc.abstractmethod
    def natural(self, values: Cells) -> Cells:
        """A finite ψ under which a cell's mean is near this value."""

    @abc.abstractmethod
    def moments(self, mean: Cells, variance: Cells) -> tuple[Cells, Cells]:
        """The mean and the variance of the cell."""

    @abc.abstractmethod
    def sample(self, natural: Cells, key: PRNGKeyArray) -> Cells: ...


@final
class LogLink(AbstractLink):
    """Poisson counts, whose log rate is ψ."""

    def log_normalizer(self, mean: Cells, variance: Cells) -> Cells:
        return jnp.exp(jnp.minimum(mean + variance / 2, _LARGEST_LOG_RATE))

    def log_base_measure(self, values: Cells) -> Cells:
        def looked_up(values: Cells) -> Cells:
            return jnp.asarray(_LOG_FACTORIALS, values.dtype)[values.astype(int)]

        # The log gamma function would cost more than all the rest of the term.
        small = values.max() < len(_LOG_FACTORIALS)
        return -jax.lax.cond(small, looked_up, lambda values: gammaln(values + 1), values)

    def natural(self, values: Cells) -> Cells:
        return jnp.log(values + 0.1)

    def moments(self, mean: Cells, variance: Cells) -> tuple[Cells, Cells]:
        rate = jnp.exp(mean + variance / 2)
        return rate, rate + rate**2 * jnp.expm1(variance)

    def sample(self, natural: Cells, key: PRNGKeyArray) -> Cells:
        rate = jnp.exp(natural)
        small_key, large_key = jax.random.split(key)
        small = jax.random.poisson(small_key, jnp.minimum(rate, _LARGEST_EXACT_RATE))
        normal = jax.random.normal(large_key, rate.shape)
        large = jnp.round(rate + jnp.sqrt(rate) * normal + (normal**2 - 1) / 6)  # with the right skew
        return jnp.where(rate < _LARGEST_EXACT_RATE, small, jnp.where(rate < _LARGEST_COUNT, large, jnp.inf))


@final
class LogitLink(AbstractLink):
    """Bits, whose log odds are ψ."""

    def log_normalizer(self, mean: Cells, variance: Cells) -> Cells:
        return _expected_softplus(mean, _deviation(variance))

    def log_base_measure(self, values: Cells) -> Cells:
        return jnp.zeros_like(values)

    def natural(self, values: Cells) -> Cells:
        return jnp.log((values + 0.5) / (1.5 - values))

    def moments(self, mean: Cells, variance: Cells) -> tuple[Cells, Cells]:
        deviation = _deviation(variance)
        chance = _gauss_hermite(lambda node: jax.nn.sigmoid(mean + deviation * node), _PREDICTIVE_NODES)
        chance = jnp.minimum(chance, 1)
        return chance, chance * (1 - chance)

    def sample(self, natural: Cells, key: PRNGKeyArray) -> Cells:
        return jax.random.bernoulli(key, jax.nn.sigmoid(natural)).astype(natural.dtype)


LINKS: Mapping[str, AbstractLink] = {"count": LogLink(), "binary": LogitLink()}


def _deviation(variance: Cells) -> Cells:
    return jnp.sqrt(jnp.maximum(variance, 0) + 1e-12)  # the root has no slope at zero


def _gauss_hermite(function: Callable[[Array], PyTree], count: int) -> PyTree:
    """The mean of a function of a standard normal. It goes a node at a time, so that memory does not grow with them."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)

    def add_node(total: PyTree, pair: tuple[Array, Array]) -> tuple[PyTree, None]:
        node, weight = pair
        return jax.tree.map(lambda total, part: total + weight * part, total, function(node)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, nodes[0]))
    return jax.lax.scan(add_node, zeros, (jnp.asarray(nodes), jnp.asarray(weights / weights.sum())))[0]


@jax.custom_jvp
def _expected_softplus(mean: Cells, deviation: Cells) -> Cells:
    return _gauss_hermite(lambda node: jax.nn.softplus(mean + deviation * node), _NODES)


@_expected_softplus.defjvp
def _expected_softplus_jvp(primals: tuple[Cells, Cells], changes: tuple[Cells, Cells]) -> tuple[Cells, Cells]:
    """Sums the slopes as it goes, where autodiff would keep every node's. They share the value's exponential."""
    mean, deviation = primals

    def at_node(node: Array) -> tuple[Cells, Cells, Cells]:
        natural = mean + deviation * node
        lesser_odds = jnp.exp(-jnp.abs(natural))
        chance = jnp.where(natural > 0, 1, lesser_odds) / (1 + lesser_odds)
        return jnp.maximum(natural, 0) + jnp.log1p(lesser_odds), chance, chance * node

    value, in_mean, in_deviation = _gauss_hermite(at_node, _NODES)
    return value, in_mean * changes[0] + in_deviation * changes[1]


def project(
    weights: Float[Array, "D P"],
    mean: Float[Array, "*frames M"],
    covariance: Float[Array, "*frames M M"],
    known: Float[Array, "*#frames P-M"],
) -> tuple[Cells, Cells]:
    """The mean and the variance of W (x, known), given those of x."""
    loadings, others = jnp.split(weights, [mean.shape[-1]], 1)
    variance = jnp.einsum("...ij,dij->...d", covariance, _squares(loadings))
    return mean @ loadings.T + known @ others.T, variance


def central(statistics: PyTree) -> tuple[Float[Array, "*frames M"], Float[Array, "*frames M M"]]:
    """Each frame's mean and covariance, from statistics that begin with x and xx'."""
    if isinstance(statistics, PooledStatistics):
        raise ModelError("Counts and bits need each frame's statistics; give the LatentChain varying=True.")
    mean, second = statistics[:2]
    return mean, second - _squares(mean)


def _squares(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


@final
class CountReadout(AbstractNonconjugate):
    """Independent counts or bits, whose log rates or log odds are W (x[t], inputs[t], 1). A missing cell drops out.

    The latent keeps a Gaussian belief, so the likelihood is a bound.

    Args:
        observations: "count" for Poisson cells, or "binary" for Bernoulli ones.
        blocks: the names of the latent, a `LatentChain` or a `Local` of one Gaussian, and of W, an `Optimized` or a
            `Fixed` array with a row for each column of the data.
    """

    observations: str = eqx.field(static=True, default="count")
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("latent", "readout"))

    def __check_init__(self) -> None:
        check_choice("observations", self.observations, LINKS)

    @property
    def link(self) -> AbstractLink:
        return LINKS[self.observations]

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        frames = self.frames(batch)
        terms = self.term(self._weights(beliefs, batch), beliefs[self.blocks[0]].statistics, frames)
        return terms + self.link.log_base_measure(frames[0]).sum(-1)

    def first_message(self, beliefs: Beliefs, batch: Batch) -> PyTree:
        parts, structure = jax.tree.flatten(beliefs[self.blocks[0]].statistics)
        message = self.rough_message(self._weights(beliefs, batch), self.frames(batch))
        return jax.tree.unflatten(structure, [*message, *[None] * (len(parts) - 2)])

    def curvature(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, "D P P"]:
        """Σ_t E[A''(ψ)] E[vv'] for v = (x, known), which leaves out only how the two vary together."""
        _, observed, known = self.frames(batch)
        mean, covariance = central(beliefs[self.blocks[0]].statistics)
        natural, variance = _seen(observed, *project(self._weights(beliefs, batch), mean, covariance, known))
        slopes = jax.grad(lambda variance: self.link.log_normalizer(natural, variance).sum())(variance)
        shares = jnp.where(observed, 2 * slopes, 0) * batch.weights[..., None]
        size = mean.shape[-1]
        products = _squares(jnp.concatenate([mean, known], -1)).at[..., :size, :size].add(covariance)
        return jnp.tensordot(flatten(shares).T, flatten(products), 1)

    def frames(self, batch: Batch) -> tuple[Array, Array, Array]:
        """The cells, which of them are seen, and the known regressors. yψ and log y! would cancel in float32."""
        return batch.values.astype(float), batch.observed, KNOWN.regressors(batch).astype(float)

    def term(self, weights: Array, statistics: PyTree, frames: tuple[Array, ...]) -> Float[Array, "*frames"]:
        """Σ_d E[yψ − A(ψ)] for any of the `frames`."""
        values, observed, known = frames
        natural, variance = _seen(observed, *project(weights, *central(statistics), known))
        return jnp.where(observed, values * natural - self.link.log_normalizer(natural, variance), 0).sum(-1)

    def rough_message(self, weights: Array, frames: tuple[Array, ...]) -> tuple[Array, Array]:
        """To x and xx', from expanding each cell's term where the cell itself puts ψ, as the fit of a GLM starts."""
        values, observed, known = frames
        loadings, others = jnp.split(weights, [weights.shape[1] - known.shape[-1]], 1)
        natural = self.link.natural(values)
        slopes = jax.grad(lambda *moments: self.link.log_normalizer(*moments).sum(), (0, 1))
        means, half_precisions = slopes(natural, jnp.full_like(natural, 1e-6))
        pulls = values - means + 2 * half_precisions * (natural - known @ others.T)
        pulls = jnp.where(observed, pulls, 0)
        half_precisions = jnp.where(observed, half_precisions, 0)
        return pulls @ loadings, -jnp.tensordot(half_precisions, _squares(loadings), 1)

    def _weights(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "D P"]:
        weights = beliefs[self.blocks[1]].statistics
        size = beliefs[self.blocks[0]].statistics[0].shape[-1]
        shape = batch.values.shape[-1], size + KNOWN.regressors(batch).shape[-1]
        if getattr(weights, "shape", None) != shape:
            raise ModelError(
                f"{self.blocks[1]!r} must be an Optimized or a Fixed array of shape {shape}: for each column of the "
                "data, the weights of the latent and of any inputs, and then a bias."
            )
        return jnp.asarray(weights, float)


def _seen(observed: Array, mean: Cells, variance: Cells) -> tuple[Cells, Cells]:
    """Zero in the missing cells, whose terms may overflow and must have finite derivatives."""
    return jnp.where(observed, mean, 0), jnp.where(observed, variance, 0)
