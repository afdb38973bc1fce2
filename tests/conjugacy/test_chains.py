"""Chains are found from their indices, at any length, and the results go through JAX's transformations."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import beta, gamma, norm
from scipy import special, stats

from conjugax.chains import BandedGaussianChain, DiscreteChain, GaussianChain
from conjugax.conjugacy import Categories, complete_conditional, marginalize
from conjugax.errors import DataError
from tests.compiling import quick_jit
from tests.conjugacy.checks import check

close = np.testing.assert_allclose


def hmm(z, P, means, y):
    return jnp.log(P[0, z[0]]) + jnp.log(P[z[:-1], z[1:]]).sum() + norm.logpdf(y, means[z]).sum()


def lds(x, A, y):
    return norm.logpdf(x[0]).sum() + norm.logpdf(x[1:], x[:-1] @ A.T, 0.5).sum() + norm.logpdf(y, x).sum()


def test_a_markov_chain_with_a_forbidden_step_matches_enumeration(x64):
    P, means = np.array([[0.6, 0.4, 0], [0.1, 0.6, 0.3], [0.3, 0, 0.7]]), np.arange(3.0)
    y, paths = np.array([0.1, 2, 1.5, -1, 0.7]), np.array(list(itertools.product(range(3), repeat=5)))
    chain, total = check(hmm, 0, Categories(3), (paths[0], P, means, y))
    joint = (
        P[0, paths[:, 0]] * P[paths[:, :-1], paths[:, 1:]].prod(1) * stats.norm.pdf(y, means[paths]).prod(1)
    )
    assert type(chain) is DiscreteChain
    close(total, np.log(joint.sum()))
    close(
        chain.moments().marginals, np.einsum("p,ptk->tk", joint / joint.sum(), np.eye(3)[paths]), atol=1e-12
    )


def test_a_linear_system_matches_dense_algebra(x64):
    rng = np.random.default_rng(0)
    A, y = rng.normal(size=(2, 2)), rng.normal(size=(6, 2))
    chain, total = check(lds, 0, "real", (y, A, y))
    whiten = np.repeat([1, 2], [2, 10])[:, None] * (np.eye(12) - np.kron(np.eye(6, k=-1), A))
    assert type(chain) is GaussianChain
    close(chain.mean().ravel(), np.linalg.solve(whiten.T @ whiten + np.eye(12), y.ravel()))
    close(
        total, stats.multivariate_normal.logpdf(y.ravel(), cov=np.linalg.inv(whiten.T @ whiten) + np.eye(12))
    )


def test_second_differences_give_a_banded_chain(x64):
    y = np.sin(np.arange(12.0))
    chain, _ = check(lambda x: -jnp.sum(jnp.diff(x, 2) ** 2) - jnp.sum((y - x) ** 2), 0, "real", (y,))
    bends = np.diff(np.eye(12), 2, axis=0)
    assert isinstance(chain, BandedGaussianChain)
    close(chain.mean(), np.linalg.solve(bends.T @ bends + np.eye(12), y))


@pytest.mark.parametrize("model", [hmm, lds])
def test_the_derived_program_is_the_same_for_a_hundred_million_steps(model):
    def operations(steps):
        shapes = {hmm: [(steps,), (3, 3), (3,), (steps,)], lds: [(steps, 2), (2, 2), (steps, 2)]}[model]
        args = [
            jax.ShapeDtypeStruct(shape, "f" if n or model is lds else "i") for n, shape in enumerate(shapes)
        ]
        conditional = complete_conditional(model, 0, "real" if model is lds else Categories(3), args)
        return str(jax.make_jaxpr(conditional)(*args[1:])).count(" = ")

    assert operations(10**8) == operations(20)


def normal_gamma(mean, tau, y):
    return gamma.logpdf(tau, 2.0) + norm.logpdf(mean, 1000, 10) + norm.logpdf(y, mean, tau**-0.5).sum()


def test_results_work_under_jit_vmap_and_grad_and_for_new_shapes(x64):
    y, taus = np.array([999.0, 1001.5, 1002]), np.array([0.5, 2.0])
    conditional = complete_conditional(normal_gamma, "mean", "real", (0.0, 1.0, np.zeros(8)))
    members = jax.jit(jax.vmap(conditional, (0, None)))(taus, y)
    close(members.mean(), (10 + taus * y.sum()) / (0.01 + 3 * taus))
    close(jax.grad(lambda y: conditional(2.0, y).mean())(y), 2 / 6.01)


def test_data_far_from_zero_lose_nothing_in_float32():
    y = (1000 + 0.1 * np.random.default_rng(0).normal(size=200)).astype(np.float32)
    args, exact = (1000.0, 100.0, y), y.astype(float)
    rate = complete_conditional(normal_gamma, 1, "positive", args)(1000.0, y).rate
    close(rate, 1 + np.sum((exact - 1000) ** 2) / 2, rtol=1e-5)
    evidence = stats.multivariate_normal.logpdf(exact - 1000, cov=100 + np.eye(200) / 100)
    close(
        marginalize(normal_gamma, 0, "real", args)(100.0, y), evidence + stats.gamma.logpdf(100, 2), atol=0.01
    )

    means, z = np.float32([1000, 1000.25]), np.zeros(200, int)
    labels = complete_conditional(lambda z, m: norm.logpdf(y, m[z], 0.1).sum(), 0, Categories(2), (z, means))
    close(
        labels(means).probabilities,
        special.softmax(stats.norm.logpdf(exact[:, None], means, 0.1), 1),
        atol=1e-4,
    )


def test_a_marginal_of_a_marginal_loses_nothing_in_float32_and_a_pair_says_that_it_would():
    def schools(effects, mean, y):
        return norm.logpdf(mean, 1000, 5) + jnp.sum(
            norm.logpdf(effects, mean, 0.1) + norm.logpdf(y, effects, 0.1)
        )

    y = (1000 + 0.1 * np.random.default_rng(0).normal(size=50)).astype(np.float32)
    evidence = marginalize(marginalize(schools, 0, "real", (y, 0.0, y)), 0, "real", (0.0, y))(y)
    close(evidence, stats.multivariate_normal.logpdf(y - 1000, cov=25 + 0.02 * np.eye(50)), atol=0.01)

    def flat(mean, tau):
        return norm.logpdf(y, mean, tau**-0.5).sum()

    with pytest.raises(DataError, match="Centre them"):
        complete_conditional(flat, (0, 1), ("real", "positive"), (0.0, 1.0))()


def test_gradients_are_right_where_a_density_has_a_custom_derivative(x64):
    def log_joint(p, z, a, w):
        return beta.logpdf(p, a, 1.0) + gamma.logpdf(2.0, a * (1 + z)) + jax.nn.softplus(w * (1 + 2 * z))

    def both(a, w):
        args = 0.5, 0, 1.0, 0.0
        coin = complete_conditional(log_joint, 0, "unit_interval", args)(0, a, w).alpha
        return coin, marginalize(log_joint, 1, "binary", args)(0.5, a, w)

    def by_hand(a, w):
        return a, jnp.logaddexp(log_joint(0.5, 0, a, w), log_joint(0.5, 1, a, w))

    close(*quick_jit(lambda *at: [jax.jacfwd(f, (0, 1))(*at) for f in (both, by_hand)])(1.0, 0.0))
