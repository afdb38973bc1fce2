"""Derivatives of Gaussian chains against finite differences of dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from conjugax.chains import BandedGaussianChain, GaussianChain
from tests.chains.gaussian_oracles import (
    NATIVE,
    assert_all_close,
    dense_moments,
    dense_sample,
    needs_kernels,
    random_potentials,
    spoil_padding,
)

pytestmark = pytest.mark.usefixtures("x64")
KEY = jax.random.key(0)


def random_like(seed, arrays):
    rng = np.random.default_rng(seed)
    return tuple(rng.normal(size=np.shape(x)) for x in arrays)


def inner(xs, ys):
    return sum(jnp.sum(x * y) for x, y in zip(xs, ys, strict=True))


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


@pytest.mark.parametrize(
    ("algorithm", "steps", "lags", "dim", "length"),
    [
        pytest.param("native", 1, 1, 2, 1, marks=needs_kernels),
        pytest.param("native", 7, 3, 3, 6, marks=needs_kernels),
        pytest.param("native", 3, 1, 19, 3, marks=needs_kernels),
        pytest.param("native", 270, 2, 2, 265, marks=needs_kernels),
        ("scan", 5, 2, 2, 4),
        ("parallel", 3, 1, 2, 3),
    ],
)
def test_first_derivatives_in_both_modes(algorithm, steps, lags, dim, length):
    point = random_potentials(0, steps, lags, dim)
    direction = random_like(1, point)
    expected = difference(dense_queries(length), direction, 1e-5)(*point)
    weights, function = random_like(2, expected), queries(length, algorithm)

    @jax.jit
    def both_modes(point, direction):
        return jax.jvp(function, point, direction)[1], jax.vjp(function, *point)[1](weights)

    tangent, cotangent = both_modes(spoil_padding(*point, length), spoil_padding(*direction, length))
    assert_all_close(tangent, expected, 1e-6)
    np.testing.assert_allclose(inner(cotangent, direction), inner(weights, expected), rtol=1e-7)


@needs_kernels
def test_second_derivatives_through_moments_and_samples():
    point = random_potentials(3, 4, 2, 2)
    first, second = random_like(4, point), random_like(5, point)
    expected = difference(difference(dense_queries(3), first, 3e-4), second, 3e-4)(*point)
    weights = random_like(6, expected)
    gradient = jax.grad(lambda point: inner(queries(3, "native")(*point), weights))

    forward_over_reverse = jax.jit(lambda point: jax.jvp(gradient, (point,), (first,))[1])(point)
    reverse_over_reverse = jax.jit(jax.grad(lambda point: inner(gradient(point), first)))(point)
    np.testing.assert_allclose(inner(forward_over_reverse, second), inner(weights, expected), rtol=1e-6)
    assert_all_close(reverse_over_reverse, forward_over_reverse)


@needs_kernels
def test_the_hessian_of_the_log_normalizer_needs_no_loop():
    bands, linear = random_potentials(7, 4, 1, 2)
    hessian = jax.jit(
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

    gradient = jax.jit(jax.grad(lambda p: jax.vmap(loss, (None, 0, 0))(*p, lengths).sum()))((bands, linear))
    direction = random_like(10, gradient)
    assert_all_close(
        [inner(gradient, direction)], difference(dense_loss, direction, 1e-5)(bands, linear), 1e-7
    )


@needs_kernels
def test_derivatives_of_a_chain_too_long_to_keep_its_factors():
    point = random_potentials(0, 16_001, 1, 9)
    direction, function = random_like(1, point), jax.jit(queries(None, "native"))
    expected = difference(function, direction, 1e-5)(*point)
    weights = random_like(2, expected)
    cotangent = jax.jit(lambda point, weights: jax.vjp(function, *point)[1](weights))(point, weights)
    np.testing.assert_allclose(inner(cotangent, direction), inner(weights, expected), rtol=1e-6)


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
@pytest.mark.parametrize("family", [GaussianChain, BandedGaussianChain])
def test_expected_statistics_are_the_gradient_of_the_log_normalizer(algorithm, family):
    bands, linear = spoil_padding(*random_potentials(11, 5, 2, 2), 4)
    natural = (bands[:, 0], bands[1:, 1] / 4, linear) if family is GaussianChain else (bands, linear)
    chain = family(*natural, 4, algorithm=algorithm)
    gradient = jax.grad(lambda natural: family(*natural, 4, algorithm=algorithm).log_normalizer())
    assert_all_close(chain.expected_statistics(), jax.jit(gradient)(chain.natural))


@needs_kernels
def test_the_filter_is_differentiable():
    point = random_potentials(12, 4, 1, 2)
    direction = random_like(13, point)
    mean = jax.jit(lambda *point: [BandedGaussianChain(*point, algorithm="native").filter().mean])
    gradient = jax.jit(jax.grad(lambda point: mean(*point)[0].sum()))(point)
    np.testing.assert_allclose(inner(gradient, direction), difference(mean, direction, 1e-5)(*point)[0].sum())


@needs_kernels
@pytest.mark.parametrize("steps", [1, 270])
def test_a_lower_block_shared_by_all_steps(steps):
    bands, linear = random_potentials(14, steps, 1, 2)
    diagonal, lower = bands[:, 0] + np.eye(2), np.array([[0.1, 0.3], [-0.2, 0.4]])

    def loss(lower):
        chain = GaussianChain(diagonal, lower, linear, algorithm="native")
        values = *chain.moments(), chain.sample(KEY), chain.log_prob(linear), chain.filter().mean
        return sum(jnp.sum(jnp.sin(x)) for x in values[:-1]), (values, chain.expected_statistics()[1])

    run = jax.jit(jax.grad(loss, has_aux=True))
    gradient, (values, statistic) = run(lower)
    gradients, (expected, statistics) = run(np.tile(lower, (steps - 1, 1, 1)))
    assert_all_close([gradient, statistic, *values], [gradients.sum(0), statistics.sum(0), *expected])
