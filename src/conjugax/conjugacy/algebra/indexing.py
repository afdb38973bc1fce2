"""Reading and writing polynomials at positions that are free, or that discrete variables give."""

import itertools
import math
from collections.abc import Hashable, Sequence

import jax
import numpy as np

from conjugax.conjugacy.algebra.cases import by_cases, select
from conjugax.conjugacy.algebra.contraction import as_term
from conjugax.conjugacy.algebra.functions import indicators
from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand, clipped, equal, mask
from conjugax.conjugacy.algebra.polynomials import (
    Names,
    Polynomial,
    add,
    broadcast,
    einsum,
    of_free,
    padded,
    polynomial,
    product_of,
    sliced,
)
from conjugax.conjugacy.graph.facts import value_of
from conjugax.conjugacy.graph.terms import Shape, Term, constant

Named = tuple[Polynomial, Names]


def _positions(values: np.ndarray) -> Polynomial:
    return of_free(constant(values, np.int32))


def take(named: Named, name: Hashable, index: Named) -> Named:
    """Replaces one axis by those of an index, whose values are clipped. Axes of one name are read together."""
    (poly, names), (positions, index_names) = named, index
    axis = list(names).index(name)
    others = [other for other in names if other != name]
    size = poly.shape[axis]
    result = list(dict.fromkeys([*others, *index_names]))
    extents = dict(zip(index_names, positions.shape, strict=True))
    if positions.atoms:
        return einsum(result, named, (indicators(positions, size, clip=True), [*index_names, name])), result

    term = clipped(as_term(positions, np.int32, compact=positions.ndim), 0, size - 1)
    long = [n for n, length in enumerate(term.shape) if length > 1]
    if len(long) <= 1 and (values := value_of(term)) is not None:
        values = values.ravel()
        step = int(values[1] - values[0]) if long else 1
        if step and (np.diff(values) == step).all():  # a slice in disguise, which may show a chain
            own = index_names[long[0]] if long else (name, "unit")
            cut = sliced(poly, axis, int(values[0]), len(values), step)
            return einsum(
                result, (cut, [own if other == name else other for other in names]), sizes=extents
            ), result

    def looked_up(monomial: Monomial) -> Monomial:
        # The index's axes go first, and the old axis stays as one of length one.
        low = monomial.offsets[axis]
        count = monomial.sizes[axis]
        new = positions.ndim
        at = tuple(Index(n if n in long else None) for n in range(new))
        inside = term if count == size else clipped(term, low, low + count - 1)
        mapping = {label: Index(label + new) for label in range(len(monomial.sizes))}
        moved = monomial.resize({axis: 1}).substitute(mapping | {axis: Index(Operand(inside, at), -low)})
        offsets = (0,) * new + tuple(0 if n == axis else offset for n, offset in enumerate(monomial.offsets))
        moved = moved._replace(sizes=positions.shape + moved.sizes, offsets=offsets)
        if count == size:
            return moved
        unmoved = equal(inside, term)
        return moved.swap([], [Operand(mask(unmoved, 1), at)])

    shape = *positions.shape, *(1 if n == axis else length for n, length in enumerate(poly.shape))
    return einsum(result, (polynomial(shape, map(looked_up, poly.monomials)), [*index_names, *names])), result


def _windowed(start: Named, width: int, name: Hashable) -> Named:
    """start + 0, 1, ... along a new axis."""
    poly, names = start
    shape = (*start[0].shape, width)
    return add(broadcast(poly, shape, range(poly.ndim)), broadcast(_positions(np.arange(width)), shape)), [
        *names,
        name,
    ]


def _read(named: Named, axis: int, start: Named, width: int) -> Named:
    """A window of one axis, moved if need be to lie within it. The new axis is ("window", axis)."""
    poly, names = named
    size = poly.shape[list(names).index(axis)]
    if width == size:
        return poly, [("window", axis) if name == axis else name for name in names]
    if width > 1:
        start = take((_positions(np.arange(size - width + 1)), [axis]), axis, start)
    return take(named, axis, _windowed(start, width, ("window", axis)))


def dynamic_slice(term: Term, poly: Polynomial, *starts: Polynomial) -> Polynomial:
    named: Named = poly, range(poly.ndim)
    for axis, start in enumerate(starts):
        named = _read(named, axis, (start, ()), term.shape[axis])
    return einsum([("window", axis) for axis in range(poly.ndim)], named)


def gather(term: Term, poly: Polynomial, starts: Sequence[Polynomial]) -> Polynomial:
    """`starts` holds each component of the index apart."""
    layout, widths = term.params["dimension_numbers"], term.params["slice_sizes"]
    batch = [("batch", axis) for axis in range(starts[0].ndim)]
    mapped = dict(zip(layout.operand_batching_dims, layout.start_indices_batching_dims, strict=True))
    named: Named = poly, [batch[mapped[axis]] if axis in mapped else axis for axis in range(poly.ndim)]
    given = dict(zip(layout.start_index_map, starts, strict=True))
    for axis in range(poly.ndim):
        if axis not in mapped:
            start = (given[axis], batch) if axis in given else (product_of((), [], 0.0), [])
            named = _read(named, axis, start, widths[axis])

    windows = (
        ("window", n) for n in range(poly.ndim) if n not in mapped and n not in layout.collapsed_slice_dims
    )
    rows = iter(batch)
    output = [next(windows if axis in layout.offset_dims else rows) for axis in range(term.ndim)]
    result = einsum(output, named, sizes=dict(zip(output, term.shape, strict=True)))
    if term.params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP:
        for axis, own in given.items():
            result = _filled(result, output, (own, batch), poly.shape[axis] - widths[axis], term)
    return result


