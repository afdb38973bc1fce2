"""The matcher, the rules, and what users add to them."""

import itertools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special
from scipy import integrate

from conjugax import families
from conjugax.conjugacy import ConjugacyError, complete_conditional
from conjugax.conjugacy import experimental as ex
from conjugax.conjugacy.experimental import Choice, Not, Segment, Var, match
from conjugax.conjugacy.graph.identities import RULES
from conjugax.conjugacy.graph.terms import ancestors, argument, evaluate
from conjugax.conjugacy.graph.tracer import trace
from conjugax.errors import ModelError
from conjugax.runtime import linalg
from tests.compiling import quick_jit
from tests.conjugacy.checks import check, point

pytestmark = pytest.mark.usefixtures("x64")
A, B = Var("a"), Var("b")


@pytest.mark.parametrize(
    ("pattern", "data", "bindings"),
    [
        (("add", 1, 2), ("add", 1, 2), {}),
        (("add", 1, 2), ("add", 1, 3), None),
        (("add", A), ("add", 1, 2), None),
        (("add", A, ("mul", A, B)), ("add", 1, ("mul", 1, 2)), {"a": 1, "b": 2}),
        (("add", A, A), ("add", 1, 2), None),
        (Var("a", lambda n: n > 1), 1, None),
        ((Choice(A, B), A), (1, 2), {"b": 1, "a": 2}),
        ((Not(1), A), (1, 2), None),
        ((Not(0), A), (1, 2), {"a": 2}),
        (("f", Segment("s"), 1), ("f", 1), {"s": ()}),
        ((Segment("s"), A, Segment("t"), A), (1, 2, 3, 4, 2), {"s": (1,), "a": 2, "t": (3, 4)}),
        ((Segment("s"), Segment("s")), (1, 2, 1, 2), {"s": (1, 2)}),
        ((Segment("s", lambda n: n < 2), Segment("t", lambda n: n > 1)), (1, 2, 1), None),
    ],
)
def test_the_matcher(pattern, data, bindings):
    assert match(pattern, data) == bindings


def every_identity(x, p, M, c):
    """x is real, p positive, M positive definite, and c free."""
    root, log = jnp.linalg.cholesky(M), jnp.log
    solve, flags = jax.lax.linalg.triangular_solve, itertools.product((False, True), repeat=3)
    solves = [solve(M, M * c, left_side=left, lower=lower, transpose_a=flip) for left, lower, flip in flags]
    return [
        *(jnp.log1p(p), jnp.log2(p), special.logit(p / (1 + p)), log(jnp.exp(x)), log(p * c), log(c / p)),
        *(log(p**x), log(c**x), log(p**3), log(jnp.sqrt(p)), log(p.prod()), jnp.exp(log(p)), jnp.exp(c + x)),
        *(jnp.exp(log(p) * c), jnp.abs(x) ** 2, jnp.sqrt(x @ x) ** 2, jnp.cos(x - c), jnp.sin(x + c)),
        *(special.xlogy(x, p), jnp.maximum(x, c), jnp.minimum(x, c), log(jnp.linalg.det(M))),
        *(log(jnp.abs(jnp.linalg.det(M))), linalg.solve_lower(root, M, True), *solves),
        *(jnp.logaddexp(x, c), log(jnp.cumprod(p)), log(jnp.cumprod(p)[1:]), log(jnp.linalg.det(M) ** 0.3)),
        families.Gamma((c, -c)).log_prob(p),
    ]


def test_every_built_in_rule_preserves_the_value():
    supports, shapes = ("real", "positive", "positive_definite", None), ((2,), (2,), (2, 2), (2,))
    args = [argument("v", shape, np.dtype(float), own) for shape, own in zip(shapes, supports, strict=True)]
    terms = [term for term in ancestors(trace(every_identity, *args)) if term.latents]
    found = [(rule, term, new) for term in terms for rule in RULES for new in rule.results(term)]
    unused = {rule.name for rule in RULES} - {rule.name for rule, _, _ in found}
    assert unused <= {"log_to_base_two"}  # a primitive only in later JAX

    @quick_jit
    def pairs(*arrays):
        values = evaluate([term for _, *pair in found for term in pair], dict(zip(args, arrays, strict=True)))
        return [(values[old], values[new]) for _, old, new in found]

    for rng in map(np.random.default_rng, range(5)):
        arrays = (point(own or "positive", shape, rng) for shape, own in zip(shapes, supports, strict=True))
        for (rule, _, _), (old, new) in zip(found, pairs(*arrays), strict=True):
            np.testing.assert_allclose(new, old, rtol=1e-9, atol=1e-12, err_msg=rule.name)


def test_distributing_leaves_no_sum_inside_a_product():
    def function(a, b, c):
        return (a + b) @ (c * (a - b))

    args = np.random.default_rng(0).normal(size=(3, 4))
    expanded = ex.rewrite(function, [ex.distribute], example_args=args)
    operations = [equation.primitive.name for equation in jax.make_jaxpr(expanded)(*args).eqns]
    assert operations.count("dot_general") == 4
    np.testing.assert_allclose(quick_jit(expanded)(*args), function(*args))


def test_a_registered_rule_is_used_and_a_false_one_is_caught():
    def log_joint(x):
        return jnp.arcsinh(jnp.sinh(x)) - x**2

    pattern = "asinh", ("sinh", A)
    for rule, true in ((ex.Rule(pattern, lambda a: a), True), (ex.Rule(pattern, lambda a: 2 * a), False)):
        with pytest.raises(ConjugacyError, match="asinh"):
            complete_conditional(log_joint, 0, "real", (0.0,))
        ex.register_rule(rule)
        try:
            if true:
                assert complete_conditional(log_joint, 0, "real", (0.0,))().mean() == pytest.approx(0.5)
            else:
                with pytest.raises(ConjugacyError, match="registered a rule"):
                    complete_conditional(log_joint, 0, "real", (0.0,))
        finally:
            ex.unregister_rule(rule)


def test_rules_that_never_end_are_stopped():
    grow = ex.Rule(("sin", A), lambda a: jnp.sin(a + 2 * np.pi))
    with pytest.raises(ModelError, match="still rewriting"):
        ex.rewrite(jnp.sin, [grow], example_args=(0.0,))


class LogNormal(families.AbstractFamily):
    _axes: ClassVar = ("", "")
    _domain: ClassVar = "a negative second parameter"

    def statistics(self, x):
        return jnp.log(x), jnp.log(x) ** 2

    def log_normalizer(self):
        return -((self.natural[0] + 1) ** 2) / (4 * self.natural[1]) + jnp.log(-np.pi / self.natural[1]) / 2

    def in_support(self, x):
        return x > 0

    sample = mean = mode = _from_moments = None


def test_a_registered_family_is_recognised():
    def log_joint(x, y, xp=jnp):
        return xp.sum(-(xp.log(y / x) ** 2) - xp.log(x))

    y, member = np.array([1.0, 2.0]), LogNormal((0.0, -1.0))
    with pytest.raises(ConjugacyError, match=r"log\(x\)\*\*2"):
        complete_conditional(log_joint, 0, "positive", (1.0, y))
    ex.register_family(member, support="positive")
    try:
        found, total = check(log_joint, 0, "positive", (1.0, y))
    finally:
        ex.unregister_family(member, support="positive")
    assert type(found) is LogNormal
    assert np.exp(total) == pytest.approx(integrate.quad(lambda x: np.exp(log_joint(x, y, np)), 0, np.inf)[0])
