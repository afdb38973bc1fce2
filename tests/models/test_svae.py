"""The structured VAE: exact where its networks are linear, and whole with every prior."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import conjugax as cx
from conjugax import experimental as ex
from conjugax.data.schema import Schema
from conjugax.errors import ModelError
from conjugax.families import Gaussian
from tests.models.autoencoders import LINEAR, SMALL, linear_networks
from tests.models.state_space_oracles import rotation

NOISE = 0.3
START = {"start_mean": np.zeros(2), "start_covariance": np.eye(2)}
TURNING = {**START, "dynamics_weights": 0.95 * rotation(0.4), "dynamics_covariance": 0.1 * np.eye(2)}
READOUT = {"readout_weights": np.eye(2), "readout_variances": np.full(2, NOISE**2)}
CHAIN = {"initial": np.array([0.5, 0.5]), "transition": np.array([[0.9, 0.1], [0.1, 0.9]])}
APART = {"means": np.array([[-2.0, 0], [2, 1]]), "covariances": np.tile(0.2 * np.eye(2), (2, 1, 1))}
WIDENED = {**APART, "covariances": APART["covariances"] + NOISE**2 * np.eye(2)}


def exact(prior, params):
    """An SVAE in which y = x + noise, and the encoder's potential is that likelihood."""
    model = cx.SVAE(prior, 2, encoder=LINEAR, decoder=LINEAR)
    return cx.Fitted(model, {**params, **linear_networks(model, NOISE)}, Schema.unscaled(2))


def with_gap(fitted, frames=30):
    y = fitted.sample(frames, seed=1)
    y[10:14] = np.nan
    return y


def test_with_linear_networks_the_queries_are_the_kalman_filter_and_smoother():
    kalman, fitted = cx.Fitted.from_params(cx.LDS(2), TURNING | READOUT), exact(cx.LDS(2), TURNING)
    y = with_gap(kalman)
    for estimator in ("bound", "importance"):
        score = fitted.log_likelihood(y, estimator=estimator, samples=3)
        assert score.total == pytest.approx(kalman.log_likelihood(y).total, abs=1e-3)
    assert score.kind == "estimate"
    for own, expected in zip(fitted.posterior(y)[1:], kalman.posterior(y)[1:], strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4)
    filtered = fitted.filter(y)
    for end in (27, 30):
        np.testing.assert_allclose(filtered.mean[end - 1], kalman.posterior(y[:end]).mean[-1], atol=1e-4)
    np.testing.assert_allclose(fitted.predict(y, samples=4000), kalman.predict(y), atol=0.06)
    np.testing.assert_allclose(fitted.impute(y, samples=4000), kalman.impute(y), atol=0.04)
    own, expected = fitted.forecast(y, 5, draws=4000), kalman.forecast(y, 5)
    np.testing.assert_allclose(own.mean, expected.mean, atol=0.05)
    np.testing.assert_allclose(own.variance, expected.variance, rtol=0.1)


@pytest.mark.slow
def test_a_fit_with_linear_networks_approaches_the_exact_likelihood(tmp_path):
    mixing = {
        "readout_weights": np.random.default_rng(0).normal(size=(5, 2)),
        "readout_variances": np.full(5, 0.3),
    }
    truth = cx.Fitted.from_params(cx.LDS(2), TURNING | mixing)
    y = [truth.sample(48, seed=seed) for seed in range(60)]
    model = cx.SVAE(cx.LDS(2), encoder=LINEAR, decoder=LINEAR, pretraining=0)
    fitted = cx.fit(model, y[:40], method=cx.NaturalGradient(iterations=600, holdout=0.0))
    score = fitted.log_likelihood(y[40:])
    assert score.per_frame == pytest.approx(truth.log_likelihood(y[40:]).per_frame, abs=0.04)
    np.testing.assert_allclose(
        abs(np.angle(np.linalg.eigvals(fitted.params["dynamics_weights"]))), 0.4, atol=0.03
    )

    fitted.save(tmp_path / "model.cjx")
    loaded = cx.load(tmp_path / "model.cjx")
    assert (loaded.model, loaded.diagnostics, loaded.log_likelihood(y[40:])) == (
        model,
        fitted.diagnostics,
        score,
    )


def test_an_hmm_prior_agrees_with_the_hmm_that_it_integrates_to():
    plain, fitted = cx.Fitted.from_params(cx.HMM(2), CHAIN | WIDENED), exact(cx.HMM(2), CHAIN | APART)
    y = with_gap(plain)
    seen, truth = ~np.isnan(y[:, 0]), plain.log_likelihood(y).total
    np.testing.assert_array_equal(fitted.states(y)[seen], plain.states(y)[seen])
    assert truth - 4 < fitted.log_likelihood(y).total < truth  # mean field pays for the states in the gap
    np.testing.assert_allclose(fitted.predict(y, samples=4000), plain.predict(y), atol=0.15)
    np.testing.assert_allclose(fitted.sample(400, states=1).mean(0), APART["means"][1], atol=0.1)


