"""The initialisation of switching models: find too many states, then merge the ones that are alike.

EM cannot move a state from a cluster that has two to a pair of clusters that share one. Starting with spare
states gives every cluster at least one, and merging then takes back the surplus. All this runs on a sample of
the data, with plain transitions, and ends in labels from which any transition can start.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.data.windows import subsample
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.energy import Energy
from conjugax.energy.factors.base import AbstractEvidence
from conjugax.inference.conjugate.sweep import State, sweep
from conjugax.inference.method import estimates
from conjugax.models.init.kmeans import kmeans
from conjugax.models.init.merging import merge_states
from conjugax.models.init.starts import SAMPLE_FRAMES, numpy_rng, state_given_labels
from conjugax.models.init.views import views
from conjugax.models.switching.emissions.base import AbstractEmission
from conjugax.models.switching.transitions.base import AbstractTransition
from conjugax.models.switching.transitions.independent import Independent
from conjugax.models.switching.transitions.markov import Plain
from conjugax.runtime.compiling import light_jit

_SWEEPS = 8
_SPLITS = 2  # rounds in which the best solution's states are split and merged again


class _Solution(NamedTuple):
    likelihood: float
    labels: np.ndarray
    state: State
    fewer: np.ndarray | None = None  # the labels after every merge that was a gain


def search_start(
    energy_for: Callable[[Schema], Energy],
    emission: AbstractEmission,
    num_states: int,
    data: Dataset,
    key: PRNGKeyArray,
) -> Mapping[str, PyTree]:
    """Starting values for a model with this emission."""
    rng = numpy_rng(key)
    sample = subsample(data, max(SAMPLE_FRAMES, 300 * num_states), rng)
    # An autoregression's gaps get no block of their own here: a missing lag repeats the value before it.
    schema = dataclasses.replace(data.schema, gaps=False)
    energy = energy_for(schema)
    labels = search_labels(emission, num_states, sample, sample.num_frames / data.num_frames, rng)
    return estimates(energy, state_given_labels(energy, sample, {"states": labels}).beliefs)


def search_labels(
    emission: AbstractEmission, num_states: int, sample: Dataset, share: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """States for each piece of a sample that is this `share` of all the data. Known labels are kept."""
    labels = np.zeros(sample.num_frames, int)
    if num_states > 1:
        transition = Independent() if sample.independent else Plain()
        labels = _Search(sample, emission, transition, num_states).run(share, rng)
    if "labels" in sample.covariates:
        known = np.concatenate([sample.frames(piece, "labels")[:, 0] for piece in sample.pieces])
        labels = respecting(labels, known, num_states)
    return _by_piece(labels, sample)


def refine_labels(
    emission: AbstractEmission,
    transition: AbstractTransition,
    num_states: int,
    sample: Dataset,
    labels: list[np.ndarray],
) -> list[np.ndarray]:
    """The result of `search_labels`, after a few sweeps of EM under another transition."""
    search = _Search(sample, emission, transition, num_states)
    return _by_piece(search.climb(np.concatenate(labels)).labels, sample)


class _Search:
    def __init__(
        self, data: Dataset, emission: AbstractEmission, transition: AbstractTransition, num_states: int
    ) -> None:
        self.data, self.emission, self.num_states = data.without("labels"), emission, num_states
        schema = dataclasses.replace(data.schema, gaps=False)
        self.conjugate = isinstance(emission.blocks(num_states, schema)["emission"], Global)  # to merge
        self.width = num_states + max(4, num_states // 2) * self.conjugate
        parts = emission, transition
        blocks = {name: block for part in parts for name, block in part.blocks(self.width, schema).items()}
        factors = [factor for part in parts for factor in part.factors(schema)]
        self.energy = Energy(blocks, [*factors, _Allowed(jnp.ones(self.width, bool))])

    def run(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """Labels for the frames, which are this `share` of all the data."""
        features = views(self.data, self.emission, rng)
        solutions = [self._solve(kmeans(view, self.width, rng)) for view in features]
        ranked = np.argsort([-solution.likelihood for solution in solutions], kind="stable")
        best = solutions[ranked[0]]
        for index in ranked[: _SPLITS * self.conjugate]:
            best = max(
                best, self._solve(self._split(best.labels, features[index], rng)), key=lambda s: s.likelihood
            )
        if best.fewer is not None:
            # Merging judges by hard labels, which undervalue overlapping states, so the likelihood has the last
            # word. Each parameter must earn twice what overfitting would, or less if more data are to come.
            price = max(1, 2 * share)
            best = max(
                self.climb(best.fewer), best, key=lambda s: s.likelihood - price * self._parameters(s.state)
            )
        return _by_usage(best.labels, self.num_states)

    def _solve(self, labels: np.ndarray) -> _Solution:
        wide = self.climb(labels)
        if not self.conjugate:
            return wide
        block, messages = self.energy.globals["emission"], wide.state.messages
        assert isinstance(block, Global) and messages is not None
        forced, fewer = merge_states(
            block.prior, messages["emission"], self._counts(wide.state), self.num_states
        )
        return self.climb(forced[wide.labels])._replace(
            fewer=fewer[wide.labels] if fewer.max() < forced.max() else None
        )

    def climb(self, labels: np.ndarray) -> _Solution:
        """A few sweeps of EM from these labels. States that they do not use stay empty."""
        energy = eqx.tree_at(
            lambda e: e.factors[-1].allowed, self.energy, np.isin(np.arange(self.width), labels)
        )
        state = state_given_labels(energy, self.data, {"states": _by_piece(labels, self.data)})
        for _ in range(_SWEEPS):
            before, (state, objective) = state, sweep(energy, state, self.data, "maximize", keep_locals=True)
        assert state.locals is not None
        found = self.data.unpad(
            np.asarray(statistics["states"].states).argmax(-1) for statistics in state.locals
        )
        likelihood = float(objective) - float(_log_prior(energy, before.beliefs))
        return _Solution(likelihood if np.isfinite(likelihood) else -np.inf, np.concatenate(found), state)

    def _split(self, labels: np.ndarray, view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gives each spare state half of a state in use, starting with those that divide most cleanly."""
        options = []
        for state in np.unique(labels):
            members = np.flatnonzero(labels == state)
            half = kmeans(view[members], 2, rng) == 1
            if half.any() and not half.all():
                apart = view[members[half]].mean(0) - view[members[~half]].mean(0)
                options.append((half.sum() * (1 - half.mean()) * (apart @ apart), members[half]))
        labels, spare = labels.copy(), np.setdiff1d(np.arange(self.width), labels)
        for state, (_, members) in zip(spare, sorted(options, key=lambda option: -option[0]), strict=False):
            labels[members] = state
        return labels

    def _counts(self, state: State) -> np.ndarray:
        assert state.messages is not None
        return np.asarray(state.messages["proportions" if self.data.independent else "transition"][0])

    def _parameters(self, state: State) -> float:
        """How many free parameters the states in use have."""
        counts, value = self._counts(state), state.beliefs["emission"].value
        if isinstance(value, tuple):  # weights, and a symmetric matrix
            size = value[0].size + value[1].size * (1 + 1 / value[1].shape[-1]) / 2
        else:
            size = value.size
        return size * np.mean(counts.reshape(self.width, -1).sum(1) > 0.5) + np.sum(counts > 0.5)


