"""Where the fit of a log-joint sets out from. A symmetric start would stay symmetric."""

import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.local import AbstractLocal, Local
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import LATENT, unseen
from conjugax.families import Categorical, DiagonalGaussian, Gaussian
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import impose_labels, kmeans
from conjugax.models.init.generic import start_from_states, states_of
from conjugax.models.init.guesses import (
    SAMPLE_FRAMES,
    default_values,
    filled_frames,
    known_labels,
    numpy_rng,
    state_from_guess,
)

_VARIANCE = 0.01  # of a latent about its guess, so that no noise is estimated as zero


def start(energy: Energy, data: Dataset, key: PRNGKeyArray, states: str | None, as_prior: bool) -> Values:
    """The global blocks that best explain guessed local ones: k-means labels, and principal components.

    Where the local blocks are all blocks of states, several guesses compete, as for any other energy.

    Args:
        states: the block that gets the k-means labels. Any other discrete block gets random ones.
        as_prior: whether the frames are themselves the latent, as an SVAE's codes are.
    """
    rng = numpy_rng(key)
    values = default_values(energy)
    for name, shared in energy.globals.items():
        if isinstance(shared, Global) and isinstance(shared.prior, Gaussian | DiagonalGaussian):
            values[name] = rng.normal(size=values[name].shape)
    count = len(states_of(energy))
    if 0 < count == len(energy.locals) and not as_prior and (count == 1 or "labels" not in data.covariates):
        return start_from_states(energy, data, rng, values)

    sample = subsample(data, SAMPLE_FRAMES, rng)
    frames = filled_frames(sample)
    guesses = {}
    for name, block in energy.locals.items():
        if name == states and isinstance(block, AbstractStates):
            labels = kmeans(frames, block.num_states, rng)
            guesses[name] = impose_labels(labels, known_labels(sample), block.num_states)
        elif name == LATENT and as_prior:
            guesses[name] = frames
        elif (guess := _guess(block, frames, rng)) is not None:
            guesses[name] = guess

    batches = [unseen(batch, frames.shape[1]) if as_prior else batch for batch in sample]
    state = state_from_guess(energy, sample, guesses, values=values, variance=_VARIANCE, batches=batches)
    return estimates(energy, state.beliefs)


def _guess(block: AbstractLocal, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    if isinstance(block, AbstractStates):
        return rng.integers(block.num_states, size=len(frames))
    if isinstance(block, LatentChain):
        return _components(frames, block.size, rng)
    assert isinstance(block, Local)
    *shape, size = block.prior.natural[0].shape or (0,)
    if isinstance(block.prior, Categorical):
        return rng.integers(size, size=(len(frames), *shape))
    return _components(frames, size, rng) if isinstance(block.prior, Gaussian) else None


def _components(frames: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """The leading principal components at unit variance, and noise for any more that are wanted."""
    scores = np.linalg.svd(frames - frames.mean(0), full_matrices=False)[0][:, :count] * len(frames) ** 0.5
    return np.column_stack([scores, rng.normal(size=(len(frames), count - scores.shape[1]))])
