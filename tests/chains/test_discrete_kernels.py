"""Each build of the C++ kernels, at sizes that reach every code path, on mild and extreme potentials."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, rel_entr

from conjugax.chains import DiscreteChain
from conjugax.chains.discrete import kernels
from conjugax.chains.semi_markov import kernels as visits
from conjugax.chains.semi_markov import scan
from tests.chains.discrete_oracles import central_difference, forward_backward, score
from tests.compiling import quick_jit

# (spread of the evidence in nats, spread of the transitions, share of transitions forbidden)
# The first two take the scaled recursion, the second near its limit.
REGIMES = [(1, 1, 0), (60, 3.2, 0), (200, 30, 0), (300, 600, 0), (3, 1, 0.8), (300, 1, 0.8)]
DRAWS = 100


@cache
def case(states, varying, regime):
    evidence_spread, spread, forbidden = regime
    rng, frames = np.random.default_rng(states), 140 if states < 100 else 12
    transition = spread * rng.normal(size=(frames - 1, states, states) if varying else (states, states))
    transition[(rng.random(transition.shape) < forbidden) & ~np.eye(states, dtype=bool)] = -np.inf
    arrays = spread * rng.normal(size=states), transition, evidence_spread * rng.normal(size=(frames, states))
    arrays = [x.astype("float32").astype(float) for x in arrays]
    return arrays, forward_backward(*arrays)


@pytest.mark.usefixtures("instruction_set", "x64")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("float64", 1e-8)])
@pytest.mark.parametrize(
    ("states", "varying"),
    [(2, False), (7, True), (16, False), (19, True), (30, False), (37, False), (150, False)],
)
def test_kernels_agree_with_log_space(dtype, tolerance, states, varying):
    # Compiled here, since a compiled call stays with the instruction set that it was traced under.
    @quick_jit
    def queries(arguments, uniforms):
        draws = jax.vmap(partial(kernels.sample, *arguments))(uniforms)
        return kernels.moments(*arguments), kernels.filter(*arguments), kernels.mode(*arguments), draws

    for regime in REGIMES:
        arrays, (total, filtered, marginals, pairs, best) = case(states, varying, regime)
        arguments = *(x.astype(dtype) for x in arrays), np.int32(len(marginals))
        uniforms = np.random.default_rng(0).random((DRAWS, len(marginals)), dtype)
        moments, forward, mode, draws = jax.device_get(queries(arguments, uniforms))
        assert moments.marginals.dtype == dtype
        assert_allclose([moments.log_normalizer, forward.log_normalizer], total, rtol=tolerance / 100)
        assert_allclose(moments.marginals, marginals, atol=tolerance)
        assert_allclose(moments.transitions, pairs if varying else pairs.sum(0), tolerance, tolerance)
        assert_allclose(forward.filtered, filtered, atol=tolerance)
        assert_allclose(score(*arrays, mode), best, atol=tolerance)
        assert_drawn(draws, pairs)


@cache
def slope(states, varying, regime):
    """A direction that is NaN wherever the potential is −inf, and how the marginals and counts change along it."""
    arrays, _ = case(states, varying, regime)
    rng = np.random.default_rng(1)
    direction = [rng.normal(size=x.shape).astype("float32").astype(float) for x in arrays]

    def moments(point):
        _, _, marginals, pairs, _ = forward_backward(*point)
        return np.append(marginals, pairs if varying else pairs.sum(0))

    # Richardson's extrapolation, since a short step would be lost in the rounding of log weights near 1e5.
    fine, coarse = (central_difference(moments, arrays, direction, step) for step in (0.005, 0.01))
    change = (4 * fine - coarse) / 3
    return [np.where(x == -np.inf, np.nan, d) for x, d in zip(arrays, direction, strict=True)], change


@pytest.mark.usefixtures("instruction_set", "x64")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("float64", 1e-5)])
@pytest.mark.parametrize(("states", "varying"), [(2, False), (7, True), (19, True), (30, False)])
def test_the_curvature_is_the_slope_of_the_moments(dtype, tolerance, states, varying):
    curvature = quick_jit(lambda *arguments: kernels.curvature(*arguments))
    for regime in REGIMES:
        arrays, _ = case(states, varying, regime)
        direction, change = slope(states, varying, regime)
        potentials, direction = ([x.astype(dtype) for x in parts] for parts in (arrays, direction))
        found = curvature(potentials, np.int32(len(arrays[2])), direction)
        assert_allclose(np.append(*found), change, tolerance, tolerance)


@pytest.mark.usefixtures("instruction_set")
def test_a_chain_that_mixes_at_its_edges():
    """Short, begun in one state against huge evidence, with no path, and with NaN at each kind of frame."""
    rng = np.random.default_rng(0)
    initial, transition = np.float32([0, -np.inf, -900]), np.where(np.eye(3), 0, -30).astype("float32")
    evidence = (40 * rng.normal(size=(9, 3))).astype("float32")
    evidence[0, 1:] = 1e6, 901 + evidence[0, 0]
    moments = quick_jit(lambda *x: kernels.moments(initial, transition, *x))
    for length in (1, 2, 3, 4, 9):
        total, _, marginals, pairs, _ = forward_backward(initial.astype(float), transition, evidence[:length])
        found = moments(evidence, np.int32(length))
        assert_allclose(found.marginals[:length], marginals, atol=1e-5)
        assert_allclose(found.transitions, pairs.sum(0), atol=1e-5)
        assert_allclose(found.log_normalizer, total, rtol=1e-6)
    for frame in (0, 3, 4, 8):
        for cells, value in ((slice(None), -np.inf), (1, np.nan), (0, np.inf)):
            spoiled = evidence.copy()
            spoiled[frame, cells] = value
            found = moments(spoiled, np.int32(9))
            assert_array_equal(found.log_normalizer, -np.inf if value < 0 else np.nan)
            assert_array_equal(found.marginals, 0 if value < 0 else np.nan)


def assert_drawn(draws, pairs):
    """The steps of the paths follow `pairs`, their exact probabilities as [t, from, to]."""
    steps = np.arange(len(pairs)), draws[:, :-1], draws[:, 1:]
    shares = np.zeros_like(pairs)
    np.add.at(shares, steps, 1 / DRAWS)
    # None comes up too often or too seldom, by Chernoff's bound.
    shares, chances = np.minimum([shares, pairs], 1 - 1e-9)
    divergence = rel_entr(shares, chances) + rel_entr(1 - shares, 1 - chances)
    assert DRAWS * divergence.max() < np.log(1e5 * pairs.size)
    # And together they are as surprising as they should be. The floor is for events too rare to have come up.
    surprise = -np.log(pairs[steps]).sum(1)
    assert abs(surprise.mean() - entr(pairs).sum()) < 4 * surprise.std() / np.sqrt(DRAWS) + 30 / DRAWS


@pytest.mark.usefixtures("x64")
def test_agrees_with_hmmlearn():
    rng = np.random.default_rng(0)
    model = CategoricalHMM(12, random_state=0)
    model.startprob_ = rng.dirichlet(np.ones(12))
    model.transmat_ = 0.8 * np.eye(12) + 0.2 * rng.dirichlet(np.ones(12), 12)
    model.emissionprob_ = rng.dirichlet(np.ones(8), 12)
    symbols = rng.integers(8, size=(5000, 1))
    chain = DiscreteChain(
        *map(np.log, (model.startprob_, model.transmat_, model.emissionprob_.T[symbols[:, 0]]))
    )
    total, marginals = model.score_samples(symbols)
    assert_allclose(chain.log_normalizer(), total, rtol=1e-12)
    assert_allclose(chain.moments().marginals, marginals, atol=1e-9)
    assert_allclose(
        score(*map(np.asarray, chain.natural), chain.mode()), model.decode(symbols)[0], rtol=1e-12
    )


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("uniform", [0, 1 - 2.0**-24])
def test_extreme_random_numbers_never_draw_a_forbidden_state(uniform):
    evidence = np.tile(np.float32([-np.inf, 0.1, 0.7, -0.3, -np.inf]), (50, 1))
    arguments = np.zeros(5, "float32"), np.zeros((5, 5), "float32"), evidence, np.int32(50)
    assert_array_equal(np.isin(kernels.sample(*arguments, np.full(50, uniform, "float32")), [1, 2, 3]), True)


@pytest.mark.usefixtures("instruction_set", "x64")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-4), ("float64", 1e-9)])
def test_semi_markov_kernels_with_geometric_visits_are_the_markov_chain(dtype, tolerance):
    # No visit can outlast the data, so a cap of that length loses nothing. The last duration holds the tail.
    rng, frames, states = np.random.default_rng(0), 70, 19
    initial, evidence = rng.normal(size=states), 3 * rng.normal(size=(frames, states))
    stay, others = rng.uniform(0.5, 0.95, (states, 1)), 1 - np.eye(states)
    switch = rng.random((states, states)) * others
    survival = stay ** np.arange(frames)
    duration = survival * np.append(np.tile(1 - stay, frames - 1), np.ones((states, 1)), 1)
    with np.errstate(divide="ignore"):
        markov = initial, np.log(stay * np.eye(states) + (1 - stay) * switch), evidence
        arrays = initial, np.log(switch), np.log(duration), np.log(survival), evidence
    total, filtered, marginals, pairs, best = forward_backward(*markov)

    @quick_jit
    def queries(arguments, uniforms):
        draws = jax.vmap(partial(visits.sample, *arguments))(uniforms)
        return visits.moments(*arguments), visits.filter(*arguments), visits.mode(*arguments), draws

    arguments = *(x.astype(dtype) for x in arrays), np.int32(frames)
    moments, forward, mode, draws = jax.device_get(queries(arguments, rng.random((DRAWS, frames, 2), dtype)))
    assert_allclose([moments.log_normalizer, forward.log_normalizer], total, atol=tolerance)
    assert_allclose(moments.marginals, marginals, atol=tolerance)
    assert_allclose(moments.transitions, pairs.sum(0) * others, atol=tolerance)
    assert_allclose(forward.filtered, filtered, atol=tolerance)
    assert_allclose(score(*markov, mode), best, atol=tolerance)
    assert_drawn(draws, pairs)


@cache
def visits_slope(spread):
    """A semi-Markov chain with forbidden steps and durations, a direction, and the JAX recursion's derivative."""
    rng, frames, states, longest = np.random.default_rng(0), 150, 18, 6
    shapes = (states,), (states, states), (states, longest), (states, longest), (frames, states)
    point, direction = (
        [rng.normal(size=shape).astype("float32").astype(float) for shape in shapes] for _ in range(2)
    )
    point[4] *= spread
    point[1][np.eye(states) + rng.random((states, states)) > 0.7] = -np.inf
    point[2][:, :2] = point[2][3, 4] = point[4][70, :9] = -np.inf
    point[4][140:] = np.nan
    change = _visits_tangent(point, direction)
    return point, [np.where(np.isfinite(x), d, np.nan) for x, d in zip(point, direction, strict=True)], change


@quick_jit
def _visits_tangent(point, direction):
    return jax.jvp(lambda point: scan.moments(*point, 140), (point,), (direction,))[1][:-1]


@pytest.mark.usefixtures("instruction_set", "x64")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("float64", 1e-9)])
def test_the_semi_markov_curvature_agrees_with_the_jax_recursion(dtype, tolerance):
    curvature = quick_jit(lambda *arguments: visits.curvature(*arguments))
    for spread in (1, 8, 128):
        *arrays, change = visits_slope(spread)
        potentials, direction = ([x.astype(dtype) for x in parts] for parts in arrays)
        for found, expected in zip(curvature(potentials, np.int32(140), direction), change, strict=True):
            assert_allclose(found, expected, tolerance, tolerance)
