"""The amortised baselines, the likelihoods, the inference networks, and frames that are pictures."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

import conjugax as cx
from conjugax.data.schema import Schema
from conjugax.errors import DataError, ModelError
from conjugax.models.autoencoders import decoder
from tests.models.autoencoders import LINEAR, SMALL, linear_networks
from tests.models.state_space_oracles import rotation

DYNAMICS = {
    "start_mean": np.zeros(2),
    "start_covariance": np.eye(2),
    "dynamics_weights": 0.9 * rotation(0.4),
    "dynamics_covariance": 0.2 * np.eye(2),
}


@pytest.fixture(scope="module")
def kalman():
    readout = {"readout_weights": np.eye(2), "readout_variances": np.full(2, 0.3**2)}
    return cx.Fitted.from_params(cx.LDS(2), DYNAMICS | readout)


def disturbed(model, *parts):
    """Linear networks, with noise in the weights of some further parts of the encoder."""
    params, rng = linear_networks(model, 0.3), np.random.default_rng(0)
    noisy = [name for name in params if any(part in name for part in parts)]
    assert noisy
    return params | {name: 0.05 * rng.normal(size=params[name].shape) for name in noisy}


@pytest.mark.parametrize(
    ("model", "part"),
    [
        (cx.FLDS(2, encoder=LINEAR, decoder=LINEAR, inference="tridiagonal"), "pairs"),
        (cx.SVAE(cx.LDS(2), encoder=LINEAR, decoder=LINEAR, inference="recurrent", refinements=0), "context"),
        (cx.DeepMarkov(2, hidden=8, encoder=LINEAR, decoder=LINEAR), "future"),
    ],
    ids=["tridiagonal", "recurrent", "deep-markov"],
)
@pytest.mark.slow
def test_each_inference_network_bounds_the_exact_likelihood_and_importance_sampling_finds_it(
    model, part, kalman
):
    params = disturbed(model, part) | DYNAMICS
    if isinstance(model, cx.DeepMarkov):
        params |= {"encoder.linear.weight": np.eye(2, 4), "encoder.linear.bias": np.array([0, 0, 2.4, 2.4])}
        params["transition.linear.weight"] = DYNAMICS["dynamics_weights"].T
        params["transition.noise"] = np.full(2, np.log(np.expm1(0.2)))
        params["transition.network.layers.1.bias"] = np.array([-30.0, -30, 0, 0, 0, 0])  # shuts the gate
    fitted, y = cx.Fitted(model, params, Schema.unscaled(2)), [kalman.sample(5, seed=1), kalman.sample(5)[:3]]
    exact = kalman.log_likelihood(y).total
    assert exact - 10 < fitted.log_likelihood(y, samples=2000).total < exact - 0.02
    assert fitted.log_likelihood(y, estimator="importance", samples=20_000).total == pytest.approx(
        exact, abs=0.1
    )
    if isinstance(model, cx.DeepMarkov):
        unrefined = cx.Fitted(dataclasses.replace(model, refinements=0), params, Schema.unscaled(2))
        gaps = [exact - each.log_likelihood(y, samples=2000).total for each in (fitted, unrefined)]
        assert gaps[0] < gaps[1] / 2
        np.testing.assert_allclose(fitted.predict(y, samples=2000)[0], kalman.predict(y)[0], atol=0.08)
        found, truth = fitted.filter(y, samples=2000)[0], kalman.filter(y)[0]
        np.testing.assert_allclose(found.mean, truth.mean, atol=0.04)
        np.testing.assert_allclose(found.covariance, truth.covariance, atol=0.02)
    else:
        with pytest.raises(ModelError, match="cannot filter or predict"):
            fitted.predict(y)


@pytest.mark.parametrize("kind", [cx.FLDS, cx.DeepMarkov])
@pytest.mark.slow
def test_a_fit_to_counts_forecasts_their_rates(kind, tmp_path):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, (40, 1, 1)) + 0.5 * np.arange(20)[:, None]
    rates = np.exp(1 + np.sin(angles + np.arange(12)))
    y, model = list(rng.poisson(rates[:, :16])), kind(2, encoder=SMALL, decoder=SMALL, observations="count")
    fitted = cx.fit(
        model, y, method=cx.Backprop(iterations=300, holdout=0.0, batch_size=8, learning_rate=0.02)
    )
    fitted.save(tmp_path / "model.cjx")
    means = np.array([each.mean for each in cx.load(tmp_path / "model.cjx").forecast(y, 4, draws=50)])
    assert np.mean((means - rates[:, 16:]) ** 2) < 0.2 * rates.var()


def test_decay_shrinks_a_deep_markov_models_weights_but_not_its_summary_of_the_frames():
    model = cx.DeepMarkov(2, hidden=4, encoder=LINEAR, decoder=LINEAR, observations="binary")
    ones = jax.tree.map(lambda part: np.ones(part.shape, part.dtype), model.blank(Schema.unscaled(3)))
    method = cx.Backprop(iterations=10, learning_rate=0.1, weight_decay=0.4)

    @jax.jit
    def change(values):
        optimizer = method.transformation(model.relative_rates(values))
        return optimizer.update(jax.tree.map(lambda part: 0 * part, values), optimizer.init(values), values)[
            0
        ]

    encoder = change(ones)["encoder"]
    assert np.all(encoder.linear.weight < 0)
    assert not np.any(encoder.summary.loadings)


def test_pictures_keep_their_shape(tmp_path):
    rng = np.random.default_rng(0)
    pictures = rng.normal(size=(64, 1, 1)) * np.eye(6, 4) + np.pad(
        0.1 * rng.normal(size=(64, 5, 4)), ((0, 0), (0, 1), (0, 0))
    )
    network = cx.nets.ConvNet(2, ())
    model = cx.VAE(1, encoder=network, decoder=network)
    cx.fit(model, pictures, method=cx.Backprop(iterations=20, holdout=0.0)).save(tmp_path / "model.cjx")
    fitted, spoilt = cx.load(tmp_path / "model.cjx"), pictures.copy()
    spoilt[:, 0] = np.nan
    np.testing.assert_allclose(fitted.impute(spoilt), pictures, atol=0.5)
    assert fitted.sample(3).shape == (3, 6, 4)
    with pytest.raises(DataError, match=r"the model's have \(6, 4\)"):
        fitted.encode(pictures.mT)
    with pytest.raises(DataError, match="one shape"):
        cx.fit(model, [pictures, pictures.mT])


def test_the_likelihoods_agree_with_scipy():
    output, counts = np.float32([-3, 0.5, 2, 9]), np.float32([0, 1, 7, 8000])
    for likelihood, values, expected in [
        (decoder.Poisson(), counts, stats.poisson.logpmf(counts, np.exp(np.float64(output)))),
        (
            decoder.Bernoulli(),
            counts % 2,
            stats.bernoulli.logpmf(counts % 2, stats.logistic.cdf(np.float64(output))),
        ),
        (decoder.Gaussian.of(np.full(1, 4.0)), counts, stats.norm.logpdf(counts, output, 2)),
    ]:
        with jax.enable_x64(True):
            np.testing.assert_allclose(
                jax.jit(type(likelihood).log_prob)(likelihood, output, values), expected, rtol=1e-4
            )
