"""Variational EM for subjects. Each one's own values are uncertain, and the shared values and spreads are points.

The objective is Σ over subjects of a bound on log p(its data | shared values, spreads), plus the log prior of those. It
is the ordinary sweep, but that a block which varies keeps the subjects' messages apart.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from conjugax.data.batching import SpilledList
from conjugax.data.dataset import Dataset
from conjugax.data.subjects import joined
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.energy import Energy
from conjugax.energy.spreads.base import AbstractSpread, LogSpread, log_hyperprior
from conjugax.energy.spreads.choice import fitted_blocks
from conjugax.energy.spreads.gaussian import LaplaceSpread
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.conjugate.method import AbstractAscent, SweepTrainer
from conjugax.inference.conjugate.optimize import optimize
from conjugax.inference.conjugate.sweep import State, Statistics, gather, points, receive, update_locals
from conjugax.inference.loop import AbstractTrainer, Values
from conjugax.inference.subjects import laplace
from conjugax.inference.subjects.laplace import Subject
from conjugax.inference.subjects.population import improve
from conjugax.runtime.compiling import jit

Laws = Mapping[str, AbstractSpread]
Spreads = Mapping[str, LogSpread]

# Under the shared values the subjects' states look alike, and a spread that was learned at once would stay too small.
_FIRST_SPREAD = np.log(0.3)  # in its unit
_WIDE_ITERATIONS = 3
_REACH = 1.0


class Population(NamedTuple):
    """Where a fit with subjects stands.

    Attributes:
        shared: a point for every global block.
        spreads: of the blocks that vary.
        own: the subjects' beliefs about those, along a leading axis.
        locals: each subject's local statistics, if the next sweep needs them.
    """

    shared: Beliefs
    spreads: Spreads
    own: Beliefs
    locals: Sequence[Sequence[Statistics]] | None = None


class SubjectTrainer(AbstractTrainer):
    """Its values are a dict of the `shared` values, the `spreads`, and a list of each subject's `own` values.

    Args:
        method: gives the limit of iterations, and the tolerance.
        energy: the model, with its constraints.
        laws: of the blocks that vary.
        whole: all the data.
        parts: those of each subject.
        shared: the values to start from.
        spreads: if they are given, they and the shared values stay as they are, and the objective has no prior.
    """

    patience = None
    advice = SweepTrainer.advice

    def __init__(
        self,
        method: AbstractAscent,
        energy: Energy,
        laws: Laws,
        whole: Dataset,
        parts: Sequence[Dataset],
        shared: Values,
        spreads: Spreads | None = None,
    ) -> None:
        self.method = method
        self.iterations = method.iterations
        self.energy = energy
        self.laws = dict(laws)
        self.parts = parts
        self.data = joined(parts, whole)
        self.learns = spreads is None
        self.batching = None if energy.exact else [(spec.shape, len(spec.pieces)) for spec in self.data.specs]
        self.units: dict[str, LogSpread] = {}
        self.first = self._first(points(energy, shared), spreads)

    def _first(self, shared: Beliefs, spreads: Spreads | None) -> Population:
        """Each subject's beliefs after one update from the shared values."""
        own = {
            name: _stacked([_without_spread(law, shared[name])] * len(self.parts))
            for name, law in self.laws.items()
        }
        state = Population(shared, {} if spreads is None else spreads, own)
        found, _, _ = self._infer(state)
        for name, law in self.laws.items():
            if isinstance(law, LaplaceSpread):
                fullest = max(self._subjects(state, found), key=lambda subject: subject.data.num_frames)
                self.laws[name] = laplace.with_groups(law, self.energy, name, fullest)
            state = self._update_varying(state, found, name, None, reach=None)
        return state._replace(locals=None if self.energy.exact else found)

    def init(self, values: Values) -> Population:
        return self.first

    def step(self, state: Population, done: int) -> tuple[Population, list[float]]:
        found, bound, messages = self._infer(state)
        objective = bound + sum(float(belief.bound.sum()) for belief in state.own.values())
        if self.learns:
            objective += float(_log_prior(self.energy, state.shared, state.spreads, self.units))
        reach = None if not self.learns else _REACH if done >= _WIDE_ITERATIONS else 0.0

        for name in fitted_blocks(self.energy):
            given = [each[name] for each in messages] if name in messages[0] else None
            if name in self.laws:
                state = self._update_varying(state, found, name, given, reach)
            elif self.learns:
                state = self._update_common(state, found, name, given)
        return state._replace(locals=None if self.energy.exact else found), [objective]

    def _infer(self, state: Population) -> tuple[list[Sequence[Statistics]], float, list[Statistics]]:
        """Each subject's local statistics, the sum of their bounds, and each one's messages to the first stage."""
        results = []
        for index, part in enumerate(self.parts):
            start = State(self._beliefs(state, index), state.locals[index] if state.locals else None)
            results.append(update_locals(self.energy, start, part, self.energy.stages[0], True))
        found, bounds, messages = zip(*results, strict=True)
        return list(found), sum(map(float, bounds)), list(messages)

    def _update_varying(
        self,
        state: Population,
        found: Sequence[Sequence[Statistics]],
        name: str,
        given: Sequence[PyTree] | None,
        reach: float | None,
    ) -> Population:
        """Updates a block's shared value and spread, unless there is no `reach`, and then the subjects' beliefs."""
        law = self.laws[name]
        subjects = self._subjects(state, found)
        if isinstance(law, LaplaceSpread):
            quadratics = [laplace.quadratic(law, self.energy, name, subject) for subject in subjects]
            given = [each.message for each in quadratics]
        messages = _stacked(given or self._messages(subjects, name))

        shared = state.shared[name]
        if name not in state.spreads:
            self.units[name] = np.asarray(
                _unit(law, shared.value, messages, np.float64(self.data.total_weight))
            )
        spread = state.spreads[name] if name in state.spreads else self.units[name] + _FIRST_SPREAD
        if reach is not None:
            shared, spread = improve(law, shared.value, spread, self.units[name], messages, reach)

        if isinstance(law, LaplaceSpread):
            step = functools.partial(laplace.newton_step, law, self.energy, name)
            own = _stacked(
                [step(*pair, shared.value, spread) for pair in zip(subjects, quadratics, strict=True)]
            )
        else:
            own = jax.device_get(_beliefs_given(law, shared.value, spread, messages))
        return Population(
            {**state.shared, name: shared}, {**state.spreads, name: spread}, {**state.own, name: own}
        )

    def _update_common(
        self,
        state: Population,
        found: Sequence[Sequence[Statistics]],
        name: str,
        given: Sequence[PyTree] | None,
    ) -> Population:
        """Updates a block that is the same for every subject, as EM does."""
        subjects = self._subjects(state, found)
        if name not in self.energy.optimized:
            message = jax.tree.map(
                lambda part: part.sum(0), _stacked(given or self._messages(subjects, name))
            )
            updated, _ = receive(self.energy, State(state.shared), {name: message}, "maximize", None, None)
            return state._replace(shared=updated.beliefs)
        # To this block, a subject's own statistics are as local as those of its frames.
        statistics = (
            {**local, **{varying: subject.beliefs[varying].statistics for varying in self.laws}}
            for subject in subjects
            for local in subject.found
        )
        kept = SpilledList(sum(part.plan.statistics_bytes for part in self.parts), statistics)
        belief = optimize(self.energy, name, state.shared, self.data, kept, 1.0, 1.0)
        return state._replace(shared={**state.shared, name: belief})

    def _messages(self, subjects: Sequence[Subject], name: str) -> list[PyTree]:
        return [gather(self.energy, each.beliefs, each.data, each.found, (name,))[name] for each in subjects]

    def _subjects(self, state: Population, found: Sequence[Sequence[Statistics]]) -> list[Subject]:
        return [Subject(part, self._beliefs(state, at), found[at]) for at, part in enumerate(self.parts)]

    def _beliefs(self, state: Population, index: int) -> Beliefs:
        own = {name: Belief(belief.statistics, belief.value) for name, belief in state.own.items()}
        return {**state.shared, **_one_of(own, index)}

    def estimate(self, state: Population) -> Values:
        shared = jax.device_get({name: belief.value for name, belief in state.shared.items()})
        own = jax.device_get(_estimates(self.laws, shared, state.spreads, state.own))
        each = [{**shared, **_one_of(own, index)} for index in range(len(self.parts))]
        return {"shared": shared, "spreads": jax.device_get(state.spreads), "own": each}

    def validate(self, state: Population, done: int) -> None:
        return None

    def finished(self, history: Sequence[float], scores: Sequence[float]) -> bool:
        climb = history[_WIDE_ITERATIONS:] if self.learns else history
        return self.method.has_levelled(climb, self.data.total_weight)

    def write(self, state: Population, checkpoint: Checkpoint) -> None:
        checkpoint.store("position/state", state._replace(locals=None))
        statistics = (local for found in state.locals or () for local in found)
        checkpoint.write(state.locals and SpilledList(self.data.plan.statistics_bytes, statistics))

    def restore(self, first: Population, checkpoint: Checkpoint) -> Population:
        state = checkpoint.restore("position/state", first._replace(locals=None))
        if first.locals is None:
            return state
        stored = checkpoint.statistics(first.locals[0][0], len(self.data))
        return state._replace(
            locals=[
                SpilledList(part.plan.statistics_bytes, (next(stored) for _ in part.specs))
                for part in self.parts
            ]
        )


def _without_spread(law: AbstractSpread, shared: Belief) -> Belief:
    """The shared point, in the form of a subject's belief, so that the first sweep compiles like the rest."""
    return Belief(shared.statistics, shared.value if isinstance(law, LaplaceSpread) else None)


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _one_of(stacked: PyTree, index: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index, ...], stacked)


@jit
def _unit(law: AbstractSpread, value: PyTree, messages: PyTree, frames: float) -> LogSpread:
    return law.unit(value, messages, frames)


@jit
def _beliefs_given(law: AbstractSpread, value: PyTree, spread: LogSpread, messages: PyTree) -> Belief:
    return jax.vmap(functools.partial(law.belief, value, spread))(messages)


@jit
def _estimates(laws: Laws, shared: Values, spreads: Spreads, own: Beliefs) -> Values:
    return {
        name: eqx.filter_vmap(functools.partial(law.estimate, shared[name], spreads[name]))(own[name])
        for name, law in laws.items()
    }


@jit
def _log_prior(energy: Energy, shared: Beliefs, spreads: Spreads, units: Spreads) -> Array:
    terms = [log_hyperprior(spreads[name], units[name]) for name in spreads]
    return energy.global_bound(shared) + jnp.sum(jnp.array(terms))
