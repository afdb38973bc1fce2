"""The local block of a continuous latent that depends on its own last value."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.chains import GaussianChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.local_blocks import AbstractLocal


class LatentStatistics(NamedTuple):
    """Expanded quadratics cancel, so these are in the widest type enabled, whatever that of the frames."""

    mean: Float[Array, "batch time M"]
    second: Float[Array, "batch time M M"]  # x[t] x[t]'
    cross: Float[Array, "batch steps M M"]  # x[t + 1] x[t]': for each step, or one sum over them all


@final
class LatentChain(AbstractLocal):
    """A Gaussian Markov chain with no prior of its own: all its potentials come from factors.

    Args:
        varying: keep each step's `cross` apart, for dynamics that change with time. Otherwise they are summed,
            except in windows, which weigh steps differently.
    """

    size: int = eqx.field(static=True)
    varying: bool = eqx.field(static=True, default=False)

    def start(self, batch: Batch) -> LatentStatistics:
        return self.statistics(jnp.zeros((*batch.shape, self.size)), batch, jnp.eye(self.size))

    def statistics(
        self,
        mean: Float[Array, "batch time M"],
        batch: Batch,
        covariance: Array | float = 0.0,
        cross_covariance: Array | float = 0.0,
    ) -> LatentStatistics:
        """t of a path that is zero in the padding or, with its covariances, E[t]."""
        second = covariance + mean[..., :, None] * mean[..., None, :]
        if self.varying or batch.windowed:
            return LatentStatistics(
                mean, second, cross_covariance + mean[:, 1:, :, None] * mean[:, :-1, None, :]
            )
        cross = mean[:, 1:].mT @ mean[:, :-1]
        if jnp.ndim(cross_covariance):  # as a product, which XLA sums several times faster
            cross += jnp.einsum("t,btij->bij", jnp.ones(batch.shape[1] - 1), cross_covariance)
        return LatentStatistics(mean, second, cross[:, None])

    def expect(self, message: LatentStatistics, batch: Batch) -> Belief:
        moments = jax.vmap(GaussianChain.moments)(self.chains(message, batch))
        statistics = self.statistics(moments.mean, batch, moments.covariance, moments.cross_covariance)
        return Belief(statistics, None, message, moments.entropy, moments.log_normalizer)

    def sample(self, message: LatentStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains = self.chains(message, batch)
        path = jax.vmap(GaussianChain.sample)(chains, jax.random.split(key, batch.shape[0]))
        log_normalizer = jax.vmap(GaussianChain.log_normalizer)(chains)
        return Belief(
            self.statistics(path, batch), path, message, jnp.zeros_like(log_normalizer), log_normalizer
        )

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        # Taken afresh, because the covariance is lost from `second` when the mean is large.
        moments = jax.vmap(GaussianChain.moments)(self.chains(belief.natural, batch))
        return {
            "mean": moments.mean.astype(batch.dtype),
            "covariance": moments.covariance.astype(batch.dtype),
        }

    def chains(self, natural: LatentStatistics, batch: Batch) -> GaussianChain:
        """One for each sequence, stacked."""
        lower = natural.cross[:, 0] if natural.cross.shape[1] == 1 else natural.cross
        return jax.vmap(GaussianChain)(-2 * natural.second, -lower, natural.mean, batch.lengths)


def last_moments(statistics: LatentStatistics, batch: Batch) -> tuple[Array, Float[Array, "batch M M"]]:
    """The mean and covariance of each sequence's last latent."""
    last = jnp.arange(batch.shape[0]), batch.lengths - 1
    mean = statistics.mean[last]
    return mean, statistics.second[last] - mean[:, :, None] * mean[:, None]
