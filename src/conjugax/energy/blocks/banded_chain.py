"""The local block of a continuous latent that depends on several of its own last values."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.chains import BandedGaussianChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.factors.design import delayed


class BandedStatistics(NamedTuple):
    """Expanded quadratics cancel, so these are in the widest type enabled, whatever that of the frames."""

    mean: Float[Array, "batch time M"]
    second: Float[Array, "batch time M M"]  # x[t] x[t]'
    cross: Float[Array, "batch time L M M"]  # x[t] x[t − l]', for l from 1 to L

    @property
    def covariance(self) -> Float[Array, "batch time M M"]:
        return self.second - self.mean[..., :, None] * self.mean[..., None, :]


@final
class BandedChain(AbstractLocal):
    """A Gaussian chain of order `lags`, with no prior of its own: all its potentials come from factors."""

    size: int = eqx.field(static=True)
    lags: int = eqx.field(static=True)

    def start(self, batch: Batch) -> BandedStatistics:
        return self.statistics(jnp.zeros((*batch.shape, self.size)), jnp.eye(self.size))

    def statistics(
        self,
        mean: Float[Array, "batch time M"],
        covariance: Array | float = 0.0,
        cross_covariance: Array | float = 0.0,
    ) -> BandedStatistics:
        """t of a path or, with its covariances, E[t]."""
        earlier = jnp.stack([delayed(mean, lag) for lag in range(1, self.lags + 1)], 2)
        second = covariance + mean[..., :, None] * mean[..., None, :]
        return BandedStatistics(
            mean, second, cross_covariance + mean[:, :, None, :, None] * earlier[..., None, :]
        )

    def expect(self, message: BandedStatistics, batch: Batch) -> Belief:
        moments = jax.vmap(BandedGaussianChain.moments)(self._chains(message, batch))
        statistics = self.statistics(moments.mean, moments.covariance[:, :, 0], moments.covariance[:, :, 1:])
        return Belief(statistics, None, message, moments.entropy, moments.log_normalizer)

    def sample(self, message: BandedStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains = self._chains(message, batch)
        path = jax.vmap(BandedGaussianChain.sample)(chains, jax.random.split(key, batch.shape[0]))
        log_normalizer = jax.vmap(BandedGaussianChain.log_normalizer)(chains)
        return Belief(self.statistics(path), path, message, jnp.zeros_like(log_normalizer), log_normalizer)

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        mean, covariance = belief.statistics.mean, belief.statistics.covariance
        return {"mean": mean.astype(batch.dtype), "covariance": covariance.astype(batch.dtype)}

    def _chains(self, natural: BandedStatistics, batch: Batch) -> BandedGaussianChain:
        bands = jnp.concatenate([-2 * natural.second[:, :, None], -natural.cross], 2)
        return jax.vmap(BandedGaussianChain)(bands, natural.mean, batch.lengths)
