import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import conjugax as cx
from conjugax.data.batch import Batch, Gaps
from conjugax.energy.blocks.hdp import HierarchicalTransitions
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.blocks.states import MarkovStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.energy.factors.regression import Regression
from conjugax.families import MNIW, Dirichlet
from conjugax.inference.conjugate.gibbs import split_r_hat
from tests.inference.geweke import geweke_scores
from tests.models.oracles import separated

FRAMES, DOF = 8, 5.0


@pytest.mark.slow
def test_geweke_for_a_sticky_hdp_hmm_with_student_noise_and_missing_cells(x64):
    initial = Dirichlet.from_standard(np.ones(2))
    emission = MNIW.from_standard(np.zeros((2, 2, 1)), np.eye(1), np.eye(2), 6.0)
    blocks = {
        "initial": Global(initial),
        "transition": HierarchicalTransitions(2, 3.0, 2.0, 4.0),
        "emission": Global(emission),
        "states": MarkovStates(2),
    }
    energy = Energy(blocks, [InitialState(), Transitions(), Regression(dof=DOF)])
    observed = np.ones((1, FRAMES, 2), bool)
    observed[0, [1, 4, 4, 6], [0, 0, 1, 1]] = False

    def draw_prior(key):
        keys = jax.random.split(key, 4)
        weights = jax.random.dirichlet(keys[0], jnp.full(2, 4 / 2))
        rows = jax.random.dirichlet(keys[1], 3 * weights + 2 * jnp.eye(2))
        return {
            "initial": initial.sample(keys[2]),
            "transition": (weights, rows),
            "emission": emission.sample(keys[3]),
        }

    def simulate(values, key):
        def step(chances, key):
            state = jax.random.categorical(key, jnp.log(chances))
            return values["transition"][1][state], state

        keys, (means, precisions) = jax.random.split(key, 3), values["emission"]
        _, states = jax.lax.scan(step, values["initial"], jax.random.split(keys[0], FRAMES))
        noise = jax.random.multivariate_normal(
            keys[1], jnp.zeros((FRAMES, 2)), jnp.linalg.inv(precisions)[states]
        )
        y = means[states, :, 0] + noise / jnp.sqrt(jax.random.chisquare(keys[2], DOF, (FRAMES, 1)) / DOF)
        return Batch(
            y * observed, observed, jnp.array([FRAMES]), jnp.ones((1, FRAMES)), gaps=Gaps(3, 2, 1)
        ), None

    def summarize(values):
        (weights, rows), (means, precisions) = values["transition"], values["emission"]
        chances = jnp.stack([values["initial"][0], weights[0], rows[0, 0], rows[1, 0]])
        spreads = jnp.log(precisions.diagonal(0, 1, 2)).ravel()
        products = jnp.stack([weights[0] * rows[1, 0], precisions[0, 0, 1] ** 2])
        return jnp.concatenate([chances, chances**2, jnp.abs(means).ravel(), spreads, products])

    assert np.abs(geweke_scores(energy, draw_prior, simulate, summarize)).max() < 3.5


@pytest.fixture(scope="module")
def chains():
    return cx.fit(cx.HMM(3), separated()[0], method=cx.Gibbs(220, burn_in=20, draws=200, chains=3))


@pytest.mark.slow
def test_chains_agree_on_the_posterior(chains):
    y, _ = separated()
    members = [y[chains.states(y) == k] for k in range(3)]
    draws = chains.draws["means"]
    assert draws.shape == (3, 200, 3, 2)
    assert_allclose(draws.mean((0, 1)), [frames.mean(0) for frames in members], atol=0.015)
    assert_allclose(draws.std((0, 1)), [frames.std(0) / len(frames) ** 0.5 for frames in members], rtol=0.12)
    assert chains.converged
    assert max(r_hat.max() for r_hat in chains.r_hat().values()) < 1.05


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_draws_survive_saving_and_reach_arviz(chains, tmp_path):
    import arviz

    chains.save(tmp_path / "model.cjx")
    exported = cx.load(tmp_path / "model.cjx").to_arviz()
    assert exported.posterior["transition"].dims == ("chain", "draw", "states", "states_2")
    theirs = arviz.rhat(exported, var_names=["means"], method="split")["means"]
    assert_allclose(chains.r_hat()["means"], theirs)


def test_r_hat_sees_a_drift_within_one_chain():
    noise = np.random.default_rng(0).standard_normal((1, 400))
    assert split_r_hat(noise) < 1.02 < 1.3 < split_r_hat(noise + np.linspace(0, 4, 400))
