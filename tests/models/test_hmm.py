import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from tests.models.oracles import MEANS, forward, separated, sticky_states

CHAIN = {"initial": np.array([0.5, 0.3, 0.2]), "transition": 0.7 * np.eye(3) + [0.15, 0.1, 0.05]}
COVARIANCES = np.array([[[1, 0.6], [0.6, 1]], [[2, -0.5], [-0.5, 0.5]], [[0.7, 0], [0, 1.5]]])
CHANCES = np.array([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.05, 0.05, 0.9]])
GAUSSIAN = {"means": MEANS / 4, "covariances": COVARIANCES}


def multinomial_of_the_rest(p, k, seen):
    chances = p["probabilities"][k, seen]
    return lambda y: stats.multinomial.logpmf(y, y.sum(), chances / chances.sum())


# For each emission: params, and the log density of a frame's `seen` cells in state k.
EMISSIONS = {
    "gaussian": (
        GAUSSIAN,
        lambda p, k, seen: (
            stats.multivariate_normal(p["means"][k, seen], p["covariances"][k][seen][:, seen]).logpdf
        ),
    ),
    "diagonal": (
        {"means": MEANS / 2, "variances": np.array([[1, 2], [0.5, 1], [1, 0.3]])},
        lambda p, k, seen: stats.norm(p["means"][k, seen], p["variances"][k, seen] ** 0.5).logpdf,
    ),
    "student-t": (
        {"means": MEANS / 2, "scales": COVARIANCES},
        lambda p, k, seen: (
            stats.multivariate_t(p["means"][k, seen], p["scales"][k][seen][:, seen], df=4).logpdf
        ),
    ),
    "bernoulli": (
        {"probabilities": CHANCES},
        lambda p, k, seen: stats.bernoulli(p["probabilities"][k, seen]).logpmf,
    ),
    "poisson": ({"rates": 6 * CHANCES}, lambda p, k, seen: stats.poisson(p["rates"][k, seen]).logpmf),
    "categorical": (
        {"probabilities": np.stack([CHANCES, CHANCES[::-1]], 1)},
        lambda p, k, seen: lambda y: np.log(p["probabilities"][k, seen, y.astype(int)]),
    ),
    "multinomial": ({"probabilities": CHANCES, "trials": 4}, multinomial_of_the_rest),
}


def known(emission):
    return cx.Fitted.from_params(cx.HMM(3, emission=emission), CHAIN | EMISSIONS[emission][0])


def evidence_of(emission, y):
    params, density = EMISSIONS[emission]
    rows = [(frame[seen], seen) for frame in y for seen in [~np.isnan(frame)]]
    return np.array(
        [[np.sum(density(params, k, seen)(x)) if seen.any() else 0 for k in range(3)] for x, seen in rows]
    )


@pytest.mark.parametrize("emission", EMISSIONS)
def test_likelihood_with_missing_cells_matches_scipy(emission):
    y = known(emission).sample(states=sticky_states(1000))[::25].astype(float)
    y[[3, 17], [0, -1]] = y[10:12] = np.nan
    score = known(emission).log_likelihood(y)
    assert (score.kind, score.frames) == ("exact", 38)
    assert score.total == pytest.approx(forward(*CHAIN.values(), evidence_of(emission, y))[0], rel=1e-9)


@pytest.mark.parametrize("emission", list(EMISSIONS)[1:])
@pytest.mark.slow
def test_every_emission_is_recovered(emission):
    states = sticky_states(1000)
    y = known(emission).sample(states=states)
    fitted = cx.fit(cx.HMM(3, emission=emission), y)
    found = fitted.states(y)
    assert adjusted_rand_score(states, found) > 0.93
    order = [np.bincount(found[states == k]).argmax() for k in range(3)]
    for name, truth in EMISSIONS[emission][0].items():
        estimate = fitted.params[name][order] if np.ndim(truth) else fitted.params[name]
        assert_allclose(estimate, truth, rtol=0.2, atol=0.07 if name == "probabilities" else 0.2)
    assert np.diff(fitted.history).min() > -1e-8


