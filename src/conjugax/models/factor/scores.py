"""The latent of a factor model."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.runtime.linalg import cholesky, solve_lower


@final
class Scores(AbstractLocal):
    """A standard normal vector for each frame, with the statistics (x, xx').

    This is `Local(Gaussian)` for factors that give all complete frames one precision, which is then factorised
    once. It keeps the widest type enabled, since the residuals of precise columns cancel.
    """

    size: int = eqx.field(static=True)

    def start(self, batch: Batch) -> PyTree:
        return self._statistics(jnp.zeros((*batch.shape, self.size)), jnp.eye(self.size))

    def expect(self, message: PyTree, batch: Batch) -> Belief:
        mean, root, log_normalizer = self._posterior(message, batch)
        statistics = self._statistics(mean, root.mT @ root)
        energy = jnp.vecdot(message[0], mean) + jnp.sum(message[1] * statistics[1], (-2, -1))
        return Belief(statistics, None, message, log_normalizer - energy, log_normalizer)

    def sample(self, message: PyTree, batch: Batch, key: PRNGKeyArray) -> Belief:
        mean, root, log_normalizer = self._posterior(message, batch)
        value = mean + jnp.vecmat(jax.random.normal(key, mean.shape), root)
        log_prior = -jnp.sum(value**2 + LOG_TWO_PI, -1) / 2
        return Belief(self._statistics(value, 0.0), value, message, log_prior, log_normalizer)

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        mean, root, _ = self._posterior(belief.natural, batch)
        covariance = jnp.broadcast_to(root.mT @ root, (*mean.shape, self.size))
        return {"mean": mean.astype(batch.dtype), "covariance": covariance.astype(batch.dtype)}

    def _posterior(self, message: PyTree, batch: Batch) -> tuple[Array, Float[Array, "*frames M M"], Array]:
        """The mean, the R for which R'R is the covariance, and the log normaliser."""
        linear, quadratic = message
        identity = jnp.eye(self.size)
        root = solve_lower(
            cholesky(identity - 2 * (quadratic if batch.gaps.frames else quadratic[0, 0])), identity
        )
        whitened = jnp.matvec(root, linear)
        log_normalizer = jnp.sum(whitened**2 / 2 + jnp.log(jnp.linalg.diagonal(root)), -1)
        return jnp.vecmat(whitened, root), root, log_normalizer

    def _statistics(self, mean: Array, covariance: Array | float) -> tuple[Array, Array]:
        return mean, mean[..., :, None] * mean[..., None, :] + covariance
