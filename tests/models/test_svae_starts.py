"""An autoencoder starts as the linear model that it contains, or from a curved shape, and does not end below it."""

import jax
import numpy as np
import optax
import pytest
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from conjugax import experimental as ex
from conjugax.data.prepare import for_training
from conjugax.data.schema import Needs, Schema
from conjugax.errors import ConvergenceWarning, ModelError
from conjugax.inference.gradient.optimizers import adam
from conjugax.inference.svae.natural_gradient import NaturalState, Usage
from conjugax.models.autoencoders.movements import find_movements
from conjugax.models.autoencoders.unrolling import unrolled
from conjugax.nets.layers import Dense, Layers
from conjugax.simulate.dots import bouts
from tests.models.autoencoders import LINEAR, linear_networks
from tests.models.state_space_oracles import rotation

TINY = cx.nets.MLP(4)
TURNING = {
    "start_mean": np.zeros(2),
    "start_covariance": np.eye(2),
    "dynamics_weights": 0.95 * rotation(0.4),
    "dynamics_covariance": 0.1 * np.eye(2),
}


@pytest.mark.slow
def test_a_fit_that_goes_wrong_returns_the_lds_even_with_sharp_columns_and_missing_cells():
    readout = {
        "readout_weights": np.random.default_rng(0).normal(size=(5, 2)),
        "readout_variances": np.array([1e-7, 1e-7, 1e-7, 0.3, 0.3]),
    }
    truth = cx.Fitted.from_params(cx.LDS(2), TURNING | readout)
    *y, new = (truth.sample(64, seed=seed) for seed in range(5))
    new[5:20, :2] = np.nan
    ruinous = cx.NaturalGradient(iterations=10, learning_rate=0.5, holdout=0.25)
    with pytest.warns(ConvergenceWarning, match="scored lower"):
        fitted = cx.fit(cx.SVAE(cx.LDS(2), encoder=TINY, decoder=TINY), y, method=ruinous)
    assert (fitted.converged, fitted.diagnostics["repaired"]) == (False, 1)
    linear = cx.fit(cx.LDS(2), y)
    assert fitted.log_likelihood(new).per_frame == pytest.approx(
        linear.log_likelihood(new).per_frame, abs=0.02
    )


def test_weight_decay_spares_the_summary_of_the_frames():
    y = np.random.default_rng(0).normal(size=(40, 3))
    method = cx.Backprop(iterations=3, learning_rate=0.1, weight_decay=1.0, holdout=0.0)
    model = cx.VAE(1, encoder=TINY, decoder=TINY)
    first = cx.fit(model, y, method=cx.Backprop(iterations=1, learning_rate=1e-9, holdout=0.0))
    later = cx.fit(model, y, method=method, init=first).params
    np.testing.assert_array_equal(later["encoder.summary.loadings"], first.params["encoder.summary.loadings"])
    assert np.all(later["decoder.linear.weight"] != first.params["decoder.linear.weight"])


def test_restraint_decays_the_matrices_of_networks_and_no_linear_path():
    layer = Dense(np.ones((2, 2), np.float32), np.ones(2, np.float32))
    weights = {"linear": layer, "network": Layers((layer,), "tanh")}
    optimizer = adam(0.01, 0.0, 5, 1.0)

    @jax.jit
    def moved(restraint):
        state = optax.tree.set(optimizer.init(weights), restraint=restraint)
        return optax.apply_updates(
            weights, optimizer.update(optax.tree.zeros_like(weights), state, weights)[0]
        )

    for restraint, expected in ((0.0, 1.0), (10.0, 0.9)):
        means = [leaf.mean() for leaf in jax.tree.leaves(jax.device_get(moved(restraint)))]
        np.testing.assert_allclose(means, [1, 1, expected, 1], rtol=1e-6)


@pytest.mark.slow
def test_on_a_few_real_walks_the_networks_add_to_the_lds(shared_data):
    file = np.load(shared_data / "mocap" / "cmu35" / "mocap35.npz")
    training, validation, test = (list(file[part]) for part in ("train", "validation", "test"))
    fitted = cx.fit(cx.SVAE(cx.LDS(10)), training, validation=validation)
    assert not fitted.diagnostics["repaired"]
    linear = cx.fit(cx.LDS(10), training)
    assert fitted.log_likelihood(test).per_frame > linear.log_likelihood(test).per_frame + 1


def test_a_vae_starts_as_factor_analysis():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(300, 6)) * np.geomspace(
        0.1, 1, 6
    )
    still = cx.Backprop(iterations=1, learning_rate=1e-9, holdout=0.0)
    found = cx.fit(cx.VAE(2, encoder=TINY, decoder=TINY), y, method=still).log_likelihood(y, samples=500)
    assert found.per_frame == pytest.approx(
        cx.fit(cx.FactorAnalysis(2), y).log_likelihood(y).per_frame, abs=0.02
    )


