"""The law of a subject's own value of a block, around the value that all subjects share.

A spread is held as the logarithms of standard deviations, whose last axis runs over the kinds of entry, such as the
inputs, and whose other axes run over copies, such as the states.
"""

import abc
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from conjugax.energy.belief import Belief, weigh
from conjugax.energy.blocks.parameters import AbstractConjugate, AbstractGlobal, Global
from conjugax.families import AbstractFamily
from conjugax.runtime.linalg import Square, inverse

LogSpread = Float[Array | np.ndarray, "*copies kinds"]

_BETWEEN_COPIES = 0.5  # the deviation of a copy's log spread from the mean of them all


class AbstractSpread(eqx.Module):
    """p(a subject's value | the shared value, the spread), in the family that the block's messages are conjugate to.

    `messages` are those of all the subjects, along a leading axis.

    Attributes:
        block: the model's own, whose prior is that of the shared value and whose constraints hold for every subject.
    """

    block: eqx.AbstractVar[AbstractGlobal]

    @abc.abstractmethod
    def prior(self, value: PyTree, spread: LogSpread) -> AbstractFamily:
        """The law of a subject's value, before any constraint."""

    @abc.abstractmethod
    def unit(self, value: PyTree, messages: PyTree, frames: float) -> LogSpread:
        """The spread at which the prior is worth about one observation, if the messages come from so many frames."""

    @abc.abstractmethod
    def information(self, value: PyTree, spread: LogSpread, messages: PyTree) -> PyTree:
        """Roughly what the subjects say about the shared value, as the square root of a precision."""

    @abc.abstractmethod
    def moved(self, value: PyTree, step: PyTree, information: PyTree) -> PyTree:
        """The value after a step, which is any array of real numbers and is measured in standard errors."""

    def no_step(self, value: PyTree) -> PyTree:
        return jax.tree.map(jnp.zeros_like, value)

    def around(self, value: PyTree, spread: LogSpread) -> AbstractConjugate:
        """A subject's block."""
        free = Global(self.prior(value, spread))
        if isinstance(self.block, Global):
            return free
        return dataclasses.replace(self.block, block=free)  # type: ignore[return-value,call-arg]

    def point(self, value: PyTree, spread: LogSpread, own: PyTree) -> Belief:
        """The belief that a subject's value is `own`."""
        return self.around(value, spread).point(own)

    def belief(self, value: PyTree, spread: LogSpread, message: PyTree) -> Belief:
        """The distribution of a subject's value, given its message."""
        block = self.around(value, spread)
        return block.expect(message, block.point(value))

    def estimate(self, value: PyTree, spread: LogSpread, belief: Belief) -> PyTree:
        """The value that best stands for a subject's belief."""
        return self.around(value, spread).estimate(belief)

    def draw(self, value: PyTree, spread: LogSpread, key: Array) -> PyTree:
        """The value of a new subject."""
        block = self.around(value, spread)
        point = block.point(value)
        return block.sample(jax.tree.map(jnp.zeros_like, point.statistics), point, key).value

    def log_evidence(self, value: PyTree, spread: LogSpread, message: PyTree) -> Float[Array, ""]:
        """log E[exp <message, t(a subject's value)>], which is A(η + message) − A(η), or else a bound on it."""
        if isinstance(block := self.around(value, spread), Global):
            return jnp.sum(block.posterior(message).log_normalizer() - block.prior.log_normalizer())
        belief = self.belief(value, spread, message)
        energies = jax.tree.map(lambda t, part: weigh(t, part).sum(), belief.statistics, message)
        return sum(jax.tree.leaves(energies), belief.bound)


def log_hyperprior(spread: LogSpread, unit: LogSpread) -> Float[Array, ""]:
    """The typical spread of each kind is half-Cauchy in its unit, and that of each copy is log-normal around it.

    The density is that of the logarithm, so its mode is never a spread of zero (compare Chung et al. 2013).
    """
    relative = (spread - unit).reshape(-1, spread.shape[-1])
    typical = relative.mean(0)
    return -jnp.logaddexp(typical, -typical).sum() - jnp.sum((relative - typical) ** 2) / (
        2 * _BETWEEN_COPIES**2
    )


def precision_of(spread: LogSpread) -> Array:
    """One over the variance. In a conjugate family, it is how many observations the prior is worth."""
    return jnp.exp(-2 * spread)


def passed_on(prior: Array, counts: Float[Array, "subjects ..."]) -> Array:
    """What the subjects' counts are worth to the shared value, when each subject's prior is worth `prior`."""
    return jnp.sum(prior * counts / (prior + counts), 0)


def passed_on_matrix(prior: Square, precisions: Float[Array, "subjects ... d d"]) -> Square:
    """`passed_on`, for precision matrices."""
    return jnp.sum(prior @ inverse(prior + precisions) @ precisions, 0)


def diagonal_matrix(entries: Float[Array, "*batch d"]) -> Square:
    return entries[..., None] * jnp.eye(entries.shape[-1])
