"""One pass over a term graph that turns each term with a latent variable into a polynomial."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import jax.numpy as jnp
import numpy as np

from conjugax.conjugacy.algebra import functions, indexing, linear, matrices
from conjugax.conjugacy.algebra.cases import by_cases, select, selectors, table
from conjugax.conjugacy.algebra.contraction import as_term
from conjugax.conjugacy.algebra.monomials import Index, Operand, one_hot, whole
from conjugax.conjugacy.algebra.polynomials import (
    Polynomial,
    Stuck,
    broadcast,
    einsum,
    is_identity,
    multiply,
    of_atom,
    of_free,
    product_of,
    sliced,
)
from conjugax.conjugacy.graph.facts import number_of
from conjugax.conjugacy.graph.identities import RULES, SMOOTHING
from conjugax.conjugacy.graph.rules import MOST_REWRITES, REGISTERED, Rule, endless
from conjugax.conjugacy.graph.terms import Term, ancestors, constant
from conjugax.conjugacy.graph.tracer import MOST_UNROLLED
from conjugax.conjugacy.supports import outcomes

_DEGREES = {"sqrt": Fraction(1, 2), "rsqrt": Fraction(-1, 2), "square": Fraction(2)}
_MOST_EXPANDED = 4  # the highest power of a sum that is multiplied out
_LOOPS = {
    "while": "a loop of unknown length cannot be analysed",
    "scan": f"a scan of over {MOST_UNROLLED} steps is not unrolled; write a chain as x[1:] against x[:-1]",
}


class NormalForm:
    """Call it on a term for that term's polynomial. It raises `Stuck` at the innermost term that has none.

    Args:
        opens: accepts free terms whose linear operations are to be expanded too.
    """

    def __init__(self, opens: Callable[[Term], bool] = lambda _: False) -> None:
        self._opens = opens
        self._rules = [*REGISTERED.values(), *RULES]
        self._found: dict[Term, Polynomial | Stuck] = {}
        self._depth = 0

    def __call__(self, root: Term) -> Polynomial:
        # A failure is kept, not raised, since a rule or a settled condition further on may not need that term.
        for term in ancestors([root], lambda term: term not in self._found and self._expands(term)):
            if term not in self._found:
                self._found[term] = self._attempt(term)
        if root not in self._found:
            self._found[root] = of_free(root)
        if isinstance(found := self._found[root], Stuck):
            raise found.with_traceback(None)
        return found

    def _expands(self, term: Term) -> bool:
        if term.op == "gather" and not term.latents and is_identity(of_free(term.args[0])):  # eye(K)[labels]
            return True
        return bool(term.latents) or (bool(term.args) and self._opens(term))

    def _attempt(self, term: Term) -> Polynomial | Stuck:
        # A table over discrete values is exact, even at infinities, so it goes ahead of the rules.
        discrete = all(outcomes(latent.support) for latent in term.latents)
        if term.op == "triangular_solve" and not term.args[0].latents:  # as a product, it keeps frames apart
            discrete = False
        by_rules, smoothly = (functools.partial(self._by_rules, rules) for rules in (self._rules, SMOOTHING))
        failure = None
        for way in (smoothly, self._directly, by_rules) if discrete else (by_rules, self._directly):
            try:
                if (poly := way(term)) is not None:
                    return poly._replace(
                        monomials=tuple(
                            m._replace(origin=m.origin or term) if term.args else m for m in poly.monomials
                        )
                    )
            except Stuck as stuck:
                stuck.term = stuck.term or term
                failure = stuck
        assert failure is not None
        return failure

    def _by_rules(self, rules: Sequence[Rule], term: Term) -> Polynomial | None:
        if self._depth > MOST_REWRITES:
            raise endless(term)
        for result in (result for rule in rules for result in rule.results(term) if result is not term):
            self._depth += 1
            try:
                return self(result)
            except Stuck:
                continue
            finally:
                self._depth -= 1
        return None

    def _directly(self, term: Term) -> Polynomial:
        op = term.op
        if jnp.issubdtype(term.dtype, jnp.complexfloating):
            raise Stuck("complex numbers are not analysed")
        if op == "argument":
            return _of_variable(term)
        if (finite := self._finiteness(term)) is not None:
            return finite
        if op in functions.COMPARISONS and (outcome := functions.decided(term)) is not None:
            return product_of(term.shape, [], float(outcome))
        if op == "select_n":
            return self._select(term)
        if op in ("gather", "scatter", "scatter-add"):
            return self._indexed(term)

        polys = list(map(self, term.args))
        if op in linear.HANDLERS:
            return linear.HANDLERS[op](term, *polys)
        if op in functions.ELEMENTWISE:
            return _elementwise(term, *(broadcast(poly, term.shape) for poly in polys))
        if op in matrices.OPERATIONS:
            return matrices.matrix_function(term, *polys)
        if not any(poly.atoms for poly in polys):
            return of_free(
                term.on([as_term(poly, arg.dtype) for poly, arg in zip(polys, term.args, strict=True)])
            )
        if op in _LOOPS and any(
            atom.is_continuous or atom.term.ndim > 1 for poly in polys for atom in poly.atoms
        ):
            raise Stuck(_LOOPS[op])
        return functions.any_operation(term, *polys)

    def _select(self, term: Term) -> Polynomial:
        which = broadcast(self(term.args[0]), term.shape)
        if not which.atoms and (number := number_of(as_term(which, np.int32, compact=term.ndim))) is not None:
            return self(term.args[1 + int(number)])
        options = list(map(self, term.args[1:]))
        if len(options) == 2 and not options[0].monomials and is_identity(which):  # diag and trace
            return multiply(which, options[1])
        if _has_one_site(which, *options):
            return by_cases(functools.partial(table, term), term.ndim, which, *options)
        return by_cases(select, term.ndim, which, *options, deciding=1)

    def _indexed(self, term: Term) -> Polynomial:
        operand, index, *updates = term.args
        if index.op == "concatenate" and index.params["dimension"] == index.ndim - 1:
            parts = list(map(self, index.args))  # apart, so that a known component stays known
        else:
            parts = [self(index)]
        axes = range(index.ndim)
        starts = [
            einsum(axes[:-1], (sliced(p, axes[-1], n, 1), axes)) for p in parts for n in range(p.shape[-1])
        ]
        if term.op == "gather":
            return indexing.gather(term, self(operand), starts)
        found = indexing.scatter(term, self(operand), starts, self(updates[0]))
        return found or linear.any_linear(term, (0, 2), *map(self, term.args))

    def _finiteness(self, term: Term) -> Polynomial | None:
        """`isfinite`, `isnan` and `isinf`, which look only at coefficients."""
        first, *rest = term.args
        if term.op == "eq" and first.op == "abs" and number_of(rest[0]) == math.inf:
            poly = functions.without_continuous(self(first.args[0]))
            polys = [_elementwise(first, poly), self(rest[0])]
        elif term.op == "is_finite" or (term.op in ("ne", "eq") and rest == [first]):
            polys = [functions.without_continuous(self(first))] * len(term.args)
        else:
            return None
        return by_cases(functools.partial(table, term), term.ndim, *(broadcast(p, term.shape) for p in polys))


def _of_variable(variable: Term) -> Polynomial:
    if not (count := outcomes(variable.support)):
        return of_atom(variable)
    values = Operand(constant(np.arange(count), np.int32), (Index(variable.ndim),))
    return product_of(variable.shape, [whole(one_hot(variable)), values], summed=(count,))


def _has_one_site(*polys: Polynomial) -> bool:
    """Whether each position is a function of at most one discrete value, and of nothing else latent."""
    sites = selectors(polys, polys[0].ndim)
    return len(sites) <= 1 and all(
        atom.is_one_hot and atom._replace(indices=atom.indices[:-1]) in sites
        for p in polys
        for atom in p.atoms
    )


def _elementwise(term: Term, *polys: Polynomial) -> Polynomial:
    first = polys[0]
    real = jnp.issubdtype(term.dtype, jnp.floating)
    if term.op == "convert_element_type":
        exact = jnp.issubdtype(term.dtype, jnp.integer) and not jnp.issubdtype(
            term.args[0].dtype, jnp.floating
        )
        if real or exact:
            return first
    degree = _DEGREES.get(term.op, term.params.get("y") if term.op == "integer_pow" else None)
    if term.op == "pow" and (number := number_of(term.args[1])) is not None and math.isfinite(number):
        degree = functions.exponent(number)

    def leaf(function: Callable[..., Polynomial], *settings: object, of: tuple = polys) -> Polynomial:
        return by_cases(functools.partial(function, *settings), term.ndim, *of)

    if term.op == "div" and real and not (polys[1].atoms and _has_one_site(*polys)):
        return multiply(first, leaf(functions.power, term.dtype, -1, of=polys[1:]))
    if degree is not None and degree.denominator == 1 and 0 <= degree <= _MOST_EXPANDED:
        if not _has_one_site(first):
            axes = range(term.ndim)
            total = product_of(term.shape, [])
            for _ in range(int(degree)):
                total = linear.product(term.dtype, axes, (total, axes), (first, axes))
            return total
    elif degree is not None and not _has_one_site(first):
        return leaf(functions.power, term.dtype, degree, of=polys[:1])
    if term.op == "log":
        return leaf(functions.log, term.dtype)
    return leaf(functions.compare if term.op in functions.COMPARISONS else functions.elementwise, term)
