"""States whose visits last for a drawn number of frames, with no upper limit.

`SemiMarkovChain` caps a visit at D frames. So each state appears in it five times, as the *stages* of a visit:
one of up to D frames; the same, when it opens the sequence; the first D frames of a longer one; and two of one
frame each, which take turns for as long as that goes on.
"""

import itertools
from typing import ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from conjugax.chains import SemiMarkovChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.parameters import AbstractConjugate
from conjugax.energy.blocks.states import AbstractStateChain, Causal
from conjugax.energy.constraints.restrict import Examples, partly_held, spanning
from conjugax.energy.constraints.subspace import Subspace
from conjugax.energy.spreads.choice import spread_of
from conjugax.energy.spreads.gaussian import LaplaceSpread

_MEMORYLESS = 1e-3  # the share of visits that are geometric, so that one odd visit cannot overrule the frames
_EXCESS = np.unique(np.geomspace(1, 1e7, 256).round())  # nodes for sums over the frames beyond the cap
_PRIOR_CENTER = np.array([3.0, 0.0])
_PRIOR_WIDTH = np.array([3.0, 1.0])
_STENCIL = np.array(list(itertools.product((0, -1, 1), repeat=2)), float)  # the centre first, so it wins ties
_SEARCH_STEPS = 40
_STAGES = 5
_LONG = 2  # the stage at which a visit is bound to outlast the cap


class DurationLaw(NamedTuple):
    """Log probabilities, or counts of the same events. Entry d − 1 is for d frames, and the last for more than D."""

    durations: Float[Array, "*batch D+1"]  # of a whole visit
    first: Float[Array, "*batch D+1"]  # of what is left of the visit under way when a sequence starts
    tail: Float[Array, "*batch 2"]  # after each frame beyond D: the visit goes on; it ends


def duration_law(value: Float[Array, "*batch 2"], cap: int) -> DurationLaw:
    """p(d) ∝ the gamma density at d with this (log mean, log of deviation over mean).

    The durations beyond `cap` keep their total probability and their mean, but are spread geometrically.
    """
    mean = jnp.exp(value[..., :1])
    shape = jnp.exp(-2 * value[..., 1:])
    frames = np.concatenate([np.arange(1, cap + 1), cap + _EXCESS])
    log_widths = np.log(np.gradient(frames))
    gamma = jax.nn.log_softmax((shape - 1) * np.log(frames) - shape * frames / mean + log_widths)
    geometric = jax.nn.log_softmax(log_widths - frames / mean)
    within, beyond = jnp.split(
        jnp.logaddexp(gamma + np.log1p(-_MEMORYLESS), geometric + np.log(_MEMORYLESS)), [cap], -1
    )
    durations = jnp.concatenate([within, jax.nn.logsumexp(beyond, -1, keepdims=True)], -1)
    extra = jax.nn.softmax(beyond) @ (_EXCESS - 1)  # the mean number of frames after the first beyond the cap

    # A sequence starts at a random moment, so d frames are left in proportion to P(duration ≥ d).
    left = (
        jax.lax.cumsum(jnp.exp(durations), durations.ndim - 1, reverse=True).at[..., -1].multiply(1 + extra)
    )
    tail = jnp.stack([extra, jnp.ones_like(extra)], -1)
    return DurationLaw(durations, _log_shares(left), _log_shares(tail))


