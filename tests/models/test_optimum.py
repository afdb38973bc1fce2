"""Default fits reach the likelihood of the truth. benchmarks/optimum.py has the same check for every model."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score

import conjugax as cx
from benchmarks import optimum
from conjugax import experimental as ex
from conjugax.errors import ConvergenceWarning
from conjugax.families import Dirichlet, Gaussian
from conjugax.fitting.plan import double_precision, prepare
from conjugax.fitting.queries import key_of
from tests.compiling import quick_jit

FRAMES = 135  # as in Hamilton's series, so that the fits share their programs


def draw(source, frames, seed):
    model, params, _ = source(np.random.default_rng(seed), optimum.SEPARATIONS["overlapping"])
    truth = cx.Fitted.from_params(model, params)
    return truth, truth.sample(frames, seed=seed)


@pytest.mark.parametrize("separation", optimum.SEPARATIONS.values())
@pytest.mark.parametrize("seed", range(500, 503))
def test_a_short_series_is_fitted_as_well_as_by_the_truth(separation, seed):
    assert optimum.margin(optimum.hmm_of_two, FRAMES, separation, seed) > -optimum.SLACK


@pytest.mark.parametrize("restarts", [1, 2])
def test_the_recessions_are_found_as_by_hmmlearn(shared_data, restarts):
    table = pd.read_csv(shared_data / "series" / "hamilton_gnp.csv")
    growth = table[["growth"]].to_numpy()
    fitted = cx.fit(cx.HMM(2), growth, restarts=restarts)
    peer = GaussianHMM(2, n_iter=500, tol=1e-6, random_state=0).fit(growth)
    assert fitted.log_likelihood(growth).total == pytest.approx(peer.score(growth), abs=1)  # it has no priors
    assert np.mean((fitted.states(growth) == fitted.params["means"].argmin()) == table["recession"]) > 0.85


def test_random_starts_differ():
    truth, y = draw(optimum.hmm_of_two, FRAMES, 0)
    data = prepare(truth.model, y, {}).training
    with double_precision():
        means = [truth.model.random_start(data, key_of(seed))["emission"][0] for seed in range(8)]
    assert len(np.unique(np.sort(np.reshape(means, (8, 2))).round(1), axis=0)) >= 6


def test_a_state_that_is_never_the_likeliest_is_not_called_unused():
    params = {"initial": [0.9, 0.1], "transition": [[0.9, 0.1]] * 2, "means": [[0.0], [0.1]]}
    y = np.random.default_rng(0).normal(size=FRAMES)
    fitted = cx.fit(cx.HMM(2), y, init=params | {"covariances": np.ones((2, 1, 1))}, method=cx.EM(1, 0))
    assert fitted.unused_states == [1]  # and a warning would have been an error


@pytest.mark.parametrize("seed", range(500, 502))
def test_the_noise_of_constant_velocity_tracking_is_found(seed):
    truth, y = draw(optimum.tracking, 500, seed)
    fitted = cx.fit(cx.LDS(4), y)
    assert fitted.converged
    assert fitted.log_likelihood(y).total > truth.log_likelihood(y).total - optimum.SLACK
    np.testing.assert_allclose(fitted.params["readout_variances"], 1, atol=0.2)


@pytest.mark.slow
def test_spare_states_leave_a_dominant_one_whole():
    model, params, _ = optimum.lopsided_slds(np.random.default_rng(500), optimum.SEPARATIONS["apart"])
    truth = cx.Fitted.from_params(model, params)
    y, states = truth.sample(1500, return_states=True)
    with pytest.warns(cx.errors.ConjugaxWarning, match="unused"):
        fitted = cx.fit(cx.SLDS(4, 2), y)
    assert len(fitted.unused_states) == 2
    assert adjusted_rand_score(states, fitted.states(y)) > adjusted_rand_score(states, truth.states(y)) - 0.1


def test_a_fit_that_is_cut_short_says_so():
    truth, y = draw(optimum.tracking, 500, 0)
    with pytest.warns(ConvergenceWarning, match="not converged after 5 iterations"):
        assert not cx.fit(cx.LDS(4), y, init=truth, method=cx.EM(5)).converged
    with warnings.catch_warnings(
        action="error"
    ):  # with no tolerance, the number of iterations is what was asked for
        assert not cx.fit(cx.LDS(4), y, init=truth, method=cx.EM(5, tolerance=0)).converged


class TwoChains(ex.AbstractEnergyModel):
    """Chains of two and three states, each of which adds its state's effect to the frame."""

    def energy(self, schema):
        blocks = {}
        factors = [ex.Factor(self.frames, ["a", "b", "a_effects", "b_effects"])]
        for name, size in {"a": 2, "b": 3}.items():
            spread = np.eye(schema.features)
            blocks[f"{name}_initial"] = ex.Global(Dirichlet.from_standard(np.ones(size)))
            blocks[f"{name}_rows"] = ex.Global(Dirichlet.from_standard(np.ones((size, size))))
            blocks[f"{name}_effects"] = ex.Global(
                Gaussian.from_standard(np.zeros((size, len(spread))), 25 * spread)
            )
            blocks[name] = ex.MarkovStates(size)
            factors += [
                ex.InitialState(blocks=(name, f"{name}_initial")),
                ex.Transitions(blocks=(name, f"{name}_rows")),
            ]
        return ex.Energy(blocks, factors)

    def frames(self, batch, a, b, a_effects, b_effects):
        first = a.states @ a_effects[0]
        second = b.states @ b_effects[0]
        squares = a.states @ jnp.einsum("kdd->k", a_effects[1]) + b.states @ jnp.einsum(
            "kdd->k", b_effects[1]
        )
        return jnp.sum(batch.values * (first + second - batch.values / 2) - first * second, -1) - squares / 2


