import itertools

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import conjugax as cx
from conjugax.errors import DataError, ModelError
from tests.models.sbn import oracle

FRAMES = np.array([[1.0, 0, 1], [0, 1, 1], [1, 1, 0]])
DEEP, DETERMINISTIC = cx.TSBN((2, 1), lags=2), cx.TSBN((3, 2), lags=2, middle="deterministic")
both_forms = pytest.mark.parametrize("model", [DEEP, DETERMINISTIC], ids=["stochastic", "deterministic"])


def known(model, scale=0.7):
    params = oracle.random_params(model, 3, scale=scale)
    return cx.Fitted.from_params(model, params), params


@both_forms
def test_each_estimate_reaches_what_it_is_labelled_as(model):
    fitted, params = known(model, scale=0.35)  # stronger weights give importance weights too heavy a tail
    likelihood, bound = oracle.exact(model, params, FRAMES)
    assert likelihood - bound > 0.3
    for estimator, kind, expected in [
        ("bound", "bound", bound),
        ("importance", "estimate", likelihood),
        ("particle", "estimate", likelihood),
    ]:
        found = fitted.log_likelihood(FRAMES, estimator=estimator, samples=40_000)
        assert (found.kind, found.total) == (kind, pytest.approx(expected, abs=0.04))


@pytest.mark.parametrize(
    "model", [DETERMINISTIC, cx.TSBN(1, within_frame=3)], ids=["deterministic", "within"]
)
def test_missing_cells_are_summed_out(model):
    (fitted, params), gappy = known(model), FRAMES.copy()
    cells = [0, 1, 1, 1], [1, 0, 1, 2]
    gappy[cells], filled, terms = np.nan, FRAMES.copy(), []
    for filled[cells] in itertools.product((0, 1), repeat=4):
        terms.append(oracle.exact(model, params, filled)[0])
    found = fitted.log_likelihood(gappy, estimator="particle", samples=40_000)
    assert found.total == pytest.approx(logsumexp(terms), abs=0.05)


def test_the_autoregressive_baseline_is_exact_on_ragged_grey_frames():
    model, rng = cx.TSBN((), lags=2), np.random.default_rng(0)
    (fitted, params), data = known(model), [rng.random((length, 3)) for length in (9, 1, 4)]
    found = fitted.log_likelihood(data)
    assert found.kind == "exact"
    assert found.total == pytest.approx(sum(oracle.exact(model, params, y)[0] for y in data), rel=1e-5)
    expected = expit(oracle.path_terms(model, params, data[0], [])[2][0])
    np.testing.assert_allclose(fitted.predict(data[0]), expected, atol=1e-5)


@both_forms
def test_codes_predictions_and_forecasts_match_enumeration(model):
    (fitted, params), paths = known(model), oracle.all_paths(model, 3)
    log_p, log_q, logits = oracle.path_terms(model, params, FRAMES, paths)
    chances = np.exp(log_q.sum(1))
    top = fitted.encode(FRAMES, samples=20_000)[:, -model.hidden[-1] :]
    np.testing.assert_allclose(top, np.tensordot(chances, paths[-1], 1), atol=0.015)
    reconstruction = np.tensordot(chances, expit(logits), 1)
    np.testing.assert_allclose(fitted.reconstruct(FRAMES, samples=20_000), reconstruction, atol=0.015)

    # The first two steps come from q, and the third from the prior.
    prior = log_p[:, 2] - oracle.log_bits(FRAMES[2], logits[:, 2])
    expected = np.exp(log_q[:, :2].sum(1) + prior) @ expit(logits[:, 2])
    np.testing.assert_allclose(fitted.predict(FRAMES, samples=20_000)[2], expected, atol=0.015)
    forecast = fitted.forecast(FRAMES[:2], 1, draws=10_000, samples=2000)
    np.testing.assert_allclose(forecast.mean[0], expected, atol=0.025)


def test_generation_has_the_distribution_of_the_model():
    model = cx.TSBN((2, 1), middle="deterministic")
    fitted, params = known(model)
    draws = np.array([fitted.sample(2, seed=seed).ravel() for seed in range(1500)])
    outcomes = np.array(list(itertools.product((0.0, 1.0), repeat=6)))
    chances = np.exp([oracle.exact(model, params, outcome.reshape(2, 3))[0] for outcome in outcomes])
    np.testing.assert_allclose(draws.T @ draws / len(draws), outcomes.T * chances @ outcomes, atol=0.045)


@pytest.mark.parametrize(
    "model",
    [
        DEEP,
        cx.TSBN((3, 2), 1, "real", middle="deterministic"),
        cx.HMSBN(2, 1, "count"),
        cx.TSBN(2, within_frame=3),
    ],
    ids=["binary", "real", "count", "within"],
)
def test_a_prediction_cannot_see_its_target(model):
    fitted, _ = known(model, scale=0.4)
    y = np.random.default_rng(0).integers(0, 2, (12, 3)) * 1.0
    y[3, 1] = y[5] = np.nan
    before = fitted.predict(y, seed=3)
    for t in (1, 4, 6, 10):
        after = fitted.predict(np.vstack([y[:t], 1 - y[t:]]), seed=3)
        np.testing.assert_array_equal(after[: t + 1], before[: t + 1])
        assert np.any(after[t + 1 :] != before[t + 1 :])


def test_counts_are_generated_with_the_totals_asked_for():
    fitted, _ = known(cx.HMSBN(2, 1, "count"))
    np.testing.assert_array_equal(fitted.sample(totals=[5, 0, 70]).sum(1), [5, 0, 70])
    with pytest.raises(DataError, match="total of frame 1"):
        fitted.sample(totals=[5, -1])
    with pytest.raises(ModelError, match="no usual total"):
        fitted.sample(3)
    with pytest.raises(ModelError, match="takes no totals"):
        known(DEEP)[0].sample(3, totals=4)


def test_unstable_means_are_held_at_the_limits_and_a_forecast_does_not_jump_back_to_them():
    params = {"emission.bias": [1.0], "emission.own": [[[2.0]]], "draws.highest": [20.0]}
    params |= {"log_scale.bias": [-20.0], "log_scale.own": [[[0.0]]]}
    fitted = cx.Fitted.from_params(cx.TSBN((), observations="real"), params)
    np.testing.assert_allclose(fitted.sample(200)[:, 0], [1, 3, 7, 15] + [20] * 196, rtol=1e-6)
    forecasts = fitted.forecast([np.array([7.0]), np.array([50.0])], 2, draws=1)
    np.testing.assert_allclose([each.mean for each in forecasts], [[15, 20], [50, 50]], rtol=1e-6)
