"""A monomial is one einsum, whose operands are free coefficients and *atoms*: functions of one latent variable.

Its indices are numbered *labels*. Operands read their arrays through `Index`es, so slicing, reversing or gathering
changes an index and builds nothing, at a cost that does not depend on the array's size.
"""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from conjugax.conjugacy.graph.terms import Term, make
from conjugax.conjugacy.supports import outcomes


class Index(NamedTuple):
    """The position `start + step × source`. The source is a label, a free integer operand, or None for zero."""

    source: "int | Operand | None"
    start: int = 0
    step: int = 1

    def labels(self) -> Iterator[int]:
        if isinstance(self.source, Operand):
            yield from self.source.labels()
        elif self.source is not None:
            yield self.source

    def substitute(self, mapping: Mapping[int, "Index"]) -> "Index":
        if isinstance(self.source, Operand):
            return self._replace(source=self.source.substitute(mapping))
        if self.source is None or self.source not in mapping:
            return self
        source, start, step = mapping[self.source]
        return Index(source, self.start + self.step * start, 1 if source is None else self.step * step)


class Operand(NamedTuple):
    """`term[indices] ** power`."""

    term: Term
    indices: tuple[Index, ...]
    power: Fraction | int = 1

    @property
    def is_one_hot(self) -> bool:
        """A discrete variable's indicator. Its last index is always a whole label that is summed over."""
        return self.term.op == "one_hot"

    @property
    def is_continuous(self) -> bool:
        return bool(self.term.latents) and not self.is_one_hot

    @property
    def variable(self) -> Term:
        (variable,) = self.term.latents
        return variable

    def labels(self) -> Iterator[int]:
        for index in self.indices:
            yield from index.labels()

    def substitute(self, mapping: Mapping[int, Index]) -> "Operand":
        return Operand(self.term, tuple(index.substitute(mapping) for index in self.indices), self.power)

    def terms(self) -> Iterator[Term]:
        """The terms whose values it needs."""
        if self.term.op != "eye":
            yield self.term
        for index in self.indices:
            if isinstance(index.source, Operand):
                yield from index.source.terms()


class Monomial(NamedTuple):
    """`scale × Π operands`, summed over every label but the first few, which are the axes of the result.

    Attributes:
        sizes: the range of each label. One that no operand uses is a broadcast, or multiplies a sum.
        offsets: where along each axis the result begins. It is zero outside that window.
        origin: the term in which its atoms came together, for messages.
    """

    scale: float
    operands: tuple[Operand, ...]
    sizes: tuple[int, ...]
    offsets: tuple[int, ...]
    origin: Term | None = None

    @property
    def rank(self) -> int:
        return len(self.offsets)

    @property
    def atoms(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if operand.term.latents)

    @property
    def latents(self) -> frozenset[Term]:
        return frozenset().union(*(operand.term.latents for operand in self.operands))

    def labels(self) -> Iterator[int]:
        for operand in self.operands:
            yield from operand.labels()

    def substitute(self, mapping: Mapping[int, Index]) -> "Monomial":
        return self._replace(operands=tuple(operand.substitute(mapping) for operand in self.operands))

    def swap(self, old: Iterable[Operand], new: Iterable[Operand] = ()) -> "Monomial":
        operands = list(self.operands)
        for operand in old:
            operands.remove(operand)
        return self._replace(operands=(*operands, *new))

    def resize(self, sizes: Mapping[int, int]) -> "Monomial":
        return self._replace(sizes=tuple(sizes.get(label, size) for label, size in enumerate(self.sizes)))

    def is_summed(self, index: Index, size: int) -> bool:
        """Whether the index runs over the whole of an axis of this size, and is summed over."""
        label = index.source
        return (
            isinstance(label, int)
            and index == Index(label)
            and label >= self.rank
            and self.sizes[label] == size
        )

    def is_private(self, index: Index, size: int, uses: int) -> bool:
        """`is_summed`, and found in just so many places."""
        return self.is_summed(index, size) and list(self.labels()).count(index.source) == uses  # type: ignore[arg-type]


def whole(term: Term, first: int = 0) -> Operand:
    """The term, with one label for each axis."""
    return Operand(term, tuple(map(Index, range(first, first + term.ndim))))


def eye(size: int) -> Term:
    return make("eye", (), (size, size), np.dtype(bool))


def mask(condition: Term, value: int) -> Term:
    def function(array: Any, xp: Any = jnp) -> Any:
        return xp.equal(array, value)

    return make(
        "mask", [condition], condition.shape, np.dtype(bool), function, {"is": value, "portable": True}
    )


def clipped(term: Term, low: int, high: int) -> Term:
    if term.op == "clipped" and term.params["to"] == (low, high):
        return term

    def function(array: Any, xp: Any = jnp) -> Any:
        return xp.clip(array, low, high)

    return make("clipped", [term], term.shape, term.dtype, function, {"to": (low, high), "portable": True})


def equal(first: Term, second: Term) -> Term:
    return make("eq", [first, second], first.shape, np.dtype(bool), jnp.equal)


def one_hot_rows(labels: Term, at: tuple[Index, ...], column: Index, size: int) -> list[Operand]:
    """[labels[at] = column] for free labels: a row of an identity, or zeros where the label is out of range."""
    inside = clipped(labels, 0, size - 1)
    return [
        Operand(eye(size), (Index(Operand(inside, at)), column)),
        Operand(mask(equal(inside, labels), 1), at),
    ]


def one_hot(variable: Term) -> Term:
    return make("one_hot", [variable], (*variable.shape, outcomes(variable.support)), jnp.result_type(float))


def function_of(op: str, term: Term) -> Term:
    """The atom "log", "inv", "log_det", "cholesky" or "lower_inverse" of another. Blocks supply its value."""
    if op == "inv" and term.op == "inv":
        return term.args[0]
    return make(
        op, [term], term.shape[:-2] if op == "log_det" else term.shape, term.dtype, params={"atom": True}
    )


def is_symmetric(term: Term) -> bool:
    """Whether the atom is a positive definite matrix, or the inverse of one. One of size 1 counts as a number."""
    base = term.args[0] if term.op == "inv" and term.latents else term
    return base.support == "positive_definite" and base.shape[-1] > 1


def is_matrix(term: Term) -> bool:
    return is_symmetric(term) or (term.op in ("cholesky", "lower_inverse") and bool(term.latents))
