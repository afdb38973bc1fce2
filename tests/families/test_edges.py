"""Boundaries, extreme values, derivatives and refusals."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from conjugax.errors import DataError, ModelError
from conjugax.families import (
    MNIW,
    Bernoulli,
    Beta,
    Categorical,
    DiagonalGaussian,
    Dirichlet,
    Gamma,
    Gaussian,
    Multinomial,
    Poisson,
    VonMises,
    Wishart,
)
from conjugax.families.numerics import positive_root
from tests.compiling import quick_jit
from tests.families.cases import THREE, TWO, WEIGHTS, assert_close

pytestmark = pytest.mark.usefixtures("x64")


def run(function):
    return jax.device_get(quick_jit(function)())


def test_forbidden_and_certain_outcomes():
    def results():
        narrow, wide = (Categorical.from_standard(p) for p in ([0.25, 0, 0.75], [0.5, 0.25, 0.25]))
        certain, none = Bernoulli.from_standard([0, 1]), Poisson.from_standard(0)
        return [
            (narrow.log_prob(np.arange(3)), np.array([np.log(0.25), -np.inf, np.log(0.75)])),
            (narrow.entropy(), stats.entropy([0.25, 0.75])),
            (narrow.kl(wide), stats.entropy([0.25, 0, 0.75], [0.5, 0.25, 0.25])),
            (narrow.kl(narrow), 0),
            (wide.kl(narrow), np.inf),
            (certain.log_prob(1), np.array([-np.inf, 0])),
            (certain.entropy(), 0),
            (certain.kl(Bernoulli.from_standard(0.25)), -np.log([0.75, 0.25])),
            (none.log_prob(np.arange(2)), np.array([0, -np.inf])),
            (none.entropy(), 0),
            (Gamma.from_standard([0.5, 1, 2], 3).log_prob(0), np.array([np.inf, np.log(3), -np.inf])),
            (Beta.from_standard([0.5, 1, 0.3], [1, 0.5, 4]).mode(), np.array([0, 1, 0])),
        ]

    for actual, expected in run(results):
        assert_close(actual, expected)


def test_inner_has_the_right_derivative_at_an_ordinary_zero():
    natural, one_hot = jnp.array([-np.inf, 2, 3]), jnp.array([0.0, 0, 1])
    value, gradient = run(lambda: jax.value_and_grad(lambda t: Categorical.inner((natural,), (t,)))(one_hot))
    assert value == 3
    assert gradient.tolist() == [0, 2, 3]


def test_tiny_concentrations_give_finite_statistics():
    concentration = np.array([1e-3, 1e-3, 1], np.float32)

    def results():
        family = Dirichlet.from_standard(concentration)
        return family.sample_statistics(jax.random.key(0), (4000,))[0]

    log_x = run(results)
    assert log_x.min() < -1000
    assert_close(log_x.mean(0)[:2], special.digamma(1e-3) - special.digamma(1.002), rtol=0.07)


@pytest.mark.parametrize(("family", "spread"), [(Gaussian, np.eye(2)), (DiagonalGaussian, np.ones(2))])
def test_gaussians_far_from_zero_keep_their_float32_accuracy(family, spread):
    mean, spread = np.float32([4096, -4096]), np.float32(spread)
    x = mean + np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)

    def results():
        here, there = family.from_standard(mean, spread), family.from_standard(mean + 1, spread)
        return here.log_prob(x), here.entropy(), here.kl(there), here.maximum_likelihood(x).entropy()

    law, covariance = stats.multivariate_normal(mean), np.cov(x.T, ddof=0)
    fitted = stats.multivariate_normal(cov=covariance if family is Gaussian else np.diag(np.diag(covariance)))
    assert_close(run(results), (law.logpdf(x), law.entropy(), 1, fitted.entropy()), rtol=1e-5)


def test_count_entropies_over_many_scales():
    rates, trials = np.array([1e-6, 0.3, 40, 2e4]), np.array([0, 1, 30, 20_000])
    poisson, binomial = run(
        lambda: (
            Poisson.from_standard(rates).entropy(),
            Multinomial.from_standard(trials, [0.1, 0.9]).entropy(),
        )
    )
    counts = np.arange(25_000)[:, None]
    assert_close(poisson, special.entr(stats.poisson.pmf(counts, rates)).sum(0), atol=0)
    assert_close(binomial, special.entr(stats.binom.pmf(counts, trials, 0.1)).sum(0))


def test_multinomial_mode_matches_enumeration():
    probabilities = np.random.default_rng(0).dirichlet(np.full(4, 0.7), 200)
    outcomes = np.array([x for x in itertools.product(range(7), repeat=4) if sum(x) == 6])
    best = stats.multinomial.logpmf(outcomes[:, None], 6, probabilities).argmax(0)
    np.testing.assert_array_equal(
        run(lambda: Multinomial.from_standard(6, probabilities).mode()), outcomes[best]
    )


def test_uniform_von_mises_is_smooth():
    def results():
        uniform = VonMises.from_standard(0, 0)
        return uniform.fisher(), uniform.entropy(), VonMises.from_moments((0, 0)).natural

    assert_close(run(results), (np.eye(2) / 2, np.log(2 * np.pi), (0, 0)))


def test_von_mises_draws_and_their_derivatives():
    concentration = np.array([0.02, 2, 50, 1e6])

    def draw(concentration):
        return VonMises.from_standard(0, concentration).sample(jax.random.key(0), (2000,))

    x, slope = run(lambda: jax.jvp(draw, (concentration,), (np.ones(4),)))
    for column, kappa in zip(x.T, concentration, strict=True):
        assert stats.kstest(column, stats.vonmises(kappa).cdf).pvalue > 1e-3
    # A draw keeps its quantile as the concentration changes.
    change = (stats.vonmises.cdf(x[:, 1], 2 + 1e-5) - stats.vonmises.cdf(x[:, 1], 2 - 1e-5)) / 2e-5
    assert_close(slope[:, 1], -change / stats.vonmises.pdf(x[:, 1], 2), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "build",
    [lambda: Wishart.from_standard(TWO, [4.5, 9]), lambda: MNIW.from_standard(WEIGHTS, THREE, TWO, [6.5, 9])],
    ids=["Wishart", "MNIW"],
)
def test_written_out_moments_are_the_gradient_of_the_log_normalizer(build):
    def results():
        family = build()
        return family.expected_statistics(), jax.grad(lambda f: f.log_normalizer().sum())(family).natural

    assert_close(*run(results))


def test_root_finder_where_plain_newton_diverges():
    def root(target):
        return positive_root(
            lambda x: jnp.arctan(50 * jnp.log(x**3 / target)), jnp.array(1e-9), jnp.array(1e30)
        )

    found = run(lambda: (root(8.0), jax.grad(root)(8.0), jax.hessian(root)(8.0), root(jnp.nan)))
    assert_close(found[:3], (2, 1 / 12, -1 / 144))
    assert np.isnan(found[3])


def test_an_observation_of_zero_weight_is_ignored():
    rate = run(lambda: Poisson((0,)).maximum_likelihood(np.array([2, np.nan, 5, -1]), [1, 0, 2, 0]).rate)
    assert_close(rate, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Gamma(jnp.ones(2)), ModelError, "tuple of 2"),
        (lambda: Gamma((jnp.ones(2), jnp.ones(3))), ModelError, "batch axes that broadcast"),
        (lambda: Gaussian.from_standard(np.ones(3), np.eye(2)), ModelError, r"\(\.\.\., d, d\)"),
        (lambda: Poisson.from_standard(-1), ModelError, "non-negative rate"),
        (lambda: Poisson((0,)).kl(Bernoulli((0,))), ModelError, "one family"),
        (lambda: Dirichlet((np.ones(3),)).kl(Dirichlet((np.ones(1),))), ModelError, "one size"),
        (lambda: Dirichlet((np.ones(3),)).log_prob(np.ones(1)), DataError, r"shape \(3,\)"),
        (lambda: Gamma.from_moments((1, 1)), DataError, "No Gamma"),
        (lambda: Poisson((0,)).maximum_likelihood([1, 2.5]), DataError, "support"),
        (lambda: Poisson((0,)).maximum_likelihood([1, 2], [-1, 3]), DataError, "weights"),
        (lambda: Poisson((0,)).maximum_likelihood([1, 2], [0, 0]), DataError, "weights"),
        (lambda: Poisson((0,)).maximum_likelihood([1, 2], [1]), DataError, "first axis"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_dual_is_the_convex_conjugate():
    mean = np.array([0.2, 3])
    value, slope = run(lambda: jax.vmap(jax.value_and_grad(lambda m: Poisson.dual((m,))))(mean))
    assert_close((value, slope), (mean * np.log(mean) - mean, np.log(mean)))
    value, slope = run(lambda: jax.value_and_grad(Gamma.dual)((special.digamma(3) - np.log(2), 1.5)))
    assert_close((value, slope), (-stats.gamma(3, scale=0.5).entropy(), (2, -2)))
