"""Starting values that need nothing but the energy."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.windows import subsample
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, update_globals
from conjugax.inference.method import estimates, points
from conjugax.models.init.kmeans import kmeans
from conjugax.runtime.compiling import light_jit

SAMPLE_FRAMES = 2**14
_PASSES = 3  # missing cells and heavy tails make the statistics depend on the parameters


def numpy_rng(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def state_given(
    energy: Energy,
    data: Dataset | Sequence[Batch],
    found: Sequence[Mapping[str, PyTree]],
    values: Mapping[str, PyTree] | None = None,
) -> State:
    """The global blocks that best explain some statistics of the local ones, given for each batch."""
    state = State(points(energy, _start(energy) if values is None else values), found)
    for _ in range(_PASSES):
        state = update_globals(energy, state, data, found, "maximize", energy.stages)
    return state


def state_given_labels(
    energy: Energy,
    data: Dataset,
    labels: Mapping[str, Sequence[np.ndarray]],
    values: Mapping[str, PyTree] | None = None,
) -> State:
    """`state_given` known states: for some blocks, one array for each of `data.pieces`."""
    padded = {
        name: data.pad([piece.astype(np.int32) for piece in pieces], -1) for name, pieces in labels.items()
    }
    found = [
        _statistics(energy, batch, {name: arrays[index] for name, arrays in padded.items()})
        for index, batch in enumerate(data)
    ]
    return state_given(energy, data, found, values)


def generic_start(energy: Energy, data: Dataset, key: PRNGKeyArray) -> Mapping[str, PyTree]:
    """From k-means on the frames if there is one block of states, and otherwise from a draw of the priors."""
    discrete = {name: block for name, block in energy.locals.items() if isinstance(block, AbstractStates)}
    if len(discrete) != 1:
        return _draw(energy, key)
    ((name, block),) = discrete.items()
    rng = numpy_rng(key)
    sample = subsample(data, SAMPLE_FRAMES, rng)
    frames = [filled_forward(sample.frames(piece)) for piece in sample.pieces]
    labels = np.split(
        kmeans(np.concatenate(frames), block.num_states, rng), np.cumsum(list(map(len, frames)))[:-1]
    )
    return estimates(energy, state_given_labels(energy, sample, {name: labels}).beliefs)


def filled_forward(frames: np.ndarray) -> np.ndarray:
    """Each missing cell takes the last value seen in its column, or else the first, or else zero."""
    seen = ~np.isnan(frames)
    rows = np.maximum.accumulate(np.where(seen, np.arange(len(frames))[:, None], seen.argmax(0)), axis=0)
    return np.nan_to_num(np.take_along_axis(frames, rows, 0))


_start = light_jit(Energy.start)


@light_jit
def _statistics(energy: Energy, batch: Batch, labels: Mapping[str, Any]) -> dict[str, PyTree]:
    return {
        name: block.statistics(labels[name], batch)
        if name in labels and isinstance(block, AbstractStates)
        else block.start(batch)
        for name, block in energy.locals.items()
    }


@light_jit
def _draw(energy: Energy, key: PRNGKeyArray) -> dict[str, PyTree]:
    keys = jax.random.split(key, len(energy.globals))
    return {
        name: block.prior.sample(key)
        if isinstance(block, Global) and block.initial is None
        else block.start()
        for (name, block), key in zip(energy.globals.items(), keys, strict=True)
    }