@final
class Durations(AbstractConjugate):
    """The value of `duration_law` for each state, (K, 2), under a broad Gaussian prior.

    The statistics are the law and a message is the counts, but no prior is conjugate to them. So the block stays
    a point: a pattern search maximises it, and Gibbs moves it by Metropolis steps. Neither passes over the data.
    """

    num_states: int = eqx.field(static=True)
    cap: int = eqx.field(static=True)
    allowed: Subspace | None = None  # if some means or deviations are held

    def start(self) -> Float[Array, "K 2"]:
        return self.nearest(jnp.tile(_PRIOR_CENTER, (self.num_states, 1)))

    def nearest(self, value: Float[Array, "*tried K 2"]) -> Float[Array, "*tried K 2"]:
        if self.allowed is None:
            return value
        return jnp.vectorize(self.allowed.nearest, signature="(k,2)->(k,2)")(value)

    def point(self, value: Float[Array, "K 2"]) -> Belief:
        return Belief(duration_law(value, self.cap), value, value, _log_prior(value).sum())

    def estimate(self, belief: Belief) -> Float[Array, "K 2"]:
        return belief.natural

    def expect(self, message: DurationLaw, previous: Belief) -> Belief:
        best = self.maximize(message, previous)
        return Belief(best.statistics, None, best.natural, best.bound)

    def maximize(self, message: DurationLaw, previous: Belief) -> Belief:
        def search(_: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
            value, step = loop
            tried = self.nearest(value + step * _STENCIL[:, None])
            best = self._log_posterior(tried, message).argmax(0)
            return tried[best, jnp.arange(self.num_states)], jnp.where(best[:, None] == 0, step / 2, step)

        steps = jnp.full((self.num_states, 1), 0.25)
        return self.point(jax.lax.fori_loop(0, _SEARCH_STEPS, search, (previous.natural, steps))[0])

    def sample(self, message: DurationLaw, previous: Belief, key: PRNGKeyArray) -> Belief:
        def metropolis(value: Array, noise: tuple[Array, Array]) -> tuple[Array, None]:
            move, slack = noise
            moved = self.nearest(value + move)
            now, proposed = self._log_posterior(jnp.stack([value, moved]), message)
            return jnp.where((proposed + slack > now)[:, None], moved, value), None

        # The posterior's width depends on the data, so the moves come in every size.
        move_key, slack_key = jax.random.split(key)
        sizes = jnp.asarray(np.geomspace(3, 0.003, _SEARCH_STEPS))[:, None, None]
        moves = sizes * jax.random.normal(move_key, (_SEARCH_STEPS, self.num_states, 2))
        slacks = jax.random.exponential(slack_key, (_SEARCH_STEPS, self.num_states))
        value = jax.lax.scan(metropolis, previous.natural, (moves, slacks))[0]
        return Belief(duration_law(value, self.cap), value, value, jnp.zeros(()))

    def _log_posterior(
        self, values: Float[Array, "*tried K 2"], counts: DurationLaw
    ) -> Float[Array, "*tried K"]:
        return _log_prior(values) + log_probability(duration_law(values, self.cap), counts)


@partly_held.register
def _(block: Durations, examples: Examples) -> Durations:
    return Durations(block.num_states, block.cap, Subspace.through(spanning(examples)))


spread_of.register(Durations, LaplaceSpread)


def log_probability(law: DurationLaw, counts: DurationLaw) -> Float[Array, "..."]:
    return sum(((logs * count).sum(-1) for logs, count in zip(law, counts, strict=True)), jnp.zeros(()))


def _log_prior(value: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    return jax.scipy.stats.norm.logpdf(value, _PRIOR_CENTER, _PRIOR_WIDTH).sum(-1)


def _log_shares(weights: Array) -> Array:
    """The floor keeps a share that underflows finite, because it will be multiplied by a count of zero."""
    return jnp.log(jnp.maximum(weights / weights.sum(-1, keepdims=True), jnp.finfo(weights.dtype).tiny))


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
    rows = np.arange(num_states)[:, None]
    columns = np.arange(num_states - 1)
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

        statistics, log_normalizer = batch.vmap(moments)(message, batch.lengths)
        return Belief.of_moments(statistics, message, log_normalizer)

    def sample(self, message: VisitStatistics, batch: Batch, key: PRNGKeyArray) -> Belief:
        chains = self._chains(message, batch.lengths)
        (path_keys, ending_keys) = jax.random.split(key, (2, batch.shape[0]))
        labels = batch.vmap(SemiMarkovChain.sample)(chains, path_keys) % self.num_states
        statistics = jax.vmap(self._count)(
            jnp.where(batch.mask, labels, -1), self.one_hot(labels, batch), message, ending_keys
        )
        log_normalizer = batch.vmap(SemiMarkovChain.log_normalizer)(chains)
        return Belief.of_draw(statistics, labels, message, log_normalizer)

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
            return state, left + (stage == _LONG) + jnp.where(
                stage >= _LONG, further_frames(tail[state], tail_key), 0
            )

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
        size = self.num_states
        same = np.eye(self.num_states, dtype=bool)
        never = jnp.full((size, size), -jnp.inf, evidence.dtype)
        change = never.at[other_states(size)].set(transitions)
        carry_on = jnp.where(same, tail[:, :1], never)
        leave = change + tail[:, 1:]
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
        frames = jnp.arange(len(labels))
        after = jnp.append(labels[1:], -1)
        begun = jax.lax.cummax(frames * jnp.append(True, labels[1:] != labels[:-1]))
        ages = frames - begun
        opening = begun == 0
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
