"""Serving a model's data within the memory budget: the size of a batch, and what becomes of a longer sequence."""

import functools
import warnings
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.data.batching import Cut, size_of
from conjugax.data.dataset import Dataset
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.energy import Energy
from conjugax.errors import ConjugaxWarning
from conjugax.inference.conjugate.linking import can_link
from conjugax.models.base import AbstractModel
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.neural_model import AbstractNeuralModel
from conjugax.runtime.messages import called

Purpose = Literal["sums", "frames"]  # sums over the frames, or an answer for each

_CONTEXT = 128  # frames on each side, where a cut is not exact
# What the work takes, from XLA's own accounts of the built-in models; see docs/benchmarks/scaling.md.
_COPIES_OF_STATISTICS, _COPIES_IF_POOLED, _COPIES_OF_FRAMES = 8, 2, 6
_NETWORK_BYTES = 128  # for each cell of a frame, or each unit of a layer
_UNITS = 128


def planned(model: AbstractModel, data: Dataset, purpose: Purpose) -> Dataset:
    if isinstance(model, AbstractNeuralModel):
        data = data.planned(frame_bytes=_NETWORK_BYTES * max(data.schema.features, _UNITS))
        return data.planned(
            cut=Cut(model.context, windowed=True) if purpose == "sums" else _overlapping(data)
        )
    assert isinstance(model, AbstractEnergyModel)
    energy = model.energy(data.schema)
    linked = model.reach is not None and can_link(energy)
    statistics, frames = _frame_bytes(energy, data, model.reach or 0, linked and _weighs_steps(energy))
    if purpose == "sums" and _pools(energy, data):
        whole = data.planned(frame_bytes=_COPIES_IF_POOLED * statistics + _COPIES_OF_FRAMES * frames)
        if max(data.sequences.lengths) <= whole.longest_piece:
            return whole
    data = data.planned(frame_bytes=_COPIES_OF_STATISTICS * statistics + _COPIES_OF_FRAMES * frames)
    if linked:
        return data.planned(cut=Cut((max(model.reach or 0, 1), 1), _weighs_steps(energy), linked=True))
    if data.independent or (longest := max(data.sequences.lengths)) <= data.longest_piece:
        return data
    wanted = f"{2 * longest * data.plan.frame_bytes / 2**20 + 1:.0f}M"
    if energy.exact:
        outcome = (
            f"It is held whole, which takes about {wanted}, since this model has no exact way to cut it."
        )
    else:
        outcome = (
            f"It is read in pieces of {data.longest_piece:,}, which changes the answer a little where they meet. "
            f"To read it whole, set {called('memory')} to {wanted}."
        )
    warnings.warn(
        f"A sequence of {longest:,} frames is too long for the memory budget. {outcome}",
        ConjugaxWarning,
        stacklevel=2,
    )
    return data if energy.exact else data.planned(cut=Cut() if purpose == "sums" else _overlapping(data))


def _overlapping(data: Dataset) -> Cut:
    return Cut((min(_CONTEXT, data.longest_piece // 4),) * 2)


def _weighs_steps(energy: Energy) -> bool:
    """Whether it is by their weights that a piece's margins are left out. States have no statistics there."""
    return any(isinstance(block, LatentChain) for block in energy.locals.values())


def _pools(energy: Energy, data: Dataset) -> bool:
    """Whether the statistics of a whole sequence are summed as they are found, as those of its pieces cannot be."""
    alike = not data.schema.gaps and "noise" not in data.covariates
    return alike and all(
        isinstance(each, LatentChain) and not each.varying for each in energy.locals.values()
    )


def _frame_bytes(energy: Energy, data: Dataset, reach: int, windowed: bool) -> tuple[int, int]:
    """The sizes of a frame's local statistics, and of the frame."""
    width, missing = 0 if data.sparse else data.schema.features, int(data.survey.gaps[:, 2].max())

    def statistics(time: int) -> list[PyTree]:
        values, weights = jnp.zeros((1, time, width), data.dtype), jnp.ones((1, time), data.dtype)
        gaps = Gaps(time, time, missing) if data.schema.gaps else Gaps()
        batch = Batch(values, values > 0, jnp.ones(1, int), weights, gaps=gaps, windowed=windowed)
        return [block.start(batch) for block in energy.locals.values() if not data.sparse]

    shorter, longer = (size_of(jax.eval_shape(functools.partial(statistics, time))) for time in (64, 65))
    cells = width * (reach + 2) + data.schema.inputs + 1
    return longer - shorter, cells * data.dtype.itemsize
