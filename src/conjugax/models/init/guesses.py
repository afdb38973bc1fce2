"""From a guess at the latent variables to the parameters that best explain it.

Guesses are made on a `subsample` of the data. A guess at a local block is one array, with a row for each frame of
the sample's pieces, end to end.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.prepare import for_training
from conjugax.data.schema import Needs
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.local import AbstractLocal, Local
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.families import Gaussian
from conjugax.inference.conjugate.sweep import State, Statistics, points, update_globals
from conjugax.models.init.arrays import fill_forward
from conjugax.runtime.compiling import jit

SAMPLE_FRAMES = 2**14
_M_STEPS = 3  # missing cells and heavy tails make the statistics depend on the parameters

default_values = jit(Energy.start)


def numpy_rng(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def stack_frames(sample: Dataset, covariate: str | None = None) -> np.ndarray:
    """The frames of all the pieces, or a covariate of theirs, end to end."""
    return np.concatenate([sample.frames(piece, covariate) for piece in sample.pieces])


def filled_frames(sample: Dataset) -> np.ndarray:
    """`stack_frames`, with each piece's gaps filled from the frames before them."""
    return np.concatenate([fill_forward(sample.frames(piece)) for piece in sample.pieces])


def known_labels(sample: Dataset) -> np.ndarray | None:
    """Each frame's label, with −1 where it is unknown; or None if the user gave no labels."""
    if "labels" not in sample.covariates:
        return None
    return np.nan_to_num(stack_frames(sample, "labels")[:, 0], nan=-1).astype(int)


def by_piece(sample: Dataset, rows: np.ndarray) -> list[np.ndarray]:
    """From a row for each frame to an array for each piece."""
    return np.split(rows, np.cumsum([piece.size for piece in sample.pieces])[:-1])


def latent_dataset(
    sample: Dataset, paths: Sequence[np.ndarray], needs: Needs, **known: Sequence[np.ndarray]
) -> Dataset:
    """A dataset whose frames are these paths, one for each piece, with the sample's covariates and any more."""
    covariates = {
        name: [sample.frames(piece, name) for piece in sample.pieces]
        for name in sample.covariates.keys() & {"inputs", "labels"}
    }
    return for_training(needs, paths, covariates | known, keep_outliers=True)


@jit
def batch_statistics(
    energy: Energy, batch: Batch, guesses: Mapping[str, PyTree], variance: float
) -> Statistics:
    """The local blocks' statistics at their guessed values, and neutral ones where there is no guess."""

    def statistics(block: AbstractLocal, guess: PyTree) -> PyTree:
        if isinstance(block, AbstractStates):
            return block.statistics(guess, batch)
        covariance = variance * jnp.eye(guess.shape[-1])
        if isinstance(block, LatentChain):
            return block.statistics(guess, batch, covariance)
        assert isinstance(block, Local)
        parts = block.prior.statistics(guess)
        if isinstance(block.prior, Gaussian):
            parts = parts[0], parts[1] + covariance
        return tuple(part.astype(batch.dtype) for part in parts)

    return {
        name: statistics(block, guesses[name]) if name in guesses else block.start(batch)
        for name, block in energy.locals.items()
    }


def state_from_guess(
    energy: Energy,
    sample: Dataset,
    guesses: Mapping[str, np.ndarray],
    *,
    values: Mapping[str, PyTree] | None = None,
    variance: float = 0.0,
    inferred: Sequence[Statistics] | None = None,
    batches: Sequence[Batch] | None = None,
) -> State:
    """The global blocks that best explain guessed values of the local ones: the M step of EM.

    Args:
        energy: the model.
        sample: the data that were guessed about.
        guesses: for some local blocks, each frame's state or continuous latent. A state of −1 counts for nothing.
        values: of the global blocks, for the M step to set out from.
        variance: of a Gaussian latent about its guess.
        inferred: for each batch, statistics to use for the blocks that have no guess.
        batches: what the model sees in place of the sample's own batches.
    """
    seen = sample if batches is None else batches
    padded = {name: _pad(sample, guess) for name, guess in guesses.items()}
    statistics = []
    for index, batch in enumerate(seen):
        if inferred is not None and not guesses:
            statistics.append(inferred[index])
            continue
        own = batch_statistics(energy, batch, {name: padded[name][index] for name in padded}, variance)
        if inferred is not None:
            own = {**own, **inferred[index], **{name: own[name] for name in guesses}}
        statistics.append(own)

    state = State(points(energy, default_values(energy) if values is None else values), statistics)
    for _ in range(_M_STEPS):
        state = update_globals(energy, state, seen, statistics, "maximize", energy.stages)
    return state


def _pad(sample: Dataset, guess: np.ndarray) -> list[np.ndarray]:
    if np.issubdtype(guess.dtype, np.integer):
        return sample.pad(by_piece(sample, guess.astype(np.int32)), -1)
    return sample.pad(by_piece(sample, guess))


def likeliest_states(state: State, sample: Dataset, block: str = "states") -> np.ndarray:
    """Each frame's most probable state, from the local statistics that a fit on the sample has kept."""
    assert state.locals is not None
    padded = (np.asarray(statistics[block].states).argmax(-1) for statistics in state.locals)
    return np.concatenate(sample.unpad(padded))
