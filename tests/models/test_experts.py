import numpy as np
import pytest
import scipy.stats
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import conjugax as cx
from conjugax.errors import ModelError
from tests.models.dense_oracles import aligned, never_falls, ragged

WEIGHTS, BIASES = np.array([[2.0, 0.0], [-1.0, 1.0], [0.0, -2.0]]), np.array([0.0, 3.0, -3.0])
X = np.random.default_rng(0).standard_normal((1000, 2))
U = 100 + X * [5, 0.1]


def respond(states):
    return np.sum(WEIGHTS[states] * X, 1) + BIASES[states] + np.random.default_rng(1).normal(0, 0.2, len(X))


STATES = np.argmax(X @ [[3, -3, 0], [0, 0, 3]] + np.random.default_rng(2).gumbel(size=(1000, 3)), 1)
Y, RINGS = respond(STATES), np.digitize(np.sum(X**2, 1), [0.8, 2.2])


def gate_of(params, u):
    hidden = np.tanh(u @ params["hidden_weights_0"].T + params["hidden_biases_0"])
    return softmax(hidden @ params["gate_weights"].T + params["gate_biases"], 1)


@pytest.fixture(scope="module")
def neural():
    return cx.fit(cx.MixtureOfExperts(3, hidden=[8]), respond(RINGS), inputs=U)


@pytest.mark.slow
def test_a_linear_gate_recovers_the_experts():
    fitted = cx.fit(cx.MixtureOfExperts(3), Y, inputs=U)
    order, accuracy = aligned(fitted.states(Y, inputs=U), STATES)
    assert accuracy > 0.95
    np.testing.assert_allclose(fitted.params["input_weights"][order, 0] * [5, 0.1], WEIGHTS, atol=0.06)
    assert never_falls(fitted)


def test_with_known_labels_the_gate_is_a_softmax_regression():
    start = cx.fit(cx.MixtureOfExperts(3), Y, inputs=U)
    params = cx.fit(start.model, Y, inputs=U, labels=STATES, init=start, method=cx.EM(tolerance=1e-10)).params
    design = np.c_[(U - U.mean(0)) / U.std(0), np.ones(len(U))]
    peer = LogisticRegression(C=1 / 0.1, fit_intercept=False, tol=1e-10).fit(design, STATES)
    ours = softmax(U @ params["gate_weights"].T + params["gate_biases"], 1)
    np.testing.assert_allclose(ours, peer.predict_proba(design), atol=1e-3)


def test_a_neural_gate_learns_rings(neural):
    assert aligned(gate_of(neural.params, U).argmax(1), RINGS)[1] > 0.95
    assert never_falls(neural)


def test_queries_equal_the_mixture_written_out(neural):
    params, data, inputs = neural.params, ragged(respond(RINGS)), ragged(U, gaps=False)
    y, u = np.concatenate(data), np.concatenate(inputs)
    gate = gate_of(params, u)
    means = u @ params["input_weights"][:, 0].T + params["biases"][:, 0]
    densities = scipy.stats.norm.pdf(y[:, None], means, np.sqrt(params["covariances"].ravel()))
    score = neural.log_likelihood(data, inputs=inputs)
    assert (score.kind, score.total) == (
        "exact",
        pytest.approx(np.nansum(np.log(np.sum(gate * densities, 1)))),
    )
    np.testing.assert_allclose(np.concatenate(neural.predict(data, inputs=inputs)), np.sum(gate * means, 1))


def test_draws_follow_the_gate(neural):
    _, states = neural.sample(inputs=U, return_states=True)
    chances = gate_of(neural.params, U)
    assert chances[np.arange(len(U)), states].mean() == pytest.approx(np.sum(chances**2, 1).mean(), abs=0.02)


def test_mean_field_climbs(neural):
    assert never_falls(cx.fit(neural.model, respond(RINGS), inputs=U, init=neural, method=cx.MeanField(5, 0)))


def test_mistakes_are_named():
    with pytest.raises(ModelError, match=r"These can: EM\(\), MeanField\(\), SVI\(\)\."):
        cx.fit(cx.MixtureOfExperts(3), Y, inputs=U, method=cx.Gibbs())
    with pytest.raises(ModelError, match="needs inputs"):
        cx.fit(cx.MixtureOfExperts(3), Y)
    with pytest.raises(ModelError, match=r"such as \(16,\)"):
        cx.MixtureOfExperts(3, hidden=16)
