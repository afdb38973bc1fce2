"""The initialisation of a factorial HMM: explain the frames a chain at a time, then keep redoing some chains.

EM often ends with two chains that each hold part of two causes. Only a fresh start for both of them escapes that.
"""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.em import Ascent, run_em
from conjugax.inference.conjugate.sweep import State, estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import kmeans, match_states, regress_out
from conjugax.models.init.guesses import (
    filled_frames,
    known_labels,
    likeliest_states,
    numpy_rng,
    state_from_guess,
)

_SAMPLE_FRAMES = 4096
_SWEEPS = 10
_TRIES = 4  # for each state of each chain
_MOST_TRIES = 40  # at redoing some chains
_SMOOTHING = (1, 5)  # frames


def factorial_start(
    energy: Energy, chains: Sequence[str], num_states: int, data: Dataset, key: PRNGKeyArray
) -> Values:
    """Starting values for an energy in which the blocks `chains` add up to the frames."""
    rng = numpy_rng(key)
    sample = subsample(data, _SAMPLE_FRAMES, rng)
    frames = filled_frames(sample)
    unlabelled = sample.without("labels")

    def from_labels(labels: np.ndarray) -> State:
        return state_from_guess(energy, unlabelled, dict(zip(chains, labels, strict=True)))

    def redo(labels: np.ndarray, chosen: np.ndarray) -> Ascent:
        state = from_labels(_recluster(labels, chosen, frames, num_states, rng))
        # The energy's own guess can move several chains at once, which mean field cannot.
        return run_em(energy, state, unlabelled, _SWEEPS, warm=False)

    def labels_of(candidate: Ascent) -> np.ndarray:
        return np.array([likeliest_states(candidate.state, unlabelled, chain) for chain in chains])

    best = redo(np.zeros((len(chains), len(frames)), int), np.arange(len(chains)))
    for _ in range(min(_TRIES * len(chains) * num_states, _MOST_TRIES)):
        labels = labels_of(best)
        other = redo(labels, _chains_to_redo(labels, rng))
        if other.objective > best.objective:
            best = other
    known = known_labels(sample)
    state = best.state if known is None else from_labels(_impose_digits(labels_of(best), known, num_states))
    return estimates(energy, state.beliefs)


def _chains_to_redo(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some chains to redo, and most often two. Those that switch together probably share a cause."""
    switches = (np.diff(labels) != 0).astype(float)
    together = switches @ switches.T / np.sqrt(np.outer(switches.sum(1), switches.sum(1)) + 1)
    np.fill_diagonal(together, 0)
    order = np.argsort(-together.max(1) * rng.exponential(size=len(labels)))
    return rng.permutation(order[: rng.choice([2, int(rng.integers(1, len(labels) + 1))])])


def _recluster(
    labels: np.ndarray, chosen: np.ndarray, frames: np.ndarray, num_states: int, rng: np.random.Generator
) -> np.ndarray:
    """Each chosen chain in turn takes the clusters in a random view of what the other chains leave unexplained."""
    labels = labels.copy()
    labels[chosen] = 0
    for chain in chosen:
        codes = np.hstack(list(np.eye(num_states)[labels]))
        view = regress_out(frames, codes) @ rng.standard_normal((frames.shape[1], num_states - 1))
        view = scipy.ndimage.uniform_filter1d(view, rng.choice(_SMOOTHING), 0)
        labels[chain] = kmeans(view, num_states, rng)
    return labels


def _impose_digits(labels: np.ndarray, known: np.ndarray, num_states: int) -> np.ndarray:
    """Reorders the chains and renumbers their states to agree with the known labels, which then take precedence."""
    given = known >= 0
    digits = np.array(np.unravel_index(known[given], (num_states,) * len(labels)))
    options = np.array(
        [
            [np.argsort(match_states(path[given], digit, num_states))[path] for path in labels]
            for digit in digits
        ]
    )
    agreement = np.sum(options[:, :, given] == digits[:, None], -1)
    labels = options[scipy.optimize.linear_sum_assignment(agreement, maximize=True)]
    labels[:, given] = digits
    return labels
