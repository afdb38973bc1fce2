"""Blocks that belong to one frame or one sequence: the latent variables of a model."""

import abc
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, add
from conjugax.families import AbstractFamily


class AbstractLocal(eqx.Module):
    """Latent variables whose statistics, bound and log normaliser lead with the axes (batch, time) or (batch,)."""

    supports_windows: ClassVar[bool] = True  # whether the statistics can be weighted frame by frame

    @abc.abstractmethod
    def start(self, batch: Batch) -> PyTree:
        """Neutral statistics for the batch's frames, which the first update of the other blocks uses."""

    @abc.abstractmethod
    def expect(self, message: PyTree, batch: Batch) -> Belief:
        """The distribution proportional to exp <message, t(x)>, times the block's own prior if it has one.

        Args:
            message: natural parameters, shaped like the statistics. They mean nothing in the padding.
            batch: the frames that the variables belong to.
        """

    @abc.abstractmethod
    def sample(self, message: PyTree, batch: Batch, key: PRNGKeyArray) -> Belief:
        """A draw from the distribution of `expect`. Its `bound` is the log density of the block's own prior."""

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        """What users see of a belief, frame by frame: any of `probabilities`, `mean` and `covariance`."""
        return {}


@final
class Local(AbstractLocal):
    """One variable in an exponential family for every frame, independent of the others given the rest.

    Args:
        prior: the prior of one frame's variable. Its batch axes are independent copies within a frame.
        flat: use `prior` for the family and the start only, because factors supply the density.
    """

    prior: AbstractFamily
    flat: bool = eqx.field(static=True, default=False)

    def start(self, batch: Batch) -> PyTree:
        statistics = self._prior(batch).expected_statistics()
        return tuple(jnp.broadcast_to(part, batch.shape + part.shape) for part in statistics)

    def expect(self, message: PyTree, batch: Batch) -> Belief:
        posterior, log_normalizer = self._posterior(message, batch)
        bound = posterior.entropy() if self.flat else -posterior.kl(self._prior(batch))
        return Belief(
            posterior.expected_statistics(), None, posterior.natural, _per_frame(bound), log_normalizer
        )

    def sample(self, message: PyTree, batch: Batch, key: PRNGKeyArray) -> Belief:
        posterior, log_normalizer = self._posterior(message, batch)
        value = posterior.sample(key)
        prior = self._prior(batch)
        bound = prior.log_base_measure(value) if self.flat else prior.log_prob(value)
        return Belief(
            posterior.sample_statistics(key), value, posterior.natural, _per_frame(bound), log_normalizer
        )

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        posterior = self.prior.with_natural(belief.natural)
        moments = {"mean": posterior.mean(), "covariance": getattr(posterior, "covariance", None)}
        if hasattr(posterior, "probabilities"):
            moments = {"probabilities": posterior.probabilities}
        return {name: part for name, part in moments.items() if isinstance(part, jax.Array)}

    def _prior(self, batch: Batch) -> AbstractFamily:
        return self.prior.with_natural(tuple(part.astype(batch.dtype) for part in self.prior.natural))

    def _posterior(self, message: PyTree, batch: Batch) -> tuple[AbstractFamily, Array]:
        prior = self._prior(batch)
        natural = message if self.flat else add([prior.natural, message])
        # The padding gets no messages, and must still hold a distribution.
        natural = tuple(
            jnp.where(batch.mask.reshape(batch.shape + (1,) * spare.ndim), part, spare)
            for part, spare in zip(natural, prior.natural, strict=True)
        )
        posterior = prior.with_natural(natural)
        return posterior, _per_frame(
            posterior.log_normalizer() - (0 if self.flat else prior.log_normalizer())
        )


def _per_frame(terms: Array) -> Array:
    return terms.sum(range(2, terms.ndim))
