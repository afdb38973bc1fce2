"""An LDS with no noise in some direction agrees with statsmodels, whatever the units and the origin of the data."""

import numpy as np
import pytest
import scipy
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import conjugax as cx
from conjugax.errors import ModelError

nan = np.nan
FRAMES = 400
TREND = [[1.0, 1], [0, 1]]
SYSTEMS = {
    "smooth trend": (TREND, np.diag([0, 0.01]), 1),
    "straight line": (TREND, np.zeros((2, 2)), 1),
    "autoregression": ([[1.2, -0.5], [1, 0]], np.diag([1.0, 0]), 0),
    "moving average": ([[0.7, 1], [0, 0]], np.outer([1, 0.4], [1, 0.4]), 0.2),
}
FIRST_SEEN = {"dynamics_biases": 0, "readout_weights": [[1, 0]], "readout_biases": 0}


def system(name, unit=1.0, origin=0.0):
    weights, noise, variance = SYSTEMS[name]
    return {
        "start_mean": np.array([origin if weights is TREND else 0, 0]),
        "start_covariance": 9 * unit**2 * np.eye(2),
        "dynamics_weights": np.array(weights),
        "dynamics_covariance": unit**2 * noise,
        "readout_weights": np.eye(1, 2),
        "readout_variances": np.array([unit**2 * variance], float),
    }


def peer(params, frames=()):
    model = KalmanSmoother(1, 2, tolerance=0)
    model.bind(np.array(frames))
    model["design"] = params["readout_weights"]
    model["obs_cov"] = np.diag(params["readout_variances"])
    model["transition"] = params["dynamics_weights"]
    model["selection"] = np.eye(2)
    model["state_cov"] = params["dynamics_covariance"]
    model.initialize_known(params["start_mean"], params["start_covariance"])
    return model


def simulate(params):
    rng = np.random.default_rng(0)
    latent = rng.multivariate_normal(params["start_mean"], params["start_covariance"])
    path = []
    for step in rng.multivariate_normal(np.zeros(2), params["dynamics_covariance"], FRAMES):
        path.append(latent[0])
        latent = params["dynamics_weights"] @ latent + step
    return path + np.sqrt(params["readout_variances"]) * rng.standard_normal(FRAMES)


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-3, 100), (1e6, 0)])
def test_queries_equal_those_of_statsmodels(name, unit, origin):
    params = system(name, unit, origin)
    frames = simulate(params)
    frames[[0, 7, 8, 9, 200]] = nan
    sequences = [frames, frames[:-20]]
    wanted = [peer(params, sequence).smooth() for sequence in sequences]
    known = cx.Fitted.from_params(cx.LDS(2), params)

    assert known.log_likelihood(sequences).total == pytest.approx(sum(w.llf for w in wanted), abs=1e-4)
    smoothed = known.posterior(sequences)[1]
    assert_allclose(smoothed.mean, wanted[1].smoothed_state.T, 0, 1e-5 * unit)
    assert_allclose(smoothed.covariance, wanted[1].smoothed_state_cov.T, 0, 1e-6 * unit**2)
    assert_allclose(known.filter(sequences)[1].mean, wanted[1].filtered_state.T, 0, 1e-5 * unit)
    assert_allclose(known.predict(sequences)[1], wanted[1].forecasts[0], 0, 1e-5 * unit)


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-3, 100)])
def test_a_smooth_trend_reaches_the_maximum_of_the_likelihood(unit, origin, tmp_path):
    truth = system("smooth trend", unit, origin)
    frames = simulate(truth)
    fixed = FIRST_SEEN | {"dynamics_weights": TREND, "dynamics_covariance": [[0, nan], [nan, nan]]}
    fitted = cx.fit(cx.LDS(2), frames, fixed=fixed)
    fitted.save(tmp_path / "trend.cjx")
    assert fitted.converged

    def loss(logs):
        drift, variance = unit**2 * np.exp(logs)
        noise = {"dynamics_covariance": np.diag([0, drift]), "readout_variances": [variance]}
        return -peer({**fitted.params, **noise}, frames).loglike()

    best = scipy.optimize.minimize(loss, [-4, 0], method="Nelder-Mead")
    assert cx.load(tmp_path / "trend.cjx").log_likelihood(frames).total == pytest.approx(-best.fun, abs=0.01)
    assert_allclose(fitted.params["dynamics_covariance"] / unit**2, np.diag([0, np.exp(best.x[0])]), 0.03)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e5])
def test_an_autoregression_in_companion_form_has_its_least_squares_weights(unit):
    frames = simulate(system("autoregression", unit))
    companion = {"dynamics_weights": [[nan, nan], [1, 0]], "dynamics_covariance": [[nan, 0], [0, 0]]}
    params = cx.fit(cx.LDS(2), frames, fixed=FIRST_SEEN | companion | {"readout_variances": 0}).params
    wanted = sm.tsa.AutoReg(frames, 2, trend="n").fit()
    assert_allclose(params["dynamics_weights"][0], wanted.params, atol=0.01)
    assert_allclose(params["dynamics_covariance"][0, 0], wanted.sigma2, rtol=0.01)


def test_a_sequence_that_would_have_to_be_cut_is_refused():
    known = cx.Fitted.from_params(cx.LDS(2), system("smooth trend"))
    with pytest.raises(ModelError, match="cannot be cut"):
        known.posterior(np.zeros(50_000), memory="4M")
