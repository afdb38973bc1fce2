"""Whether two indices read the same known labels.

A marginal has clipped and reshaped its labels once already, so a second analysis meets them in two forms.
"""

from collections.abc import Hashable

from conjugax.conjugacy.algebra.monomials import Index, Operand
from conjugax.conjugacy.graph.facts import number_of
from conjugax.conjugacy.graph.terms import Term


def is_same_lookup(first: Index, second: Index) -> bool:
    return _key(first) == _key(second)


def _key(index: Index) -> Hashable:
    source = index.source
    if not isinstance(source, Operand) or source.term.op != "clipped":
        return index
    labels, bounds = source.term.args[0], source.term.params["to"]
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
