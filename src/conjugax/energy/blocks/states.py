"""Local blocks that give each frame one of K states."""

import abc
import dataclasses
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.chains import DiscreteChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.blocks.long_chains import (
    AbstractLinked,
    Wanted,
    by_row,
    discrete_backward,
    discrete_forward,
    discrete_piece,
    in_place,
    single,
)
from conjugax.families import Categorical


class AbstractStates(AbstractLocal):
    """The statistics are a named tuple with the field `states`: the one-hot states, (batch, time, K).

    That field of a message is thus each frame's evidence, so one emission factor serves every such block.
    """

    num_states: eqx.AbstractVar[int]

    @abc.abstractmethod
    def statistics(self, labels: Int[Array, "batch time"], batch: Batch) -> PyTree:
        """t of known states. A label of −1 counts towards nothing."""

    @abc.abstractmethod
    def mode(self, natural: PyTree, batch: Batch) -> Int[Array, "batch time"]:
        """The jointly most probable states."""

    def summary(self, belief: Belief, batch: Batch) -> dict[str, Array]:
        return {"probabilities": belief.statistics.states}

    def one_hot(self, labels: Int[Array, "batch time"], batch: Batch) -> Float[Array, "batch time K"]:
        return jax.nn.one_hot(jnp.where(batch.mask, labels, -1), self.num_states, dtype=batch.dtype)

    def uniform(self, batch: Batch) -> Float[Array, "batch time K"]:
        return batch.mask[..., None] * jnp.full(self.num_states, 1 / self.num_states, batch.dtype)


class Causal(NamedTuple):
    """Each frame's state probabilities given the evidence up to it, and given only that before it."""

    filtered: Float[Array, "batch time K"]
    predicted: Float[Array, "batch time K"]

    @classmethod
    def of_rows(cls, log_prior: Array, evidence: Array) -> "Causal":
        return cls(jax.nn.softmax(log_prior + evidence), jnp.exp(log_prior))


class AbstractStateChain(AbstractStates):
    """States that depend on each other through time."""

    @abc.abstractmethod
    def filter(self, natural: PyTree, batch: Batch) -> Causal:
        """The state probabilities that use no later frame."""


class Assignments(NamedTuple):
    states: Float[Array, "batch time K"]


@final
class IndependentStates(AbstractStates):
    """A state for each frame, independent of the others given the rest: the labels of a mixture.

    Args:
        num_states: the number of states, K.
    """

    num_states: int = eqx.field(static=True)

    def start(self, batch: Batch) -> Assignments:
        return Assignments(self.uniform(batch))

    def statistics(self, labels: Int[Array, "batch time"], batch: Batch) -> Assignments:
        return Assignments(self.one_hot(labels, batch))

    def expect(self, message: Assignments, batch: Batch) -> Belief:
        family = Categorical(tuple(message))
        statistics = Assignments(family.probabilities * batch.mask[..., None])
        return Belief(statistics, None, message, family.entropy(), family.log_normalizer())

    def sample(self, message: Assignments, batch: Batch, key: PRNGKeyArray) -> Belief:
        family = Categorical(tuple(message))
        labels = family.sample(key)
        return Belief.of_draw(self.statistics(labels, batch), labels, message, family.log_normalizer())

    def mode(self, natural: Assignments, batch: Batch) -> Int[Array, "batch time"]:
        return natural.states.argmax(-1)


class MarkovStatistics(NamedTuple):
    initial: Float[Array, "batch K"]
    transitions: Float[Array, "batch *steps K K"]
    states: Float[Array, "batch time K"]


