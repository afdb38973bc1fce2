"""The base class of blocks, and how a variable's axes map to those of its family."""

import abc
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from conjugax.conjugacy.algebra.monomials import Monomial, Operand
from conjugax.conjugacy.errors import ConjugacyError, refusal
from conjugax.conjugacy.graph.terms import Shape, Term, argument
from conjugax.conjugacy.supports import outcomes

Parts = tuple[Array, ...]

Role = Literal["any", "global", "local"]
"""In a model of sequences, a global variable is never a chain, and a local one has time as its first axis."""


class Layout(NamedTuple):
    """How a variable's axes are ordered and merged to make a family's value."""

    shape: Shape
    order: tuple[int, ...]
    merged: Shape

    @property
    def is_plain(self) -> bool:
        return self.shape == self.merged and list(self.order) == sorted(self.order)

    def arrange(self, x: Any) -> Array:
        """Any extra axes in front are kept."""
        x = jnp.asarray(x)
        lead = x.ndim - len(self.shape)
        x = x.transpose(*range(lead), *(lead + axis for axis in self.order))
        return x.reshape(x.shape[:lead] + self.merged)

    def restore(self, x: Array) -> Array:
        lead = x.ndim - len(self.merged)
        x = x.reshape((*x.shape[:lead], *(self.shape[axis] for axis in self.order)))
        return x.transpose(
            (*range(lead), *(lead + self.order.index(axis) for axis in range(len(self.order))))
        )


def layout_of(variable: Term, batch: Sequence[int], *groups: Sequence[int]) -> Layout:
    """The batch axes as they are, and then one axis for each group."""
    merged = *sizes_of(variable, batch), *(math.prod(sizes_of(variable, group)) for group in groups)
    return Layout(variable.shape, (*batch, *(axis for group in groups for axis in group)), merged)


def sizes_of(variable: Term, axes: Sequence[int]) -> Shape:
    return tuple(variable.shape[axis] for axis in axes)


class AbstractBlock(abc.ABC):
    """Variables whose complete conditional is one family.

    Attributes:
        family: its name.
        structure: which elements depend on which, in words.
        shapes: those of the parts of the statistic t, as the family lays them out.
        slots: terms that stand for the parts of t in a lifted monomial.
        offsets: what to add to each natural parameter, where the family's measure is not the variable's.
    """

    variables: tuple[Term, ...]
    family: str
    structure: str
    shapes: Sequence[Shape]
    slots: Sequence[Term]
    offsets: Sequence[float] = ()

    @property
    def name(self) -> str:
        return ", ".join(variable.name for variable in self.variables)

    @property
    def is_discrete(self) -> bool:
        return bool(outcomes(self.variables[0].support))

    @abc.abstractmethod
    def lift(self, monomial: Monomial) -> Monomial:
        """The monomial with one slot in place of this block's atoms."""

    @abc.abstractmethod
    def statistics(self, *values: Any) -> Parts:
        """t of the variables' values."""

    @abc.abstractmethod
    def member(self, natural: Parts) -> Any:
        """The distribution proportional to exp <natural, t>."""

    @abc.abstractmethod
    def standard(self) -> Any:
        """Some member, for where one is needed only to start from."""

    def fill(self, statistics: Parts) -> Sequence[Array]:
        """The values of the slots."""
        return [part.reshape(slot.shape) for part, slot in zip(statistics, self.slots, strict=True)]

    def log_normalizer(self, natural: Parts) -> Array:
        return self.member(natural).log_normalizer().sum()

    def is_accurate(self, natural: Parts) -> Array | bool:
        """Whether the floating-point type has digits enough for this member."""
        return True

    def present(self, member: Any) -> Any:
        """The member as a user gets it, with values in the variables' own form."""
        return member

    def to_member(self, *values: Any) -> Any:
        """The family's value for those of the variables."""
        return values[0]

    def from_member(self, value: Any) -> Parts:
        return (value,)

    def _slot(self, shape: Sequence[int]) -> Term:
        return argument(f"t({self.name})", shape, jnp.result_type(float))

    def _refuse(self, monomial: Monomial, reason: str) -> ConjugacyError:
        return refusal(self.variables, monomial.origin, reason)


def atoms_of(monomial: Monomial, variable: Term) -> list[Operand]:
    return [atom for atom in monomial.atoms if atom.variable is variable]


def copies(atoms: Sequence[Operand], variable: Term) -> list[Operand] | None:
    """The atoms as a product of plain copies of the variable, if that is what they are."""
    if any(atom.term is not variable or atom.power not in (1, 2) for atom in atoms):
        return None
    return [atom._replace(power=1) for atom in atoms for _ in range(int(atom.power))]
