"""Arrays that are sums of monomials, and the few operations from which every linear one is built."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand, eye, one_hot_rows, whole
from conjugax.conjugacy.algebra.simplify import simplify
from conjugax.conjugacy.graph.facts import number_of, value_of
from conjugax.conjugacy.graph.terms import Shape, Term, constant

Names = Sequence[Hashable]

MOST_MONOMIALS = 20_000
_FEW = 8  # monomials, below which like terms can wait to be merged
_LARGEST_EYE = 512


class Stuck(Exception):
    """A term has no normal form. The message, if there is one, says why."""

    term: Term | None = None


class Polynomial(NamedTuple):
    shape: Shape
    monomials: tuple[Monomial, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def atoms(self) -> list[Operand]:
        return [atom for monomial in self.monomials for atom in monomial.atoms]

    def covers(self, axis: int) -> bool:
        """Whether no monomial is confined to part of the axis."""
        return all(monomial.sizes[axis] == self.shape[axis] for monomial in self.monomials)

    def varies(self, axis: int) -> bool:
        return not self.covers(axis) or any(axis in monomial.labels() for monomial in self.monomials)


def polynomial(shape: Sequence[int], monomials: Iterable[Monomial]) -> Polynomial:
    """Simplifies each, and drops those that are zero."""
    simple = (simplify(monomial) for monomial in monomials if 0 not in monomial.sizes)
    return Polynomial(tuple(shape), tuple(monomial for monomial in simple if monomial.scale != 0))


def product_of(
    shape: Shape, operands: Iterable[Operand], scale: float = 1.0, summed: Shape = ()
) -> Polynomial:
    return polynomial(shape, [Monomial(scale, tuple(operands), shape + summed, (0,) * len(shape))])


def of_free(term: Term) -> Polynomial:
    """A free term, with its broadcasts and transposes undone, and an identity matrix known for one."""
    shape = term.shape
    axes = tuple(range(term.ndim))
    while term.op in ("broadcast_in_dim", "transpose"):
        moved = (
            np.argsort(term.params["permutation"])
            if term.op == "transpose"
            else term.params["broadcast_dimensions"]
        )
        term = term.args[0]
        axes = tuple(axes[axis] for axis in moved)
    if term.op == "iota" and term.ndim > 1:
        along = term.params["dimension"]
        term = constant(np.arange(term.shape[along]), term.dtype)
        axes = (axes[along],)
    if (number := number_of(term)) is not None:
        return product_of(shape, [], number)
    indices = tuple(Index(None if size == 1 else axis) for axis, size in zip(axes, term.shape, strict=True))
    if (scale := _multiple_of_identity(term)) is not None:
        sides = tuple(index for index in indices if index.source is not None)
        return product_of(shape, [Operand(eye(max(term.shape)), sides)], scale)
    return product_of(shape, _known_one_hot(term, indices) or [Operand(term, indices)])


def is_identity(poly: Polynomial) -> bool:
    """Whether it is an identity matrix, perhaps broadcast."""
    return [(m.scale, [operand.term.op for operand in m.operands]) for m in poly.monomials] == [(1, ["eye"])]


def _known_one_hot(term: Term, indices: tuple[Index, ...]) -> list[Operand] | None:
    """`labels[..., None] == arange(K)` as rows of an identity, so that it picks just as indexing does."""
    while term.op == "convert_element_type":
        term = term.args[0]
    if term.op != "eq" or not all(arg.ndim == term.ndim and arg.dtype.kind == "i" for arg in term.args):
        return None
    for labels, positions in (term.args, term.args[::-1]):
        axis = next((axis for axis, size in enumerate(positions.shape) if 1 < size == positions.size), None)
        if axis is None or labels.shape[axis] != 1 or (value := value_of(positions)) is None:
            continue
        if np.array_equal(value.ravel(), np.arange(positions.size)):
            at = *indices[:axis], Index(None), *indices[axis + 1 :]
            return one_hot_rows(labels, at, indices[axis], positions.size)
    return None


def of_atom(term: Term) -> Polynomial:
    return product_of(term.shape, [whole(term)])


def _multiple_of_identity(term: Term) -> float | None:
    sides = [size for size in term.shape if size != 1]
    if len(sides) != 2 or not sides[0] == sides[1] <= _LARGEST_EYE or (value := value_of(term)) is None:
        return None
    scale = float(value.flat[0])
    found = math.isfinite(scale) and np.array_equal(value.reshape(sides), scale * np.eye(sides[0]))
    return scale if found else None


def collect(poly: Polynomial) -> Polynomial:
    """Merges like terms."""
    groups: dict[Hashable, list[Monomial]] = {}
    for monomial in poly.monomials:
        groups.setdefault((monomial.operands, monomial.sizes, monomial.offsets), []).append(monomial)
    merged = []
    for like in groups.values():
        scale = sum(monomial.scale for monomial in like)
        if not math.isfinite(scale) or abs(scale) > 1e-14 * max(abs(monomial.scale) for monomial in like):
            merged.append(like[0]._replace(scale=scale))
    return poly._replace(monomials=tuple(merged))


def add(first: Polynomial, *others: Polynomial) -> Polynomial:
    parts = [poly.monomials for poly in (first, *others)]
    total = first._replace(monomials=tuple(itertools.chain(*parts)))
    return collect(total) if sum(len(part) > _FEW for part in parts) > 1 else total


def scaled(poly: Polynomial, factor: float) -> Polynomial:
    return poly._replace(monomials=tuple(m._replace(scale=m.scale * factor) for m in poly.monomials))


def einsum(
    output: Names, *inputs: tuple[Polynomial, Names], sizes: Mapping[Hashable, int] | None = None
) -> Polynomial:
    """Multiplies out, sums, transposes, takes diagonals and, given the `sizes` of new names, broadcasts."""
    extents = dict(sizes or {})
    for poly, names in inputs:
        extents.update(zip(names, poly.shape, strict=True))
    labels = {name: label for label, name in enumerate(dict.fromkeys([*output, *extents]))}
    if math.prod(len(poly.monomials) for poly, _ in inputs) > MOST_MONOMIALS:
        raise Stuck(f"one term expands into more than {MOST_MONOMIALS:,} terms")

    def product(factors: Sequence[Monomial]) -> Monomial:
        low = dict.fromkeys(labels, 0)
        high = dict(extents)
        for factor, (_, names) in zip(factors, inputs, strict=True):
            for name, offset, size in zip(names, factor.offsets, factor.sizes, strict=False):
                low[name] = max(low[name], offset)
                high[name] = min(high[name], offset + size)
        ranges = [max(high[name] - low[name], 0) for name in labels]
        operands: list[Operand] = []
        for factor, (_, names) in zip(factors, inputs, strict=True):
            mapping = {n: Index(labels[name], low[name] - factor.offsets[n]) for n, name in enumerate(names)}
            for label in range(factor.rank, len(factor.sizes)):
                mapping[label] = Index(len(ranges))
                ranges.append(factor.sizes[label])
            operands += factor.substitute(mapping).operands
        origins = [factor.origin for factor in factors if factor.atoms]
        return Monomial(
            math.prod(factor.scale for factor in factors),
            tuple(operands),
            tuple(ranges),
            tuple(low[name] for name in output),
            origins[0] if len(origins) == 1 else None,
        )

    products = map(product, itertools.product(*(poly.monomials for poly, _ in inputs)))
    result = polynomial([extents[name] for name in output], products)
    return collect(result) if sum(len(poly.monomials) > 1 for poly, _ in inputs) > 1 else result


def broadcast(poly: Polynomial, shape: Shape, axes: Sequence[int] | None = None) -> Polynomial:
    """Puts its axes at `axes`, by default the last ones."""
    if axes is None and poly.shape == shape:
        return poly
    axes = range(len(shape) - poly.ndim, len(shape)) if axes is None else axes
    names = [
        axis if size == shape[axis] else (axis, "unit") for axis, size in zip(axes, poly.shape, strict=True)
    ]
    return einsum(range(len(shape)), (poly, names), sizes=dict(enumerate(shape)))


def multiply(first: Polynomial, second: Polynomial) -> Polynomial:
    axes = range(first.ndim)
    return einsum(axes, (first, axes), (second, axes))


def sliced(poly: Polynomial, axis: int, start: int, size: int, step: int = 1) -> Polynomial:
    """Positions `start + step × i` of one axis, for i below `size`. The step may be negative."""
    if (start, size, step) == (0, poly.shape[axis], 1):
        return poly

    def cut(monomial: Monomial) -> Monomial:
        first = monomial.offsets[axis] - start
        last = monomial.offsets[axis] + monomial.sizes[axis] - 1 - start
        first, last = (first, last) if step > 0 else (last, first)
        low = max(-(-first // step), 0)
        high = min(last // step + 1, size)
        moved = monomial.substitute({axis: Index(axis, start + step * low - monomial.offsets[axis], step)})
        return moved.resize({axis: max(high - low, 0)})._replace(offsets=_with(monomial.offsets, axis, low))

    return polynomial(_with(poly.shape, axis, size), map(cut, poly.monomials))


def padded(poly: Polynomial, axis: int, before: int, size: int) -> Polynomial:
    """With zeros around it, so that the axis has this size."""
    moved = (m._replace(offsets=_with(m.offsets, axis, m.offsets[axis] + before)) for m in poly.monomials)
    return Polynomial(_with(poly.shape, axis, size), tuple(moved))


def joined(parts: Sequence[Polynomial], axis: int) -> Polynomial:
    *starts, total = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return add(*(padded(part, axis, start, total) for part, start in zip(parts, starts, strict=True)))


def _with(values: Shape, axis: int, value: int) -> Shape:
    return *values[:axis], value, *values[axis + 1 :]
