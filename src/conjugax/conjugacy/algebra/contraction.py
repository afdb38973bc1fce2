"""The values of monomials and polynomials, given those of their operands.

`xp` is jax.numpy, or NumPy for the constants that analysis looks into.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import opt_einsum

from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand, whole
from conjugax.conjugacy.algebra.polynomials import Polynomial
from conjugax.conjugacy.graph.terms import Term, make

Values = Mapping[Term, Any]


class Labelled(NamedTuple):
    array: Any
    labels: tuple[int, ...]

    def along(self, labels: Sequence[int]) -> Any:
        """The array with one axis for each of `labels`, of length one where it has none."""
        order = sorted(range(len(self.labels)), key=lambda axis: labels.index(self.labels[axis]))
        sizes = dict(zip(self.labels, self.array.shape, strict=True))
        return self.array.transpose(order).reshape([sizes.get(label, 1) for label in labels])


def needs(monomials: Iterable[Monomial]) -> list[Term]:
    """The terms whose values they need."""
    return list(dict.fromkeys(term for m in monomials for operand in m.operands for term in operand.terms()))


def contract(monomial: Monomial, values: Values, dtype: Any, xp: Any = jnp) -> Any:
    """The monomial within its window, with length one along each axis on which it does not vary."""
    sizes = monomial.sizes
    output = range(monomial.rank)
    parts = [_read(operand, sizes, values, xp) for operand in monomial.operands]
    parts = [Labelled(xp.asarray(array).astype(dtype), labels) for array, labels in parts]
    used = {label for part in parts for label in part.labels}
    scale = monomial.scale * math.prod(
        sizes[label] for label in range(len(output), len(sizes)) if label not in used
    )
    if scale != 1 or not parts:
        parts.append(Labelled(np.asarray(scale).astype(dtype), ()))
    for step in _path(tuple(part.labels for part in parts), len(output), sizes):
        chosen = [parts.pop(index) for index in sorted(step, reverse=True)]
        while len(chosen) > 1:
            kept = {*output, *(label for part in parts + chosen[2:] for label in part.labels)}
            chosen = [_multiply(chosen[0], chosen[1], kept, xp), *chosen[2:]]
        parts += chosen
    return _sum(parts[0], set(output)).along(output)


@functools.lru_cache(4096)
def _path(labels: tuple[tuple[int, ...], ...], rank: int, sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    if len(labels) < 3:
        return [tuple(range(len(labels)))]
    inputs = [frozenset(map(opt_einsum.get_symbol, part)) for part in labels]
    extents = {opt_einsum.get_symbol(label): size for label, size in enumerate(sizes)}
    output = frozenset(map(opt_einsum.get_symbol, range(rank))) & frozenset().union(*inputs)
    search = opt_einsum.paths.optimal if len(labels) <= 5 else opt_einsum.paths.greedy
    return list(search(inputs, output, extents))


def _sum(part: Labelled, kept: set[int]) -> Labelled:
    axes = tuple(axis for axis, label in enumerate(part.labels) if label not in kept)
    array = part.array.sum(axes, dtype=part.array.dtype) if axes else part.array
    return Labelled(array, tuple(label for label in part.labels if label in kept))


def _multiply(first: Labelled, second: Labelled, kept: set[int], xp: Any) -> Labelled:
    first, second = _sum(first, kept | set(second.labels)), _sum(second, kept | set(first.labels))
    shared = [label for label in first.labels if label in second.labels]
    batch = [label for label in shared if label in kept]
    inner = [label for label in shared if label not in kept]
    own = [[label for label in part.labels if label not in shared] for part in (first, second)]
    # XLA runs a batch of small products faster as one elementwise loop.
    if xp is np or not inner or (batch and not all(own)):
        larger = max(first, second, key=lambda part: len(part.labels))
        labels = tuple(dict.fromkeys(larger.labels + first.labels + second.labels))
        arrays = (part.along(labels) if part.labels else part.array for part in (first, second))
        return _sum(Labelled(xp.multiply(*arrays), labels), kept)
    axes = tuple(
        tuple([part.labels.index(n) for n in group] for part in (first, second)) for group in (inner, batch)
    )
    return Labelled(jax.lax.dot_general(first.array, second.array, axes), (*batch, *own[0], *own[1]))  # type: ignore[arg-type]


def _read(operand: Operand, sizes: Sequence[int], values: Values, xp: Any) -> Labelled:
    """The operand, with one axis for each of its labels."""
    uses = list(operand.labels())
    if operand.term.op == "eye":
        labels = tuple(dict.fromkeys(uses))
        return Labelled(
            xp.equal(*(_positions(index, labels, sizes, values, xp) for index in operand.indices)), labels
        )

    # An axis with a label to itself is sliced, and the others are gathered.
    array = xp.asarray(values[operand.term])
    plain = []
    gathered: dict[int, Index] = {}
    cuts: list[int | slice] = []
    for index in operand.indices:
        source, start, step = index
        if source is None:
            cuts.append(start)
        elif isinstance(source, int) and uses.count(source) == 1:
            stop = start + step * sizes[source]
            cuts.append(slice(start, stop if stop >= 0 else None, step))
            plain.append(source)
        else:
            gathered[len(plain) + len(gathered)] = index
            cuts.append(slice(None))
    if cuts != [slice(0, size, 1) for size in array.shape]:
        array = array[tuple(cuts)]
    labels = tuple(dict.fromkeys(label for index in gathered.values() for label in index.labels()))
    if gathered:
        array = xp.moveaxis(array, list(gathered), range(len(gathered)))
        at = tuple(_positions(index, labels, sizes, values, xp) for index in gathered.values())
        array = array[at] if xp is np else array.at[at].get(wrap_negative_indices=False)
    return Labelled(array, (*labels, *plain))


def _positions(index: Index, labels: Sequence[int], sizes: Sequence[int], values: Values, xp: Any) -> Any:
    source, start, step = index
    if source is None:
        return np.full([1] * len(labels), start)
    if isinstance(source, int):
        return Labelled(start + step * np.arange(sizes[source]), (source,)).along(labels)
    positions = _read(source, sizes, values, xp).along(labels)
    return positions if (start, step) == (0, 1) else start + step * positions


def as_term(poly: Polynomial, dtype: Any, compact: int = 0) -> Term:
    """A polynomial with no atoms, as one free term.

    Args:
        compact: on so many leading axes, have length one if the polynomial does not vary.
    """
    dtype = np.dtype(dtype)
    shape = tuple(1 if n < compact and not poly.varies(n) else s for n, s in enumerate(poly.shape))
    if len(poly.monomials) == 1 and len((only := poly.monomials[0]).operands) == 1:
        term = only.operands[0].term
        labels = {axis: Index(None) for axis, size in enumerate(shape) if size == 1}
        same = (
            term.shape == shape and term.dtype == dtype and term.op != "eye" and len(only.sizes) == len(shape)
        )
        if same and only.scale == 1 and only.operands[0] == whole(term).substitute(labels):
            return term
    monomials = tuple(m._replace(origin=None) for m in poly.monomials)
    terms = needs(poly.monomials)
    working = np.dtype(np.int32) if dtype.kind == "b" else dtype

    def function(*arrays: Any, xp: Any = jnp) -> Any:
        values = dict(zip(terms, arrays, strict=True))
        total = None
        for monomial in monomials:
            part = contract(monomial, values, working, xp)
            windows = zip(monomial.offsets, monomial.sizes, poly.shape, strict=False)
            margins = [(offset, full - offset - size) for offset, size, full in windows]
            if any(map(any, margins)):
                inside = [size - sum(margin) for size, margin in zip(shape, margins, strict=True)]
                part = xp.pad(xp.broadcast_to(part, inside), margins)
            total = part if total is None else total + part
        return xp.zeros(shape, dtype) if total is None else xp.broadcast_to(total, shape).astype(dtype)

    return make(
        "coefficient", terms, shape, dtype, function, {"of": (poly.shape, monomials), "portable": True}
    )
