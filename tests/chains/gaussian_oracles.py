"""Random Gaussian chains, and their answers by dense algebra."""

import numpy as np
import pytest

from conjugax.chains import native

needs_kernels = pytest.mark.skipif(native.instruction_set("gaussian") is None, reason="no C++ kernels")
NATIVE = pytest.param("native", marks=needs_kernels)


def random_potentials(seed, steps, lags, dim):
    """(bands, linear), with J = RR' + I/10 for a random block-banded R."""
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(steps, lags + 1, dim, dim)) / np.sqrt(dim)
    bands = np.zeros_like(root)
    for lag in range(min(lags + 1, steps)):
        later, earlier = root[lag:, lag:], root[: steps - lag, : lags + 1 - lag]
        bands[lag:, lag] = np.einsum("tkij,tklj->til", later, earlier)
    bands[:, 0] += np.eye(dim) / 10
    return bands, rng.normal(size=(steps, dim))


def stiff_random_walk(steps):
    """Steps of variance 2⁻²⁷ ≈ 7e-9, seen with a precision that averages 1 a step.

    The evidence comes every 32nd step, since float32 cannot add less than 32 to J's diagonal of 2²⁸.
    """
    evidence = np.where(np.arange(steps) % 32 == 0, 32.0, 0)
    bands = 2.0**27 * np.tile([2.0, -1], (steps, 1))
    bands[[0, -1], 0] /= 2
    bands[:, 0] += evidence
    linear = evidence * np.random.default_rng(0).normal(3, size=steps)
    return bands[..., None, None].astype("float32"), linear[:, None].astype("float32")


def spoil_padding(bands, linear, length):
    """Puts NaN in every entry that a chain must ignore."""
    bands, linear = bands.copy(), linear.copy()
    bands[length:], linear[length:] = np.nan, np.nan
    bands[np.triu_indices(len(bands), 1, bands.shape[1])] = np.nan
    return bands, linear


def dense_precision(bands):
    steps, width, dim, _ = bands.shape
    precision = np.zeros((steps, dim, steps, dim))
    for t in range(steps):
        precision[t, :, t] = (bands[t, 0] + bands[t, 0].T) / 2
        for lag in range(1, min(width, t + 1)):
            precision[t, :, t - lag], precision[t - lag, :, t] = bands[t, lag], bands[t, lag].T
    return precision.reshape(steps * dim, steps * dim)


def dense_moments(bands, linear, length=None):
    """(mean, covariance band, log normaliser, entropy), padded with zeros."""
    length, (_, width, dim, _) = len(linear) if length is None else length, bands.shape
    precision, h = dense_precision(bands[:length]), linear[:length].ravel()
    inverse = np.linalg.inv(precision)
    mean, covariance = np.zeros(linear.shape), np.zeros(bands.shape)
    mean[:length] = (inverse @ h).reshape(length, dim)
    for t in range(length):
        for lag in range(min(width, t + 1)):
            covariance[t, lag] = inverse.reshape(length, dim, length, dim)[t, :, t - lag]
    log_volume = np.linalg.slogdet(2 * np.pi * inverse)[1] / 2
    return mean, covariance, log_volume + h @ inverse @ h / 2, log_volume + h.size / 2


def dense_sample(bands, linear, noise, length=None):
    """The mean plus R⁻ᵀ noise, for the Cholesky factor R of J, padded with zeros."""
    length = len(linear) if length is None else length
    precision, path = dense_precision(bands[:length]), np.zeros(linear.shape)
    deviation = np.linalg.solve(np.linalg.cholesky(precision).T, np.ravel(noise[:length]))
    path[:length].flat = np.linalg.solve(precision, linear[:length].ravel()) + deviation
    return path


def assert_all_close(actual, expected, tolerance=1e-9):
    for got, wanted in zip(actual, expected, strict=True):
        assert np.shape(got) == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)
