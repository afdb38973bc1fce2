"""The local block of a continuous latent that depends on its own last value."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.chains import GaussianChain
from conjugax.chains.gaussian.chain import GaussianMoments
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.long_chains import (
    AbstractLinked,
    Potential,
    Wanted,
    gaussian_backward,
    gaussian_forward,
    gaussian_piece,
    single,
)


class LatentStatistics(NamedTuple):
    """Expanded quadratics cancel, so these are in the widest type enabled, whatever that of the frames."""

    mean: Float[Array, "batch time M"]
    second: Float[Array, "batch time M M"]  # x[t] x[t]'
    cross: Float[Array, "batch steps M M"]  # x[t + 1] x[t]': for each step, or one sum over them all


class PooledStatistics(NamedTuple):
    """The same with the products summed over time, which is enough when every frame has the same precision."""

    mean: Float[Array, "batch time M"]
    second: Float[Array, "batch M M"]
    cross: Float[Array, "batch M M"]
    first: Float[Array, "batch M M"]  # xx' of the first frame
    last: Float[Array, "batch M M"]


Statistics = LatentStatistics | PooledStatistics


@final
class LatentChain(AbstractLinked):
    """A Gaussian Markov chain with no prior of its own: all its potentials come from factors.

    Args:
        size: the dimension of the latent, M.
        varying: keep each step's statistics apart. Otherwise they are summed as far as the batch allows, which
            halves the work: not in windows, which weigh steps differently, and only `cross` if cells are
            missing or have known noise.
    """

    size: int = eqx.field(static=True)
    varying: bool = eqx.field(static=True, default=True)

    def start(self, batch: Batch) -> Statistics:
        return self.statistics(jnp.zeros((*batch.shape, self.size)), batch, jnp.eye(self.size))

    def statistics(
        self,
        mean: Float[Array, "batch time M"],
        batch: Batch,
        covariance: Array | float = 0.0,
        cross_covariance: Array | float = 0.0,
    ) -> Statistics:
        """t of a path that is zero in the padding or, with its covariances, E[t]."""
        second = covariance + _outer(mean, mean)
        if self.varying or batch.windowed:
            return LatentStatistics(mean, second, cross_covariance + _outer(mean[:, 1:], mean[:, :-1]))
        cross = _summed(mean[:, 1:], mean[:, :-1], cross_covariance)
        if batch.gaps.frames or batch.noise is not None:
            return LatentStatistics(mean, second, cross[:, None])
        if jnp.ndim(covariance) < 4:
            covariance = batch.mask[..., None, None] * jnp.broadcast_to(covariance, second.shape)
        return PooledStatistics(
            mean, _summed(mean, mean, covariance), cross, second[:, 0], second[_ends(batch)]
        )

    def expect(self, message: Statistics, batch: Batch) -> Belief:
        moments = batch.vmap(GaussianChain.moments)(self.chains(message, batch))
        statistics = self.statistics(moments.mean, batch, moments.covariance, moments.cross_covariance)
        return Belief(statistics, None, message, moments.entropy, moments.log_normalizer)

    def sample(self, message: Statistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains = self.chains(message, batch)
        path = batch.vmap(GaussianChain.sample)(chains, jax.random.split(key, batch.shape[0]))
        log_normalizer = batch.vmap(GaussianChain.log_normalizer)(chains)
        return Belief.of_draw(self.statistics(path, batch), path, message, log_normalizer)

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        # Taken afresh, because the covariance is lost from `second` when the mean is large.
        moments = belief.natural  # a solver leaves these
        if not isinstance(moments, GaussianMoments):
            moments = batch.vmap(GaussianChain.moments)(self.chains(belief.natural, batch))
        return {
            "mean": moments.mean.astype(batch.dtype),
            "covariance": moments.covariance.astype(batch.dtype),
        }

    def silence(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((self.size, self.size)), np.zeros(self.size)

    def forward(self, natural: Statistics, batch: Batch, wanted: Wanted) -> tuple[Potential, Array]:
        assert batch.link is not None
        return gaussian_forward(single(self.chains(natural, batch)), batch.link)

    def backward(
        self, natural: Statistics, batch: Batch, wanted: Wanted, key: PRNGKeyArray | None
    ) -> Potential:
        return gaussian_backward(single(self.chains(natural, batch)), wanted, key)

    def chains(self, natural: Statistics, batch: Batch) -> GaussianChain:
        """One for each sequence, stacked."""
        if batch.link is not None:
            piece = jax.vmap(gaussian_piece, (0, 0, 0, None))
            return piece(-2 * natural.second, -natural.cross, natural.mean, batch.link)
        if isinstance(natural, PooledStatistics):
            # Without the barrier, XLA works each matrix out anew in every frame.
            each, first, last = jax.lax.optimization_barrier((natural.second, natural.first, natural.last))
            diagonal = jnp.repeat(-2 * each[:, None], batch.shape[1], 1)
            diagonal = diagonal.at[:, 0].add(-2 * first).at[_ends(batch)].add(-2 * last)
            return jax.vmap(GaussianChain)(diagonal, -natural.cross, natural.mean, batch.lengths)
        lower = natural.cross[:, 0] if natural.cross.shape[1] == 1 else natural.cross
        return jax.vmap(GaussianChain)(-2 * natural.second, -lower, natural.mean, batch.lengths)


def last_moments(statistics: Statistics, batch: Batch) -> tuple[Array, Float[Array, "batch M M"]]:
    """The mean and covariance of each sequence's last latent."""
    mean = statistics.mean[_ends(batch)]
    second = statistics.last if isinstance(statistics, PooledStatistics) else statistics.second[_ends(batch)]
    return mean, second - _outer(mean, mean)


def _ends(batch: Batch) -> tuple[Array, Array]:
    return jnp.arange(batch.shape[0]), batch.lengths - 1


def _outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def _summed(left: Array, right: Array, covariance: Array | float) -> Float[Array, "batch M M"]:
    """Σ_t E[left[t] right[t]'], by matrix products, which XLA sums several times faster."""
    spread = jnp.einsum("t,btij->bij", jnp.ones(left.shape[1]), covariance) if jnp.ndim(covariance) else 0
    return left.mT @ right + spread
