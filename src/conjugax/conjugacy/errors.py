"""The error for a log-joint that is not conjugate."""

from collections.abc import Iterable

from conjugax.conjugacy.graph.terms import Term
from conjugax.conjugacy.graph.tracer import source_line
from conjugax.errors import ModelError


class ConjugacyError(ModelError):
    """A log-joint is not conjugate, or not in a way that can be proved. It names variable, term and line."""


def refusal(variables: Iterable[Term], term: Term | None, reason: str) -> ConjugacyError:
    names = " and ".join(repr(variable.name) for variable in sorted(variables, key=lambda v: v.number))
    return ConjugacyError(f"The log-joint is not conjugate in {names}: {reason}.{where(term)}")


def where(term: Term | None) -> str:
    if term is None:
        return ""
    line = source_line(term)
    return f"\n  The term is {term}" + (f"\n  at {line}" if line else "")
