import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import nile
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import conjugax as cx
from conjugax.data.prepare import for_training
from conjugax.energy.belief import filled
from conjugax.energy.blocks.latent_chain import LatentChain, PooledStatistics
from conjugax.energy.energy import Energy
from conjugax.energy.terms import AbstractFactor
from conjugax.errors import ModelError
from conjugax.inference.conjugate.sweep import State, sweep
from tests.models.state_space_oracles import assert_never_falls, random_params, rotation

TRUTH = random_params(np.random.default_rng(0)) | {
    "dynamics_weights": 0.95 * rotation(0.3),
    "readout_weights": np.array([[1.0, 0.0], [0.5, 1.0], [-1.0, 0.7]]),
    "readout_variances": np.array([1.0, 2.0, 0.5]),
}
KNOWN = cx.Fitted.from_params(cx.LDS(2), TRUTH)


def kalman(params, y, inputs, noise=None):
    """statsmodels' smoother. Its state intercept at t drives the step that leaves t."""
    noise = np.broadcast_to(params["readout_variances"] if noise is None else noise, y.shape)
    peer = KalmanSmoother(y.shape[1], len(params["start_mean"]), tolerance=0)
    peer.bind(np.ascontiguousarray(y))
    peer.initialize_known(params["start_mean"], params["start_covariance"])
    drive = np.roll(inputs, -1, 0) @ params["dynamics_input_weights"].T + params["dynamics_biases"]
    peer["transition"], peer["state_intercept"] = params["dynamics_weights"], drive.T
    peer["selection"], peer["state_cov"] = np.eye(drive.shape[1]), params["dynamics_covariance"]
    peer["design"], peer["obs_cov"] = params["readout_weights"], np.eye(y.shape[1])[..., None] * noise.T
    peer["obs_intercept"] = (inputs @ params["readout_input_weights"].T + params["readout_biases"]).T
    return peer.smooth()


def simulate(frames, seed, noise=TRUTH["readout_variances"]):
    rng = np.random.default_rng(seed)
    inputs, latent = 3 + 2 * rng.normal(size=(frames, 1)), [TRUTH["start_mean"]]
    for drive in inputs[1:] @ TRUTH["dynamics_input_weights"].T + TRUTH["dynamics_biases"]:
        latent.append(
            rng.multivariate_normal(
                TRUTH["dynamics_weights"] @ latent[-1] + drive, TRUTH["dynamics_covariance"]
            )
        )
    y = (
        latent @ TRUTH["readout_weights"].T
        + inputs @ TRUTH["readout_input_weights"].T
        + TRUTH["readout_biases"]
    )
    return y + np.sqrt(noise) * rng.normal(size=y.shape), inputs


def with_gaps(y):
    return np.where(np.random.default_rng(0).random(y.shape) < 0.1, np.nan, y)


COMPLETE, INPUTS = simulate(1500, 1)
Y = with_gaps(COMPLETE)


@pytest.fixture(scope="module")
def fitted():
    return cx.fit(cx.LDS(2), Y, inputs=INPUTS)


@pytest.mark.parametrize("kind", ["complete", "gaps", "known noise"])
def test_queries_equal_the_kalman_smoother(kind, fitted):
    # The fitted model works in standardised units, so this holds the params to the user's units too.
    data, inputs = [COMPLETE[:40].copy(), COMPLETE[40:47].copy()], [INPUTS[:40], INPUTS[40:47]]
    if kind != "complete":
        data[0][[0, 3, 39], [1, 0, 2]] = data[0][10:14] = data[1][-1] = np.nan
    noise = (
        [np.random.default_rng(0).lognormal(0, 2, y.shape) for y in data] if kind == "known noise" else None
    )
    peers = [kalman(fitted.params, *parts) for parts in zip(data, inputs, noise or [None] * 2, strict=True)]
    given = {"inputs": inputs, "noise": noise}

    score = fitted.log_likelihood(data, **given)
    assert score.kind == "exact"
    assert score.total == pytest.approx(sum(peer.llf for peer in peers), rel=1e-9)
    answers = (query(data, **given) for query in (fitted.posterior, fitted.predict, fitted.impute))
    for y, peer, posterior, predicted, imputed in zip(data, peers, *answers, strict=True):
        assert_allclose(posterior.mean, peer.smoothed_state.T, atol=1e-8)
        assert_allclose(posterior.covariance, peer.smoothed_state_cov.T, atol=1e-8)
        assert_allclose(predicted, peer.forecasts.T, atol=1e-8)
        assert_allclose(imputed, np.where(np.isnan(y), peer.smoothed_forecasts.T, y), atol=1e-8)
    if kind != "gaps":
        return
    filtered, peer = fitted.filter(data, **given)[0], peers[0]
    assert_allclose(filtered.mean, peer.filtered_state.T, atol=1e-8)
    assert_allclose(filtered.covariance, peer.filtered_state_cov.T, atol=1e-8)
    assert_allclose(fitted.reconstruct(data, **given)[0], peer.smoothed_forecasts.T, atol=1e-8)
    drawn, readout = fitted.completions(data, 300, **given)[0][:, 11], fitted.params["readout_weights"]
    variance = np.diag(readout @ peer.smoothed_state_cov[..., 11] @ readout.T)
    assert_allclose((drawn.mean(0) - peer.smoothed_forecasts[:, 11]) / np.sqrt(variance), 0, atol=0.2)
    assert_allclose(drawn.var(0), variance, rtol=0.25)


