"""Fitting an energy's work within the memory budget: the size of a batch, and what becomes of a longer sequence.

Where it can, a long sequence is cut exactly: two passes give each piece a `Link`. See `energy.long_chains`.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.chains import DiscreteChain
from conjugax.data.batch import Batch, Gaps, Link
from conjugax.data.batching import Cut, size_of
from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.long_chains import AbstractLinked, Wanted, discrete_window
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Energy
from conjugax.errors import ModelError
from conjugax.runtime import keys
from conjugax.runtime.compiling import jit
from conjugax.runtime.messages import called, note

_CONTEXT = 128  # frames on each side, where a cut is not exact
# How many copies of each the work holds, from XLA's own accounts of the built-in models.
_COPIES_OF_STATISTICS = 8
_COPIES_IF_POOLED = 2
_COPIES_OF_FRAMES = 6
_FREE_BYTES = 2**22  # of work on padding, which takes less time than a call's own overhead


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
    data = data.planned(free_frames=_FREE_BYTES // (_COPIES_OF_STATISTICS * statistics + frames))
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


def linked(
    energy: Energy,
    beliefs: Beliefs,
    data: Dataset | Sequence[Batch],
    wanted: Wanted | None = "moments",
    key: PRNGKeyArray | None = None,
) -> Iterator[Batch]:
    """The batches, in order. With nothing `wanted` the backward pass is left out, so a piece knows only the past."""
    if not isinstance(data, Dataset):
        yield from data
        return
    owners = [spec.pieces[0].sequence if spec.linked else None for spec in data.specs]
    for sequence, group in itertools.groupby(range(len(owners)), owners.__getitem__):
        if sequence is None:
            yield from map(data.batch, group)
            continue
        if energy.solver is not None:
            problem = "A sequence is too long for the memory budget, and cannot be cut at these params"
            raise ModelError(f"{problem}. Raise {called('memory')}.")
        links = _forward_pass(energy, beliefs, data, group, wanted or "moments")
        if wanted is not None:
            _backward_pass(energy, beliefs, data, links, wanted, key)
        yield from (dataclasses.replace(data.batch(index), link=link) for index, link in links.items())


def without_buffers(energy: Energy, beliefs: Beliefs, windows: Batch, buffer: int) -> Batch:
    """Windows of a Markov chain as linked pieces, with the same messages to the global blocks. Others stay as they are.

    A window weighs its steps differently, and so holds K × K numbers for each. A piece holds only their sum.
    """
    block = next(iter(energy.locals.values()), None)
    is_markov = can_link(energy) and isinstance(block, MarkovStates) and not block.varying
    if not (is_markov and windows.windowed and buffer):
        return windows
    initial, transitions, evidence = _natural(energy, beliefs, windows)[1]
    chains = jax.vmap(DiscreteChain)(initial, transitions[:, 0], evidence, windows.lengths)
    # Under `vmap`, both ways of passing a message would be taken.
    link = jax.lax.map(lambda row: discrete_window(row[0], row[1], buffer), (chains, windows.weights > 0))
    weights = windows.weights.max(1, keepdims=True) * windows.mask
    return dataclasses.replace(windows, weights=weights, windowed=False, link=link)


def can_link(energy: Energy) -> bool:
    return energy.exact and [isinstance(block, AbstractLinked) for block in energy.locals.values()] == [True]


def _forward_pass(
    energy: Energy, beliefs: Beliefs, data: Dataset, indices: Iterable[int], wanted: Wanted
) -> dict[int, Link]:
    links: dict[int, Link] = {}
    before = None
    for index in indices:
        (piece,) = data.specs[index].pieces
        batch = data.batch(index)
        start = max(piece.margins[0] - 1, 0)
        silence = _block(energy)[1].silence(batch)
        extent = np.int32(start), np.int32(piece.size - piece.margins[1] - start), np.bool_(before is None)
        # Waiting keeps the next piece from being loaded long before its turn.
        given = silence if before is None else jax.block_until_ready(before)
        link = Link(*jax.device_put((*extent, given, silence, np.zeros(()))))
        before, bound = _forward(energy, beliefs, dataclasses.replace(batch, link=link), wanted)
        links[index] = link._replace(bound=bound)
    return links


def _backward_pass(
    energy: Energy,
    beliefs: Beliefs,
    data: Dataset,
    links: dict[int, Link],
    wanted: Wanted,
    key: PRNGKeyArray | None,
) -> None:
    for index, earlier in itertools.pairwise(reversed(list(links))):
        batch = dataclasses.replace(data.batch(index), link=jax.block_until_ready(links[index]))
        message = _backward(energy, beliefs, batch, wanted, None if key is None else keys.fold_in(key, index))
        links[earlier] = links[earlier]._replace(after=message)
        if wanted != "moments":
            links[index] = links[index]._replace(before=message)


@jit
def _forward(energy: Energy, shared: Beliefs, batch: Batch, wanted: Wanted) -> tuple[PyTree, Array]:
    name, block = _block(energy)
    beliefs, natural = _natural(energy, shared, batch)
    link = batch.link
    assert link is not None
    message, bound = block.forward(natural, batch, wanted)
    frames = jnp.arange(batch.shape[1]) - link.start
    counted = ((frames > 0) | link.opens) & (frames < link.length)
    for factor in energy.factors:
        terms = factor.offset(name, beliefs, batch.unweighted())[0]
        bound += jnp.sum(jnp.where(counted if terms.ndim else link.opens, terms, 0), dtype=float)
    return message, bound * batch.weights.max()


@jit
def _backward(
    energy: Energy, shared: Beliefs, batch: Batch, wanted: Wanted, key: PRNGKeyArray | None
) -> PyTree:
    return _block(energy)[1].backward(_natural(energy, shared, batch)[1], batch, wanted, key)


def _natural(energy: Energy, shared: Beliefs, batch: Batch) -> tuple[Beliefs, PyTree]:
    name, block = _block(energy)
    beliefs = {**shared, name: Belief(block.start(batch))}
    return beliefs, energy.message(name, beliefs, batch.unweighted())


def _block(energy: Energy) -> tuple[str, AbstractLinked]:
    ((name, block),) = energy.locals.items()
    assert isinstance(block, AbstractLinked)
    return name, block
