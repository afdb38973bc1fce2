import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.stats
from scipy.special import softmax

import conjugax as cx
from conjugax.data.batch import Batch
from conjugax.errors import ModelError
from conjugax.models.switching.transitions.visits import (
    DurationLaw,
    Durations,
    SemiMarkovStates,
    duration_law,
)
from tests.models.dense_oracles import aligned, gaussian_evidence, never_falls, ragged, smooth

MEANS, CAP, LONGEST = np.array([[0.0, 0.0], [2.0, 0.0], [0.0, 2.0]]), 4, 120
PARAMS = {
    "initial": np.array([0.5, 0.3, 0.2]),
    "transition": np.array([[0, 0.8, 0.2], [0.5, 0, 0.5], [0.9, 0.1, 0]]),
    "duration_means": np.array([2.0, 4.0, 7.0]),
    "duration_deviations": np.array([1.5, 1.0, 2.0]),
    "means": MEANS,
    "covariances": np.tile(np.eye(2), (3, 1, 1)),
}
KNOWN = cx.Fitted.from_params(cx.HSMM(3, duration_cap=CAP), PARAMS)


def simulate(durations, noise, seed=0):
    rng = np.random.default_rng(seed)
    visits = np.cumsum(rng.integers(1, 3, 1000)) % 3
    states = np.repeat(visits, rng.poisson(np.array(durations)[visits]))[:4000]
    return MEANS[states] + rng.normal(0, noise, (4000, 2)), states


Y, STATES = simulate([10, 20, 40], 1.5)


def documented_law():
    """The probabilities of lasting 1 to LONGEST frames, (K, LONGEST)."""
    frames, laws = np.arange(1, LONGEST + 1), []
    for mean, deviation in zip(PARAMS["duration_means"], PARAMS["duration_deviations"], strict=True):
        gamma = scipy.stats.gamma.pdf(frames, (mean / deviation) ** 2, scale=deviation**2 / mean)
        law = 0.999 * gamma / gamma.sum() + 0.001 * scipy.stats.geom.pmf(frames, 1 - np.exp(-1 / mean))
        excess = np.average(frames[:-CAP], weights=law[CAP:])
        laws.append(np.r_[law[:CAP], law[CAP:].sum() * scipy.stats.geom.pmf(frames[:-CAP], 1 / excess)])
    return np.array(laws)


def countdown():
    """The initial and transition probabilities of the HMM whose state is (state, frames left)."""
    law = documented_law()
    transition = np.kron(np.eye(3), np.eye(LONGEST, k=-1))
    transition[::LONGEST] = (PARAMS["transition"][..., None] * law).reshape(3, -1)
    left = np.cumsum(law[:, ::-1], 1)[:, ::-1]
    return (PARAMS["initial"][:, None] * left / left.sum(1, keepdims=True)).ravel(), transition


@pytest.fixture(scope="module")
def fitted():
    return cx.fit(cx.HSMM(3), Y)


@pytest.mark.slow
def test_durations_are_recovered(fitted):
    order, accuracy = aligned(fitted.states(Y), STATES)
    assert accuracy > 0.94
    np.testing.assert_allclose(fitted.params["duration_means"][order], [10, 20, 40], rtol=0.1)
    np.testing.assert_allclose(fitted.params["duration_deviations"][order], np.sqrt([10, 20, 40]), rtol=0.3)
    assert never_falls(fitted)


def test_visits_beyond_the_cap_are_not_cut_short():
    y, states = simulate([30, 300, 900], 0.7)
    fitted = cx.fit(cx.HSMM(3), y)
    found = fitted.states(y)
    assert np.count_nonzero(np.diff(found)) == np.count_nonzero(np.diff(states))
    assert fitted.params["duration_means"][aligned(found, states)[0]][2] == pytest.approx(900, rel=0.25)