def test_the_forecast_and_its_draws_equal_the_kalman_filter(fitted):
    forecast = fitted.forecast(Y[:30], 6, inputs=INPUTS[:30], future_inputs=INPUTS[30:36], draws=4000)
    peer = kalman(fitted.params, np.concatenate([Y[:30], np.full((6, 3), np.nan)]), INPUTS[:36])
    assert_allclose(forecast.mean, peer.forecasts.T[30:], atol=1e-8)
    assert_allclose(forecast.variance, np.diagonal(peer.forecasts_error_cov)[30:], rtol=1e-8)
    scores = (forecast.draws - forecast.mean) / np.sqrt(forecast.variance)
    assert_allclose(scores.mean(0), 0, atol=0.06)
    assert_allclose(scores.var(0), 1, atol=0.09)


def test_samples_have_white_innovations_from_their_first_frame():
    draws = [KNOWN.sample(inputs=INPUTS[:5], seed=seed) for seed in range(400)]
    errors = np.array([kalman(TRUTH, y, INPUTS[:5]).standardized_forecasts_error.ravel() for y in draws])
    assert_allclose(errors.mean(0), 0, atol=0.18)
    assert_allclose(np.cov(errors.T), np.eye(15), atol=0.25)


def invariants(params):
    """What a change of the latent's basis leaves alone: a pole, and the responses to an input at lags 0 and 1."""
    pole = np.sort_complex(np.linalg.eigvals(params["dynamics_weights"]))[-1]
    readout, kick = params["readout_weights"], params["dynamics_input_weights"]
    return pole, [
        readout @ kick + params["readout_input_weights"],
        readout @ params["dynamics_weights"] @ kick,
    ]


def assert_recovered(fitted):
    (pole, responses), (true_pole, true_responses) = invariants(fitted.params), invariants(TRUTH)
    assert abs(pole - true_pole) < 0.015
    assert_allclose(responses, true_responses, atol=0.1)


def test_recovery_at_the_defaults(fitted):
    assert fitted.converged
    assert_never_falls(fitted.history)
    assert_recovered(fitted)
    assert_allclose(fitted.params["readout_variances"], TRUTH["readout_variances"], rtol=0.3)
    assert fitted.log_likelihood(Y, inputs=INPUTS).total > kalman(TRUTH, Y, INPUTS).llf - 5


@pytest.mark.slow
def test_one_channel_shows_a_latent_of_two():
    y = COMPLETE[:, 0]
    assert_allclose(
        invariants(cx.fit(cx.LDS(2), y, inputs=INPUTS).params)[0], invariants(TRUTH)[0], atol=0.02
    )


def test_the_priors_leave_the_nile_to_its_hundred_frames():
    # An AR(1) seen through noise is an ARMA(1, 1). The peer's start is stationary, so ours may score higher.
    y = nile.load().data["volume"].to_numpy()
    fitted, peer = cx.fit(cx.LDS(1), y), ARIMA(y, order=(1, 0, 1)).fit()
    pole, average, variance = peer.params[1:]
    assert fitted.params["dynamics_weights"].item() == pytest.approx(pole, abs=0.08)
    assert fitted.params["readout_variances"].item() == pytest.approx(-average * variance / pole, rel=0.3)
    assert fitted.log_likelihood(y).total > peer.llf - 0.5


def test_known_noise_is_used_and_kept_for_new_frames():
    noise = np.where(np.random.default_rng(2).random(Y.shape) < 0.3, 400.0, 0.5)
    y, inputs = simulate(len(Y), 1, noise)
    fitted = cx.fit(cx.LDS(2), with_gaps(y), inputs=inputs, noise=noise)
    assert_never_falls(fitted.history)
    assert_recovered(fitted)
    assert_allclose(fitted.params["readout_variances"], 0.5)


def test_float32_with_other_units_finds_the_same(fitted):
    y = (1000 + 0.1 * Y).astype(np.float32)
    moved = cx.fit(cx.LDS(2), y, inputs=INPUTS)
    predicted = moved.predict(y, inputs=INPUTS)
    assert predicted.dtype == np.float32
    assert_allclose((predicted - 1000) / 0.1, fitted.predict(Y, inputs=INPUTS), atol=0.02)