_log_prior = light_jit(Energy.global_bound)


class _Allowed(AbstractEvidence):
    """Forbids some states, so that solutions of every size share one compiled program."""

    allowed: Bool[Array, " K"]
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states",))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        return jnp.where(self.allowed, jnp.zeros((*batch.shape, 1), batch.dtype), -jnp.inf)


def _by_piece(labels: np.ndarray, data: Dataset) -> list[np.ndarray]:
    return np.split(labels, np.cumsum([piece.size for piece in data.pieces])[:-1])


def _by_usage(labels: np.ndarray, num_states: int) -> np.ndarray:
    """The same labels, numbered from the most used."""
    return np.argsort(np.argsort(-np.bincount(labels, minlength=num_states), kind="stable"))[labels]


def matching(labels: np.ndarray, reference: np.ndarray, num_states: int) -> np.ndarray:
    """For each state of `reference`, the state of `labels` that it is paired with, for the greatest overlap."""
    overlap = np.zeros((num_states, num_states))
    np.add.at(overlap, (reference, labels), 1)
    return scipy.optimize.linear_sum_assignment(overlap, maximize=True)[1]


def respecting(labels: np.ndarray, known: np.ndarray, num_states: int) -> np.ndarray:
    """Renumbers the states to agree with the known labels, which then take precedence."""
    given = known >= 0
    labels = np.argsort(matching(labels[given], known[given].astype(int), num_states))[labels]
    return np.where(given, np.nan_to_num(known), labels).astype(int)