def test_queries_equal_the_equivalent_hmm():
    data, total = ragged(Y), 0
    answers = KNOWN.posterior(data), KNOWN.predict(data), KNOWN.forecast(data, 5, draws=4000)
    for y, posterior, predicted, forecast in zip(data, *answers, strict=True):
        evidence = np.pad(gaussian_evidence(y, MEANS, np.eye(2)), ((0, 5), (0, 0)))
        exact = smooth(*countdown(), np.repeat(evidence, LONGEST, 1))
        before, given_all = (part.reshape(-1, 3, LONGEST).sum(-1) for part in exact[1:])
        total += exact.log_likelihood
        # The model sums over the frames beyond the cap by quadrature.
        np.testing.assert_allclose(posterior.probabilities, given_all[:-5], atol=1e-4)
        np.testing.assert_allclose(np.r_[predicted, forecast.mean], before @ MEANS, atol=1e-4)
        np.testing.assert_allclose(forecast.draws.mean(0), forecast.mean, atol=0.08)
    score = KNOWN.log_likelihood(data)
    assert (score.kind, score.total) == ("exact", pytest.approx(total, abs=1e-3))


def test_draws_follow_the_law():
    states = KNOWN.sample(50_000, return_states=True)[1]
    ends = np.flatnonzero(np.diff(states))
    for state, law in enumerate(documented_law()):
        durations = np.diff(ends)[states[ends[1:]] == state]
        np.testing.assert_allclose(
            np.bincount(durations, minlength=LONGEST + 1)[1:] / len(durations), law, atol=0.025
        )


def test_drawn_statistics_average_to_the_expected_ones(x64):
    block, rng = SemiMarkovStates(3, 2), np.random.default_rng(0)
    batch = Batch(np.zeros((2, 8, 1)), np.ones((2, 8, 1), bool), np.array([8, 2]), np.ones((2, 8)))
    message = jax.tree.map(lambda like: rng.normal(0, 0.7, like.shape), jax.eval_shape(block.start, batch))

    @jax.jit
    def both(message, batch):
        draws = jax.vmap(lambda key: block.sample(message, batch, key))(
            jax.random.split(jax.random.key(0), 4000)
        )
        return draws.statistics, block.expect(message, batch).statistics

    for drawn, expected in zip(*both(message, batch), strict=True):
        assert np.all(np.abs(drawn.mean(0) - expected) <= 4.5 * drawn.std(0) / np.sqrt(4000) + 1e-3)


def test_the_block_finds_and_samples_its_posterior(x64):
    copies, visits = 500, np.array([0, 2.0, 3, 1, 1])
    block, counts = Durations(copies, CAP), DurationLaw(visits, np.eye(5)[1], np.array([2.0, 1]))
    grid = np.stack(np.meshgrid(np.linspace(-1, 5, 100), np.linspace(-3, 3, 100)), -1).reshape(-1, 2)

    @eqx.filter_jit
    def run(grid, counts):
        belief = best = block.maximize(counts, block.point(block.start()))
        keys = jax.random.split(jax.random.key(0), 3)
        belief = jax.lax.scan(lambda belief, key: (block.sample(counts, belief, key), None), belief, keys)[0]
        return duration_law(grid, CAP), best.value[0], belief.value

    law, best, draws = run(grid, counts)
    weights = softmax(sum(map(np.matmul, law, counts)) + scipy.stats.norm.logpdf(grid, [3, 0], [3, 1]).sum(1))
    np.testing.assert_allclose(best, grid[weights.argmax()], atol=0.06)
    np.testing.assert_allclose(draws.mean(0), weights @ grid, atol=0.06)
    np.testing.assert_allclose(draws.std(0), np.sqrt(np.diag(np.cov(grid.T, aweights=weights))), rtol=0.2)


@pytest.mark.parametrize("method", [cx.MeanField(4, 0), cx.Gibbs(10)], ids=type)
@pytest.mark.slow
def test_other_methods_agree(fitted, method):
    other = cx.fit(fitted.model, Y, method=method, init=fitted)
    np.testing.assert_allclose(other.params["duration_means"], fitted.params["duration_means"], rtol=0.15)
    assert isinstance(method, cx.Gibbs) or never_falls(other)


def test_mistakes_are_named():
    with pytest.raises(ModelError, match="use HMM"):
        cx.HSMM(1)
    with pytest.raises(ModelError, match="zero diagonal"):
        cx.Fitted.from_params(KNOWN.model, {**PARAMS, "transition": np.eye(3)}).states(Y)
    with pytest.raises(ModelError, match="cannot be cut into windows"):
        cx.fit(KNOWN.model, Y, method=cx.SVI(window=100))
