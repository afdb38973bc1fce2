import equinox as eqx
import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from scipy.special import expit, softmax

import conjugax as cx
from conjugax.data.prepare import for_training
from conjugax.energy.belief import Belief
from conjugax.energy.terms import AbstractFactor
from conjugax.errors import ModelError
from conjugax.models.switching.transitions.markov import GatedTransitions
from tests.models.dense_oracles import aligned, every_path, markov_path, never_falls, ragged, smooth

FRAMES = 3000
X = np.random.default_rng(0).standard_normal((FRAMES, 2))
U = 3 + 2 * X
STEERED = cx.Fitted.from_params(
    cx.IOHMM(2),
    {
        "initial": [0.3, 0.7],
        "transition_weights": [[[0, 0], [1, 0]], [[0, -1], [0, 0]]],
        "transition_biases": [[0, -6], [0.5, 0]],
        "input_weights": [[[1, 0]], [[-1, 0.5]]],
        "biases": [[0], [2]],
        "covariances": [[[0.3]], [[0.6]]],
    },
)


@pytest.fixture(scope="module")
def steered():
    return STEERED.sample(inputs=U, return_states=True)


def written_out(params, y, u):
    """The transitions into frames 1 and on, each state's means, and the log evidence."""
    logits = np.einsum("iju,tu->tij", params["transition_weights"], u[1:]) + params["transition_biases"]
    means = u @ params["input_weights"][:, 0].T + params["biases"][:, 0]
    evidence = scipy.stats.norm.logpdf(y, means, np.sqrt(params["covariances"].ravel()))
    return softmax(logits, -1), means, np.nan_to_num(evidence)


@pytest.fixture(scope="module")
def fitted(steered):
    return cx.fit(cx.IOHMM(2), steered[0], inputs=U)


@pytest.mark.slow
def test_the_steering_is_recovered(fitted, steered):
    y, states = steered
    order, accuracy = aligned(fitted.states(y, inputs=U), states)
    ours, true = (written_out(each.params, y, U)[0] for each in (fitted, STEERED))
    assert accuracy > 0.97
    assert np.abs(ours[:, order][:, :, order] - true).mean() < 0.015
    assert never_falls(fitted)


def test_queries_equal_a_dense_chain(fitted, steered):
    data, inputs, initial = ragged(steered[0]), ragged(U, gaps=False), fitted.params["initial"]
    coming, total = U[100:105], 0
    answers = (
        fitted.posterior(data, inputs=inputs),
        fitted.predict(data, inputs=inputs),
        fitted.forecast(data, 5, draws=50, inputs=inputs, future_inputs=[coming] * 3),
    )
    for y, u, posterior, predicted, forecast in zip(data, inputs, *answers, strict=True):
        steps, means, evidence = written_out(
            fitted.params, np.r_[y, np.full((5, 1), np.nan)], np.r_[u, coming]
        )
        exact = smooth(initial, steps, evidence)
        total += exact.log_likelihood
        np.testing.assert_allclose(posterior.probabilities, exact.smoothed[:-5], atol=1e-9)
        np.testing.assert_allclose(np.r_[predicted, forecast.mean][:, 0], np.sum(exact.predicted * means, 1))
    score = fitted.log_likelihood(data, inputs=inputs)
    assert (score.kind, score.total) == ("exact", pytest.approx(total))


def test_states_are_the_best_of_all_paths(fitted):
    data, inputs = ragged(np.random.default_rng(3).normal(1.5, 1, (48, 1))), ragged(U, gaps=False)
    steps, _, evidence = written_out(fitted.params, data[1], inputs[1])
    paths, frames = every_path(2, 7), np.arange(7)
    scores = np.log(fitted.params["initial"])[paths[:, 0]] + evidence[frames, paths].sum(1)
    scores += np.log(steps[frames[:-1], paths[:, :-1], paths[:, 1:]]).sum(1)
    np.testing.assert_array_equal(fitted.states(data, inputs=inputs)[1], paths[scores.argmax()])
    np.testing.assert_allclose(
        fitted.posterior(data, inputs=inputs)[1].probabilities[:, 1], softmax(scores) @ paths, atol=1e-9
    )


