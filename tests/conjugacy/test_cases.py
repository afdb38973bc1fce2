"""The worked cases of Hoffman, Johnson and Tran (2018), against closed forms, enumeration and dense algebra."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import bernoulli, beta, dirichlet, gamma, multivariate_normal, norm, poisson
from scipy import special, stats

from conjugax import families
from conjugax.conjugacy import (
    Categories,
    analyze,
    complete_conditional,
    find_statistics,
    marginalize,
    maximize,
)
from tests.conjugacy.checks import check, point

pytestmark = pytest.mark.usefixtures("x64")
close = np.testing.assert_allclose


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_gaussian_kernels(rng):
    h, precision = rng.normal(size=3), point("positive_definite", (3, 3), rng)
    scalar, total = check(lambda x, a: -a * x**2 / 2, 0, "real", (0.0, 4.0))
    close([scalar.mean(), total], [0, np.log(np.pi / 2) / 2])
    diagonal, _ = check(lambda x, h: jnp.einsum("i,i", h, x) - jnp.einsum("i,i", x, x), 0, "real", (h, h))
    assert isinstance(diagonal, families.DiagonalGaussian)
    close([diagonal.mean(), diagonal.variance], [h / 2, np.full(3, 0.5)])
    full, _ = check(lambda x, J, h: h @ x - jnp.einsum("i,ij,j", x, J, x) / 2, 0, "real", (h, precision, h))
    close(full.covariance, np.linalg.inv(precision))
    close(full.mean(), np.linalg.solve(precision, h))


def test_bare_kernels_broadcast_their_parameters_and_take_integers():
    a, b, x = np.array([2, 3, 4]), np.array([[1.0], [2.0]]), np.ones((2, 3), int)
    found, total = check(lambda x, a, b: jnp.sum((a - 1) * jnp.log(x) - b * x), 0, "positive", (x, a, b))
    close([found.concentration, found.rate], np.broadcast_arrays(a, b))
    close(total, np.sum(special.gammaln(a) - a * np.log(b)))
    _, total = check(
        lambda x, a, b: jnp.sum(a * jnp.log(x) + b * jnp.log1p(-x)), 0, "unit_interval", (x, a, b)
    )
    close(total, special.betaln(a + 1, b + 1).sum())
    found, _ = check(lambda x, a: jnp.sum((a - 1) * jnp.log(x)), 0, "simplex", (x, a))
    close(found.concentration, [a, a])
    found, _ = check(lambda x, b: jnp.sum(x * b), 0, "binary", (x, b))
    close(found.probability, special.expit(b) * x)
    found, _ = check(lambda x, a: jnp.sum(jax.nn.one_hot(x, 3) * a), 0, Categories(3), (x, a))
    close(found.probabilities[1, 2], special.softmax(a))


def test_textbook_pairs(rng):
    counts, y, labels = rng.poisson(3, 8), rng.gamma(2, size=8), rng.integers(3, size=8)

    def gamma_of(likelihood, data):
        def log_joint(x, data, a, b):
            return gamma.logpdf(x, a, scale=1 / b) + likelihood(x, data, a).sum()

        found, _ = check(log_joint, 0, "positive", (1.0, data, 2.0, 3.0))
        return found.concentration, found.rate

    close(gamma_of(lambda x, k, a: poisson.logpmf(k, x), counts), [2 + counts.sum(), 3 + 8])
    close(gamma_of(lambda x, y, a: gamma.logpdf(y, a, scale=1 / (a * x)), y), [2 + 8 * 2, 3 + 2 * y.sum()])
    close(gamma_of(lambda x, y, a: norm.logpdf(y, 0, 1 / jnp.sqrt(x)), y), [2 + 4, 3 + y @ y / 2])

    heads = labels == 0
    coin, _ = check(
        lambda p, y: beta.logpdf(p, 2, 3) + bernoulli.logpmf(y, p).sum(), 0, "unit_interval", (0.5, heads)
    )
    close([coin.alpha, coin.beta], [2 + heads.sum(), 3 + (~heads).sum()])
    die, _ = check(
        lambda p, z: dirichlet.logpdf(p, y[:3]) + jnp.log(p[z]).sum(), 0, "simplex", (y[:3], labels)
    )
    close(die.concentration, y[:3] + np.bincount(labels))


def test_linear_regression(rng):
    def log_joint(w, X, y):
        return norm.logpdf(w).sum() + norm.logpdf(y, X @ w).sum()

    X, y = rng.normal(size=(10, 4)), rng.normal(size=10)
    found, evidence = check(log_joint, 0, "real", (np.zeros(4), X, y))
    close(found.precision, X.T @ X + np.eye(4))
    close(evidence, stats.multivariate_normal.logpdf(y, cov=X @ X.T + np.eye(10)))


def mixture(weights, z, means, y):
    prior = dirichlet.logpdf(weights, np.ones(5)) + norm.logpdf(means, 0, 10).sum()
    return prior + jnp.log(weights)[z].sum() + norm.logpdf(y, means[z]).sum()


def test_a_mixtures_conditionals_make_a_gibbs_sampler(rng):
    z, means = rng.integers(5, size=200), 8.0 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    y, counts = means[z] + rng.normal(size=(200, 2)), np.bincount(z)
    args = np.full(5, 0.2), z, means, y
    supports = "simplex", Categories(5), "real"
    conditionals = [
        complete_conditional(mixture, n, support=s, example_args=args) for n, s in enumerate(supports)
    ]
    weights, labels, centres = (f(*args[:n], *args[n + 1 :]) for n, f in enumerate(conditionals))
    close(weights.concentration, 1 + counts)
    close(labels.probabilities, special.softmax(stats.norm.logpdf(y[:, None], means).sum(-1), 1), atol=1e-12)
    assert isinstance(centres, families.DiagonalGaussian)
    close(centres.mean(), np.eye(5)[z].T @ y / (counts[:, None] + 0.01))

    def sweep(state, key):
        state = list(state)
        for n, conditional in enumerate(conditionals):
            state[n] = conditional(*state[:n], *state[n + 1 :], y).sample(jax.random.fold_in(key, n))
        return tuple(state), state[2]

    _, draws = jax.lax.scan(sweep, (args[0], z, means + 1), jax.random.split(jax.random.key(0), 400))
    close(draws.mean(0), centres.mean(), atol=0.05)
    close(draws.var(0), centres.variance, rtol=0.35)


def test_factor_analysis_is_independent_by_row(rng):
    def log_joint(W, E, tau, y):
        prior = norm.logpdf(W).sum() + norm.logpdf(E).sum() + gamma.logpdf(tau, 2.0)
        return prior + norm.logpdf(y, E @ W.T, tau**-0.5).sum()

    args = W, E, tau, y = rng.normal(size=(10, 5)), rng.normal(size=(20, 5)), 1.7, rng.normal(size=(20, 10))
    for argnum, other, rows in ((0, E, 10), (1, W, 20)):
        found, _ = check(log_joint, argnum, "real", args)
        close(found.covariance, [np.linalg.inv(tau * other.T @ other + np.eye(5))] * rows)
    close(check(log_joint, 2, "positive", args)[0].rate, 1 + np.sum((y - E @ W.T) ** 2) / 2)


def test_a_marginal_can_be_conditioned():
    second = marginalize(lambda a, b: norm.logpdf(a) + norm.logpdf(b, a), 0, "real", (0.0, 0.0))
    found = complete_conditional(second, 0, "real", (0.0,))()
    close([found.mean(), found.variance[0]], [0, 2], atol=1e-12)


@pytest.mark.parametrize("size", [(), (2,)])
def test_the_precision_is_gamma_once_the_mean_is_gone(size, rng):
    def log_joint(w, tau, y):
        prior = gamma.logpdf(tau, 2.0, scale=1 / 3) + norm.logpdf(w, 0.5, (4 * tau) ** -0.5).sum()
        return prior + norm.logpdf(y, X @ jnp.ravel(w), tau**-0.5).sum()

    y, X = rng.normal(size=9), rng.normal(size=(9, *size)) if size else np.ones((9, 1))
    rest = marginalize(log_joint, 0, "real", (np.zeros(size), 1.0, y))
    found, _ = check(rest, 0, "positive", (1.0, y))
    residual = y - X.sum(1) / 2
    rate = 3 + residual @ np.linalg.solve(np.eye(9) + X @ X.T / 4, residual) / 2
    close([found.concentration, found.rate], [2 + 9 / 2, rate])


def test_the_covariance_is_inverse_wishart_once_the_mean_is_gone(rng):
    def log_joint(mean, noise, y):
        prior = -3.5 * jnp.linalg.slogdet(noise)[1] - jnp.trace(jnp.linalg.inv(noise)) / 2
        return prior + multivariate_normal.logpdf(jnp.vstack([np.zeros(2), y]), mean, noise).sum()

    y, shapes = rng.normal(size=(5, 2)), jax.eval_shape(lambda: (np.zeros(2), np.eye(2), np.zeros((5, 2))))
    found, _ = check(marginalize(log_joint, 0, "real", shapes), 0, "positive_definite", (np.eye(2), y))
    close(-2 * np.asarray(found.natural[0]), np.eye(2) + y.T @ y - np.outer(y.sum(0), y.sum(0)) / 6)


def test_each_clusters_precision_is_gamma_once_the_means_are_gone(rng):
    def log_joint(means, tau, z, y):
        prior = norm.logpdf(means, 0, (2 * tau) ** -0.5).sum() - tau.sum()
        return prior + norm.logpdf(y, means[z], tau[z] ** -0.5).sum()

    args = _, _, z, y = np.zeros(3), np.ones(3), np.array([1, 0, 1, 1, 0]), rng.normal(size=5)
    found, _ = check(marginalize(log_joint, 0, "real", args), 0, "positive", args[1:])
    counts, sums, squares = (np.bincount(z, y**power, minlength=3) for power in range(3))
    close([found.concentration, found.rate], [1 + counts / 2, 1 + (squares - sums**2 / (2 + counts)) / 2])


def test_each_column_of_weights_may_have_its_own_noise(rng):
    def log_joint(W, tau):
        return norm.logpdf(W, 0, tau**-0.5).sum() + norm.logpdf(Y, X @ W, tau**-0.5).sum() - tau.sum()

    X, Y = rng.normal(size=(2, 5, 2))
    found, _ = check(log_joint, (0, 1), ("real", "positive"), (np.zeros((2, 2)), np.ones(2)))
    close(found.mean()[0], np.linalg.solve(X.T @ X + np.eye(2), X.T @ Y))


def test_sticks_are_beta():
    def log_joint(v, z):
        return jnp.log((jnp.append(v, 1) * jnp.append(1, jnp.cumprod(1 - v)))[z]).sum()

    found, _ = check(log_joint, 0, "unit_interval", (np.ones(2), np.array([0, 2, 2, 1, 2])))
    close([found.alpha, found.beta], [[2, 2], [5, 4]])


def test_a_kalman_filter_from_marginals_and_conditionals_has_gradients(rng):
    def step(before, now, y, mean, deviation, scales):
        moved = norm.logpdf(before, mean, deviation) + norm.logpdf(now, before, scales[0])
        return moved + norm.logpdf(y, now, scales[1])

    args = 0.0, 0.0, 0.0, 0.0, 1.0, np.ones(2)
    predicted = marginalize(step, 0, "real", args)
    filtered, evidence = (f(predicted, 0, "real", args[1:]) for f in (complete_conditional, marginalize))
    y, scales = rng.normal(size=50).cumsum(), np.array([0.7, 1.3])

    def log_likelihood(scales):
        def update(belief, y):
            found = filtered(y, *belief, scales)
            return (found.mean(), jnp.sqrt(found.variance[0])), evidence(y, *belief, scales)

        return jax.lax.scan(update, (jnp.zeros(()), jnp.ones(())), y)[1].sum()

    def dense(scales):
        steps = np.arange(1, 51)
        covariance = 1 + scales[0] ** 2 * np.minimum.outer(steps, steps) + scales[1] ** 2 * np.eye(50)
        return stats.multivariate_normal.logpdf(y, cov=covariance)

    value, gradient = jax.jit(jax.value_and_grad(log_likelihood))(scales)
    close(value, dense(scales))
    close(gradient, [(dense(scales + h) - dense(scales - h)) / 2e-5 for h in 1e-5 * np.eye(2)], rtol=1e-5)


@pytest.mark.parametrize("parents", [range(9), [0, 0, 1, 1, 2, 2, 3, 3, 4]], ids=["chain", "tree"])
def test_gaussian_nodes_are_eliminated_one_by_one(parents, rng):
    links, h = rng.normal(size=(9, 10, 10)) / 20, rng.normal(size=(10, 10))

    def log_joint(*x):
        pairs = sum(x[parent] @ links[n] @ x[n + 1] for n, parent in enumerate(parents))
        return pairs + sum(h[n] @ node - node @ node for n, node in enumerate(x))

    rest, precision = log_joint, 2 * np.eye(100).reshape(10, 10, 10, 10)
    for n in range(9, 0, -1):
        rest = marginalize(rest, n, "real", [jax.ShapeDtypeStruct((10,), float)] * (n + 1))
        precision[parents[n - 1], :, n], precision[n, :, parents[n - 1]] = -links[n - 1], -links[n - 1].T
    root, total = check(rest, 0, "real", (h[0],))
    covariance = np.linalg.inv(precision.reshape(100, 100))
    close(root.covariance, covariance[:10, :10], atol=1e-12)
    close(total, (h.ravel() @ covariance @ h.ravel() + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)


@pytest.mark.parametrize(("eliminate", "reduce"), [(marginalize, special.logsumexp), (maximize, np.max)])
def test_a_factor_tree_is_summed_and_maximised(eliminate, reduce, rng):
    scopes = (0, 1, 2, 3), (3, 4), (2, 5, 6), (6, 7), (6, 8), (0,)
    tables = [rng.normal(size=(3,) * len(scope)) for scope in scopes]

    def log_joint(*z, xp=jnp):
        return sum(xp.asarray(t)[tuple(z[n] for n in scope)] for t, scope in zip(tables, scopes, strict=True))

    rest = log_joint
    for n in range(8, 0, -1):
        rest = eliminate(rest, n, Categories(3), [jax.ShapeDtypeStruct((), int)] * (n + 1))
    table = log_joint(*np.array(list(itertools.product(range(3), repeat=9))).T, xp=np).reshape(3, -1)
    root = complete_conditional(rest, 0, Categories(3), (0,))()
    close(root.natural[0] - root.natural[0][0], reduce(table, 1) - reduce(table[0]))
    close(eliminate(rest, 0, Categories(3), (0,))(), reduce(table))


def test_statistics_are_found_even_where_no_family_has_them():
    def log_joint(x, A):
        return x @ A @ x + jnp.sum(2 * x - x**2 + jnp.log(3 * x) + 1 / x + x * jnp.log(x))

    found = find_statistics(log_joint, "x", support="positive", example_args=(np.ones(3), np.ones((3, 3))))
    assert set(found) == {"x", "x x'", "x**2", "log(x)", "1/x", "x log(x)"}


def test_matrix_priors_update_as_the_textbook_says(rng):
    def log_joint(W, noise, U, Y):
        inverse_wishart = (
            -(4 + 2 + 1) / 2 * jnp.linalg.slogdet(noise)[1] - jnp.trace(jnp.linalg.inv(noise)) / 2
        )
        weights = multivariate_normal.logpdf(W.T, np.zeros(2), noise / 2).sum()
        return inverse_wishart + weights + multivariate_normal.logpdf(Y, U @ W.T, noise).sum()

    U, Y = rng.normal(size=(7, 3)), rng.normal(size=(7, 2))
    found, _ = check(log_joint, (0, 1), ("real", "positive_definite"), (np.zeros((2, 3)), np.eye(2), U, Y))
    columns = 2 * np.eye(3) + U.T @ U
    mean = np.linalg.solve(columns, U.T @ Y).T
    assert isinstance(found, families.MNIW)
    close(found.location, mean)
    close(found.scatter, np.eye(2) + Y.T @ Y - mean @ columns @ mean.T)
    close(found.dof, 4 + 7)
    close(found.mean()[1], found.scatter / (11 - 3))

    def normal_wishart(mean, precision, Y):
        prior = families.Wishart.from_standard(np.eye(2), 4.0).log_prob(precision)
        residuals = jnp.vstack([mean, Y - mean])
        return prior + 4 * jnp.log(jnp.linalg.det(precision)) - jnp.sum(residuals @ precision * residuals) / 2

    args = np.zeros(2), np.eye(2), Y
    found, _ = check(normal_wishart, (0, 1), ("real", "positive_definite"), args)
    assert isinstance(found, families.NIW)
    close([*found.location, found.mean_precision, found.dof], [*Y.sum(0) / 8, 8, 11])
    found, _ = check(normal_wishart, 1, "positive_definite", args)
    close(found.scale, np.linalg.inv(np.eye(2) + Y.T @ Y))


def test_the_whole_energy_equals_the_log_joint_and_describes_itself(rng):
    args = np.full(5, 0.2), rng.integers(5, size=7), rng.normal(size=(5, 2)), rng.normal(size=(7, 2))
    found = analyze(mixture, {"weights": "simplex", "z": Categories(5), "means": "real"}, example_args=args)
    close(*jax.jit(lambda: (found.energy(found.statistics(*args), args[3]), mixture(*args)))())
    assert found.summary["means"] == ("DiagonalGaussian", "independent", ("means", "means**2"), ("z",))
    assert str(found).splitlines()[1].split() == ["weights", "Dirichlet", "independent", "log(weights)", "z"]
