"""The initialisation of a factorial HMM: explain the frames a chain at a time, then keep redoing some chains.

EM often ends with two chains that each hold part of two causes. Only a fresh start for both of them escapes that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.windows import subsample
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, sweep
from conjugax.inference.method import estimates
from conjugax.models.base import Values
from conjugax.models.init.kmeans import kmeans
from conjugax.models.init.search import matching
from conjugax.models.init.starts import filled_forward, numpy_rng, state_given_labels

_FRAMES = 4096
_SWEEPS = 10
_TRIES = 4  # for each state of each chain
_MOST_TRIES = 40
_SMOOTHING = (1, 5)  # frames


class _Solution(NamedTuple):
    bound: float
    labels: np.ndarray  # (chains, frames)
    state: State


def factorial_start(
    energy: Energy, chains: Sequence[str], num_states: int, data: Dataset, key: PRNGKeyArray
) -> Values:
    """Starting values for an energy in which the blocks `chains` add up to the frames."""
    rng = numpy_rng(key)
    sample = subsample(data, _FRAMES, rng)
    frames = np.concatenate([filled_forward(sample.frames(piece)) for piece in sample.pieces])
    free, edges = sample.without("labels"), np.cumsum([piece.size for piece in sample.pieces])[:-1]

    def given(labels: np.ndarray) -> State:
        paths = {name: np.split(path, edges) for name, path in zip(chains, labels, strict=True)}
        return state_given_labels(energy, free, paths)

    def climb(labels: np.ndarray) -> _Solution:
        state = given(labels)
        for _ in range(_SWEEPS):  # each from the energy's guess, which can move several chains at once
            state, bound = sweep(energy, state._replace(locals=None), free, "maximize", keep_locals=True)
        assert state.locals is not None
        paths = [free.unpad(np.argmax(found[name].states, -1) for found in state.locals) for name in chains]
        return _Solution(float(bound), np.array(list(map(np.concatenate, paths))), state)

    blank = np.zeros((len(chains), len(frames)), int)
    best = climb(_redone(blank, np.arange(len(chains)), frames, num_states, rng))
    for _ in range(min(_TRIES * len(chains) * num_states, _MOST_TRIES)):
        chosen = _suspects(best.labels, rng)
        best = max(best, climb(_redone(best.labels, chosen, frames, num_states, rng)), key=lambda s: s.bound)
    if "labels" not in data.covariates:
        return estimates(energy, best.state.beliefs)
    known = np.concatenate([sample.frames(piece, "labels")[:, 0] for piece in sample.pieces])
    return estimates(energy, given(_respecting(best.labels, known, num_states)).beliefs)


def _suspects(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some chains to redo, and most often two. Those that switch together probably share a cause."""
    switches = (np.diff(labels) != 0).astype(float)
    together = switches @ switches.T / np.sqrt(np.outer(switches.sum(1), switches.sum(1)) + 1)
    np.fill_diagonal(together, 0)
    order = np.argsort(-together.max(1) * rng.exponential(size=len(labels)))
    return rng.permutation(order[: rng.choice([2, int(rng.integers(1, len(labels) + 1))])])


def _redone(
    labels: np.ndarray, chosen: np.ndarray, frames: np.ndarray, num_states: int, rng: np.random.Generator
) -> np.ndarray:
    """Each chosen chain in turn takes the clusters in a random view of what the other chains leave unexplained."""
    labels = labels.copy()
    labels[chosen] = 0
    for chain in chosen:
        codes = np.hstack(list(np.eye(num_states)[labels]))
        residuals = frames - codes @ np.linalg.lstsq(codes, frames)[0]
        view = residuals @ rng.standard_normal((frames.shape[1], num_states - 1))
        labels[chain] = kmeans(
            scipy.ndimage.uniform_filter1d(view, rng.choice(_SMOOTHING), 0), num_states, rng
        )
    return labels


def _respecting(labels: np.ndarray, known: np.ndarray, num_states: int) -> np.ndarray:
    """Reorders the chains and renumbers their states to agree with the known labels, which then take precedence."""
    given = known >= 0
    digits = np.array(np.unravel_index(known[given].astype(int), (num_states,) * len(labels)))
    options = np.array(
        [[np.argsort(matching(path[given], digit, num_states))[path] for path in labels] for digit in digits]
    )
    agreement = np.sum(options[:, :, given] == digits[:, None], -1)
    labels = options[scipy.optimize.linear_sum_assignment(agreement, maximize=True)]
    labels[:, given] = digits
    return labels
