"""Rewrite rules: a pattern, and an ordinary array function that is traced on what the pattern binds."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from conjugax.conjugacy.graph.patterns import Segment, compile_pattern
from conjugax.conjugacy.graph.terms import Term, ancestors, argument, evaluate
from conjugax.conjugacy.graph.tracer import trace
from conjugax.errors import ModelError

MOST_REWRITES = 40  # of one term, each of the result of the last


class Rule:
    """An identity: whatever matches `pattern` equals `function`, called by name with the bindings that it asks for.

    A term arrives as an array, a `Segment` as a tuple of arrays, an operation as a function, and a setting as it is.
    """

    def __init__(self, pattern: Any, function: Callable[..., Any]) -> None:
        if isinstance(pattern, Segment) or not callable(function):
            raise ModelError("A rule needs a pattern for one term, and a function of what that binds.")
        self.pattern = pattern
        self.function = function
        self.name = getattr(function, "__qualname__", repr(function))
        self._matcher = compile_pattern(pattern)
        self._parameters = inspect.signature(function).parameters

    def results(self, term: Term) -> Iterator[Term]:
        """The replacement for each way in which the term matches."""
        for bindings in self._matcher(term, {}):
            if missing := [
                n for n, p in self._parameters.items() if n not in bindings and p.default is p.empty
            ]:
                raise ModelError(
                    f"The rule {self.name} takes {missing[0]!r}, which its pattern does not bind."
                )
            wanted = {name: bound for name, bound in bindings.items() if name in self._parameters}
            arrays = {name: bound for name, bound in wanted.items() if _holds_terms(bound)}
            yield trace(functools.partial(self._replace, term, wanted), arrays, source=term.source)

    def _replace(self, term: Term, settings: dict[str, Any], arrays: dict[str, Any]) -> jax.Array:
        result = jnp.asarray(self.function(**(settings | arrays)))
        try:
            return jnp.broadcast_to(result, term.shape).astype(term.dtype)
        except ValueError:
            raise ModelError(
                f"The rule {self.name} turns {term}, of shape {term.shape}, into shape {result.shape}."
            ) from None


def _holds_terms(bound: Any) -> bool:
    return isinstance(bound, Term) or (isinstance(bound, tuple) and any(isinstance(x, Term) for x in bound))


def rule(pattern: Any) -> Callable[[Callable[..., Any]], Rule]:
    """A decorator that makes a `Rule` of a function. What it returns replaces the terms that match `pattern`."""
    return functools.partial(Rule, pattern)


REGISTERED: dict[tuple[str, str], Rule] = {}


def register_rule(rule: Rule) -> Rule:
    """Lets every later analysis use the rule, ahead of the built-in ones. It replaces one of the same name."""
    if not isinstance(rule, Rule):
        raise ModelError("register_rule takes a Rule, as made by Rule(pattern, function) or @rule(pattern).")
    REGISTERED[_identity(rule)] = rule
    return rule


def unregister_rule(rule: Rule) -> None:
    """Undoes `register_rule` of this `rule`."""
    REGISTERED.pop(_identity(rule), None)


def _identity(rule: Rule) -> tuple[str, str]:
    # Running a notebook cell again defines the same rule anew, but lambdas all share a name.
    anonymous = not rule.name.rpartition(".")[2].isidentifier()
    return getattr(rule.function, "__module__", ""), f"{rule.name}{id(rule) if anonymous else ''}"


def endless(term: Term) -> ModelError:
    return ModelError(
        f"The rules were still rewriting {term} after {MOST_REWRITES} steps; one may undo another."
    )


def rewrite(
    function: Callable[..., Any], rules: Iterable[Rule], *, example_args: Sequence[Any]
) -> Callable[..., Any]:
    """The function with the rules applied, innermost terms first, until none matches.

    Use it to try a rule: the result must have the same values. Both take arrays, and return one.

    Args:
        function: the function to rewrite.
        rules: the rules to try, in order.
        example_args: arguments with the shapes and types that it will be called with.
    """
    rules = tuple(rules)
    inputs = [argument(f"argument {n}", jnp.shape(x), jnp.result_type(x)) for n, x in enumerate(example_args)]
    settled: dict[Term, Term] = {}

    def settle(root: Term, depth: int) -> Term:
        if depth > MOST_REWRITES:
            raise endless(root)
        for term in ancestors([root], lambda term: term not in settled):
            rebuilt = term.on([settled[arg] for arg in term.args]) if term.args else term
            result = next(
                (new for rule in rules for new in rule.results(rebuilt) if new is not rebuilt), None
            )
            settled[term] = rebuilt if result is None else settle(result, depth + 1)
            settled.setdefault(settled[term], settled[term])
        return settled[root]

    root = settle(trace(function, *inputs), 0)
    return lambda *args: evaluate([root], dict(zip(inputs, map(jnp.asarray, args), strict=True)))[root]
