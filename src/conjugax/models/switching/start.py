"""The start of a switching model: find too many states, then merge the ones that are alike.

EM cannot move a state from a cluster that has two to a pair of clusters that share one. Starting with spare
states gives every cluster at least one, and merging then takes back the surplus. All this runs on a sample of
the data, with plain transitions, and ends in labels from which any transition can start.

Merging goes by labels, which say little where states overlap or are rare. There the result must also win a contest
against other guesses, in which EM runs to its end, and it is handed on as probabilities.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.data.schema import Schema
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.constraints.regression import ConstrainedRegression
from conjugax.energy.constraints.restrict import family_block
from conjugax.energy.energy import Energy
from conjugax.energy.terms import AbstractEvidence
from conjugax.inference.conjugate.em import Ascent, converge_em, run_em
from conjugax.inference.conjugate.sweep import State
from conjugax.inference.conjugate.sweep import estimates as estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import impose_labels, kmeans, random_bouts, random_clusters, rank_by_size
from conjugax.models.init.contest import contest
from conjugax.models.init.guesses import (
    SAMPLE_FRAMES,
    known_labels,
    likeliest_states,
    numpy_rng,
    state_from_guess,
)
from conjugax.models.switching.components import AbstractEmission, AbstractTransition
from conjugax.models.switching.merging import merge_states
from conjugax.models.switching.transitions.independent import Independent
from conjugax.models.switching.transitions.markov import Plain, Sticky
from conjugax.models.switching.views import views_of

_FRAMES_PER_STATE = 300
_SWEEPS = 8
_SPLITS = 2  # rounds in which the best solution's states are split and merged again

_SURE = 0.97  # the mean probability of a state in its own frames, above which it is clear
_FAIRLY_SURE = 0.85
_FRAMES_PER_PARAMETER = 5  # that a clear state has
_MOST_GUESSES = 12
_GUESSES_PER_STATE = 4
_SETTLING = 30  # iterations, for the solution with fewer states
_GUESS_WORK = 6e6  # products in one sweep of all the guesses together
_BOUTS = 1, 5, 25  # frames
# The nats that a parameter must earn in a contest. By chance alone, the best of many starts earns up to about 1.5.
_COST = 1.0  # as in Akaike's criterion
_LEAST_COST_BEYOND_CLEAR_STATES = 1.5


def switching_start(
    energy_for: Callable[[Schema], Energy],
    emission: AbstractEmission,
    num_states: int,
    data: Dataset,
    key: PRNGKeyArray,
    at_random: bool = False,
    stickiness: float = 0.0,
) -> Values:
    """Starting values for the energy that `energy_for` builds, which has this emission and this stickiness."""
    rng = numpy_rng(key)
    sample = sample_for_states(data, num_states, rng)
    share = sample.num_frames / data.num_frames
    # An autoregression's gaps get no block of their own here: a missing lag repeats the value before it.
    energy = energy_for(dataclasses.replace(data.schema, gaps=False))
    contested = None
    if num_states == 1:
        found = np.zeros(sample.num_frames, int)
    elif at_random:
        found = _random_labels(sample, views_of(sample, emission, rng), num_states, rng)
    else:
        search = StateSearch(sample, emission, _plain_transition(sample), num_states, stickiness)
        best = search.run(share, rng, thorough=True)
        found = best.labels
        contested = best.state if best.contested else None

    known = known_labels(sample)
    ranks = _ranks(found, num_states)
    state = state_from_guess(energy, sample, {"states": impose_labels(ranks[found], known, num_states)})
    if contested is not None and known is None:
        pairs = zip(state.locals or (), contested.locals or (), strict=True)
        soft = [{"states": _softened(own["states"], its["states"], np.argsort(ranks))} for own, its in pairs]
        state = state_from_guess(energy, sample, {}, inferred=soft)
    return estimates(energy, state.beliefs)


def _softened(hard: PyTree, found: PyTree, order: np.ndarray) -> PyTree:
    """The statistics `hard` of a block of states, with whichever of them the search has `found` in their place."""
    parts = {}
    for name in set(hard._fields) & set(found._fields):
        part = np.asarray(getattr(found, name))[..., order]
        part = part[..., order, :] if name == "transitions" else part
        if part.shape == getattr(hard, name).shape:
            parts[name] = part
    return hard._replace(**parts)


def _plain_transition(sample: Dataset) -> AbstractTransition:
    return Independent() if sample.independent else Plain()


def _ranks(labels: np.ndarray, num_states: int) -> np.ndarray:
    """Each state's number, counting from the most used."""
    return rank_by_size(np.bincount(labels, minlength=num_states))


def _random_labels(
    sample: Dataset, views: list[np.ndarray], num_states: int, rng: np.random.Generator
) -> np.ndarray:
    if rng.integers(len(views) + 1) == 0:
        return random_bouts(sample.num_frames, num_states, rng.choice(_BOUTS), rng)
    return random_clusters(views[rng.integers(len(views))], num_states, rng)