@final
class MarkovStates(AbstractStateChain, AbstractLinked):
    """A Markov chain of states.

    Args:
        num_states: the number of states, K.
        varying: keep each step's transition apart, (batch, time − 1, K, K), for potentials that change with
            time. Otherwise they are summed, (batch, K, K), except in windows, which weigh steps differently.
    """

    num_states: int = eqx.field(static=True)
    varying: bool = eqx.field(static=True, default=False)

    def start(self, batch: Batch) -> MarkovStatistics:
        return self._independent(self.uniform(batch), batch)

    def statistics(self, labels: Int[Array, "batch time"], batch: Batch) -> MarkovStatistics:
        states = self.one_hot(labels, batch)
        if self.varying or batch.windowed:
            return self._independent(states, batch)
        labels = jnp.where(batch.mask & (labels >= 0), labels, self.num_states)  # out of range, so dropped
        empty = jnp.zeros((self.num_states, self.num_states), batch.dtype)
        counts = jax.vmap(lambda path: empty.at[path[:-1], path[1:]].add(1, mode="drop"))(labels)
        return MarkovStatistics(states[:, 0], counts, states)

    def expect(self, message: MarkovStatistics, batch: Batch) -> Belief:
        moments = batch.vmap(DiscreteChain.moments)(self._chains(message, batch))
        statistics = MarkovStatistics(moments.marginals[:, 0], moments.transitions, moments.marginals)
        belief = Belief.of_moments(statistics, message, moments.log_normalizer)
        return dataclasses.replace(belief, statistics=_counted(statistics, batch))

    def sample(self, message: MarkovStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains = self._chains(message, batch)
        labels = batch.vmap(DiscreteChain.sample)(chains, jax.random.split(key, batch.shape[0]))
        log_normalizer = batch.vmap(DiscreteChain.log_normalizer)(chains)
        statistics = self.statistics(labels, dataclasses.replace(batch, lengths=chains.length))
        # Labels cannot say that a piece's margins do not count.
        value = labels if batch.link is None else None
        return Belief.of_draw(_counted(statistics, batch), value, message, log_normalizer)

    def mode(self, natural: MarkovStatistics, batch: Batch) -> Int[Array, "batch time"]:
        return in_place(jax.vmap(DiscreteChain.mode)(self._chains(natural, batch)), batch.link)

    def filter(self, natural: MarkovStatistics, batch: Batch) -> Causal:
        found = jax.vmap(DiscreteChain.filter)(self._chains(natural, batch))
        return Causal(in_place(found.filtered, batch.link), in_place(found.predicted, batch.link))

    def silence(self, batch: Batch) -> np.ndarray:
        return np.zeros(self.num_states, batch.dtype)

    def forward(self, natural: MarkovStatistics, batch: Batch, wanted: Wanted) -> tuple[Array, Array]:
        return discrete_forward(single(self._chains(natural, batch)), wanted)

    def backward(
        self, natural: MarkovStatistics, batch: Batch, wanted: Wanted, key: PRNGKeyArray | None
    ) -> Array:
        return discrete_backward(single(self._chains(natural, batch)), wanted, key)

    def _chains(self, natural: MarkovStatistics, batch: Batch) -> DiscreteChain:
        if batch.link is not None:
            return jax.vmap(discrete_piece)(*natural, by_row(batch.link))
        return jax.vmap(DiscreteChain)(*natural, batch.lengths)

    def _independent(self, states: Float[Array, "batch time K"], batch: Batch) -> MarkovStatistics:
        pairs = "bti,btj->btij" if self.varying or batch.windowed else "bti,btj->bij"
        return MarkovStatistics(states[:, 0], jnp.einsum(pairs, states[:, :-1], states[:, 1:]), states)


def _counted(statistics: MarkovStatistics, batch: Batch) -> MarkovStatistics:
    """For a piece of a long sequence, its chain's statistics without the frame that the piece before counts."""
    if (link := batch.link) is None:
        return statistics
    initial, transitions, states = statistics
    transitions = in_place(transitions, link) if transitions.ndim == 4 else transitions
    opens = by_row(link).opens[:, None]
    return MarkovStatistics(initial * opens, transitions, in_place(states.at[:, 0].multiply(opens), link))
