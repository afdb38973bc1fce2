"""A log-joint as an energy: a sum of einsums, each affine in the statistics of every block."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import source_info_util
from jaxtyping import Array

from conjugax.conjugacy.algebra.contraction import contract, needs
from conjugax.conjugacy.algebra.monomials import Monomial
from conjugax.conjugacy.blocks.base import AbstractBlock, Parts
from conjugax.conjugacy.graph.terms import Term, evaluate

# Stands for −inf where a probability of zero may multiply it.
_FORBIDDEN = -1e30


class Piece(NamedTuple):
    """One term of the energy: a monomial with slots in place of atoms, and the blocks whose slots they are."""

    monomial: Monomial
    blocks: tuple[AbstractBlock, ...]

    @property
    def names(self) -> frozenset[str]:
        return frozenset(block.name for block in self.blocks)


def lift(monomial: Monomial, blocks: Iterable[AbstractBlock]) -> Piece:
    own = tuple(block for block in blocks if not monomial.latents.isdisjoint(block.variables))
    for block in own:
        monomial = block.lift(monomial)
    return Piece(monomial, own)


def terms(
    pieces: Sequence[Piece],
    statistics: Mapping[str, Parts],
    known: Mapping[Term, Any],
    dtype: Any,
    finite: bool = True,
) -> list[Array]:
    """The value of each piece.

    Args:
        statistics: by the name of the block.
        known: the other arguments, and any terms already computed.
        finite: make a forbidden outcome very unlikely instead, since −inf × 0 is NaN. Gradients do not need it.
    """
    values = dict(known)
    for block in dict.fromkeys(block for piece in pieces for block in piece.blocks):
        values.update(zip(block.slots, block.fill(statistics[block.name]), strict=True))
    values = evaluate(needs(piece.monomial for piece in pieces), values)

    def value(piece: Piece) -> Array:
        monomial = piece.monomial
        own = values
        if finite and any(block.is_discrete for block in piece.blocks):
            slots = {slot for block in piece.blocks for slot in block.slots}
            tables = [term for term in needs([monomial]) if term not in slots and term.dtype.kind == "f"]
            own = values | {table: jnp.maximum(values[table], _FORBIDDEN) for table in tables}
        with source_info_util.user_context(monomial.origin and monomial.origin.source):
            return contract(monomial, own, dtype)

    return list(map(value, pieces))


def total(arrays: Sequence[Array], dtype: Any) -> Array:
    return sum(arrays[1:], arrays[0]) if arrays else jnp.zeros((), dtype)


def natural(block: AbstractBlock, pieces: Sequence[Piece], known: Mapping[Term, Any], dtype: Any) -> Parts:
    """The gradient of the energy in the statistics of its only block."""
    own = [piece for piece in pieces if piece.blocks]

    def energy(statistics: Parts) -> Array:
        return total(terms(own, {block.name: statistics}, known, dtype, finite=False), dtype)

    gradient = jax.grad(energy)(tuple(jnp.zeros(shape, dtype) for shape in block.shapes))
    return (
        tuple(part + offset for part, offset in zip(gradient, block.offsets, strict=True))
        if block.offsets
        else gradient
    )
