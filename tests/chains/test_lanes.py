"""Batches large enough for the kernels to put a sequence in each lane.

Each sequence's results are held to those that it gets on its own, and to the JAX recursions or dense algebra.
"""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugax.chains import DiscreteChain
from conjugax.chains.discrete import kernels
from conjugax.chains.gaussian.band import Band
from conjugax.chains.gaussian.elimination import Elimination
from conjugax.chains.gaussian.kernels import Kernels
from tests.chains.gaussian_oracles import dense_moments, random_potentials, spoil_padding
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64", "instruction_set")


def one_at_a_time(function):
    return quick_jit(lambda *batch: jax.lax.map(lambda member: function(*member), batch))


@cache
def discrete_batch(states):
    """The potentials and lengths, and their moments by the JAX scan in float64."""
    rng, count, frames = np.random.default_rng(states), 95, 101
    lengths = np.append(rng.integers(30, frames + 1, count - 6), [0, 1, 2, 3, frames, frames]).astype("int32")
    # Three runs of equal transitions. The last forbids a step, and so cannot take the scaled recursion.
    tables = 3 * rng.normal(size=(3, states, states))
    tables[2, 0, 1:2] = -np.inf
    transition = np.repeat(tables, [65, 26, 4], axis=0)
    initial = 20 * rng.normal(size=(count, states))
    evidence = rng.choice([1, 60], (count, 1, 1)) * rng.normal(size=(count, frames, states))
    initial[:5, 1:] = -np.inf
    evidence[:3, 0, 1:] = 1e6  # favours states that cannot be first
    evidence[5, 9, 1:] = evidence[6, 20] = -np.inf
    evidence[7, 0, -1] = evidence[8, lengths[8] - 1, 0] = initial[9, 0] = np.nan
    evidence[10, 12, 0] = np.inf
    evidence[11, 5:25] = 0  # missing frames
    evidence[np.arange(frames) >= lengths[:, None]] = np.nan
    potentials = [x.astype("float32").astype(float) for x in (initial, transition, evidence)]
    scan = quick_jit(jax.vmap(lambda *chain: DiscreteChain(*chain, algorithm="scan").moments()))
    return potentials, lengths, jax.device_get(scan(*potentials, lengths))


@pytest.mark.parametrize(
    ("dtype", "states", "tolerance"),
    [("float32", 1, 2e-5), ("float32", 10, 2e-5), ("float32", 27, 2e-5), ("float64", 7, 1e-9)],
)
def test_discrete_chains_side_by_side(dtype, states, tolerance):
    potentials, lengths, reference = discrete_batch(states)
    batch = *(x.astype(dtype) for x in potentials), lengths

    def queries(*chain):
        return *kernels.moments(*chain), kernels.log_normalizer(*chain)

    together = jax.device_get(quick_jit(jax.vmap(queries))(*batch))
    for found, alone in zip(together, one_at_a_time(queries)(*batch), strict=True):
        assert_allclose(found, alone, tolerance, tolerance)
    invalid = [7, 8, 9, 10]
    assert np.isnan(together[2][invalid]).all()
    for found, expected in zip(together, (*reference, reference.log_normalizer), strict=True):
        found, expected = np.delete(found, invalid, 0), np.delete(expected, invalid, 0)
        assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)
    marginals = together[0]
    assert not marginals[np.arange(marginals.shape[1]) >= lengths[:, None]].any()
    assert not marginals[:5, 0, 1:].any() and not marginals[5, 9, 1:].any()


@pytest.mark.parametrize(
    ("dtype", "dim", "lags", "steps"),
    [
        ("float64", 1, 1, 9),
        ("float32", 2, 1, 300),
        ("float64", 3, 2, 300),
        ("float32", 4, 3, 20),
        ("float64", 5, 1, 20),
        ("float32", 6, 2, 20),
        ("float64", 9, 2, 20),
    ],
)
def test_gaussian_chains_side_by_side(dtype, dim, lags, steps):
    rng, count, tolerance = np.random.default_rng(dim), 43, 1e-5 if dtype == "float32" else 1e-9
    lengths = np.append(rng.integers(steps // 2, steps + 1, count - 3), [0, 1, steps]).astype("int32")
    potentials = [
        spoil_padding(*random_potentials(seed, steps, lags, dim), lengths[seed]) for seed in range(count)
    ]
    bands, linear = (np.stack(parts).astype(dtype) for parts in zip(*potentials, strict=True))
    bands[1, 2, 0] *= -1  # not positive definite
    band = Band(bands[:, :, 0], bands[:, 1:, 1:], linear)
    change, noise = jax.tree.map(lambda x: (0 * x + rng.normal(size=x.shape)).astype(dtype), (band, linear))
    solver = Kernels("native")

    def queries(band, change, noise, length):
        moments, slopes = jax.jvp(lambda band: solver.moments(band, length)[0], (band,), (change,))
        draw, backward = jax.vjp(lambda band: solver.sample(band, noise, length), band)
        others = solver.summary(band, length), solver.messages(band, length)
        return moments, slopes, draw, backward(change.vector), others

    together = jax.device_get(quick_jit(jax.vmap(queries))(band, change, noise, lengths))
    alone = one_at_a_time(queries)(band, change, noise, lengths)
    for found, expected in zip(jax.tree.leaves(together), jax.tree.leaves(alone), strict=True):
        assert_allclose(found, expected, tolerance, tolerance)
        assert np.isfinite(np.delete(found, 1, axis=0)).all()
    moments = together[0]
    assert_array_equal(np.isnan(moments.vector[1]).all(1), np.arange(steps) < lengths[1])
    mean, covariance, *_ = dense_moments(bands[0].astype(float), linear[0].astype(float), lengths[0])
    for found, expected in zip(moments, (covariance[:, 0], covariance[1:, 1:], mean), strict=True):
        assert_allclose(found[0], expected, tolerance, tolerance)


@cache
def shared_couplings(dim):
    """Sequences whose steps share one coupling, their lengths, and their moments by the JAX scan."""
    rng, count, steps = np.random.default_rng(dim), 40, 700
    lengths = rng.integers(steps // 2, steps + 1, count).astype("int32")
    seen = rng.random((count, steps, dim, 1)) > 0.3
    lower = 0.95 * np.linalg.qr(rng.normal(size=(count, 1, 1, dim, dim)))[0]
    band = Band((2 + seen) * np.eye(dim), lower, seen[..., 0] * rng.normal(size=(count, steps, dim)))
    band = jax.tree.map(lambda x: x.astype("float32").astype(float), band)
    return band, lengths, jax.device_get(quick_jit(jax.vmap(Elimination("scan").moments))(band, lengths))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-9)])
@pytest.mark.parametrize("dim", [4, 10])
def test_a_shared_coupling_ends_with_each_sequence(dim, dtype, tolerance):
    """At D = 10 a group's factors are too many to keep, so they are found again or wait in the results."""
    band, lengths, reference = shared_couplings(dim)
    band = jax.tree.map(lambda x: x.astype(dtype), band)
    moments = quick_jit(jax.vmap(Kernels("native").moments))(band, lengths)
    for found, expected in zip(jax.tree.leaves(moments), jax.tree.leaves(reference), strict=True):
        assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)
