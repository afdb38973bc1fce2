"""The start of a switching model: find too many states, then merge the ones that are alike.

EM cannot move a state from a cluster that has two to a pair of clusters that share one. Starting with spare
states gives every cluster at least one, and merging then takes back the surplus. All this runs on a sample of
the data, with plain transitions, and ends in labels from which any transition can start.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.data.schema import Schema
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.energy import Energy
from conjugax.energy.terms import AbstractEvidence
from conjugax.inference.conjugate.em import run_em
from conjugax.inference.conjugate.sweep import State
from conjugax.inference.conjugate.sweep import estimates as estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import fill_forward, impose_labels, kmeans, rank_by_size, whitener
from conjugax.models.init.guesses import (
    SAMPLE_FRAMES,
    by_piece,
    known_labels,
    likeliest_states,
    numpy_rng,
    stack_frames,
    state_from_guess,
)
from conjugax.models.switching.components import AbstractEmission, AbstractTransition
from conjugax.models.switching.merging import merge_states
from conjugax.models.switching.transitions.independent import Independent
from conjugax.models.switching.transitions.markov import Plain

_FRAMES_PER_STATE = 300
_SWEEPS = 8
_SPLITS = 2  # rounds in which the best solution's states are split and merged again
_SMOOTHING = 7  # frames
_SKETCH = 48  # random products, in place of all of them
_DONORS = 512  # rows among which one with missing cells looks for the most similar


def switching_start(
    energy_for: Callable[[Schema], Energy],
    emission: AbstractEmission,
    num_states: int,
    data: Dataset,
    key: PRNGKeyArray,
) -> Values:
    """Starting values for the energy that `energy_for` builds, which has this emission."""
    rng = numpy_rng(key)
    sample = sample_for_states(data, num_states, rng)
    labels = search_labels(emission, num_states, sample, sample.num_frames / data.num_frames, rng)
    # An autoregression's gaps get no block of their own here: a missing lag repeats the value before it.
    energy = energy_for(dataclasses.replace(data.schema, gaps=False))
    return estimates(energy, state_from_guess(energy, sample, {"states": labels}).beliefs)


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
        transition = Independent() if sample.independent else Plain()
        labels = StateSearch(sample, emission, transition, num_states).run(share, rng)
    return impose_labels(labels, known_labels(sample), num_states)


class _Solution(NamedTuple):
    log_likelihood: float
    labels: np.ndarray
    state: State
    fewer: np.ndarray | None = None  # the labels after every merge that was a gain


class StateSearch:
    """Splits and merges the states of one model on one sample. Only a conjugate emission's can be merged."""

    def __init__(
        self, sample: Dataset, emission: AbstractEmission, transition: AbstractTransition, num_states: int
    ) -> None:
        self.sample = sample.without("labels")
        self.emission = emission
        self.num_states = num_states
        schema = dataclasses.replace(sample.schema, gaps=False)
        self.conjugate = isinstance(emission.blocks(num_states, schema)["emission"], Global)
        self.capacity = num_states + max(4, num_states // 2) if self.conjugate else num_states
        blocks = {**emission.blocks(self.capacity, schema), **transition.blocks(self.capacity, schema)}
        allowed = _Allowed(jnp.ones(self.capacity, bool))
        self.energy = Energy(blocks, [*emission.factors(schema), *transition.factors(schema), allowed])

    def run(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """Each frame's state, numbered from the most used. The sample is this `share` of all the data."""
        views = _views(self.sample, self.emission, rng)
        solutions = [self._fit_and_merge(kmeans(view, self.capacity, rng)) for view in views]
        ranked = np.argsort([-solution.log_likelihood for solution in solutions], kind="stable")
        best = solutions[ranked[0]]
        if self.conjugate:
            for index in ranked[:_SPLITS]:
                other = self._fit_and_merge(self._split(best.labels, views[index], rng))
                if other.log_likelihood > best.log_likelihood:
                    best = other
        if best.fewer is not None:
            # Merging judges by hard labels, which undervalue overlapping states, so the likelihood decides.
            smaller = self.fit(best.fewer)
            if self._penalized(smaller, share) >= self._penalized(best, share):
                best = smaller
        return rank_by_size(np.bincount(best.labels, minlength=self.num_states))[best.labels]

    def fit(self, labels: np.ndarray) -> _Solution:
        """A few sweeps of EM from these labels. States that they do not use stay empty."""
        used = np.isin(np.arange(self.capacity), labels)
        energy = eqx.tree_at(lambda energy: energy.factors[-1].allowed, self.energy, used)
        state = state_from_guess(energy, self.sample, {"states": labels})
        fitted = run_em(energy, state, self.sample, _SWEEPS)
        return _Solution(fitted.log_likelihood, likeliest_states(fitted.state, self.sample), fitted.state)

    def _fit_and_merge(self, labels: np.ndarray) -> _Solution:
        wide = self.fit(labels)
        if not self.conjugate:
            return wide
        block = self.energy.globals["emission"]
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

    def _penalized(self, solution: _Solution, share: float) -> float:
        """The log likelihood, less the cost of the parameters of the states in use."""
        counts = self._counts(solution.state)
        value = solution.state.beliefs["emission"].value
        if isinstance(value, tuple):
            weights, precision = value
            size = weights.size + precision.size * (1 + 1 / precision.shape[-1]) / 2
        else:
            size = value.size
        parameters = size * np.mean(counts.reshape(self.capacity, -1).sum(1) > 0.5) + np.sum(counts > 0.5)
        return solution.log_likelihood - parameter_cost(share) * parameters


class _Allowed(AbstractEvidence):
    """Forbids some states, so that solutions of every size share one compiled program."""

    allowed: Bool[Array, " K"]
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states",))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        return jnp.where(self.allowed, jnp.zeros((*batch.shape, 1), batch.dtype), -jnp.inf)


def _views(sample: Dataset, emission: AbstractEmission, rng: np.random.Generator) -> list[np.ndarray]:
    """Sets of features in which k-means may tell the states apart, the most promising first.

    States may differ in where they are, which shows in the frames and, under noise, in their running mean. Or
    they may differ in their dynamics or spread, which shows in products of residuals and regressors.
    """
    fill = _fill_from_similar_rows if sample.independent else fill_forward
    pieces = [emission.embed(fill(sample.frames(piece)), sample.schema) for piece in sample.pieces]
    frames = np.concatenate(pieces)
    regressors = [np.ones((len(frames), 1))]
    for lag in range(1, emission.design.lags + 1):
        lagged = [piece[np.maximum(np.arange(len(piece)) - lag, 0)] for piece in pieces]
        regressors.append(np.concatenate(lagged))
    if emission.design.inputs and "inputs" in sample.covariates:
        regressors.append(stack_frames(sample, "inputs"))

    def whiten(features: np.ndarray) -> np.ndarray:
        return features @ whitener(features, ridge=1e-9)

    def sketch(features: np.ndarray) -> np.ndarray:
        directions = rng.standard_normal((features.shape[1], _SKETCH))
        return features @ (directions / np.linalg.norm(directions, axis=0))

    def smooth(features: np.ndarray, width: int = _SMOOTHING) -> np.ndarray:
        parts = by_piece(sample, features)
        return np.concatenate([scipy.ndimage.uniform_filter1d(part, width, 0) for part in parts])

    basis = whiten(np.hstack(regressors))
    residuals = whiten(frames - basis @ (basis.T @ frames) / len(frames))
    both = np.hstack([basis, residuals])
    products = np.arcsinh(sketch(residuals) * sketch(both))
    if sample.independent:
        return [frames, residuals] if len(regressors) == 1 else [both, products, residuals]
    if len(regressors) == 1:
        return [smooth(frames), frames, smooth(products, 3 * _SMOOTHING)]
    return [smooth(products, 3 * _SMOOTHING), smooth(frames), smooth(products)]


def _fill_from_similar_rows(rows: np.ndarray) -> np.ndarray:
    """Each missing cell takes the value of the most similar row that has it."""
    missing = np.isnan(rows)
    if not missing.any():
        return rows
    donors = rows[:: max(1, len(rows) // _DONORS)]
    seen = ~np.isnan(donors)
    donors = np.nan_to_num(donors)
    filled = np.nan_to_num(rows)
    shared = ~missing @ seen.T.astype(float)
    distances = filled**2 @ seen.T - 2 * filled @ donors.T + ~missing @ donors.T**2
    distances = np.where(shared > 0, distances / np.maximum(shared, 1), 1e30)
    for column in np.flatnonzero(missing.any(0) & seen.any(0)):
        nearest = distances[missing[:, column]][:, seen[:, column]].argmin(1)
        filled[missing[:, column], column] = donors[seen[:, column], column][nearest]
    return filled