@pytest.mark.parametrize(
    "method",
    [cx.MeanField(), cx.SVI(10, batch_size=512, window=100), cx.Gibbs(100)],
    ids=lambda m: type(m).__name__,
)
@pytest.mark.slow
def test_other_methods_agree_with_em(method, fitted):
    other = cx.fit(cx.LDS(2), Y, inputs=INPUTS, method=method, init=fitted)
    score, best = (model.log_likelihood(Y, inputs=INPUTS).total for model in (other, fitted))
    assert score > best - 30  # a draw of 27 free parameters costs 14 nats on average
    if isinstance(method, cx.MeanField):
        assert_never_falls(other.history)
        assert other.history[-1] < best


@eqx.filter_jit
def uncertain(energy, batch):
    """Beliefs two mean-field steps from the start, so that every block has a spread."""
    values = energy.start() | {"readout": np.ones((3, 4)).cumsum(0) - np.arange(4)}
    beliefs = energy.infer(energy.points(values), batch).beliefs
    updated = {
        name: block.expect(energy.message(name, beliefs, batch), beliefs[name])
        for name, block in energy.globals.items()
    }
    return energy.infer(updated, batch).beliefs


@pytest.fixture(scope="module")
def small():
    data = for_training(cx.LDS(2).needs, [Y[:8], Y[8:13]], {"inputs": [INPUTS[:8], INPUTS[8:13]]})
    with jax.enable_x64(True):
        energy, (batch,) = cx.LDS(2).energy(data.schema), data
        return energy, batch, uncertain(energy, batch)


def test_pooled_statistics_give_the_fit_that_separate_ones_do(fitted, x64):
    cuts = slice(0, 8), slice(8, 13), slice(13, 14)
    given = {"inputs": [INPUTS[cut] for cut in cuts], "weights": [1, 2.5, 0.5]}
    data = for_training(cx.LDS(2).needs, [COMPLETE[cut] for cut in cuts], given)
    pooled = cx.LDS(2).energy(data.schema)
    separate = Energy({**pooled.globals, "latent": LatentChain(2, varying=True)}, pooled.factors)
    state = State(eqx.filter_jit(uncertain)(separate, next(iter(data))))
    state = state._replace(beliefs={name: state.beliefs[name] for name in pooled.globals})
    (ours, bound), (theirs, expected) = (
        sweep(energy, state, data, "expect") for energy in (pooled, separate)
    )
    assert isinstance(ours.locals[0]["latent"], PooledStatistics)
    assert_allclose(bound, expected, rtol=1e-10)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-8, atol=1e-10), ours.messages, theirs.messages)


def test_overrides_equal_autodiff(small, x64):
    @eqx.filter_jit
    def pairs(energy, batch, beliefs):
        found, mask = [], batch.mask
        for factor in energy.factors:
            ours = filled(factor.message("latent", beliefs, batch), beliefs["latent"].statistics)
            ours = ours._replace(mean=ours.mean * mask[..., None], second=ours.second * mask[..., None, None])
            found.append((ours, AbstractFactor.message(factor, "latent", beliefs, batch)))
            offsets = (
                offset(factor, "latent", beliefs, batch)
                for offset in (type(factor).offset, AbstractFactor.offset)
            )
            found.append(tuple([batch.total(offset)] for offset in offsets))
        return found

    for ours, expected in pairs(*small):
        for own, other in zip(ours, expected, strict=True):
            assert_allclose(own, other, atol=1e-9)


def test_mean_field_averages_the_precision_not_the_parameters(small, x64):
    energy, batch, beliefs = small
    posterior = energy.globals["dynamics"].prior.with_natural(beliefs["dynamics"].natural)
    weights, precisions = (
        np.array(part)[:, 0]
        for part in jax.jit(lambda key: posterior.sample(key, (50_000,)))(jax.random.key(0))
    )
    deviations = (weights - weights.mean(0))[..., :2]
    message = eqx.filter_jit(energy.factors[-1].message)("latent", beliefs, batch)
    first = -2 * np.array(message.second[0, 0])  # only the step that leaves it bears on the first latent
    (mean,), (precision,) = jax.jit(type(posterior).mean)(posterior)
    spread = np.mean(deviations.mT @ precisions @ deviations, 0)
    assert_allclose(first - mean[:, :2].T @ precision @ mean[:, :2], spread, atol=0.03 * spread.max())


def test_bad_arguments_are_named():
    with pytest.raises(ModelError, match="latent_dim"):
        cx.LDS(0)
    with pytest.raises(ModelError, match="labels"):
        cx.fit(cx.LDS(2), Y, labels=np.zeros(len(Y)))
