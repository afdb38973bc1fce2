"""Where the fit of a log-joint sets out from. A symmetric start would stay symmetric."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.windows import subsample
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.local import AbstractLocal, Local
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import LATENT, unseen
from conjugax.families import Categorical, DiagonalGaussian, Gaussian
from conjugax.inference.method import estimates
from conjugax.models.base import Values
from conjugax.models.init.kmeans import kmeans
from conjugax.models.init.search import respecting
from conjugax.models.init.starts import SAMPLE_FRAMES, filled_forward, numpy_rng, state_given

_DOUBT = 0.01  # the variance of a latent about its guess, so that no noise is estimated as zero


def start(energy: Energy, data: Dataset, key: PRNGKeyArray, states: str | None, as_prior: bool) -> Values:
    """The global blocks that best explain guessed local ones: k-means labels, and principal components.

    Args:
        states: the block that gets the k-means labels. Any other discrete block gets random ones.
        as_prior: whether the frames are themselves the latent, as an SVAE's codes are.
    """
    rng = numpy_rng(key)
    sample = subsample(data, SAMPLE_FRAMES, rng)
    frames = np.concatenate([filled_forward(sample.frames(piece)) for piece in sample.pieces])
    guesses = {}
    for name, block in energy.locals.items():
        if name == states and isinstance(block, AbstractStates):
            guesses[name] = kmeans(frames, block.num_states, rng)
            if "labels" in sample.covariates:
                known = np.concatenate([sample.frames(piece, "labels")[:, 0] for piece in sample.pieces])
                guesses[name] = respecting(guesses[name], known, block.num_states)
        elif name == LATENT and as_prior:
            guesses[name] = frames
        elif (guess := _guess(block, frames, rng)) is not None:
            guesses[name] = guess

    edges = np.cumsum([piece.size for piece in sample.pieces])[:-1]
    padded = {name: sample.pad(np.split(guess, edges)) for name, guess in guesses.items()}
    batches = [unseen(batch, frames.shape[1]) if as_prior else batch for batch in sample]
    found = [
        _statistics(energy, batch, {name: arrays[index] for name, arrays in padded.items()})
        for index, batch in enumerate(batches)
    ]
    values = _neutral(energy)
    for name, shared in energy.globals.items():
        if isinstance(shared, Global) and isinstance(shared.prior, Gaussian | DiagonalGaussian):
            values[name] = rng.normal(size=values[name].shape)
    return estimates(energy, state_given(energy, batches, found, values).beliefs)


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


_neutral = eqx.filter_jit(Energy.start)


@eqx.filter_jit
def _statistics(energy: Energy, batch: Batch, guesses: Mapping[str, Any]) -> dict[str, PyTree]:
    def statistics(block: AbstractLocal, guess: Array) -> PyTree:
        if isinstance(block, AbstractStates):
            return block.statistics(guess, batch)
        doubt = _DOUBT * jnp.eye(guess.shape[-1])
        if isinstance(block, LatentChain):
            return block.statistics(guess, batch, doubt)
        assert isinstance(block, Local)
        parts = block.prior.statistics(guess)
        parts = (parts[0], parts[1] + doubt) if isinstance(block.prior, Gaussian) else parts
        return jax.tree.map(lambda part: part.astype(batch.dtype), parts)

    return {
        name: statistics(block, guesses[name]) if name in guesses else block.start(batch)
        for name, block in energy.locals.items()
    }
