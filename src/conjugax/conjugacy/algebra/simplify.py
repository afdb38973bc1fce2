"""The identities that hold within one monomial, and its canonical numbering.

Each identity returns a monomial with fewer operands, labels or look-ups, or None, so applying them always ends.
"""

import itertools
from collections.abc import Hashable, Iterator

from conjugax.conjugacy.algebra.monomials import (
    Index,
    Monomial,
    Operand,
    eye,
    function_of,
    is_matrix,
    is_symmetric,
)
from conjugax.conjugacy.graph.facts import number_of
from conjugax.conjugacy.graph.terms import Term


def simplify(monomial: Monomial) -> Monomial:
    monomial = _fix_single(monomial)
    while (simpler := next(filter(None, (identity(monomial) for identity in _IDENTITIES)), None)) is not None:
        monomial = _fix_single(simpler)
    return _renumber(monomial)


def _fix_single(monomial: Monomial) -> Monomial:
    """A label with one value is no label."""
    single = {label: Index(None) for label, size in enumerate(monomial.sizes) if size == 1}
    return monomial.substitute(single) if single else monomial


def _merge(monomial: Monomial, label: Index, into: Index) -> Monomial:
    assert isinstance(label.source, int)
    return monomial.substitute({label.source: into}).resize({label.source: 1})


def _pairs(monomial: Monomial) -> Iterator[tuple[Operand, Operand]]:
    return itertools.permutations(monomial.atoms, 2)


def _deltas(monomial: Monomial) -> Monomial | None:
    """Σ_j δ[i, j] f(j) = f(i), and δ[i, j] f(j) = δ[i, j] f(i)."""
    categories = {operand.indices[-1] for operand in monomial.operands if operand.is_one_hot}
    for delta in (operand for operand in monomial.operands if operand.term.op == "eye"):
        first, second = delta.indices
        size = delta.term.shape[0]
        rest = monomial.swap([delta])
        if first == second or (first.source is None and second.source is None):
            return rest._replace(scale=rest.scale if first == second else 0.0)
        for label, other in ((first, second), (second, first)):
            allowed = label not in categories or monomial.is_summed(other, size)
            if allowed and monomial.is_summed(label, size) and label.source not in list(other.labels()):
                return _merge(rest, label, other)
        axes = [Index(axis) for axis in range(monomial.rank) if monomial.sizes[axis] == size]
        if first in axes and second in axes:
            low, high = sorted([first.source, second.source])  # type: ignore[type-var]
            if high in list(rest.labels()) or first.source == high:
                rest = rest.substitute({high: Index(low)})  # type: ignore[dict-item]
                return rest.swap([], [Operand(delta.term, (Index(low), Index(high)))])
    return None


def _lookups(monomial: Monomial) -> Monomial | None:
    """δ[z[n], k] x[z[n]] = δ[z[n], k] x[k] for known labels z, so that x[k] can leave a sum over n."""
    for delta in (operand for operand in monomial.operands if operand.term.op == "eye"):
        for label, axis in itertools.permutations(delta.indices):
            if not isinstance(label.source, Operand) or axis.source not in range(monomial.rank):
                continue
            for atom in (atom for atom in monomial.atoms if atom.is_continuous):
                indices = tuple(
                    axis if _lookup_key(index) == _lookup_key(label) else index for index in atom.indices
                )
                if indices != atom.indices:
                    return monomial.swap([atom], [atom._replace(indices=indices)])
    return None


def _lookup_key(index: Index) -> Hashable:
    """Equal for two indices that read the same known labels.

    A marginal has clipped and reshaped its labels once already, so a second analysis meets them in two forms.
    """
    source = index.source
    if not isinstance(source, Operand) or source.term.op != "clipped":
        return index
    labels = source.term.args[0]
    bounds = source.term.params["to"]
    while (earlier := _behind(labels, *bounds)) is not None and earlier.size == labels.size:
        labels = earlier
    axes = tuple((size, at) for size, at in zip(source.term.shape, source.indices, strict=True) if size > 1)
    return labels, bounds, axes, index.start, index.step


def _behind(term: Term, low: int, high: int) -> Term | None:
    """An operand that, if it is as large, has the same elements in the same order once both are clipped."""
    if not term.args or any(arg.dtype.kind != "i" for arg in term.args):
        return None
    first, last = term.args[0], term.args[-1]
    match term.op:
        case "max" | "min":
            return last if number_of(first) == (low if term.op == "max" else high) else None
        case "coefficient":
            monomial, *others = term.params["of"][1]
            axes = [Index(axis) for axis, size in enumerate(term.shape) if size > 1]
            read = [[at for at in op.indices if at.source is not None] for op in monomial.operands]
            whole = monomial.sizes == term.shape and monomial.scale == 1
            return first if whole and not others and read == [axes] else None
        case "reshape":
            return first if term.params["dimensions"] is None else None
        case "broadcast_in_dim":
            return first if list(kept := term.params["broadcast_dimensions"]) == sorted(kept) else None
        case "squeeze" | "convert_element_type":
            return first
    return None


