import functools

import equinox as eqx
import jax
import numpy as np
import pytest

import conjugax as cx
from conjugax.data.prepare import for_training
from conjugax.energy.belief import Belief
from conjugax.energy.terms import AbstractFactor
from conjugax.errors import ModelError
from tests.models.dense_oracles import (
    aligned,
    every_path,
    gaussian_evidence,
    markov_path,
    never_falls,
    ragged,
    smooth,
)


def simulate(chains, count, features, noise, frames):
    """The true model, its frames and its paths (chains, frames)."""
    rng = np.random.default_rng(0)
    params = {
        "initial": rng.dirichlet(np.full(count, 5), chains),
        "transition": np.tile(np.where(np.eye(count), 0.95, 0.05 / (count - 1)), (chains, 1, 1)),
        "contributions": rng.normal(1, 1, (chains, count, features)),
        "covariance": noise**2 * (np.eye(features) + 0.5) / 1.5,
    }
    paths = np.array([markov_path(rng, frames, count, 0.95) for _ in range(chains)])
    y = params["contributions"][np.arange(chains)[:, None], paths].sum(0)
    y += rng.multivariate_normal(np.zeros(features), params["covariance"], frames)
    return cx.Fitted.from_params(cx.FactorialHMM(chains, count), params), y, paths


TRUE, Y, PATHS = simulate(2, 3, 3, 0.25, 1000)


def product_chain(params, y):
    """Exact inference on the joint states, and the mean of each."""
    digits = every_path(*params["initial"].shape[::-1])
    means = params["contributions"][np.arange(digits.shape[1]), digits].sum(1)
    initial, transition = (functools.reduce(np.kron, params[name]) for name in ("initial", "transition"))
    return smooth(initial, transition, gaussian_evidence(y, means, params["covariance"])), means


@pytest.fixture(scope="module")
def fitted():
    return cx.fit(TRUE.model, Y)


def test_each_chain_is_recovered(fitted):
    found = np.unravel_index(fitted.states(Y), (3, 3))
    assert min(max(aligned(path, true)[1] for path in found) for true in PATHS) > 0.98
    np.testing.assert_allclose(fitted.params["covariance"], TRUE.params["covariance"], atol=0.01)
    assert never_falls(fitted)


def test_a_few_labels_fix_the_numbering():
    joint = np.ravel_multi_index(PATHS, (3, 3))
    fitted = cx.fit(TRUE.model, Y, labels=np.where(np.arange(1000) % 25, -1, joint))
    assert np.mean(fitted.states(Y) == joint) > 0.97


def test_queries_agree_with_the_product_chain(fitted):
    data, total = ragged(Y), 0
    answers = fitted.posterior(data), fitted.predict(data), fitted.forecast(data, 5, draws=50)
    for y, posterior, predicted, forecast in zip(data, *answers, strict=True):
        exact, means = product_chain(fitted.params, np.r_[y, np.full((5, 3), np.nan)])
        total += exact.log_likelihood
        joint, coming = exact.smoothed[:-5].reshape(-1, 3, 3), exact.predicted[-5:]
        np.testing.assert_allclose(predicted, exact.predicted[:-5] @ means, atol=1e-8)
        np.testing.assert_allclose(
            posterior.probabilities, np.stack([joint.sum(2), joint.sum(1)], 1), atol=0.05
        )
        np.testing.assert_allclose(forecast.mean, coming @ means, atol=0.01)
        spread = coming @ means**2 - (coming @ means) ** 2 + np.diag(fitted.params["covariance"])
        np.testing.assert_allclose(forecast.variance, spread, atol=0.01)
    score = fitted.log_likelihood(data)
    assert score.kind == "bound"
    assert total - 0.1 < score.total <= total + 1e-9


def test_the_bound_stays_below_the_evidence_under_heavy_noise():
    known, y, _ = simulate(2, 3, 3, 2.0, 48)
    total = sum(product_chain(known.params, part)[0].log_likelihood for part in ragged(y))
    assert total - 5 < known.log_likelihood(ragged(y)).total < total


def test_a_missing_cell_follows_its_frame(fitted):
    (y, *_), covariance = ragged(Y), fitted.params["covariance"]
    exact, means = product_chain(fitted.params, y)
    mean = exact.smoothed[3] @ means
    expected = mean[0] + covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], y[3, 1:] - mean[1:])
    assert fitted.impute(ragged(Y))[0][3, 0] == pytest.approx(expected, abs=1e-3)


def test_too_many_joint_states_to_list():
    known, y, paths = simulate(6, 3, 5, 0.25, 300)
    exact, means = product_chain(known.params, y)
    assert np.mean(known.states(y) == np.ravel_multi_index(paths, (3,) * 6)) > 0.97
    predicted = known.predict(y)
    assert np.mean((predicted - y) ** 2) < 1.1 * np.mean((exact.predicted @ means - y) ** 2)
    np.testing.assert_array_equal(known.predict(np.r_[y[:100], y[100:][::-1]])[:101], predicted[:101])


def test_draws_follow_their_labels():
    y, labels = TRUE.sample(3000, return_states=True)
    means = product_chain(TRUE.params, Y[:2])[1]
    np.testing.assert_allclose(np.cov((y - means[labels]).T), TRUE.params["covariance"], atol=0.006)
    assert np.mean(np.diff(np.unravel_index(labels, (3, 3))) != 0) == pytest.approx(0.05, abs=0.01)
    np.testing.assert_allclose(TRUE.sample(3000, states=5).mean(0), means[5], atol=0.02)


@pytest.mark.parametrize("gaps", [False, True])
def test_messages_are_gradients(gaps, x64):
    data, rng = (
        for_training(TRUE.model.needs, ragged(Y, gaps), {"weights": [1, 2.5, 3]}),
        np.random.default_rng(0),
    )
    (batch,), energy = data, TRUE.model.energy(data.schema)
    factor, emission = energy.factors[0], energy.globals["emission"]

    @eqx.filter_jit
    def compare(probabilities, batch):
        start = energy.locals["states_0"].start(batch)
        beliefs = {f"states_{m}": Belief(start._replace(states=p)) for m, p in enumerate(probabilities)}
        beliefs["emission"] = emission.point(emission.start())
        beliefs["emission"] = emission.expect(factor.message("emission", beliefs, batch), beliefs["emission"])
        return [
            [kind.message(factor, name, beliefs, seen) for kind in (type(factor), AbstractFactor)]
            for name, seen in (("emission", batch), ("states_1", batch.unweighted()))
        ]

    parameters, chain = jax.device_get(compare(rng.dirichlet(np.ones(3), (2, *batch.shape)), batch))
    for index, (ours, gradient) in enumerate(zip(*parameters, strict=True)):
        np.testing.assert_allclose(
            ours, (gradient + gradient.T) / 2 if index in (0, 2) else gradient, atol=1e-7
        )
    # A constant in each frame changes no probability.
    np.testing.assert_allclose(*(np.diff(message.states) for message in chain), atol=1e-8)


@pytest.mark.parametrize("method", [cx.MeanField(4, 0), cx.Gibbs(10)], ids=type)
@pytest.mark.slow
def test_other_methods_agree_despite_gaps(fitted, method):
    y = np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y).astype(np.float32)
    other = cx.fit(fitted.model, y, method=method, init=fitted)
    np.testing.assert_allclose(other.params["covariance"], fitted.params["covariance"], atol=0.01)
    assert isinstance(method, cx.Gibbs) or np.diff(other.history).min() > -1e-2  # float32


def test_too_many_labels():
    with pytest.raises(ModelError, match="number of labels"):
        cx.FactorialHMM(15, 3)
