"""The start of a switching LDS: a single LDS finds the latent, and then several guesses at the states compete."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.windows import subsample
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, sweep
from conjugax.inference.method import estimates
from conjugax.models.base import Values
from conjugax.models.init.starts import SAMPLE_FRAMES, numpy_rng, state_given
from conjugax.models.state_space.proposals import propose_labels
from conjugax.models.state_space.subspace import subspace_start

_SWEEPS = 4  # in a round, which begins by placing the switches afresh
_HEATS = (3, 2), (4, 1)  # the rounds that every guess left gets, and how many go on


class Energies(NamedTuple):
    """Three models with the same latent block and readout."""

    single: Energy  # with no states
    markov: Energy  # with transitions that are quick to fit
    target: Energy


class _Solution(NamedTuple):
    score: float
    labels: list[np.ndarray]
    state: State


def switching_start(energies: Energies, num_states: int, data: Dataset, key: PRNGKeyArray) -> Values:
    """Starting values for `energies.target`."""
    (single, markov, target), rng = energies, numpy_rng(key)
    sample = subsample(data, max(SAMPLE_FRAMES, 300 * num_states), rng)
    share, linear = sample.num_frames / data.num_frames, subspace_start(single, sample.without("labels"), rng)
    assert linear.locals is not None
    paths = sample.unpad(np.asarray(found["latent"].mean) for found in linear.locals)

    # The latent keeps the uncertainty of the single LDS, so a state starts with too much noise, never too little.
    states = [
        _given_labels(markov, sample, labels, single, linear)
        for labels in propose_labels(paths, sample, num_states, share, rng)
    ]
    for rounds, places in _HEATS:
        solutions = [_climb(markov, sample, state, rounds, share) for state in states]
        solutions = sorted(solutions, key=lambda solution: -solution.score)[:places]
        states = [solution.state for solution in solutions]
    _, labels, state = solutions[0]
    return estimates(target, _given_labels(target, sample, labels, markov, state).beliefs)


def _given_labels(
    energy: Energy, data: Dataset, labels: Sequence[np.ndarray], source: Energy, state: State
) -> State:
    """The global blocks that best explain these states and the latent that `source` found."""
    assert state.locals is not None
    padded = data.pad([piece.astype(np.int32) for piece in labels], -1)
    found = [
        {"latent": found["latent"], "states": _statistics(energy.locals["states"], rows, batch)}
        for found, rows, batch in zip(state.locals, padded, data, strict=True)
    ]
    values = estimates(source, state.beliefs)
    return state_given(energy, data, found, _start(energy) | {"precision": values["precision"]})


def _climb(energy: Energy, data: Dataset, state: State, rounds: int, share: float) -> _Solution:
    for _ in range(rounds):
        state = state._replace(locals=[_local_start(energy, state.beliefs, batch) for batch in data])
        for _ in range(_SWEEPS):
            before, (state, objective) = state, sweep(energy, state, data, "maximize")
    assert state.locals is not None
    labels = data.unpad(np.asarray(found["states"].states).argmax(-1) for found in state.locals)

    # As in the search for an HMM's states, each parameter must earn twice what overfitting would.
    weights, precision = state.beliefs["dynamics"].value
    parameters = len(np.unique(np.concatenate(labels))) * (weights[0].size + precision[0].size / 2)
    score = float(objective) - float(_log_prior(energy, before.beliefs)) - max(1, 2 * share) * parameters
    return _Solution(np.nan_to_num(score, nan=-np.inf), labels, state)


_start = eqx.filter_jit(Energy.start)
_local_start = eqx.filter_jit(Energy.local_start)
_log_prior = eqx.filter_jit(Energy.global_bound)


@eqx.filter_jit
def _statistics(block: AbstractLocal, labels: np.ndarray, batch: Batch) -> PyTree:
    assert isinstance(block, AbstractStates)
    return block.statistics(jnp.asarray(labels), batch)
