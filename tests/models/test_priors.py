"""A prior's imaginary frames count as real ones would, in the user's units, and a GLM's precision may be an array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import conjugax as cx
from conjugax import emissions
from conjugax.errors import ModelError

RNG = np.random.default_rng(0)
STATES = np.repeat([0, 1], [120, 80])
SEEN = np.array([[120], [80]])
IMAGINED = np.array([[100], [20]])
REALS = np.array([[100.0, -3], [120, -3.5]])[STATES] + RNG.standard_normal((200, 2)) * [2, 0.1]
COUNTS = RNG.poisson(np.array([[1.0, 9], [6, 2]])[STATES])


def pooled(frames, expected):
    means = np.array([frames[state == STATES].mean(0) for state in range(2)])
    return (SEEN * means + IMAGINED * np.array(expected)) / (SEEN + IMAGINED)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_gaussian_pools_its_frames_with_the_imaginary_ones(covariance, tmp_path):
    means = np.array([[101, -3.1], [118, -3.5]])
    variances = np.array([9, 0.04])
    noise = {"covariances": np.diag(variances)} if covariance == "full" else {"variances": variances}
    emission = emissions.Gaussian(covariance, prior={"means": means} | noise, prior_frames=IMAGINED[:, 0])
    cx.fit(cx.HMM(2, emission=emission), REALS, labels=STATES).save(tmp_path / "model.cjx")
    fitted = cx.load(tmp_path / "model.cjx")
    assert fitted.model.emission == emission

    expected = pooled(REALS, means)
    assert_allclose(fitted.params["means"], expected, rtol=1e-6)
    found = fitted.params[next(iter(noise))]
    found = np.diagonal(found, axis1=1, axis2=2) if covariance == "full" else found
    spread = pooled((REALS - expected[STATES]) ** 2, variances + (means - expected) ** 2)
    assert_allclose(found, spread, rtol=0.05)  # the weak prior adds four frames


def test_rates_pool_likewise_and_their_prior_numbers_the_states():
    rates = [[5, 3], [2, 8]]
    model = cx.HMM(2, emission=emissions.Poisson(prior={"rates": rates}, prior_frames=IMAGINED[::-1, 0]))
    assert_allclose(cx.fit(model, COUNTS).params["rates"][::-1], pooled(COUNTS, rates[::-1]), rtol=0.02)


@pytest.mark.parametrize(
    ("emission", "probabilities"),
    [(emissions.Bernoulli, [0.9, 0.2]), (emissions.Categorical, [[0.1, 0.9], [0.8, 0.2]])],
)
def test_probabilities_pool_likewise(emission, probabilities):
    bits = (COUNTS > 3).astype(int)
    model = cx.HMM(2, emission=emission(prior={"probabilities": probabilities}, prior_frames=IMAGINED[:, 0]))
    found = cx.fit(model, bits, labels=STATES).params["probabilities"]
    assert_allclose(found.reshape(2, 2, -1)[..., -1], pooled(bits, [0.9, 0.2]), atol=0.005)


def test_a_glm_shrinks_only_the_weight_that_has_a_high_precision():
    inputs = np.random.default_rng(1).standard_normal((200, 2))
    bits = (inputs.sum(1) + np.random.default_rng(2).logistic(size=200) > 0).astype(int)
    model = cx.HMM(1, emission=emissions.LogisticRegression([1e6, 0.1, 0.1]))
    first, second = cx.fit(model, bits, inputs=inputs).params["input_weights"].ravel()
    assert abs(first) < 1e-3
    assert second > 0.5


@pytest.mark.parametrize(
    ("emission", "message"),
    [
        (lambda: emissions.Gaussian(prior={"mean": 0}), "Each name in prior"),
        (lambda: emissions.Gaussian(prior=[0, 1]), "must be a dict"),
        (lambda: emissions.Gaussian(prior_frames=5), "give that too"),
        (lambda: emissions.Gaussian(prior={"means": [1, 2, 3]}), r"has the shape \(3,\)"),
        (lambda: emissions.Gaussian(prior={"covariances": -np.eye(2)}), "positive definite"),
        (lambda: emissions.Autoregressive(prior={"biases": 0}), "give 'weights' too"),
        (lambda: [emissions.Poisson(prior={"rates": 1})] * 2, "takes no prior"),
    ],
)
def test_a_prior_that_makes_no_sense_is_refused(emission, message):
    with pytest.raises(ModelError, match=message):
        cx.fit(cx.HMM(2, emission=emission()), REALS, labels=STATES)