def test_queries_match_hmmlearn():
    peer = GaussianHMM(3, "full")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = *CHAIN.values(), *GAUSSIAN.values()
    y, _ = peer.sample(1000, random_state=0)
    assert known("gaussian").log_likelihood(y).total == pytest.approx(peer.score(y), rel=1e-10)
    assert_array_equal(known("gaussian").states(y), peer.predict(y))
    assert_allclose(known("gaussian").posterior(y).probabilities, peer.predict_proba(y), atol=1e-9)


def test_em_reaches_hmmlearns_optimum():
    y = known("gaussian").sample(states=sticky_states(1000))
    peer = GaussianHMM(3, "full", n_iter=200, tol=1e-6, init_params="")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = *CHAIN.values(), *GAUSSIAN.values()
    # The priors are worth about one frame a state, and cost about one nat.
    assert cx.fit(cx.HMM(3), y).log_likelihood(y).total == pytest.approx(peer.fit(y).score(y), abs=1.5)


def test_prediction_imputation_and_forecast_follow_from_the_chain():
    fitted, (means, covariances) = known("gaussian"), GAUSSIAN.values()
    y = fitted.sample(states=sticky_states(1000))[::25]
    y[[3, 17], [0, -1]] = y[10:12] = np.nan
    data = [y, y[:7], y[:1]]
    _, predicted = forward(*CHAIN.values(), np.vstack([evidence_of("gaussian", y), np.zeros((5, 3))]))
    assert_allclose(fitted.predict(data)[0], predicted[:40] @ means, atol=1e-9)

    smoothed, filled = fitted.posterior(data)[0].probabilities, fitted.impute(data)[0]
    assert_allclose(filled[10], smoothed[10] @ means)
    assert_allclose(fitted.reconstruct(data)[0], smoothed @ means)
    assert_allclose(fitted.filter(data)[0].probabilities @ CHAIN["transition"], predicted[1:41], atol=1e-9)
    given = means[:, 0] + covariances[:, 0, 1] / covariances[:, 1, 1] * (y[3, 1] - means[:, 1])
    assert filled[3, 0] == pytest.approx(smoothed[3] @ given)

    mean, variance, draws = fitted.forecast(data, 5, draws=4000)[0]
    assert_allclose(mean, predicted[40:] @ means)
    assert_allclose(variance, predicted[40:] @ (means**2 + covariances.diagonal(0, 1, 2)) - mean**2)
    assert_allclose(draws.mean(0), mean, atol=0.1)
    assert_allclose(draws.var(0), variance, rtol=0.12)


def test_samples_follow_the_params():
    y, states = known("gaussian").sample(20000, return_states=True)
    counts = np.histogram2d(states[:-1], states[1:], 3)[0]
    assert_allclose(counts / counts.sum(1, keepdims=True), CHAIN["transition"], atol=0.025)
    assert_allclose([np.cov(y[states == k].T) for k in range(3)], COVARIANCES, atol=0.1)


@pytest.mark.parametrize("method", [cx.EM(), cx.Gibbs(30)], ids=["EM", "Gibbs"])
@pytest.mark.slow
def test_sticky_hdp_finds_the_states(method):
    y, states = separated()
    fitted = cx.fit(cx.HMM(3, transition="sticky-hdp"), y, method=method)
    assert adjusted_rand_score(states, fitted.states(y)) == 1
    assert fitted.params["state_weights"].sum() == pytest.approx(1)


def test_stickiness_adds_imaginary_self_transitions():
    y, states = separated()
    fitted = cx.fit(cx.HMM(3, transition=cx.transitions.Sticky(500)), y, labels=states)
    counts = np.histogram2d(states[:-1], states[1:], 3)[0] + 500 * np.eye(3) + 1 / 3
    assert_allclose(fitted.params["transition"], counts / counts.sum(1, keepdims=True))
