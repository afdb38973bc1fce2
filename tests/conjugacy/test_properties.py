"""Random conjugate models, in random spellings. `make test-newest` runs these under the newest JAX too.

CONJUGAX_SEEDS sets how many models of each kind to draw.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats

from conjugax.conjugacy import Categories, ConjugacyError, complete_conditional
from tests.conjugacy.checks import check, point

pytestmark = pytest.mark.usefixtures("x64")
seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("CONJUGAX_SEEDS", 2))))
inv, log = jnp.linalg.inv, jnp.log

# The log density of residuals r, given a precision t.
NORMALS = [
    lambda r, t: stats.norm.logpdf(r, 0, 1 / jnp.sqrt(t)),
    lambda r, t: stats.norm.logpdf(0, r, t**-0.5),
    lambda r, t: -(r**2) / (2 * (1 / t)) - log(2 * np.pi / t) / 2,
    lambda r, t: log(t) / 2 - t * r * r / 2,
    lambda r, t: log(jnp.sqrt(t)) + 1e4 * log(jnp.exp(-jnp.square(r * jnp.sqrt(t)) / 2e4)),
    lambda r, t: -jnp.power(r / jax.lax.rsqrt(t), 2.0) / 2 - log(jax.lax.rsqrt(t)),
]
# The same for rows of residuals, given a precision matrix.
MULTIVARIATE = [
    lambda r, L: stats.multivariate_normal.logpdf(r, jnp.zeros(r.shape[-1]), inv(L)),
    lambda r, L: (jnp.linalg.slogdet(L)[1] - jnp.einsum("...i,...ij,...j->...", r, L, r)) / 2,
    lambda r, L: (
        (log(jnp.linalg.det(L)) - jnp.sum(r[..., None] * jnp.linalg.solve(inv(L), r[..., None]), (1, 2))) / 2
    ),
    lambda r, L: -(jnp.linalg.slogdet(inv(L))[1] + jnp.trace(L @ (r[..., None] * r[:, None]), 0, 1, 2)) / 2,
]
# Row z[n] of a table, for each n.
PICKS = [
    lambda table, z: table[z],
    lambda table, z: jnp.take(table, z, 0),
    lambda table, z: jnp.tensordot(jax.nn.one_hot(z, len(table)), table, 1),
    lambda table, z: jnp.einsum("nk,k...->n...", jnp.eye(len(table))[z], table),
    lambda table, z: jax.vmap(lambda label: table[label])(z),
    lambda table, z: sum(
        jnp.where((z == k).reshape(-1, *[1] * row.ndim), row, 0) for k, row in enumerate(table)
    ),
]
STEPS = [
    lambda P, z: log(P[z[:-1], z[1:]]),
    lambda P, z: log(P)[z[:-1]][jnp.arange(len(z) - 1), z[1:]],
    lambda P, z: special.xlogy(jax.nn.one_hot(z[:-1], len(P)).T @ jax.nn.one_hot(z[1:], len(P)), P),
    lambda P, z: log(jnp.take_along_axis(P[z[:-1]], z[1:, None], 1)),
]
# Linear maps from matrices to matrices; `c` gives constants.
LINEAR = [
    lambda x, c: x[::-1],
    lambda x, c: x[len(x) // 2 :],
    lambda x, c: x[:, ::2].T,
    lambda x, c: jnp.diff(x, axis=0, prepend=0.5),
    lambda x, c: jnp.cumsum(x, 1),
    lambda x, c: x - x.mean(0) / 2,
    lambda x, c: jnp.concatenate([x, c(1, x.shape[1]), 2 * x[:1]]),
    lambda x, c: x.reshape(x.shape[::-1]),
    lambda x, c: c(3, len(x)) @ x,
    lambda x, c: jnp.einsum("ij,jk->ki", x, c(x.shape[1], 2)),
    lambda x, c: x * c(x.shape[1]) + c(len(x), 1),
    lambda x, c: jnp.roll(x, 1, 0) - x / 2,
    lambda x, c: jnp.pad(x, ((1, 0), (0, 1)), constant_values=1),
    lambda x, c: jnp.where(c(*x.shape) > 0, x, 1),
    lambda x, c: x[np.array([0, -1, 0])],
    lambda x, c: x.at[0].set(x[-1]).at[:, 0].add(1),
    lambda x, c: jnp.tril(x) + jnp.trace(x),
    lambda x, c: jnp.stack([x.sum(1), x[:, 0]]),
    lambda x, c: jnp.tile(x[:2], (1, 2)),
]


def pick(options, rng):
    return options[rng.integers(len(options))]


def through_linear_maps(seed, last=lambda x: x):
    """A log-joint with the same constants in every call."""

    def log_joint(x, t):
        rng, total = np.random.default_rng(seed), -jnp.sum(x**2) - t
        for _ in range(2):
            image = x
            for _ in range(rng.integers(1, 4)):
                image = pick(LINEAR, rng)(image, lambda *shape: rng.normal(size=shape))
            total += pick(NORMALS, rng)(image - 1, t).sum()
        return total + last(x).sum()

    return log_joint, (np.zeros(np.random.default_rng(seed).integers(1, 6, 2)), 0.7)


@seeds
@pytest.mark.parametrize("offset", [0, 10**6])
def test_a_gaussian_through_linear_maps(seed, offset):
    log_joint, args = through_linear_maps(seed + offset)
    check(log_joint, 0, "real", args)


@seeds
def test_a_small_change_far_from_the_examples_is_refused(seed):
    spoilers = [
        lambda x: jnp.maximum(x, -1e3),
        lambda x: jnp.where(x.sum() < 1e3, x, 0),
        lambda x: 1e-9 * x**3,
    ]
    log_joint, args = through_linear_maps(seed, spoilers[seed % 3])
    with pytest.raises(ConjugacyError, match=r"(?s)'x'.*test_properties\.py"):
        complete_conditional(log_joint, 0, "real", args)


@seeds
def test_every_variable_of_a_hidden_markov_model(seed):
    rng = np.random.default_rng(seed)
    states, steps, size = rng.integers([2, 3, 1], [5, 8, 4])
    normal, row, scale, step = NORMALS[seed % 6], pick(PICKS, rng), pick(PICKS[:-1], rng), STEPS[seed % 4]
    as_precision = [lambda t: t, lambda variance: 1 / variance, lambda deviation: deviation**-2][seed % 3]

    def log_joint(z, P, means, scales, y):
        prior = stats.dirichlet.logpdf(P.T, jnp.full(states, 2.0)).sum() + stats.norm.logpdf(means).sum()
        prior += stats.gamma.logpdf(as_precision(scales), 3.0).sum()
        return prior + step(P, z).sum() + normal(y - row(means, z), as_precision(scale(scales, z))).sum()

    supports = Categories(int(states)), "simplex", "real", "positive", "real"
    shapes = (steps,), (states, states), (states, size), (states, 1), (steps, size)
    args = tuple(point(support, shape, rng) for support, shape in zip(supports, shapes, strict=True))
    found = [check(log_joint, n, supports[n], args)[0].__class__.__name__ for n in range(4)]
    assert found == [
        "DiscreteChain",
        "Dirichlet",
        "Gaussian" if row is PICKS[-1] else "DiagonalGaussian",  # masks are not known to exclude each other
        ["Gamma", "InverseGamma", "PowerGamma"][seed % 3],
    ]


@seeds
def test_every_variable_of_a_switching_system(seed):
    rng = np.random.default_rng(seed)
    states, steps, size = rng.integers([2, 3, 2], [4, 7, 4])
    normal, row, as_precision = MULTIVARIATE[seed % 4], pick(PICKS[:-1], rng), pick([lambda L: L, inv], rng)

    def log_joint(A, noise, x, z):
        L = as_precision(noise)
        prior = (
            jnp.sum(9 * jnp.linalg.slogdet(L)[1] - jnp.trace(L, 0, 1, 2))
            - jnp.sum(A * (L @ A))
            - jnp.sum(x**2)
        )
        return prior + normal(x[1:] - jnp.einsum("tij,tj->ti", row(A, z), x[:-1]), row(L, z)).sum()

    supports = "real", "positive_definite", "real", Categories(int(states))
    shapes = (states, size, size), (states, size, size), (steps, size), (steps - 1,)
    args = tuple(point(support, shape, rng) for support, shape in zip(supports, shapes, strict=True))
    found = [
        check(log_joint, (0, 1), supports[:2], args),
        *(check(log_joint, n, supports[n], args) for n in (2, 3)),
    ]
    assert [member.__class__.__name__ for member, _ in found] == ["MNIW", "GaussianChain", "Categorical"]


K = np.array([0, 1, 1, 0])
DENSITIES = {
    "positive": [
        lambda x: stats.gamma.logpdf(x, 2.0, scale=3) + stats.poisson.logpmf(3 * K, x * K),
        lambda x: stats.expon.logpdf(x) + stats.expon.logpdf(K, scale=1 / x) + stats.pareto.logpdf(2 + K, x),
        lambda x: log(jax.lax.select_n(jnp.arange(4) % 3, *(x**n + 0 * K for n in (1, 2, 3)))) - x,
        lambda x: stats.chi2.logpdf(x, 3) + stats.laplace.logpdf(K, 0.3, 1 / x),
        lambda x: stats.multivariate_normal.logpdf(K, 0 * K, jnp.diag(jnp.stack([1 / x, 1, 2 / x, 3]))) - x,
    ],
    "unit_interval": [
        lambda p: stats.beta.logpdf(p, 2.0, 0.9) + stats.bernoulli.logpmf(K, p),
        lambda p: (
            stats.binom.logpmf(K, 3 * K, p) + stats.nbinom.logpmf(K, 2, p) + stats.geom.logpmf(1 + K, p)
        ),
        lambda p: (
            log(jnp.where(K, p, 1 - p)) + log(p**K * (1 - p) ** (1 - K)) + log(jnp.stack([1 - p, p])[K])
        ),
    ],
    "binary": [
        lambda z: stats.bernoulli.logpmf(z, 0.3) + jnp.where(z, stats.t.logpdf(K, 3), stats.norm.logpdf(K))
    ],
    "angle": [lambda a: stats.vonmises.logpdf(K - a, 2.0)],
}


@pytest.mark.parametrize(("support", "density"), [(s, f) for s, own in DENSITIES.items() for f in own])
def test_the_library_densities(support, density):
    check(lambda x: density(x).sum(), 0, support, (point(support, (), np.random.default_rng(0)),))
