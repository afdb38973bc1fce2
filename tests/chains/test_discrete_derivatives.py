"""DiscreteChain under JAX's transformations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from conjugax.chains import DiscreteChain, SemiMarkovChain
from tests.chains.discrete_oracles import (
    NATIVE,
    central_difference,
    enumerate_markov,
    forward_backward,
    needs_kernels,
    score,
)
from tests.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")
T, K, LENGTH = 5, 3, 4


def problem(varying=False):
    """A point with a forbidden start and transition and NaN for padding, and a direction."""
    rng = np.random.default_rng(0)
    shapes = (K,), (T - 1, K, K) if varying else (K, K), (T, K)
    point, direction = ([rng.normal(size=shape) for shape in shapes] for _ in range(2))
    point[0][1:] = point[1][..., 0, 2] = -np.inf
    point[2][LENGTH:] = np.nan
    return point, direction


def exact(point):
    return enumerate_markov(point[0], point[1], point[2][:LENGTH])


def exact_statistics(point):
    chain = exact(point)
    pairs = (
        np.pad(chain.pairs, ((0, T - LENGTH), (0, 0), (0, 0))) if point[1].ndim == 3 else chain.pairs.sum(0)
    )
    return flat([chain.marginals[0], pairs, np.pad(chain.marginals, ((0, T - LENGTH), (0, 0)))])


def flat(arrays):
    return np.concatenate([np.ravel(x) for x in arrays])


@pytest.mark.parametrize(
    ("algorithm", "varying"), [("auto", False), ("pieces", True), ("parallel", False), ("auto", True)]
)
def test_the_log_normaliser_has_the_moments_for_gradient_and_their_covariance_for_hessian(algorithm, varying):
    point, direction = problem(varying)
    gradient = jax.grad(lambda p: DiscreteChain(*p, LENGTH, algorithm=algorithm).log_normalizer())

    @quick_jit
    def derivatives(p):
        statistics = DiscreteChain(*p, LENGTH, algorithm=algorithm).expected_statistics()
        return statistics, *jax.jvp(gradient, (p,), (direction,)), *jax.vjp(gradient, p)[1](direction)

    statistics, first, forward, reverse = derivatives(point)

    slope = central_difference(lambda p: exact(p).log_normalizer, point, direction)
    assert_allclose(flat(first) @ flat(direction), slope, rtol=1e-7)
    assert_allclose(flat(first), exact_statistics(point), atol=1e-12)
    assert_allclose(flat(statistics), exact_statistics(point), atol=1e-12)
    for second in (forward, reverse):
        assert_allclose(flat(second), central_difference(exact_statistics, point, direction), atol=1e-8)


def test_the_third_derivative_is_the_third_cumulant():
    point, direction = problem()

    def along(step):
        moved = (p + step * d for p, d in zip(point, direction, strict=True))
        return DiscreteChain(*moved, LENGTH).log_normalizer()

    chain = exact(point)
    scores = score(*direction[:2], direction[2][:LENGTH], chain.paths)
    cumulant = chain.probs @ (scores - chain.probs @ scores) ** 3
    assert_allclose(quick_jit(jax.grad(jax.grad(jax.grad(along))))(0.0), cumulant, rtol=1e-9)


@needs_kernels
@pytest.mark.parametrize("durations", [(), (np.zeros((K, 2)),)], ids=["Markov", "semi-Markov"])
def test_a_batch_takes_its_second_derivatives_from_the_kernels(durations):
    """Its sequences are whole, empty, of one frame, impossible and spoiled, and they share the transitions."""
    rng = np.random.default_rng(3)
    kind = SemiMarkovChain if durations else DiscreteChain
    transition, evidence, weights = (rng.normal(size=shape) for shape in ((K, K), (5, T, K), (5, T, K)))
    evidence[3, 2] = -np.inf
    evidence[4, 2, 0] = np.nan
    lengths = np.array([T, 0, 1, T, T])

    def loss(transition, evidence, rows):
        def marginals(evidence, length):
            return kind(np.zeros(K), transition, *durations, evidence, length).moments().marginals

        return jnp.sum(jax.vmap(marginals)(evidence, lengths[rows]) * weights[rows])

    sound = slice(4)
    gradient = quick_jit(jax.grad(partial(loss, rows=sound), (0, 1)))
    point = [transition, evidence[sound]]
    assert "markov_curvature" in gradient.lower(*point).as_text()
    slopes = gradient(*point)
    direction = [rng.normal(size=x.shape) for x in point]
    value = quick_jit(lambda point: loss(*point, sound))
    assert_allclose(flat(slopes) @ flat(direction), central_difference(value, point, direction), rtol=1e-7)
    assert not slopes[1][1].any() and not slopes[1][2, 1:].any() and not slopes[1][3].any()
    spoiled = quick_jit(jax.grad(partial(loss, rows=slice(None)), 1))(transition, evidence)
    assert_array_equal(spoiled[sound], slopes[1])
    assert np.isnan(spoiled[4]).all()


def test_entropy_filter_and_log_prob_have_gradients():
    point, direction = problem()
    path = np.append(exact(point).mode, 0)

    def found(p):
        chain = DiscreteChain(*p, LENGTH)
        return (
            chain.entropy()
            + 2 * chain.log_prob(path)
            + 3 * chain.filter().filtered[2, 1]
            + 0 * chain.mode()[0]
        )

    def expected(p):
        filtered = enumerate_markov(p[0], p[1], p[2][:3]).marginals[2, 1]
        return exact(p).entropy + 2 * exact(p).log_probs.max() + 3 * filtered

    gradient = quick_jit(jax.grad(found))(point)
    assert_allclose(
        flat(gradient) @ flat(direction), central_difference(expected, point, direction), rtol=1e-7
    )


def test_an_impossible_sequence_has_zero_gradient():
    point, _ = problem()
    point[2][1] = -np.inf
    assert not flat(quick_jit(jax.grad(lambda p: DiscreteChain(*p, LENGTH).log_normalizer()))(point)).any()


@pytest.mark.parametrize("algorithm", [NATIVE, "scan"])
def test_nested_vmaps_over_different_arguments(algorithm):
    rng = np.random.default_rng(1)
    initial, transitions, evidence = (
        rng.normal(size=K),
        rng.normal(size=(2, K, K)),
        rng.normal(size=(3, T, K)),
    )
    lengths = np.array([5, 2, 3])

    def gradient(transition, evidence, length):
        return jax.grad(
            lambda a: DiscreteChain(initial, a, evidence, length, algorithm=algorithm).log_normalizer()
        )(transition)

    nested = quick_jit(jax.vmap(jax.vmap(gradient, (None, 0, 0)), (0, None, None)))
    found = nested(transitions, evidence, lengths)
    for i, j in np.ndindex(2, 3):
        pairs = forward_backward(initial, transitions[i], evidence[j, : lengths[j]])[3]
        assert_allclose(found[i, j], pairs.sum(0), atol=1e-12)


@needs_kernels
def test_a_batch_is_one_kernel_call_that_copies_no_shared_argument():
    def marginals(transition, evidence):
        return DiscreteChain(jnp.zeros(K), transition, evidence).moments().marginals

    batched = jax.jit(jax.vmap(jax.vmap(marginals, (None, 0)), (None, 0)))
    program = batched.lower(jnp.zeros((K, K)), jnp.zeros((2, 7, T, K))).as_text()
    (call,) = (line for line in program.splitlines() if "custom_call" in line)
    assert "tensor<1x1x3x3xf64>, tensor<2x7x5x3xf64>" in call
    assert "while" not in program


@needs_kernels
def test_results_do_not_depend_on_the_batch_or_the_padding():
    rng = np.random.default_rng(2)
    transition, evidence, key = rng.normal(size=(20, 20)), rng.normal(size=(3, 2000, 20)), jax.random.key(0)

    def results(evidence, length):
        chain = DiscreteChain(np.zeros(20), transition, evidence, length)
        return chain.moments().marginals, chain.mode(), chain.sample(key)

    together = quick_jit(jax.vmap(results))(evidence, np.array([2000, 150, 900]))
    for batched, alone in zip(together, quick_jit(results)(evidence[1, :150], 150), strict=True):
        assert_array_equal(batched[1, :150], alone)