def test_the_transitions_message_is_the_gradient(steered, x64):
    data = for_training(STEERED.model.needs, ragged(steered[0]), {"inputs": ragged(U, gaps=False)})
    (batch,), energy = data, STEERED.model.energy(data.schema)

    @eqx.filter_jit
    def both(weights):
        beliefs = {"transition": Belief(weights), "states": Belief(energy.locals["states"].start(batch))}
        return [
            kind.message(GatedTransitions(), "states", beliefs, batch)
            for kind in (GatedTransitions, AbstractFactor)
        ]

    ours, gradient = both(np.random.default_rng(0).standard_normal((2, 2, 3)))
    np.testing.assert_allclose(ours.transitions * batch.mask[:, 1:, None, None], gradient.transitions)


def test_svi_on_windows_approaches_em(fitted, steered):
    found = cx.fit(fitted.model, steered[0], inputs=U, init=fitted, method=cx.SVI(3, batch_size=1024))
    ours, best = (written_out(each.params, steered[0], U)[0] for each in (found, fitted))
    assert np.abs(ours - best).mean() < 0.015


@pytest.fixture(scope="module")
def choices():
    """A subject that follows one input or, at other times, the other; the states; and the fit."""
    rng = np.random.default_rng(1)
    states = markov_path(rng, FRAMES, 2, 0.98)
    y = 1.0 * (rng.random(FRAMES) < expit(np.where(states, 3 * X[:, 0], 1 - 2 * X[:, 1])))
    return y, states, cx.fit(cx.GLMHMM(2), y, inputs=U)


def test_strategies_are_recovered(choices):
    y, states, fitted = choices
    order, accuracy = aligned(fitted.states(y, inputs=U), states)
    assert accuracy > 0.9
    np.testing.assert_allclose(2 * fitted.params["input_weights"][order, 0], [[0, -2], [3, 0]], atol=0.4)
    assert never_falls(fitted)


@pytest.mark.parametrize("observations", ["binary", "count", "category"])
def test_one_state_is_the_glm_of_statsmodels(observations):
    rng, logits = np.random.default_rng(2), X @ [[0.8, -0.4], [0.3, 0.6]] + [0.5, -0.3]
    y, peer = {
        "binary": (1.0 * (rng.random(FRAMES) < expit(logits[:, 0])), sm.Logit),
        "count": (1.0 * rng.poisson(np.exp(logits[:, 0])), sm.Poisson),
        "category": (
            1.0 * np.argmax(np.c_[np.zeros(FRAMES), logits] + rng.gumbel(size=(FRAMES, 3)), 1),
            sm.MNLogit,
        ),
    }[observations]
    y[::7] = np.nan
    peer = peer(y[~np.isnan(y)], np.c_[U, np.ones(FRAMES)][~np.isnan(y)]).fit(disp=False)
    fitted = cx.fit(cx.GLMHMM(1, observations), y, inputs=U)
    ours = np.concatenate([fitted.params["input_weights"], fitted.params["biases"][..., None]], -1)[0, 0]
    expected = peer.predict(np.c_[U, np.ones(FRAMES)])
    if observations == "category":
        ours = (ours[1:] - ours[0]).T
        assert np.mean(fitted.impute(y, inputs=U)[::7] == expected[::7].argmax(1)) > 0.99
        expected = expected @ np.arange(3)
    else:
        np.testing.assert_allclose(fitted.impute(y, inputs=U)[::7], expected[::7], rtol=5e-3)
    np.testing.assert_allclose(ours, peer.params, atol=2e-3)
    assert fitted.log_likelihood(y, inputs=U).total == pytest.approx(peer.llf, abs=1e-3)
    slope, offset = np.polyfit(expected, fitted.sample(inputs=U), 1)
    assert (slope, offset) == pytest.approx((1, 0), abs=0.2)


def test_mistakes_are_named():
    with pytest.raises(ModelError, match=r"These can: EM\(\), MeanField\(\), SVI\(\)\."):
        cx.fit(cx.GLMHMM(2), np.arange(FRAMES) % 2, inputs=U, method=cx.Gibbs())
    with pytest.raises(ModelError, match="observations must be one of"):
        cx.GLMHMM(2, "poisson")
    with pytest.raises(ModelError, match="needs inputs"):
        cx.fit(cx.IOHMM(2, emission="gaussian"), X)
