"""Names for sufficient statistics, as summaries and errors print them."""

from collections.abc import Sequence

from conjugax.conjugacy.algebra.monomials import Index, Monomial, Operand
from conjugax.conjugacy.graph.terms import Term


def statistic_name(monomial: Monomial, variables: Sequence[Term]) -> str:
    """Such as "x", "x**2", "x x'", "x[t+1] x[t]'", "log(x)", "1/x" or "x log(x)"."""
    atoms = [atom for atom in monomial.atoms if atom.variable in variables]
    atoms.sort(key=lambda atom: (atom.term not in variables, atom.term.number))
    names = list(map(_atom_name, atoms))
    if len(atoms) == 2 and atoms[0].term is atoms[1].term:
        first, second = (atom.indices[: atom.variable.ndim] for atom in atoms)
        steps = [
            lag(ours, theirs) for ours, theirs in zip(first, second, strict=True) if ours.source is not None
        ]
        if gap := max((abs(step) for step in steps if step), default=0):
            name = atoms[0].variable.name
            before, _, after = names[0].rpartition(name)
            names = [f"{before}{name}[{time}]{after}" for time in (f"t+{gap}", "t")]
    same_place = len({atom.indices for atom in atoms}) == 1
    return " ".join(names) + ("" if same_place or len(variables) > 1 else "'")


def lag(first: Index, second: Index) -> int | None:
    """How far the first position is beyond the second, if that is always the same."""
    return first.start - second.start if (first.source, first.step) == (second.source, second.step) else None


def _atom_name(atom: Operand) -> str:
    name = repr(atom.term)
    if atom.power == 1:
        return name
    name = f"({name})" if " " in name.partition("(")[0] else name
    return f"1/{name}" if atom.power == -1 else f"{name}**{float(atom.power):g}"
