"""Each build of the C++ kernels, at sizes that reach every code path, on mild and extreme potentials."""

from functools import cache

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose, assert_array_equal

from conjugax.chains import DiscreteChain, native
from conjugax.chains.discrete import kernels
from tests.chains.discrete_oracles import forward_backward, score

# (spread of the evidence in nats, spread of the transitions, share of transitions forbidden)
REGIMES = [(1, 1, 0), (200, 30, 0), (300, 600, 0), (3, 1, 0.8), (300, 1, 0.8)]


@pytest.fixture(params=native.INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    if not native.available():
        pytest.skip("the C++ kernels are not in use")
    monkeypatch.setenv("CONJUGAX_NATIVE", request.param)
    if native.instruction_set() != request.param:
        pytest.skip(f"no {request.param} kernels on this machine")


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
    ("states", "varying"), [(2, False), (7, True), (16, False), (19, True), (37, False), (150, False)]
)
def test_kernels_agree_with_log_space(dtype, tolerance, states, varying):
    for regime in REGIMES:
        arrays, (total, filtered, marginals, pairs, best) = case(states, varying, regime)
        frames = np.arange(len(marginals))
        arguments = *(x.astype(dtype) for x in arrays), np.int32(len(frames))
        moments, forward = kernels.moments(*arguments), kernels.filter(*arguments)
        assert moments.marginals.dtype == dtype
        assert_allclose([moments.log_normalizer, forward.log_normalizer], total, rtol=tolerance / 100)
        assert_allclose(moments.marginals, marginals, atol=tolerance)
        assert_allclose(moments.transitions, pairs if varying else pairs.sum(0), tolerance, tolerance)
        assert_allclose(forward.filtered, filtered, atol=tolerance)
        assert_allclose(score(*arrays, kernels.mode(*arguments)), best, atol=tolerance)

        # Each step of a draw is as probable as it should be: never negligible, and typical on average.
        path = np.asarray(kernels.sample(*arguments, np.random.default_rng(0).random(len(frames), dtype)))
        surprise = -np.log(pairs[frames[:-1], path[:-1], path[1:]])
        expected = -(pairs * np.log(np.maximum(pairs, 1e-300))).sum((1, 2))
        assert abs(surprise.mean() - expected.mean()) < 8 / np.sqrt(len(frames))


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
