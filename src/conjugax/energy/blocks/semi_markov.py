"""States whose visits last for a drawn number of frames, with no upper limit.

`SemiMarkovChain` caps a visit at D frames. So each state appears in it five times, as the *stages* of a visit:
one of up to D frames; the same, when it opens the sequence; the first D frames of a longer one; and two of one
frame each, which take turns for as long as that goes on.
"""

from typing import ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from conjugax.chains import SemiMarkovChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.durations import DurationLaw, log_probability
from conjugax.energy.blocks.states import AbstractStateChain, Causal
from conjugax.energy.messages import weigh

_STAGES = 5
_LONG = 2  # the stage at which a visit is bound to outlast the cap


class VisitStatistics(NamedTuple):
    """The middle three count the events of a `DurationLaw`. The last visit counts at the duration it will reach."""

    initial: Float[Array, "batch K"]
    transitions: Float[Array, "batch K K-1"]  # to each of `other_states`
    durations: Float[Array, "batch K D+1"]
    first: Float[Array, "batch K D+1"]
    tail: Float[Array, "batch K 2"]
    states: Float[Array, "batch time K"]


def other_states(num_states: int) -> tuple[np.ndarray, np.ndarray]:
    """The index that takes a (K, K) matrix to its (K, K − 1) entries off the diagonal."""
    rows, columns = np.arange(num_states)[:, None], np.arange(num_states - 1)
    return rows, columns + (columns >= rows)


def visit_durations(batch: Batch, visits: VisitStatistics, law: DurationLaw) -> Float[Array, " batch"]:
    """The factor between `SemiMarkovStates` and `Durations`."""
    return log_probability(law, DurationLaw(visits.durations, visits.first, visits.tail)).sum(-1)


