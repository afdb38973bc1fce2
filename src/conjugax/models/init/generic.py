"""The start of a model that has none of its own."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, estimates
from conjugax.models.base import Values
from conjugax.models.init import several_chains
from conjugax.models.init.arrays import impose_labels, kmeans, random_clusters
from conjugax.models.init.contest import contest
from conjugax.models.init.guesses import (
    SAMPLE_FRAMES,
    filled_frames,
    known_labels,
    numpy_rng,
    state_from_guess,
)
from conjugax.runtime.compiling import jit

_MOST_GUESSES = 6
_GUESS_WORK = 2**17  # frames × states, in one sweep of all the guesses together


def generic_start(energy: Energy, data: Dataset, key: PRNGKeyArray) -> Values:
    """Starting values for any energy: from clusters of the frames if it has states, or else drawn from the priors."""
    if not states_of(energy):
        return _draw_from_priors(energy, key)
    return start_from_states(energy, data, numpy_rng(key))


def start_from_states(
    energy: Energy, data: Dataset, rng: np.random.Generator, values: Values | None = None
) -> Values:
    """The values from the best of several guesses at the states. Each M step sets out from any given `values`."""
    sizes = states_of(energy)
    if len(sizes) > 1:
        sample = subsample(data, several_chains.SAMPLE_FRAMES, rng)
        return estimates(energy, several_chains.search_chains(energy, sizes, sample, rng, values).beliefs)

    ((name, size),) = sizes.items()
    sample = subsample(data, SAMPLE_FRAMES, rng)
    frames = filled_frames(sample)
    known = known_labels(sample)

    def start(labels: np.ndarray) -> State:
        return state_from_guess(energy, sample, {name: impose_labels(labels, known, size)}, values=values)

    state = start(kmeans(frames, size, rng))
    if size > 1 and (count := min(_GUESS_WORK // (len(frames) * size), _MOST_GUESSES)):
        scaled = (frames - frames.mean(0)) / (frames.std(0) + 1e-30)
        guesses = [random_clusters(scaled, size, rng) for _ in range(count)]
        state = contest(energy, sample, map(start, guesses), lambda entry: entry.objective, [state]).state
    return estimates(energy, state.beliefs)


def states_of(energy: Energy) -> dict[str, int]:
    """The number of states in each block of states."""
    return {
        name: block.num_states for name, block in energy.locals.items() if isinstance(block, AbstractStates)
    }


@jit
def _draw_from_priors(energy: Energy, key: PRNGKeyArray) -> dict[str, PyTree]:
    keys = jax.random.split(key, len(energy.globals))
    return {
        name: block.prior.sample(key)
        if isinstance(block, Global) and block.initial is None
        else block.start()
        for (name, block), key in zip(energy.globals.items(), keys, strict=True)
    }
