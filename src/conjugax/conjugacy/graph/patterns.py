"""A pattern language, compiled to matcher combinators.

A pattern is a tuple `(operation, *operands)`, a `Var`, a `Choice`, a `Segment`, a `Not` or a literal. It may end with a
dict of patterns for the operation's settings. It matches terms, and nested tuples of anything. A matcher takes the
data and the bindings so far, and yields every way to extend them, so backtracking is just iteration.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from conjugax.conjugacy.graph.facts import number_of
from conjugax.conjugacy.graph.terms import Term
from conjugax.errors import ModelError

Bindings = Mapping[str, Any]
Matcher = Callable[[Any, Bindings], Iterator[Bindings]]


@dataclasses.dataclass(frozen=True)
class Var:
    """Matches anything that `when` accepts, and binds it. A name used twice must bind the same thing."""

    name: str
    when: Callable[[Any], Any] | None = None


@dataclasses.dataclass(frozen=True)
class Segment:
    """Matches any run of operands, even an empty one, and binds a tuple to `name`. `when` must accept each."""

    name: str
    when: Callable[[Any], Any] | None = None


class Choice:
    """Matches what any of its patterns does, trying them in order."""

    def __init__(self, *patterns: Any) -> None:
        self.patterns = patterns


@dataclasses.dataclass(frozen=True)
class Not:
    """Matches what its pattern does not."""

    pattern: Any


class Operation(str):
    """A term's operation. It equals its name, and calling it applies it, with the term's settings, to arrays."""

    term: Term

    def __call__(self, *arrays: Any) -> Any:
        return self.term.compute(*arrays)


def match(pattern: Any, data: Any) -> dict[str, Any] | None:
    """The first bindings with which `pattern` matches `data`, by the variables' names, or None."""
    return next(map(dict, compile_pattern(pattern)(data, {})), None)


def compile_pattern(pattern: Any) -> Matcher:
    match pattern:
        case Var():
            return _variable(pattern)
        case Choice():
            options = list(map(compile_pattern, pattern.patterns))
            return lambda data, bound: (found for option in options for found in option(data, bound))
        case Not():
            inner = compile_pattern(pattern.pattern)
            return lambda data, bound: iter([bound] if next(inner(data, bound), None) is None else [])
        case Segment():
            raise ModelError(f"The segment {pattern.name!r} must stand among the operands of a tuple.")
        case (*items, dict() as settings):
            return _with_settings(_node(items), settings)
        case (*items,):
            return _node(items)
    return lambda data, bound: iter([bound] if _equals(data, pattern) else [])


def _equals(data: Any, literal: Any) -> bool:
    if isinstance(data, Term):
        return isinstance(literal, int | float) and number_of(data) == literal
    return bool(data == literal)


def _bind(name: str, data: Any, bound: Bindings) -> Iterator[Bindings]:
    if name not in bound:
        yield {**bound, name: data}
    elif bound[name] == data:
        yield bound


def _variable(variable: Var) -> Matcher:
    def matcher(data: Any, bound: Bindings) -> Iterator[Bindings]:
        if variable.when is None or variable.when(data):
            yield from _bind(variable.name, data, bound)

    return matcher


def _node(patterns: Sequence[Any]) -> Matcher:
    items = _run(patterns)

    def matcher(data: Any, bound: Bindings) -> Iterator[Bindings]:
        if isinstance(data, Term):
            operation = Operation(data.op)
            operation.term = data
            data = operation, *data.args
        if isinstance(data, tuple | list):
            yield from items(tuple(data), bound)

    return matcher


def _run(patterns: Sequence[Any]) -> Matcher:
    """Matches a whole tuple of items."""
    if not patterns:
        return lambda items, bound: iter([] if items else [bound])
    first = patterns[0]
    rest = _run(patterns[1:])

    def segment(items: tuple, bound: Bindings) -> Iterator[Bindings]:
        for length in range(len(items) + 1):
            if length and first.when is not None and not first.when(items[length - 1]):
                return
            for found in _bind(first.name, items[:length], bound):
                yield from rest(items[length:], found)

    if isinstance(first, Segment):
        return segment
    head = compile_pattern(first)
    return lambda items, bound: (
        done for item in items[:1] for found in head(item, bound) for done in rest(items[1:], found)
    )


def _with_settings(node: Matcher, settings: Mapping[str, Any]) -> Matcher:
    values = _run(list(settings.values()))

    def matcher(data: Any, bound: Bindings) -> Iterator[Bindings]:
        if isinstance(data, Term) and settings.keys() <= data.params.keys():
            for found in node(data, bound):
                yield from values(tuple(data.params[name] for name in settings), found)

    return matcher
