"""The local block of a continuous latent that depends on several of its own last values."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.chains import BandedGaussianChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.design import delayed
from conjugax.energy.local_blocks import AbstractLocal


class BandedStatistics(NamedTuple):
    """Expanded quadratics cancel, so these are in the widest type enabled, whatever that of the frames."""

    mean: Float[Array, "batch time M"]
    products: Float[Array, "batch time L+1 M M"]  # x[t] x[t − l]'


@final
class BandedChain(AbstractLocal):
    """A Gaussian chain of order `lags`, with no prior of its own: all its potentials come from factors."""

    size: int = eqx.field(static=True)
    lags: int = eqx.field(static=True)

    def start(self, batch: Batch) -> BandedStatistics:
        covariance = np.eye(1, self.lags + 1).reshape(-1, 1, 1) * np.eye(self.size)
        return self.statistics(jnp.zeros((*batch.shape, self.size)), covariance)

    def statistics(
        self, mean: Float[Array, "batch time M"], covariance: Array | np.ndarray | float = 0.0
    ) -> BandedStatistics:
        """t of a path or, with its covariances up to the last lag, E[t]."""
        earlier = jnp.stack([delayed(mean, lag) for lag in range(self.lags + 1)], 2)
        return BandedStatistics(mean, covariance + mean[:, :, None, :, None] * earlier[..., None, :])

    def expect(self, message: BandedStatistics, batch: Batch) -> Belief:
        moments = jax.vmap(BandedGaussianChain.moments)(self._chains(message, batch))
        statistics = self.statistics(moments.mean, moments.covariance)
        return Belief(statistics, None, message, moments.entropy, moments.log_normalizer)

    def sample(self, message: BandedStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains = self._chains(message, batch)
        path = jax.vmap(BandedGaussianChain.sample)(chains, jax.random.split(key, batch.shape[0]))
        log_normalizer = jax.vmap(BandedGaussianChain.log_normalizer)(chains)
        return Belief(self.statistics(path), path, message, jnp.zeros_like(log_normalizer), log_normalizer)

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        mean, products = belief.statistics
        covariance = products[:, :, 0] - mean[..., :, None] * mean[..., None, :]
        return {"mean": mean.astype(batch.dtype), "covariance": covariance.astype(batch.dtype)}

    def _chains(self, natural: BandedStatistics, batch: Batch) -> BandedGaussianChain:
        # −x'Jx/2 holds each block on the diagonal once, and each of the others twice.
        scales = np.r_[-2.0, -np.ones(self.lags)].astype(natural.mean.dtype)[:, None, None]
        return jax.vmap(BandedGaussianChain)(scales * natural.products, natural.mean, batch.lengths)
