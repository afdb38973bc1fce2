"""What is not conjugate is refused by the algebra, even where the examples and random points would pass."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats

from conjugax.conjugacy import Categories, ConjugacyError, complete_conditional, marginalize
from conjugax.errors import DataError, ModelError

X, Y = np.arange(6.0).reshape(3, 2), np.array([0, 1, 1])

# The support, the shape, the offending part of the log-joint, and what the message must show of it.
CASES = [
    ("real", (2,), lambda x, c: stats.bernoulli.logpmf(Y, jax.nn.sigmoid(X @ x)), "logistic("),
    ("real", (), lambda x, c: jnp.abs(x), "abs(x)"),
    ("real", (), lambda x, c: c * x**3, "x ** 3"),
    ("real", (), lambda x, c: 1e-20 * x**4, "x ** 4"),
    ("real", (), lambda x, c: x**c, "x ** c"),
    ("real", (), lambda x, c: (x**2) ** 0.5, "(x ** 2) ** 0.5"),
    ("real", (), lambda x, c: jnp.sqrt(x) ** 2, "sqrt(x)"),
    ("real", (), lambda x, c: jnp.exp(jnp.log(x)), "exp(log(x))"),
    ("real", (), lambda x, c: jnp.where(x > 1e6, 0, x), "x > 1e+06"),
    ("real", (), lambda x, c: jnp.where(c > 0, x, jnp.sin(x)), "sin(x)"),
    ("real", (), lambda x, c: jnp.clip(x, -1e3, 1e3), "max(-1000, x)"),
    ("real", (), lambda x, c: jnp.where(jnp.floor(x / 1e6 + 0.5) == 0, x, 0), "floor("),
    ("real", (), lambda x, c: jnp.where(jnp.isnan(jnp.sqrt(x + 1e6)), 0, x), "sqrt(x + 1e+06)"),
    ("real", (), lambda x, c: stats.truncnorm.logpdf(x, -50, 50), "50"),
    ("real", (), lambda x, c: jnp.real(x * 1j * 1j), "complex"),
    ("real", (), lambda x, c: jax.lax.while_loop(lambda v: v > 1e6, jnp.sqrt, x), "unknown length"),
    ("real", (500,), lambda x, c: jax.lax.scan(lambda a, b: (b, a * b), 0.0, x)[1], "x[1:] against x[:-1]"),
    ("real", (), lambda x, c: jnp.where(jnp.isinf(1 / jnp.floor(x + 1e6)), 0, x), "floor("),
    ("real", (2,), lambda x, c: special.logsumexp(-(x**2)), "reduce_max("),
    ("positive", (), lambda x, c: stats.gamma.logpdf(2.0, x), "lgamma(x)"),
    ("positive", (), lambda x, c: -x - 1 / x, "1/x"),
    ("positive", (), lambda x, c: stats.uniform.logpdf(1e-6, 0, x), "either way"),
    ("positive", (), lambda x, c: jnp.log(x + 1e-9), "log("),
    ("simplex", (3,), lambda x, c: jnp.log(x[0] + x[1]), "log(x[…] + x[…])"),
    ("binary", (5,), lambda x, c: x.sum() ** 2, "depend on each other"),
    (Categories(3), (5,), lambda x, c: x[2:] * x[:-2], "first-order"),
    ("positive_definite", (2, 2), lambda x, c: x * x, "x * x"),
    ("positive_definite", (3, 3), lambda x, c: jnp.linalg.slogdet(x[:2, :2])[1], "log_det(x[…])"),
]


@pytest.mark.parametrize(("support", "shape", "term", "shown"), CASES, ids=[case[-1] for case in CASES])
def test_a_refusal_names_the_variable_the_term_and_its_line(support, shape, term, shown):
    def log_joint(x, c):
        return jnp.sum(term(x, c)) - (jnp.sum(x**2) if support == "real" else 0)

    example = np.ones(shape, int if support in ("binary", Categories(3)) else float)
    with pytest.raises(ConjugacyError) as caught:
        complete_conditional(log_joint, 0, support=support, example_args=(example, 0.0))
    message, (_, line) = str(caught.value), inspect.getsourcelines(term)
    assert "in 'x'" in message
    assert shown in message.partition("\n  at ")[0]
    assert f"{__file__}:{line}: " in message


def test_a_refusal_after_a_marginal_still_points_into_the_users_code():
    def log_joint(mean, tau):
        return stats.norm.logpdf(mean) + stats.norm.logpdf(1.0, mean, tau**-0.5) - tau

    with pytest.raises(ConjugacyError, match=r"(?s)'tau'.*test_refusals\.py"):
        complete_conditional(marginalize(log_joint, 0, "real", (0.0, 1.0)), "tau", "positive", (1.0,))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda x: -x * x, 1, "real", (0.0,)), "no argument 1"),
        ((lambda x: -x * x, 0, "reals", (0.0,)), "must be Categories"),
        ((lambda x: -x * x, 0, "real", np.zeros(2)), "must be a tuple"),
        ((lambda x: -x * x, 0, "real", (np.zeros(2),)), "sum its terms"),
        ((lambda x: -x * x, 0, "simplex", (0.5,)), "last axis"),
        ((lambda x: -x if x > 0 else x, 0, "real", (0.0,)), "cannot be traced"),
        ((lambda x: x, 0, "real", (0.0,)), "no quadratic term"),
        ((lambda x, y: y, 0, "real", (0.0, 0.0)), "does not depend"),
        ((lambda x, y: x * y, (0, 1), ("real", "real"), (0.0, 0.0)), "one at a time"),
    ],
)
def test_a_mistake_in_the_call_is_explained(arguments, message):
    with pytest.raises(ModelError, match=message):
        complete_conditional(*arguments)


def test_bad_arguments_to_a_result_are_errors_and_not_nan():
    conditional = complete_conditional(lambda x, a: -jnp.sum(a * x**2), 0, "real", (np.zeros(2), np.ones(2)))
    marginal = marginalize(lambda x, a: jnp.log(a) - x**2, 0, "real", (0.0, 1.0))
    for call in (lambda: conditional(-np.ones(2)), lambda: marginal(-1.0)):
        with pytest.raises(ModelError, match="no proper"):
            call()
    with pytest.raises(ModelError, match="takes a, but was given 2"):
        conditional(np.zeros(2), np.ones(2))
    with pytest.raises(DataError, match="keeps the shape of its example"):
        conditional(np.ones(3))


def test_data_that_a_density_rules_out_are_not_dropped():
    conditional = complete_conditional(
        lambda x, k: stats.poisson.logpmf(k, x).sum(), 0, "positive", (1.0, X[0])
    )
    for count in (-1.0, np.nan):
        with pytest.raises(ModelError, match="densities allow them"):
            conditional(np.array([2, count]))
    assert np.isnan(jax.jit(conditional)(np.array([2, -1.0])).rate)
