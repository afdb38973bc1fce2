"""Fitting an energy's work within the memory budget: the size of a batch, and what becomes of a longer sequence."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.data.batching import Cut, size_of
from conjugax.data.dataset import Dataset
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.linking import can_link
from conjugax.runtime.messages import called, note

_CONTEXT = 128  # frames on each side, where a cut is not exact
# How many copies of each the work holds, from XLA's own accounts of the built-in models.
_COPIES_OF_STATISTICS = 8
_COPIES_IF_POOLED = 2
_COPIES_OF_FRAMES = 6


def plan_batches(energy: Energy, reach: int | None, data: Dataset, per_frame: bool) -> Dataset:
    """The data in batches that suit the energy.

    Args:
        energy: the model.
        reach: how many earlier frames a factor reads, if that is known.
        data: with their memory budget.
        per_frame: whether an answer is wanted for each frame, and not only sums over them.
    """
    linked = reach is not None and can_link(energy)
    # A continuous chain leaves a piece's margins out by their weights. States have no statistics there.
    windowed = linked and any(isinstance(block, LatentChain) for block in energy.locals.values())
    statistics = _statistics_bytes(energy, data, windowed)
    width = 0 if data.sparse else data.schema.features
    frames = _COPIES_OF_FRAMES * (width * ((reach or 0) + 2) + data.schema.inputs + 1) * data.dtype.itemsize
    longest = max(data.sequences.lengths)
    if not per_frame and _pools(energy, data):
        whole = data.planned(frame_bytes=_COPIES_IF_POOLED * statistics + frames)
        if longest <= whole.longest_piece:
            return whole
    data = data.planned(frame_bytes=_COPIES_OF_STATISTICS * statistics + frames)
    if linked:
        return data.planned(cut=Cut((reach or 1, 1), windowed, linked=True))
    if data.independent or longest <= data.longest_piece:
        return data

    problem = f"A sequence of {longest:,} frames is too long for the memory budget."
    wanted = f"{2 * longest * data.plan.frame_bytes / 2**20 + 1:.0f}M"
    if energy.exact:
        note(
            f"{problem} It is held whole, which takes about {wanted}, since this model has no exact way to cut it."
        )
        return data
    note(
        f"{problem} It is read in pieces of {data.longest_piece:,}, which changes the answer a little where they "
        f"meet. To read it whole, set {called('memory')} to {wanted}."
    )
    return data.planned(cut=overlapping(data) if per_frame else Cut())


def overlapping(data: Dataset) -> Cut:
    """Pieces that are read with some context on each side."""
    context = min(_CONTEXT, data.longest_piece // 4)
    return Cut((context, context))


def _pools(energy: Energy, data: Dataset) -> bool:
    """Whether the statistics of a whole sequence are summed as they are found, as those of its pieces cannot be."""
    if data.schema.gaps or "noise" in data.covariates:
        return False
    return all(isinstance(block, LatentChain) and not block.varying for block in energy.locals.values())


def _statistics_bytes(energy: Energy, data: Dataset, windowed: bool) -> int:
    """What one more frame adds to the local statistics."""
    if data.sparse:
        return 0

    def statistics(time: int) -> list[PyTree]:
        values = jnp.zeros((1, time, data.schema.features), data.dtype)
        weights = jnp.ones((1, time), data.dtype)
        gaps = Gaps(time, time, int(data.survey.gaps[:, 2].max())) if data.schema.gaps else Gaps()
        batch = Batch(values, values > 0, jnp.ones(1, int), weights, gaps=gaps, windowed=windowed)
        return [block.start(batch) for block in energy.locals.values()]

    shorter, longer = (size_of(jax.eval_shape(functools.partial(statistics, time))) for time in (64, 65))
    return longer - shorter
