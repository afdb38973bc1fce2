"""Derivatives of Gaussian chains against finite differences of dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conjugax.chains import BandedGaussianChain, GaussianChain
from conjugax.errors import ModelError
from tests.chains.gaussian_oracles import (
    NATIVE,
    assert_all_close,
    dense_moments,
    dense_sample,
    needs_kernels,
    random_potentials,
    spoil_padding,
)
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)


def random_like(seed, arrays):
    rng = np.random.default_rng(seed)
    return tuple(rng.normal(size=np.shape(x)) for x in arrays)


def inner(xs, ys):
    return sum((x * y).sum() for x, y in zip(xs, ys, strict=True))


def queries(length, algorithm):
    def run(bands, linear):
        chain = BandedGaussianChain(bands, linear, length, algorithm=algorithm)
        return *chain.moments(), chain.sample(KEY)

    return run


def dense_queries(length):
    def run(bands, linear):
        noise = np.asarray(jax.random.normal(KEY, linear.shape))
        return *dense_moments(bands, linear, length), dense_sample(bands, linear, noise, length)

    return run


def difference(function, direction, step):
    """The central difference of fourth order, as a function of the point."""

    def derivative(*point):
        values = [
            function(*(x + k * step * d for x, d in zip(point, direction, strict=True)))
            for k in (-2, -1, 1, 2)
        ]
        return [(a - 8 * b + 8 * c - d) / (12 * step) for a, b, c, d in zip(*values, strict=True)]

    return derivative


def check_both_modes(function, dense, point, direction, spoil=lambda arrays: arrays):
    """Holds the tangent and the cotangent of `function` to differences of `dense`, and returns its value."""
    expected = difference(dense, direction, 1e-5)(*point)
    weights = random_like(2, expected)

    @quick_jit
    def both_modes(point, direction):
        value, linear = jax.linearize(function, *point)
        return value, linear(*direction), jax.linear_transpose(linear, *point)(weights)

    value, tangent, cotangent = jax.device_get(both_modes(spoil(point), spoil(direction)))
    assert_all_close(tangent, expected, 1e-6)
    np.testing.assert_allclose(inner(cotangent, direction), inner(weights, expected), rtol=1e-7)
    return value


@pytest.mark.parametrize(
    ("algorithm", "steps", "lags", "dim", "length"),
    [
        pytest.param("native", 1, 1, 2, 1, marks=needs_kernels),
        pytest.param("native", 7, 3, 3, 6, marks=needs_kernels),
        pytest.param("native", 3, 1, 19, 3, marks=needs_kernels),
        pytest.param("native", 270, 2, 2, 265, marks=needs_kernels),
        ("scan", 5, 2, 2, 4),
        ("parallel", 3, 1, 2, 3),
        ("pieces", 5, 1, 2, 4),
    ],
)
def test_first_derivatives_in_both_modes(algorithm, steps, lags, dim, length):
    point = random_potentials(0, steps, lags, dim)
    direction = random_like(1, point)
    check_both_modes(
        queries(length, algorithm),
        dense_queries(length),
        point,
        direction,
        lambda x: spoil_padding(*x, length),
    )


def test_auto_differentiates_the_scan_where_there_are_no_kernels(monkeypatch):
    monkeypatch.setenv("CONJUGAX_NATIVE", "0")
    point = random_potentials(0, 3, 1, 1)  # a shape that no other test compiles for the kernels
    check_both_modes(queries(2, "auto"), dense_queries(2), point, random_like(1, point))
    with pytest.raises(ModelError, match="needs the C"):
        queries(2, "native")(*point)


@needs_kernels
def test_second_derivatives_through_moments_and_samples():
    point = random_potentials(3, 4, 2, 2)
    first, second = random_like(4, point), random_like(5, point)
    expected = difference(difference(dense_queries(3), first, 3e-4), second, 3e-4)(*point)
    weights = random_like(6, expected)
    gradient = jax.grad(lambda point: inner(queries(3, "native")(*point), weights))

    forward_over_reverse = quick_jit(lambda point: jax.jvp(gradient, (point,), (first,))[1])(point)
    reverse_over_reverse = quick_jit(jax.grad(lambda point: inner(gradient(point), first)))(point)
    np.testing.assert_allclose(inner(forward_over_reverse, second), inner(weights, expected), rtol=1e-6)
    assert_all_close(reverse_over_reverse, forward_over_reverse)


@needs_kernels
def test_the_hessian_of_the_log_normalizer_needs_no_loop():
    bands, linear = random_potentials(7, 4, 1, 2)
    hessian = quick_jit(
        jax.hessian(lambda h: BandedGaussianChain(bands, h, algorithm="native").log_normalizer())
    )
    assert "while" not in hessian.lower(linear).as_text()
    blocks, covariance = np.asarray(hessian(linear)), dense_moments(bands, linear)[1]
    assert_all_close([blocks[2, :, 2], blocks[2, :, 1]], covariance[2])


@needs_kernels
def test_gradients_of_a_batch_with_a_shared_precision():
    bands, _ = random_potentials(8, 4, 1, 2)
    linear, lengths = np.random.default_rng(9).normal(size=(3, 4, 2)), np.array([4, 0, 2])

    def loss(bands, linear, length):
        return sum(jnp.sum(jnp.sin(x)) for x in queries(length, "auto")(bands, linear))

    def dense_loss(bands, linear):
        results = [dense_queries(length)(bands, h) for h, length in zip(linear, lengths, strict=True)]
        return [sum(np.sum(np.sin(x)) for result in results for x in result)]

    gradient = quick_jit(jax.grad(lambda p: jax.vmap(loss, (None, 0, 0))(*p, lengths).sum()))((bands, linear))
    direction = random_like(10, gradient)
    assert_all_close(
        [inner(gradient, direction)], difference(dense_loss, direction, 1e-5)(bands, linear), 1e-7
    )


@needs_kernels
def test_derivatives_of_a_chain_too_long_to_keep_its_factors():
    point = random_potentials(0, 16_001, 1, 9)
    direction, function = random_like(1, point), queries(None, "native")
    compiled = quick_jit(function)
    expected = difference(lambda *point: jax.device_get(compiled(*point)), direction, 1e-5)(*point)
    weights = random_like(2, expected)
    cotangent = quick_jit(lambda point, weights: jax.vjp(function, *point)[1](weights))(point, weights)
    np.testing.assert_allclose(inner(cotangent, direction), inner(weights, expected), rtol=1e-6)


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
@pytest.mark.parametrize("family", [GaussianChain, BandedGaussianChain])
def test_expected_statistics_are_the_gradient_of_the_log_normalizer(algorithm, family):
    bands, linear = spoil_padding(*random_potentials(11, 5, 2, 2), 4)
    natural = (bands[:, 0], bands[1:, 1] / 4, linear) if family is GaussianChain else (bands, linear)
    chain = family(*natural, 4, algorithm=algorithm)
    gradient = jax.grad(lambda natural: family(*natural, 4, algorithm=algorithm).log_normalizer())
    assert_all_close(*quick_jit(lambda chain: (chain.expected_statistics(), gradient(chain.natural)))(chain))


@needs_kernels
def test_the_filter_is_differentiable():
    point = random_potentials(12, 4, 1, 2)
    direction = random_like(13, point)

    def dense_total(bands, linear):
        return [sum(dense_moments(bands, linear, t + 1)[0][t].sum() for t in range(4))]

    gradient = quick_jit(jax.grad(lambda p: BandedGaussianChain(*p, algorithm="native").filter().mean.sum()))(
        point
    )
    assert_all_close([inner(gradient, direction)], difference(dense_total, direction, 1e-5)(*point), 1e-7)


@needs_kernels
@pytest.mark.parametrize(("steps", "length"), [(1, 1), (270, 268)])
def test_a_lower_block_shared_by_all_steps(steps, length):
    bands, linear = random_potentials(14, steps, 1, 2)
    point = bands[:, 0] + np.eye(2), np.array([[0.1, 0.3], [-0.2, 0.4]]), linear
    direction = random_like(15, point)

    def dense(diagonal, lower, linear):
        bands = np.stack([diagonal, np.broadcast_to(lower, diagonal.shape)], axis=1)
        mean, covariance, *rest = dense_queries(length)(bands, linear)
        statistic = -covariance[1:, 1].sum(0) - mean[1:].T @ mean[:-1]
        return mean, covariance[:, 0], covariance[1:, 1], *rest, statistic

    def function(*point):
        chain = GaussianChain(*point, length, algorithm="native")
        return *chain.moments(), chain.sample(KEY), chain.expected_statistics()[1]

    assert_all_close(check_both_modes(function, dense, point, direction), dense(*point))
