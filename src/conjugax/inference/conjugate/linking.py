"""The passes over a long sequence that give each of its pieces a `Link`. See `energy.long_chains`."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Link
from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.energy import Energy
from conjugax.energy.long_chains import AbstractLinked, Wanted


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
        links = _forward_pass(energy, beliefs, data, group, wanted or "moments")
        if wanted is not None:
            _backward_pass(energy, beliefs, data, links, wanted, key)
        yield from (dataclasses.replace(data.batch(index), link=link) for index, link in links.items())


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
        message = _backward(
            energy, beliefs, batch, wanted, None if key is None else jax.random.fold_in(key, index)
        )
        links[earlier] = links[earlier]._replace(after=message)
        if wanted != "moments":
            links[index] = links[index]._replace(before=message)


@eqx.filter_jit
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


@eqx.filter_jit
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
