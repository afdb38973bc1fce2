import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from tests.models.oracles import forward, sticky_states


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


PARAMS = {
    "initial": np.array([0.5, 0.3, 0.2]),
    "transition": 0.85 * np.eye(3) + 0.05,
    "weights": np.array([[0.9 * rotation(angle), 0.05 * np.eye(2)] for angle in (-0.8, 0.0, 0.8)]),
    "biases": np.array([[0.1, 0], [0, 0], [0, -0.1]]),
    "covariances": np.array([[[0.1, 0.03], [0.03, 0.1]]] * 3),
}
KNOWN = cx.Fitted.from_params(cx.ARHMM(3, lags=2), PARAMS)


@pytest.fixture(scope="module")
def simulation():
    states = sticky_states(1000)
    return KNOWN.sample(states=states), states


def joint(path):
    """The mean and covariance of all the frames, given the states from the third frame on."""
    system = np.eye(2 * len(path) + 4).reshape(len(path) + 2, 2, -1, 2)
    for t, state in enumerate(path, 2):
        system[t, :, t - 1], system[t, :, t - 2] = -PARAMS["weights"][state]
    inverse = np.linalg.inv(system.reshape(2 * len(path) + 4, -1))
    noise = block_diag(np.eye(4), *PARAMS["covariances"][list(path)])
    return inverse @ np.concatenate([np.zeros(4), *PARAMS["biases"][list(path)]]), inverse @ noise @ inverse.T


def test_likelihood_and_prediction_match_the_recursion(simulation):
    y = simulation[0]
    means = np.einsum("klij,ltj->tki", PARAMS["weights"], [y[1:-1], y[:-2]]) + PARAMS["biases"]
    evidence = multivariate_normal.logpdf(y[2:, None] - means, cov=PARAMS["covariances"][0])
    total, predicted = forward(
        PARAMS["initial"], PARAMS["transition"], np.vstack([np.zeros((2, 3)), evidence])
    )
    score = KNOWN.log_likelihood(y)
    assert score.kind == "exact"
    assert score.total == pytest.approx(total + multivariate_normal.logpdf(y[:2], cov=np.eye(2)).sum())
    assert_allclose(KNOWN.predict(y)[2:], np.einsum("tk,tki->ti", predicted[2:], means), atol=1e-9)
    assert_allclose(KNOWN.filter(y).probabilities[:-1] @ PARAMS["transition"], predicted[1:], atol=1e-9)
    smoothed = KNOWN.posterior(y).probabilities
    assert_allclose(KNOWN.reconstruct(y)[2:], np.einsum("tk,tki->ti", smoothed[2:], means), atol=1e-9)


def test_missing_regressors_give_a_bound_that_is_exact_when_the_states_are_known(simulation):
    y = simulation[0][:7].copy()
    y[[0, 3], [1, 0]] = y[4] = np.nan
    seen = ~np.isnan(y.ravel())
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    steps = np.log(PARAMS["transition"])[paths[:, :-1], paths[:, 1:]].sum(1)
    prior = np.log(PARAMS["initial"] @ PARAMS["transition"] @ PARAMS["transition"])[paths[:, 0]] + steps
    moments = [joint(path) for path in paths]
    terms = prior + [
        multivariate_normal.logpdf(y.ravel()[seen], m[seen], c[seen][:, seen]) for m, c in moments
    ]

    score = KNOWN.log_likelihood(y, labels=np.full(7, -1))
    assert score.kind == "bound"
    assert logsumexp(terms) - 1.5 < score.total <= logsumexp(terms)

    labels, (mean, covariance) = np.r_[-1, -1, paths[100]], moments[100]
    assert KNOWN.log_likelihood(y, labels=labels).total == pytest.approx(terms[100])
    expected = mean + covariance[:, seen] @ np.linalg.solve(
        covariance[seen][:, seen], (y.ravel() - mean)[seen]
    )
    assert_allclose(KNOWN.impute(y, labels=labels).ravel(), expected, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_states_that_differ_only_in_dynamics_are_recovered(simulation, seed):
    y, states = simulation
    fitted = cx.fit(cx.ARHMM(3, lags=2), y, seed=seed)
    found = fitted.states(y)
    assert adjusted_rand_score(states, found) > 0.9
    order = [np.bincount(found[states == k]).argmax() for k in range(3)]
    assert_allclose(fitted.params["weights"][order], PARAMS["weights"], atol=0.2)


@pytest.mark.parametrize("method", [cx.EM(), cx.Gibbs(30)], ids=["EM", "Gibbs"])
@pytest.mark.slow
def test_recovery_with_missing_cells(simulation, method):
    y, states = simulation
    y = np.where(np.random.default_rng(0).random(y.shape) < 0.05, np.nan, y + 1000)
    fitted = cx.fit(cx.ARHMM(3, lags=2), y, method=method)
    assert adjusted_rand_score(states, fitted.states(y)) > 0.88
    assert isinstance(method, cx.Gibbs) or np.diff(fitted.history).min() > -1e-8