def _filled(result: Polynomial, names: Names, start: Named, last: int, term: Term) -> Polynomial:
    """With the gather's fill value where a start is beyond `last`."""
    inside = einsum(start[1], (indicators(start[0], last + 1, clip=False), [*start[1], "j"]))
    if not start[0].atoms:
        index = as_term(start[0], np.int32, compact=start[0].ndim)
        same = equal(index, clipped(index, 0, last))
        inside = broadcast(of_free(same), start[0].shape)
    inside = einsum(names, (inside, start[1]), sizes=dict(zip(names, result.shape, strict=True)))
    fill = product_of(result.shape, [], float(term.params["fill_value"]))
    return by_cases(select, result.ndim, inside, fill, result, deciding=1)


def placed(update: Polynomial, shape: Shape, starts: Sequence[int]) -> Polynomial:
    for axis, start in enumerate(starts):
        update = padded(update, axis, start, shape[axis])
    return update


def overwritten(poly: Polynomial, update: Polynomial, starts: Sequence[int]) -> Polynomial:
    """The polynomial with a block of it replaced."""
    if not starts:
        return update
    axis = len(starts) - 1
    low = starts[axis]
    high = starts[axis] + update.shape[axis]
    middle = overwritten(sliced(poly, axis, low, high - low), update, starts[:-1])
    parts = (
        {0: sliced(poly, axis, 0, low)},
        {low: middle},
        {high: sliced(poly, axis, high, poly.shape[axis] - high)},
    )
    return add(*(padded(part, axis, at, poly.shape[axis]) for one in parts for at, part in one.items()))


def fixed_starts(starts: Sequence[Polynomial]) -> list[int] | None:
    if any(start.atoms or math.prod(start.shape) != 1 for start in starts):
        return None
    values = [value_of(as_term(start, np.int32)) for start in starts]
    return None if any(value is None for value in values) else [int(np.asarray(v).item()) for v in values]


def scatter(
    term: Term, poly: Polynomial, starts: Sequence[Polynomial], updates: Polynomial
) -> Polynomial | None:
    """`.at[].add`, and `.at[].set` of one fixed block. None for any other `set`."""
    layout = term.params["dimension_numbers"]
    batch = [("batch", axis) for axis in range(starts[0].ndim)] if starts else []
    mapped = dict(zip(layout.operand_batching_dims, layout.scatter_indices_batching_dims, strict=True))
    windows = (
        ("window", n) for n in range(poly.ndim) if n not in mapped and n not in layout.inserted_window_dims
    )
    rows = iter(batch)
    names = [next(windows if axis in layout.update_window_dims else rows) for axis in range(updates.ndim)]
    widths = [dict(zip(names, updates.shape, strict=True)).get(("window", n), 1) for n in range(poly.ndim)]
    given = dict(zip(layout.scatter_dims_to_operand_dims, starts, strict=True))

    if not mapped and (fixed := fixed_starts(starts)) is not None:
        corner = [dict(zip(given, fixed, strict=True)).get(axis, 0) for axis in range(poly.ndim)]
        if all(0 <= at <= size - width for at, size, width in zip(corner, poly.shape, widths, strict=True)):
            output = [("window", axis) for axis in range(poly.ndim)]
            block = einsum(output, (updates, names), sizes=dict(zip(output, widths, strict=True)))
            return (
                overwritten(poly, block, corner)
                if term.op == "scatter"
                else add(poly, placed(block, poly.shape, corner))
            )
    if term.op == "scatter":
        return None

    result: list[Hashable] = []
    factors: list[Named] = [(updates, names)]
    for axis, (size, width) in enumerate(zip(poly.shape, widths, strict=True)):
        if axis in mapped or (axis not in given and width == size):
            result.append(batch[mapped[axis]] if axis in mapped else ("window", axis))
            continue
        start = (given[axis], batch) if axis in given else (product_of((), [], 0.0), [])
        positions, own = _windowed(start, width, ("window", axis))
        clip = term.params["mode"] == jax.lax.GatherScatterMode.CLIP
        factors.append((indicators(positions, size, clip), [*own, axis]))
        result.append(axis)
    return add(poly, einsum(result, *factors, sizes=dict(zip(result, poly.shape, strict=True))))


def reshape(poly: Polynomial, shape: Shape) -> Polynomial:
    """Axes that keep their size keep their identity; the others are read at computed positions."""
    old = [axis for axis, size in enumerate(poly.shape) if size != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    named: Named = poly, [("old", axis) for axis in range(poly.ndim)]
    for sources, targets in _groups(old, new, poly.shape, shape):
        sizes = [poly.shape[axis] for axis in sources]
        if len(sources) == len(targets) == 1:
            named = named[0], [targets[0] if name == ("old", sources[0]) else name for name in named[1]]
            continue
        flat = np.arange(math.prod(sizes)).reshape([shape[axis] for axis in targets])
        for axis, positions in zip(sources, np.unravel_index(flat, sizes), strict=True):
            named = take(named, ("old", axis), (_positions(positions), targets))
    return einsum(range(len(shape)), named, sizes=dict(enumerate(shape)))


def _groups(old: list[int], new: list[int], before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that hold the same elements."""
    ends = [
        {
            total: n
            for n, total in enumerate(itertools.accumulate((shape[a] for a in axes), int.__mul__, initial=1))
        }
        for axes, shape in ((old, before), (new, after))
    ]
    cuts = itertools.pairwise(sorted(ends[0].keys() & ends[1].keys()))
    return [(old[ends[0][low] : ends[0][high]], new[ends[1][low] : ends[1][high]]) for low, high in cuts]