def test_refinement_reaches_the_best_gaussian_posterior_of_counts():
    readout = {"readout_weights": np.eye(2), "readout_biases": np.zeros(2)}
    linear = cx.Fitted.from_params(cx.LDS(2, observations="count"), TURNING | readout)
    y = linear.sample(60, seed=1)
    model = cx.SVAE(cx.LDS(2), encoder=LINEAR, decoder=LINEAR, observations="count", refinements=30)
    fitted = cx.Fitted(model, TURNING | linear_networks(model, 1.0), Schema.unscaled(2))
    for own, expected in zip(fitted.posterior(y)[1:], linear.posterior(y)[1:], strict=True):
        np.testing.assert_allclose(own, expected, atol=0.03)


def test_a_rolled_sheet_is_unrolled_and_a_flat_one_is_left():
    rng = np.random.default_rng(0)
    sheet = rng.uniform(-1, 1, (800, 2)) * [2.5, 1]
    mixing = np.linalg.qr(rng.normal(size=(8, 3))).Q.T
    noise = rng.normal(0, 0.02, (800, 8))
    rolled = np.column_stack([np.cos(sheet[:, 0]), np.sin(sheet[:, 0]), sheet[:, 1]])
    places = unrolled(rolled @ mixing + noise, 2, rng)
    np.testing.assert_allclose(abs(np.corrcoef(places.T, sheet.T).diagonal(2)), 1, atol=0.02)
    assert unrolled(sheet @ mixing[:2] + noise, 4, rng) is None


@pytest.mark.usefixtures("x64")
def test_each_speed_of_a_bent_orbit_is_one_movement_and_spare_states_stay_empty():
    rng = np.random.default_rng(0)
    speeds = bouts(2000, 2, 100, rng)
    angles = np.cumsum(np.take([0.3, 0.6], speeds))
    bent = np.arcsin(np.sin(angles))[:, None] + rng.normal(0, 0.03, (2000, 1))
    found = find_movements(for_training(Needs(), bent, {}), bent, 5, rng)
    assert found.max() == 1
    assert adjusted_rand_score(speeds, found) > 0.9


class TwoChains(ex.AbstractEnergyModel):
    """Each chain puts one coordinate near −1 or near 1."""

    def energy(self, schema):
        blocks = {"left": ex.MarkovStates(2), "right": ex.MarkovStates(2)}
        return ex.Energy(blocks, [ex.Factor(self.frames, ["left", "right"])])

    def frames(self, batch, left, right):
        terms = -((batch.values[..., None] - np.array([-1, 1])) ** 2) / 0.2
        return (left.states * terms[:, :, 0] + right.states * terms[:, :, 1]).sum(-1)


def test_states_are_found_for_each_chain_of_a_prior():
    truth = np.random.default_rng(0).integers(2, size=(20, 2))
    model = cx.SVAE(TwoChains(), 2, encoder=LINEAR, decoder=LINEAR)
    fitted, y = cx.Fitted(model, linear_networks(model, 0.1), Schema.unscaled(2)), 2.0 * truth - 1
    np.testing.assert_array_equal(fitted.states(y), truth[:, 1])
    np.testing.assert_array_equal(fitted.states(y, block="left"), truth[:, 0])
    with pytest.raises(ModelError, match="no local block 'middle'"):
        fitted.states(y, block="middle")


@pytest.mark.parametrize(
    ("first", "later", "collapsed"), [(0.5, 0.0, True), (0.5, 0.1, False), (0.0, 0.0, False)]
)
def test_a_collapse_is_one_state_taking_over(first, later, collapsed):
    batch = ex.Batch(*(np.ones((1, 1)),) * 4)
    after = jax.jit(Usage.after)
    usage = Usage(np.zeros(2), np.zeros(()))
    for update in range(200):
        share = first if update < 20 else later
        usage = after(usage, np.array([[[1 - share, share]]]), batch, update)
    assert cx.NaturalGradient().collapsed(NaturalState(*[None] * 7, {"states": usage}, 1.0)) == collapsed


def test_a_fit_that_collapses_is_not_converged_and_keeps_none_of_those_weights(monkeypatch):
    monkeypatch.setattr(cx.NaturalGradient, "collapsed", lambda method, state: int(state.updates) > 10)
    truth = cx.Fitted.from_params(
        cx.LDS(2), TURNING | {"readout_weights": np.eye(5, 2), "readout_variances": np.ones(5)}
    )
    method = cx.NaturalGradient(iterations=30, holdout=0.25)
    with pytest.warns(ConvergenceWarning, match="One state took over"):
        y = [truth.sample(64, seed=seed) for seed in range(4)]
        fitted = cx.fit(cx.SVAE(cx.LDS(2), encoder=TINY, decoder=TINY), y, method=method)
    assert not fitted.converged
    assert len(fitted.validation_history) == 2  # the first round, and what was kept
