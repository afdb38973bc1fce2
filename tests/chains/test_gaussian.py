"""Gaussian chains against dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from conjugax.chains import BandedGaussianChain, GaussianChain
from conjugax.errors import DataError, ModelError
from tests.chains.gaussian_oracles import (
    NATIVE,
    assert_all_close,
    dense_moments,
    dense_precision,
    dense_sample,
    needs_kernels,
    random_potentials,
    spoil_padding,
    stiff_random_walk,
)
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)


@quick_jit
def queries(chain):
    return chain.moments(), chain.sample(KEY), jax.random.normal(KEY, chain.linear.shape, chain.linear.dtype)


def check_against_dense(bands, linear, length, algorithm, tolerance=1e-9):
    chain = BandedGaussianChain(*spoil_padding(bands, linear, length), length, algorithm=algorithm)
    moments, path, noise = queries(chain)
    assert {x.dtype for x in (*moments, path)} == {linear.dtype}
    bands, linear = bands.astype(float), linear.astype(float)
    assert_all_close(moments, dense_moments(bands, linear, length), tolerance)
    assert_all_close([path], [dense_sample(bands, linear, noise, length)], tolerance)


@pytest.mark.parametrize("algorithm", [NATIVE, "scan", "pieces", "parallel"])
@pytest.mark.parametrize(("steps", "lags"), [(1, 1), (5, 1), (8, 3)])
def test_moments_and_samples_at_every_length(algorithm, steps, lags):
    for length in range(steps + 1):
        check_against_dense(*random_potentials(length, steps, lags, 2), length, algorithm)


@needs_kernels
@pytest.mark.parametrize("lags", [1, 3])
def test_elimination_from_both_ends(lags):
    for length in (256 + lags - 1, 256 + lags, 269, 270):
        check_against_dense(*random_potentials(length, 270, lags, 2), length, "native")


@needs_kernels
def test_a_chain_too_long_to_keep_its_factors():
    """In float64 they wait in the results, and in float32 they are found again."""
    single = [x.astype("float32") for x in random_potentials(0, 20_001, 2, 5)]
    double = [x.astype(float) for x in single]
    native, scan = (queries(BandedGaussianChain(*double, 19_998, algorithm=a)) for a in ("native", "scan"))
    assert_all_close(jax.tree.leaves(native), jax.tree.leaves(scan))
    assert_all_close(queries(BandedGaussianChain(*single, 19_998, algorithm="native"))[0], scan[0], 1e-6)


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
def test_the_one_lag_chain_answers_every_query(algorithm):
    bands, linear = random_potentials(1, 6, 1, 3)
    bands[:, 0] += np.tri(3) - np.tri(3).T  # Only the symmetric part counts.
    x = np.random.default_rng(2).normal(size=(6, 3))
    x[4:] = np.nan
    spoiled, spoiled_linear = spoil_padding(bands, linear, 4)
    chain = GaussianChain(spoiled[:, 0], spoiled[1:, 1], spoiled_linear, 4, algorithm=algorithm)

    mean, covariance, log_normalizer, entropy = dense_moments(bands, linear, 4)
    density = multivariate_normal(mean[:4].ravel(), np.linalg.inv(dense_precision(bands[:4])))
    moments, *rest = quick_jit(
        lambda c: (c.moments(), c.log_normalizer(), c.entropy(), c.mode(), c.log_prob(x))
    )(chain)
    assert_all_close(moments, (mean, covariance[:, 0], covariance[1:, 1], log_normalizer, entropy))
    assert_all_close(rest, [log_normalizer, entropy, mean, density.logpdf(x[:4].ravel())])


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
def test_the_banded_filter_is_the_chain_cut_short(algorithm):
    bands, linear = random_potentials(3, 7, 3, 2)
    chain = BandedGaussianChain(*spoil_padding(bands, linear, 6), 6, algorithm=algorithm)
    filtered = jax.device_get(quick_jit(BandedGaussianChain.filter)(chain))
    for t in range(6):
        covariance = np.linalg.inv(dense_precision(bands[: t + 1]))
        mean, covariance = (covariance @ linear[: t + 1].ravel())[-6:], covariance[-6:, -6:]
        expected = np.linalg.inv(covariance), np.linalg.solve(covariance, mean), mean, covariance
        assert_all_close([x[t] for x in filtered], [np.pad(x, (6 - len(mean), 0)) for x in expected])
    assert not any(np.any(x[6]) for x in filtered)


@needs_kernels
def test_nested_batches_are_one_kernel_call():
    bands = np.stack([random_potentials(seed, 5, 2, 3)[0] for seed in range(2)])
    linear, lengths = np.random.default_rng(0).normal(size=(3, 5, 3)), np.array([5, 0, 3])

    def moments(bands, linear, length):
        return BandedGaussianChain(bands, linear, length, algorithm="native").moments()

    batched = quick_jit(jax.vmap(jax.vmap(moments, (None, 0, 0)), (0, None, None)))
    text = batched.lower(bands, linear, lengths).as_text()
    assert text.count("custom_call") == 1 and "while" not in text
    results = jax.device_get(batched(bands, linear, lengths))
    for i, j in np.ndindex(2, 3):
        assert_all_close([x[i, j] for x in results], dense_moments(bands[i], linear[j], lengths[j]))


@pytest.mark.parametrize("algorithm", [NATIVE, "scan", "pieces", "parallel"])
@pytest.mark.parametrize("fault", ["negative", "two negative", "singular", "nan", "infinite"])
def test_a_precision_that_is_not_positive_definite_gives_nan(algorithm, fault):
    bands, linear = random_potentials(4, 5, 1, 2)
    if fault == "singular":  # A random walk that nothing pins down. Rounding leaves its last pivot near zero.
        step = np.array([[0.7, 0.1], [0.1, 0.3]])
        bands[:, 0], bands[:, 1] = np.array([1, 2, 2, 2, 1])[:, None, None] * step, -step
    else:
        diagonals = {
            "negative": [1, -1],
            "two negative": [-1, -1],
            "nan": [np.nan, 1],
            "infinite": [np.inf, 1],
        }
        bands[2, 0] = 50 * np.diag(diagonals[fault])
    moments, path, _ = queries(BandedGaussianChain(bands, linear, algorithm=algorithm))
    for result in (moments.log_normalizer, moments.entropy, moments.mean, moments.covariance[1:], path):
        assert np.isnan(result).all()


@needs_kernels
@pytest.mark.parametrize("step", [0, 134, 269])
def test_a_fault_at_either_end_reaches_the_other(step):
    bands, linear = random_potentials(0, 270, 1, 2)
    bands[step, 0] *= -1
    moments, _, _ = queries(BandedGaussianChain(bands, linear, algorithm="native"))
    assert np.isnan(moments.log_normalizer) and np.isnan(moments.mean).all()


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_units_do_not_matter(algorithm, scale):
    bands, linear = random_potentials(5, 5, 1, 2)
    mean, covariance, _, entropy = dense_moments(bands, linear)
    scaled, _, _ = queries(BandedGaussianChain(bands / scale**2, linear / scale, algorithm=algorithm))
    rescaled = scaled.mean / scale, scaled.covariance / scale**2, scaled.entropy - 10 * np.log(scale)
    assert_all_close(rescaled, (mean, covariance, entropy))


@needs_kernels
def test_a_stiff_random_walk_in_float32():
    bands, linear = stiff_random_walk(600)
    mean, covariance, log_normalizer, entropy = dense_moments(bands.astype(float), linear.astype(float))
    with jax.enable_x64(False):
        moments = BandedGaussianChain(bands, linear, algorithm="native").moments()
    assert moments.mean.dtype == jnp.float32
    for got, wanted in zip(moments, (mean, covariance, log_normalizer, entropy), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_the_float32_scan_refuses_a_stiff_random_walk():
    chain = BandedGaussianChain(*stiff_random_walk(100), algorithm="scan")
    assert np.isnan(quick_jit(BandedGaussianChain.log_normalizer)(chain))


def test_a_large_mean_costs_the_entropy_nothing():
    bands, linear = random_potentials(6, 5, 1, 2)
    far = BandedGaussianChain(bands.astype("float32"), (1e6 * linear).astype("float32"))
    np.testing.assert_allclose(far.moments().entropy, dense_moments(bands, linear)[3], rtol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "options", "error", "message"),
    [
        ([(4, 2, 2), (4, 2, 2), (4, 2)], {}, DataError, r"`lower` has shape \(4, 2, 2\).*\(3, 2, 2\)"),
        ([(2, 2), (3, 2, 2), (4, 2)], {}, DataError, "`diagonal` has shape"),
        ([(5, 4, 2, 2), (5, 3, 2, 2), (5, 4, 2)], {}, DataError, "jax.vmap"),
        ([(4, 2, 2), (3, 2, 2), (4, 2)], {"length": 5}, DataError, "`length` is 5"),
        ([(4, 2, 2), (3, 2, 2), (4, 2)], {"algorithm": "kalman"}, ModelError, "Choose from auto"),
        ([(4, 1, 2, 2), (4, 2)], {}, DataError, "`bands` has shape"),
    ],
)
def test_bad_arguments_are_named(shapes, options, error, message):
    with pytest.raises(error, match=message):
        (GaussianChain if len(shapes) == 3 else BandedGaussianChain)(*map(np.ones, shapes), **options)