@pytest.mark.parametrize("seed", range(3))
def test_a_model_of_ones_own_finds_both_of_its_chains(seed):
    """The chain that is updated first has the smaller effects, and must not take on the other's."""
    rng = np.random.default_rng(seed)
    a = np.repeat(rng.permutation(20) % 2, 15)
    b = np.repeat(rng.permutation(30) % 3, 10)
    y = np.array([-2.0, 2])[a] + np.array([-9.0, 0, 9])[b] + rng.normal(size=300)
    fitted = cx.fit(TwoChains(), y, seed=seed)
    assert adjusted_rand_score(a, fitted.states(y, block="a")) > 0.9
    assert adjusted_rand_score(b, fitted.states(y, block="b")) > 0.9


def test_several_chains_set_out_from_their_exact_posterior(x64):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6, 1))
    values = {}
    for name, size in {"a": 2, "b": 3}.items():
        values[f"{name}_initial"] = rng.dirichlet(np.ones(size))
        values[f"{name}_rows"] = rng.dirichlet(np.ones(size), size)
        values[f"{name}_effects"] = rng.normal(size=(size, 1))
    joint = {
        "initial": np.kron(values["a_initial"], values["b_initial"]),
        "transition": np.kron(values["a_rows"], values["b_rows"]),
        "means": (values["a_effects"][:, None] + values["b_effects"]).reshape(6, 1),
        "covariances": np.ones((6, 1, 1)),
    }
    peer = GaussianHMM(6, "full")
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = joint.values()
    wanted = peer.predict_proba(y).reshape(6, 2, 3)

    data = prepare(TwoChains(), y, {}).training
    energy = TwoChains().energy(data.schema)
    found = quick_jit(lambda batch: energy.local_start(energy.points(values), batch))(data.batch(0))
    np.testing.assert_allclose(found["a"].states[0, :6], wanted.sum(2))
    np.testing.assert_allclose(found["b"].states[0, :6], wanted.sum(1))