def sample_for_states(data: Dataset, num_states: int, rng: np.random.Generator) -> Dataset:
    return subsample(data, max(SAMPLE_FRAMES, _FRAMES_PER_STATE * num_states), rng)


def parameter_cost(share: float) -> float:
    """The nats that a parameter must earn on this `share` of the data.

    It is twice what overfitting would earn, or less if more data are to come.
    """
    return max(1, 2 * share)


def search_labels(
    emission: AbstractEmission, num_states: int, sample: Dataset, share: float, rng: np.random.Generator
) -> np.ndarray:
    """A state for each frame of a sample that is this `share` of all the data. Known labels are kept."""
    labels = np.zeros(sample.num_frames, int)
    if num_states > 1:
        search = StateSearch(sample, emission, _plain_transition(sample), num_states)
        found = search.run(share, rng).labels
        labels = _ranks(found, num_states)[found]
    return impose_labels(labels, known_labels(sample), num_states)


class _Solution(NamedTuple):
    log_likelihood: float
    labels: np.ndarray
    state: State
    fewer: np.ndarray | None = None  # the labels after every merge that was a gain
    contested: bool = False


class StateSearch:
    """Splits and merges the states of one model on one sample. Only a conjugate emission's can be merged."""

    def __init__(
        self,
        sample: Dataset,
        emission: AbstractEmission,
        transition: AbstractTransition,
        num_states: int,
        stickiness: float = 0.0,
    ) -> None:
        self.sample = sample.without("labels")
        self.emission = emission
        self.num_states = num_states
        self.stickiness = stickiness  # of the model's own prior, by which a contest must judge
        schema = dataclasses.replace(sample.schema, gaps=False)
        self.conjugate = isinstance(family_block(emission.blocks(num_states, schema)["emission"]), Global)
        self.capacity = num_states + max(4, num_states // 2) if self.conjugate else num_states
        blocks = {**emission.blocks(self.capacity, schema), **transition.blocks(self.capacity, schema)}
        allowed = _Allowed(np.ones(self.capacity, bool))
        self.energy = Energy(blocks, [*emission.factors(schema), *transition.factors(schema), allowed])

    def run(self, share: float, rng: np.random.Generator, thorough: bool = False) -> _Solution:
        """The best solution on a sample that is this `share` of the data. Only a `thorough` search holds a contest."""
        views = views_of(self.sample, self.emission, rng)
        solutions = [self._fit_and_merge(kmeans(view, self.capacity, rng)) for view in views]
        ranked = np.argsort([-solution.log_likelihood for solution in solutions], kind="stable")
        best = solutions[ranked[0]]
        if self.conjugate:
            for index in ranked[:_SPLITS]:
                other = self._fit_and_merge(self._split(best.labels, views[index], rng))
                if other.log_likelihood > best.log_likelihood:
                    best = other
        # Merging judges by hard labels, which undervalue overlapping states, so the likelihood decides.
        smaller = None if best.fewer is None else self.fit(best.fewer)
        cost = parameter_cost(share)
        chosen = best
        if smaller is not None and self._penalized(smaller, cost) >= self._penalized(best, cost):
            chosen = smaller
        if thorough and not self._is_settled(chosen) and (count := self._affordable_guesses(best)) > 1:
            return self._contest(best, smaller, views, count, share, rng)
        return chosen

    def fit(self, labels: np.ndarray) -> _Solution:
        """A few sweeps of EM from these labels. States that they do not use stay empty."""
        energy = self._allowing(labels)
        state = state_from_guess(energy, self.sample, {"states": labels})
        fitted = run_em(energy, state, self.sample, _SWEEPS)
        return _Solution(fitted.log_likelihood, likeliest_states(fitted.state, self.sample), fitted.state)

    def _allowing(self, states: np.ndarray) -> Energy:
        allowed = np.isin(np.arange(self.capacity), states)
        return eqx.tree_at(lambda energy: energy.factors[-1].allowed, self.energy, allowed)

    def _sticky(self, states: np.ndarray) -> Energy:
        energy = self._allowing(states)
        if not self.stickiness:
            return energy
        rows = Sticky(self.stickiness).blocks(self.capacity, self.sample.schema)["transition"]
        return eqx.tree_at(lambda energy: energy.globals["transition"], energy, rows)

    def _is_settled(self, solution: _Solution) -> bool:
        """Whether a contest would be wasted. Labels that merging has borne out may be less sure than a first guess."""
        sureness = _FAIRLY_SURE if self.conjugate else _SURE
        return self._clear_states(solution, sureness) == self.num_states

    def _clear_states(self, solution: _Solution, sureness: float) -> int:
        """How many states are in use, if each has frames enough for its parameters and is sure of them; or else 0."""
        assert solution.state.locals is not None
        padded = (np.asarray(statistics["states"].states).max(-1) for statistics in solution.state.locals)
        sure = np.bincount(solution.labels, np.concatenate(self.sample.unpad(padded)), self.num_states)
        frames = np.bincount(solution.labels, minlength=self.num_states)
        least = _FRAMES_PER_PARAMETER * self._emission_size(solution.state) / self.sample.schema.features
        clear = (frames >= least) & (sure >= sureness * frames)
        return int(clear.sum()) if clear[frames > 0].all() else 0

    def _affordable_guesses(self, solution: _Solution) -> int:
        work = self.sample.num_frames * self.capacity * (self.capacity + self._emission_size(solution.state))
        count = min(int(_GUESS_WORK / work), _GUESSES_PER_STATE * self.num_states, _MOST_GUESSES)
        return count if self.conjugate else count // 2  # whose M step takes many passes

    def _contest(
        self,
        best: _Solution,
        smaller: _Solution | None,
        views: list[np.ndarray],
        count: int,
        share: float,
        rng: np.random.Generator,
    ) -> _Solution:
        """Sets the search's solutions against `count` guesses that have no spare states."""
        energy = self._sticky(np.arange(self.num_states))

        def start(labels: np.ndarray) -> State:
            return state_from_guess(energy, self.sample, {"states": labels})

        guesses = [kmeans(view, self.num_states, rng) for view in views[:count]]
        guesses += [
            _random_labels(self.sample, views, self.num_states, rng) for _ in range(count - len(guesses))
        ]
        favourites = [best.state]
        finalists = []
        # With one covariance for all, no state can be a spike, and one that is left empty comes back as a twin.
        block = self.energy.globals["emission"]
        cost = 0.0 if isinstance(block, ConstrainedRegression) and 0 in block.tied else _COST
        if smaller is not None and best.fewer is not None:
            clear = self._clear_states(smaller, _SURE) > 1
            if clear:
                cost = max(parameter_cost(share), _LEAST_COST_BEYOND_CLEAR_STATES)
            if clear or self.sample.independent:
                finalists.append(converge_em(self._sticky(best.fewer), smaller.state, self.sample, _SETTLING))
            else:  # in the fit itself, an empty state would come back as a spike, so it is judged with that
                favourites.insert(0, smaller.state)

        def score(entry: Ascent) -> float:
            stays = np.diag(entry.state.beliefs["transition"].value) if self.stickiness else 1.0
            total = self._penalized(entry, cost) + self.stickiness * np.log(stays).sum()
            return float(np.nan_to_num(total, nan=-np.inf))

        finalists.append(contest(energy, self.sample, map(start, guesses), score, favourites))
        winner = max(finalists, key=score)
        labels = likeliest_states(winner.state, self.sample)
        return _Solution(winner.log_likelihood, labels, winner.state, contested=True)

    def _fit_and_merge(self, labels: np.ndarray) -> _Solution:
        wide = self.fit(labels)
        if not self.conjugate:
            return wide
        block = family_block(self.energy.globals["emission"])
        assert isinstance(block, Global) and wide.state.messages is not None
        statistics = wide.state.messages["emission"]
        allowed, fewer = merge_states(block.prior, statistics, self._counts(wide.state), self.num_states)
        merged = self.fit(allowed[wide.labels])
        return merged._replace(fewer=fewer[wide.labels]) if fewer.max() < allowed.max() else merged

    def _split(self, labels: np.ndarray, view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gives each spare state half of a state in use, starting with those that divide most cleanly."""
        options = []
        for state in np.unique(labels):
            members = np.flatnonzero(labels == state)
            half = kmeans(view[members], 2, rng) == 1
            if half.any() and not half.all():
                apart = view[members[half]].mean(0) - view[members[~half]].mean(0)
                options.append((half.sum() * (1 - half.mean()) * (apart @ apart), members[half]))
        options.sort(key=lambda option: -option[0])
        spare = np.setdiff1d(np.arange(self.capacity), labels)
        labels = labels.copy()
        for state, (_, members) in zip(spare, options, strict=False):
            labels[members] = state
        return labels

    def _counts(self, state: State) -> np.ndarray:
        """The expected transitions or, in a mixture, the expected rows of each state."""
        assert state.messages is not None
        return np.asarray(state.messages["proportions" if self.sample.independent else "transition"][0])

    def _emission_size(self, state: State) -> float:
        """The parameters in one state's emission."""
        if isinstance(block := self.energy.globals["emission"], ConstrainedRegression):
            return block.own_parameters()
        value = state.beliefs["emission"].value
        if not isinstance(value, tuple):
            return value.size / self.capacity
        weights, precision = value
        return (weights.size + precision.size * (1 + 1 / precision.shape[-1]) / 2) / self.capacity

    def _penalized(self, solution: _Solution | Ascent, cost: float) -> float:
        """The log likelihood, less this cost for each parameter of the states in use."""
        counts = self._counts(solution.state)
        used = np.sum(counts.reshape(self.capacity, -1).sum(1) > 0.5)
        return solution.log_likelihood - cost * (
            used * self._emission_size(solution.state) + np.sum(counts > 0.5)
        )


class _Allowed(AbstractEvidence):
    """Forbids some states, so that solutions of every size share one compiled program."""

    allowed: Bool[np.ndarray | Array, " K"]
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states",))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        return jnp.where(self.allowed, jnp.zeros((*batch.shape, 1), batch.dtype), -jnp.inf)