@final
class SemiMarkovStates(AbstractStateChain):
    """A semi-Markov chain of states. The work is in proportion to frames × K × (`cap` + K)."""

    num_states: int = eqx.field(static=True)
    cap: int = eqx.field(static=True)
    supports_windows: ClassVar[bool] = False

    def start(self, batch: Batch) -> VisitStatistics:
        nothing = self.statistics(jnp.full(batch.shape, -1), batch)
        return nothing._replace(states=self.uniform(batch))

    def statistics(self, labels: Int[Array, "batch time"], batch: Batch) -> VisitStatistics:
        """The last visit counts at the duration seen."""
        return jax.vmap(self._count)(jnp.where(batch.mask, labels, -1), self.one_hot(labels, batch))

    def expect(self, message: VisitStatistics, batch: Batch) -> Belief:
        def moments(natural: VisitStatistics, length: Array) -> tuple[VisitStatistics, Array]:
            # The stages' potentials are affine in `natural`, so the transposed map gathers their moments.
            potentials, gather = jax.vjp(self._stages, natural)
            found = SemiMarkovChain(*potentials, length).moments()
            (statistics,) = gather((found.marginals[0], found.transitions, found.durations, found.marginals))
            return statistics, found.log_normalizer

        statistics, log_normalizer = jax.vmap(moments)(message, batch.lengths)
        energy = sum(weigh(eta, t).sum(range(1, t.ndim)) for eta, t in zip(message, statistics, strict=True))
        return Belief(statistics, None, message, log_normalizer - energy, log_normalizer)

    def sample(self, message: VisitStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains, (path_keys, ending_keys) = (
            self._chains(message, batch.lengths),
            jax.random.split(key, (2, batch.shape[0])),
        )
        labels = jax.vmap(SemiMarkovChain.sample)(chains, path_keys) % self.num_states
        statistics = jax.vmap(self._count)(
            jnp.where(batch.mask, labels, -1), self.one_hot(labels, batch), message, ending_keys
        )
        log_normalizer = jax.vmap(SemiMarkovChain.log_normalizer)(chains)
        return Belief(statistics, labels, message, jnp.zeros_like(log_normalizer), log_normalizer)

    def mode(self, natural: VisitStatistics, batch: Batch) -> Int[Array, "batch time"]:
        return jax.vmap(SemiMarkovChain.mode)(self._chains(natural, batch.lengths)) % self.num_states

    def filter(self, natural: VisitStatistics, batch: Batch) -> Causal:
        return self._filter(natural, batch.lengths)

    def ahead(self, natural: VisitStatistics, batch: Batch, steps: int) -> Float[Array, "batch steps K"]:
        """The state probabilities of the frames after each sequence."""
        evidence = jnp.pad(jnp.where(batch.mask[..., None], natural.states, 0), ((0, 0), (0, steps), (0, 0)))
        predicted = self._filter(natural._replace(states=evidence), batch.lengths + steps).predicted
        return jnp.take_along_axis(predicted, (batch.lengths[:, None] + jnp.arange(steps))[..., None], 1)

    def last_visit(
        self, natural: VisitStatistics, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Int[Array, " batch"], Int[Array, " batch"]]:
        """A draw of each sequence's last state, and of the frames for which it will go on."""

        def draw(chain: SemiMarkovChain, tail: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
            visit_key, duration_key, tail_key = jax.random.split(key, 3)
            row, age = divmod(
                jax.random.categorical(visit_key, jnp.log(chain.last_visit()).ravel()), self.cap
            )
            stage, state = divmod(row, self.num_states)
            left = _at_least(age, chain.duration[row], duration_key) - age
            return state, left + (stage == _LONG) + (stage >= _LONG) * further_frames(tail[state], tail_key)

        return jax.vmap(draw)(
            self._chains(natural, batch.lengths), natural.tail, jax.random.split(key, batch.shape[0])
        )

    def _filter(self, natural: VisitStatistics, lengths: Array) -> Causal:
        found = jax.vmap(SemiMarkovChain.filter)(self._chains(natural, lengths))
        return Causal(*(part.reshape(*part.shape[:2], _STAGES, self.num_states).sum(2) for part in found[:2]))

    def _chains(self, natural: VisitStatistics, lengths: Int[Array, " batch"]) -> SemiMarkovChain:
        return jax.vmap(SemiMarkovChain)(*jax.vmap(self._stages)(natural), lengths)

    def _stages(self, natural: VisitStatistics) -> tuple[Array, Array, Array, Array]:
        """The potentials of one sequence's chain: (initial, transition, duration, evidence)."""
        initial, transitions, durations, first, tail, evidence = natural
        size, same = self.num_states, np.eye(self.num_states, dtype=bool)
        never = jnp.full((size, size), -jnp.inf, evidence.dtype)
        change = never.at[other_states(size)].set(transitions)
        carry_on, leave = jnp.where(same, tail[:, :1], never), change + tail[:, 1:]
        transition = [
            [change, never, change + durations[:, -1], never, never],
            [change, never, change + durations[:, -1], never, never],
            [never, never, never, jnp.where(same, 0, never), never],
            [leave, never, leave + durations[:, -1], never, carry_on],
            [leave, never, leave + durations[:, -1], carry_on, never],
        ]

        def exactly(frames: int) -> Array:
            return jnp.full_like(durations[:, :-1], -jnp.inf).at[:, frames - 1].set(0)

        return (
            jnp.concatenate([never[0], initial, initial + first[:, -1], never[0], never[0]]),
            jnp.block(transition),
            jnp.concatenate([durations[:, :-1], first[:, :-1], exactly(self.cap), exactly(1), exactly(1)]),
            jnp.tile(evidence, _STAGES),
        )

    def _count(
        self,
        labels: Int[Array, " time"],
        states: Float[Array, "time K"],
        natural: VisitStatistics | None = None,
        key: PRNGKeyArray | None = None,
    ) -> VisitStatistics:
        """t of one path. With a `key`, the duration that its last visit will reach is drawn."""
        frames, after = jnp.arange(len(labels)), jnp.append(labels[1:], -1)
        begun = jax.lax.cummax(frames * jnp.append(True, labels[1:] != labels[:-1]))
        ages, opening = frames - begun, begun == 0
        slots = jnp.minimum(ages, self.cap)
        if natural is not None and key is not None:
            last = jnp.sum(labels >= 0) - 1
            law = jnp.where(opening[last], natural.first, natural.durations)[labels[last]]
            slots = slots.at[last].set(_at_least(slots[last], law, key))
        ends = (labels >= 0) & (after != labels)
        visits = jnp.zeros((2, self.num_states, self.cap + 1), states.dtype)
        durations, first = visits.at[opening.astype(int), labels, slots].add(ends.astype(states.dtype))
        beyond = ((ages >= self.cap) & (after >= 0))[:, None] & jnp.stack([~ends, ends], 1)
        transitions = (states[:-1].T @ states[1:])[other_states(self.num_states)]
        return VisitStatistics(states[0], transitions, durations, first, states.T @ beyond, states)


def further_frames(tail: Float[Array, " 2"], key: PRNGKeyArray) -> Int[Array, ""]:
    """A draw of how many more frames follow one that is beyond the cap."""
    return jnp.floor(jax.random.exponential(key) / jnp.maximum(-tail[0], 1e-8)).astype(int)


def _at_least(slot: Array, law: Array, key: PRNGKeyArray) -> Int[Array, ""]:
    return jax.random.categorical(key, jnp.where(jnp.arange(len(law)) >= slot, law, -jnp.inf))
