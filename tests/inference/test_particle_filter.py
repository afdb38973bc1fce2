import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from conjugax.inference.particle_filter import particle_filter, systematic_resample


def test_each_particle_has_children_in_proportion_to_its_weight():
    weights = np.random.default_rng(0).dirichlet(np.full(20, 0.3), 5).T
    parents = np.asarray(jax.jit(systematic_resample)(np.log(weights), jax.random.key(0)))
    children = np.stack([np.bincount(column, minlength=20) for column in parents.T], 1)
    assert np.all(np.abs(children - 20 * weights) < 1)


def test_a_random_walk_in_noise_gets_its_exact_likelihood_and_last_mean():
    frames, lengths = np.random.default_rng(0).normal(size=(2, 8)).cumsum(1), np.array([8, 3])

    def step(x, time, frame, key):
        x += jax.random.normal(key, x.shape)
        return x, jax.scipy.stats.norm.logpdf(frame, x[..., 0]), None

    start = jnp.zeros((4000, 2, 1))
    run = jax.jit(particle_filter, static_argnums=0)(step, start, frames, lengths, jax.random.key(0))
    for row, length in enumerate(lengths):
        walk, seen = 1.0 + np.minimum.outer(np.arange(length), np.arange(length)), frames[row, :length]
        covariance = walk + np.eye(length)
        estimate = np.log(np.exp(run.log_weights[:, row, :length]).mean(0)).sum()
        assert estimate == pytest.approx(stats.multivariate_normal.logpdf(seen, cov=covariance), abs=0.15)
        mean = walk[-1] @ np.linalg.solve(covariance, seen)
        assert np.mean(np.asarray(run.particles)[:, row]) == pytest.approx(mean, abs=0.06)