def _indicators(monomial: Monomial) -> Monomial | None:
    """z[k] z[l] = δ[k, l] z[k] and Σ_k z[k] = 1 for a one-hot z, and the same for a mask and for a simplex."""
    for first, second in itertools.combinations(monomial.operands, 2):
        if first.is_one_hot and first.term is second.term and first.indices[:-1] == second.indices[:-1]:
            rest = monomial.swap([second])
            return rest if first == second else _merge(rest, second.indices[-1], first.indices[-1])
        if first.term.op == second.term.op == "mask" and is_same_mask(first, second):
            return monomial.swap([second])._replace(scale=monomial.scale if first == second else 0.0)
    for atom in monomial.atoms:
        if atom.is_one_hot or (atom.term.support == "simplex" and atom.power == 1):
            last = atom.indices[-1]
            size = atom.term.shape[-1]
            if size == 1:
                continue
            if monomial.is_private(last, size, uses=1):
                return _merge(monomial.swap([atom]), last, Index(None))
    return None


def is_same_mask(first: Operand, second: Operand) -> bool:
    """Whether two masks test one condition, for either outcome."""
    return first.term.args == second.term.args and first.indices == second.indices


def _powers(monomial: Monomial) -> Monomial | None:
    """x^a x^b = x^(a + b)."""
    for first, second in _pairs(monomial):
        if first[:2] == second[:2] and first.is_continuous and not is_matrix(first.term):
            power = first.power + second.power
            return monomial.swap([first, second], [first._replace(power=power)] if power else [])
    return None


def _matrix_products(monomial: Monomial) -> Monomial | None:
    """LL' = M and L'⁻¹L⁻¹ = M⁻¹ for a Cholesky factor L, and MM⁻¹ = I."""
    for first, second in _pairs(monomial):
        if not (is_matrix(first.term) and first.power == second.power == 1):
            continue
        if first.indices[:-2] != second.indices[:-2]:
            continue
        term = first.term
        size = first.term.shape[-1]
        batch = first.indices[:-2]
        if term is second.term and term.op == "cholesky":
            product = term.args[0]
            sides = [(-1, -1)]
        elif term is second.term and term.op == "lower_inverse":
            product = function_of("inv", term.args[0].args[0])
            sides = [(-2, -2)]
        elif is_symmetric(term) and second.term is function_of("inv", term):
            product = eye(size)
            sides = list(itertools.product((-2, -1), (-2, -1)))
            batch = ()
        else:
            continue
        for ours, theirs in sides:
            inner = first.indices[ours]
            if inner == second.indices[theirs] and monomial.is_private(inner, size, uses=2):
                outer = first.indices[-3 - ours], second.indices[-3 - theirs]
                return _merge(
                    monomial.swap([first, second], [Operand(product, batch + outer)]), inner, Index(None)
                )
    return None


def _log_determinants(monomial: Monomial) -> Monomial | None:
    """Σ_i log L[i, i] = log det M / 2."""
    for atom in monomial.atoms:
        if atom.term.op == "log" and atom.term.args[0].op == "cholesky" and atom.power == 1:
            *batch, row, column = atom.indices
            matrix = atom.term.args[0].args[0]
            if row == column and monomial.is_private(row, matrix.shape[-1], uses=2):
                sign, matrix = (-1, matrix.args[0]) if matrix.op == "inv" else (1, matrix)
                rest = monomial.swap([atom], [Operand(function_of("log_det", matrix), tuple(batch))])
                return _merge(rest, row, Index(None))._replace(scale=monomial.scale * sign / 2)
    return None


_IDENTITIES = _deltas, _lookups, _indicators, _powers, _matrix_products, _log_determinants


def _renumber(monomial: Monomial) -> Monomial:
    """Orders operands and labels, so that most monomials that are equal look the same."""
    rank = monomial.rank

    def look(index: Index, hide: bool) -> tuple:
        labels = (min(label, rank) if hide else label for label in index.labels())
        return (*labels,), index.start, index.step

    def ordered(operands: tuple[Operand, ...], hide: bool) -> tuple[Operand, ...]:
        def tidy(operand: Operand) -> Operand:
            if not is_symmetric(operand.term):
                return operand
            last = sorted(operand.indices[-2:], key=lambda index: look(index, hide))
            return operand._replace(indices=(*operand.indices[:-2], *last))

        def key(operand: Operand) -> tuple:
            return operand.term.number, operand.power, [look(index, hide) for index in operand.indices]

        return tuple(sorted(map(tidy, operands), key=key))

    monomial = monomial._replace(operands=ordered(monomial.operands, hide=True))
    unused = (label for label, size in enumerate(monomial.sizes) if size > 1)
    order = list(dict.fromkeys([*range(rank), *monomial.labels(), *unused]))
    monomial = monomial.substitute({old: Index(new) for new, old in enumerate(order) if old != new})
    return monomial._replace(
        operands=ordered(monomial.operands, hide=False), sizes=tuple(monomial.sizes[label] for label in order)
    )