def test_an_slds_fills_a_gap_in_several_ways():
    turns = {"dynamics_weights": np.stack([rotation(0.3), rotation(-0.3)])}
    turns["dynamics_covariance"] = np.tile(1e-3 * np.eye(2), (2, 1, 1))
    fitted = exact(cx.SLDS(2, 2), START | CHAIN | turns)
    angles = 0.3 * np.minimum(np.arange(24), 30 - np.arange(24))
    y = 5 * np.column_stack([np.cos(angles), np.sin(angles)])
    y[20:] = np.nan
    np.testing.assert_array_equal(fitted.states(y)[2:19], np.arange(2, 19) > 15)
    filled = fitted.completions(y, 40)
    np.testing.assert_array_equal(filled[:, :20], np.broadcast_to(y[:20], (40, 20, 2)))
    turned = np.diff(np.unwrap(np.arctan2(filled[:, -2:, 1], filled[:, -2:, 0])))
    np.testing.assert_allclose(abs(turned), 0.3, atol=0.05)  # each takes one way, not their mean
    assert 0.05 < np.mean(turned > 0) < 0.6


class Standard(ex.AbstractEnergyModel):
    @property
    def needs(self):
        return ex.Needs(independent=True)

    def energy(self, schema):
        return ex.Energy({"latent": ex.Local(Gaussian.from_standard(np.zeros(2), np.eye(2)))}, [])


def test_with_a_standard_normal_prior_it_is_a_vae():
    rng, plain = np.random.default_rng(0), cx.VAE(2, encoder=SMALL, decoder=SMALL)
    structured, y = (
        cx.SVAE(Standard(), 2, encoder=SMALL, decoder=SMALL, refinements=0),
        rng.normal(size=(40, 2)),
    )
    params = linear_networks(structured, NOISE)
    params |= {
        name: 0.2 * rng.normal(size=part.shape) for name, part in params.items() if ".network." in name
    }
    renamed = {name.replace(".reader", ""): part for name, part in params.items() if ".link." not in name}
    svae, vae = (
        cx.Fitted(structured, params, Schema.unscaled(2)),
        cx.Fitted(plain, renamed, Schema.unscaled(2)),
    )
    for own, expected in zip(svae.posterior(y)[1:], vae.posterior(y)[1:], strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)
    scores = [fitted.log_likelihood(y, samples=4000).per_frame for fitted in (svae, vae)]
    assert scores[0] == pytest.approx(scores[1], abs=0.03)


class Drift(ex.AbstractEnergyModel):
    """A random walk with unit steps about a learned drift."""

    def energy(self, schema):
        blocks = {
            "drift": ex.Global(Gaussian.from_standard(np.zeros(1), np.eye(1))),
            "latent": ex.LatentChain(1),
        }
        return ex.Energy(blocks, [ex.Factor(self.moves, ["latent", "drift"])])

    def moves(self, batch, x, drift):
        mean, square, cross = x.mean[..., 0], x.second[..., 0, 0], x.cross[..., 0, 0]
        steps = square[:, 1:] - 2 * cross + square[:, :-1] - 2 * drift[0][0] * jnp.diff(mean) + drift[1][0, 0]
        return -(jnp.concatenate([square[:, :1], steps], 1) + np.log(2 * np.pi)) / 2


def test_a_users_own_energy_networks_and_optimiser_are_fitted(tmp_path):
    rng = np.random.default_rng(0)
    y = list(np.cumsum(rng.normal(0.5, 1, (40, 8, 1)), 1) * [1, -1] + rng.normal(0, 0.7, (40, 8, 2)))
    encoder, decoder = eqx.nn.Linear(2, 2, key=jax.random.key(0)), eqx.nn.Linear(1, 2, key=jax.random.key(1))
    model = cx.SVAE(Drift(), 1, encoder=encoder, decoder=decoder, pretraining=0)
    fitted = cx.fit(
        model, y, method=cx.NaturalGradient(iterations=1500, holdout=0.0, optimizer=optax.adam(2e-2))
    )
    assert abs(fitted.params["drift"].item()) == pytest.approx(0.5, abs=0.2)
    fitted.save(tmp_path / "own.cjx")
    np.testing.assert_equal(dict(cx.load(tmp_path / "own.cjx", like=model).params), dict(fitted.params))


def test_a_fit_warns_of_states_that_collapse():
    assert cx.SVAE(cx.GMM(3), 2).underuses(np.array([1.0, 0, 0]))
    assert not cx.SVAE(cx.GMM(3), 2).underuses(np.array([0.5, 0.5, 0]))
    assert cx.SVAE(cx.SLDS(3, 2)).underuses(np.array([0.5, 0.5, 0]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cx.SVAE(cx.GMM(2)), "needs a latent_dim"),
        (lambda: cx.SVAE(cx.LDS(2), 3), "the prior's is 2"),
        (lambda: cx.SVAE(cx.HMM(2, emission="poisson"), 2), "model of real values"),
        (lambda: cx.SVAE(cx.GMM(2), 2, inference="recurrent"), "no order"),
        (lambda: cx.SVAE(cx.LDS(2), encoder="mlp"), "Equinox module"),
        (lambda: cx.NaturalGradient(step_size=2), "at most 1"),
        (lambda: cx.fit(cx.SVAE(cx.HMM(2), 1, inference="pairs"), np.arange(9.0)), "is a chain"),
        (lambda: cx.fit(cx.SVAE(cx.LDS(1)), np.arange(9.0), method=cx.Backprop()), r"NaturalGradient\(\)"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ModelError, match=message):
        build()
