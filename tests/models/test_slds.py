import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp, softmax

import conjugax as cx
from conjugax.data.batch import Batch, Gaps
from conjugax.data.schema import Schema
from conjugax.energy.blocks.parameters import Global
from conjugax.energy.energy import Energy
from conjugax.errors import ModelError
from conjugax.families import MNIW, Gamma
from conjugax.models.state_space.slds import StickBreaking
from tests.inference.geweke import geweke_scores
from tests.manual import pages
from tests.models.state_space_oracles import (
    accuracy,
    assert_never_falls,
    condition,
    dense_frames,
    racetrack,
    random_params,
    rotations,
)

ANGLES = (0.1, -0.2, 0.4)
Y, STATES = rotations(0, ANGLES)
MARKOV = {"initial": np.array([0.3, 0.7]), "transition": np.array([[0.8, 0.2], [0.4, 0.6]])}


def tiny(seed):
    """A model of two states, and six frames from it that lack some cells, with their inputs."""
    rng = np.random.default_rng(seed)
    params, inputs = random_params(rng, (2,)) | MARKOV, rng.normal(size=(6, 1))
    y = rng.multivariate_normal(*dense_frames(params, rng.integers(0, 2, 6), inputs)).reshape(6, 3)
    y[1, 0] = y[3] = np.nan
    return cx.Fitted.from_params(cx.SLDS(2, 2), params), y, inputs


def log_joint(params, path, y, inputs):
    """log p(y, path), and the expected cells given both."""
    density, expected = condition(*dense_frames(params, path, inputs), y)
    chances = params["initial"][path[0]], *params["transition"][path[:-1], path[1:]]
    return density + np.log(chances).sum(), expected


def enumerated(params, y, inputs):
    """The log likelihood, the expected cells and the chances of state 1, from every path."""
    paths = np.array(list(itertools.product(range(2), repeat=len(y))))
    joints, expected = zip(*(log_joint(params, path, y, inputs) for path in paths), strict=True)
    return logsumexp(joints), np.tensordot(softmax(joints), expected, 1), softmax(joints) @ paths


def before(y, t):
    return np.where(np.arange(t + 1)[:, None] < t, y[: t + 1], np.nan)


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_lies_between_the_best_path_and_the_sum_of_all(seed):
    fitted, y, inputs = tiny(seed)
    score = fitted.log_likelihood(y, inputs=inputs)
    assert score.kind == "bound"
    path = fitted.states(y, inputs=inputs)
    assert (
        log_joint(fitted.params, path, y, inputs)[0] - 1e-6
        < score.total
        < enumerated(fitted.params, y, inputs)[0]
    )


def test_predictions_are_exact_for_two_steps_and_close_after():
    fitted, y, inputs = tiny(0)
    exact = [enumerated(fitted.params, before(y, t), inputs[: t + 1])[1][t] for t in range(6)]
    predicted = fitted.predict(y, inputs=inputs)
    assert_allclose(predicted[:3], exact[:3], atol=1e-9)  # no mixture has yet been merged and then updated
    assert_allclose(predicted, exact, atol=0.05)


def test_the_filter_is_exact_for_two_steps():
    fitted, y, inputs = tiny(0)
    filtered = fitted.filter(y, inputs=inputs).probabilities
    paths = list(itertools.product(range(2), repeat=2))
    weights = np.exp([log_joint(fitted.params, np.array(path), y[:2], inputs[:2])[0] for path in paths])
    assert_allclose(filtered[1], weights.reshape(2, 2).sum(0) / weights.sum(), atol=1e-9)


def test_with_every_label_known_it_is_exact():
    (fitted, y, inputs), path = tiny(1), np.array([1, 1, 0, 1, 0, 0])
    joint, expected = log_joint(fitted.params, path, y, inputs)
    assert fitted.log_likelihood(y, inputs=inputs, labels=path).total == pytest.approx(joint)
    assert_allclose(fitted.impute(y, inputs=inputs, labels=path), expected)


def test_a_clamped_sample_follows_its_states():
    (fitted, _, inputs), path = tiny(1), np.array([1, 1, 0, 1, 0, 0])
    draws = np.array([fitted.sample(states=path, inputs=inputs, seed=seed).ravel() for seed in range(400)])
    mean, covariance = dense_frames(fitted.params, path, inputs)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert_allclose(white.mean(1), 0, atol=0.18)
    assert_allclose(np.cov(white), np.eye(18), atol=0.25)


def test_one_state_is_an_lds():
    switching, y, inputs = tiny(0)
    shared = {name: part for name, part in switching.params.items() if name not in MARKOV}
    dynamics = [name for name in shared if name.startswith("dynamics")]
    plain = cx.Fitted.from_params(cx.LDS(2), shared | {name: shared[name][0] for name in dynamics})
    one = {name: shared[name][:1] for name in dynamics} | {"initial": [1], "transition": [[1]]}
    single = cx.Fitted.from_params(cx.SLDS(1, 2), shared | one)
    assert single.log_likelihood(y, inputs=inputs).total == pytest.approx(
        plain.log_likelihood(y, inputs=inputs).total
    )
    assert_allclose(single.predict(y, inputs=inputs), plain.predict(y, inputs=inputs))


@pytest.fixture(scope="module")
def fitted():
    return cx.fit(cx.SLDS(3, 2), Y)


def turns(fitted):
    """Each state's angle. The latent may come out mirrored, so the largest is made positive."""
    weights = fitted.params["dynamics_weights"]
    angles = np.abs(np.angle(np.linalg.eigvals(weights))[:, 0]) * np.sign(weights[:, 1, 0])
    return np.sort(angles * np.sign(angles[np.abs(angles).argmax()]))


@pytest.mark.parametrize(
    ("seed", "angles", "noise"),
    [
        (0, ANGLES, 0.3),
        (2, ANGLES, 0.6),
        (3, (-0.3, 0.05, 0.5), 0.1),
        (4, (0.1, 0.3, 0.6), 0.3),
        (5, (-1, 0.5, 2), 1),
    ],
)
def test_three_rotations_are_recovered_at_the_defaults(seed, angles, noise, fitted):
    y, states = rotations(seed, angles, noise=noise)
    fitted = cx.fit(cx.SLDS(3, 2), y, seed=seed) if seed else fitted
    assert fitted.converged
    assert_never_falls(fitted.history)
    assert accuracy(fitted.states(y), states) > 0.9
    assert_allclose(turns(fitted), np.sort(angles), atol=0.04)


@pytest.mark.slow
def test_a_few_labels_name_the_states_in_float32():
    y, labels = Y.astype(np.float32), np.where(np.arange(len(Y)) % 100 == 50, STATES, -1)
    found = cx.fit(cx.SLDS(3, 2), y, labels=labels).states(y, labels=labels)
    assert_array_equal(found[labels >= 0], labels[labels >= 0])
    assert np.mean(found == STATES) > 0.9


@pytest.mark.parametrize(
    "method",
    [cx.MeanField(), cx.SVI(4, batch_size=512, window=125)],
    ids=lambda m: type(m).__name__,
)
@pytest.mark.slow
def test_other_methods_keep_the_rotations(method, fitted):
    other = cx.fit(cx.SLDS(3, 2), Y, method=method, init=fitted)
    assert accuracy(other.states(Y), STATES) > 0.9
    assert_allclose(turns(other), np.sort(ANGLES), atol=0.04)
    if isinstance(method, cx.MeanField):
        assert_never_falls(other.history)


@pytest.mark.slow
def test_geweke(x64):
    frames, model = 6, cx.SLDS(2, 2, transition="plain")
    energy = model.energy(Schema.unscaled(2))
    # The defaults are vague, so that data from them would pin the parameters and the sweep would barely move.
    dynamics = MNIW.from_standard(np.zeros((2, 2, 3)), 3 * np.eye(3), 6 * np.eye(2), 7.0)
    priors = {"dynamics": Global(dynamics), "precision": Global(Gamma.from_standard(np.full(2, 3.0), 6.0))}
    energy = Energy({**energy.globals, **priors, **energy.locals}, energy.factors)
    observed = np.ones((1, frames, 2), bool)
    observed[0, [1, 4, 4], [0, 0, 1]] = False

    def draw_prior(key):
        keys = jax.random.split(key, len(energy.globals))
        return {
            name: block.prior.sample(key)
            for (name, block), key in zip(energy.globals.items(), keys, strict=True)
        }

    def simulate(values, key):
        def step(carry, key):
            carry, frame, state = model.step(values, carry, jnp.zeros(0), jnp.asarray(-1), key)
            return carry, (frame, state, carry[1].latent)

        first, key = jax.random.split(key)
        _, (y, states, latent) = jax.lax.scan(step, model.begin(values, first), jax.random.split(key, frames))
        batch = Batch(y * observed, observed, jnp.array([frames]), jnp.ones((1, frames)), gaps=Gaps(2, 1, 1))
        paths = {"latent": latent[None], "states": states[None]}
        return batch, {name: energy.locals[name].statistics(path, batch) for name, path in paths.items()}

    def summarize(values):
        (weights, precisions), (start, start_precision) = values["dynamics"], values["start"]
        sizes = [weights, values["readout"], start, precisions[:, 0, 1]]
        logs = [values["precision"], precisions.diagonal(0, 1, 2), start_precision.diagonal()]
        parts = [*map(jnp.abs, sizes), *map(jnp.log, logs), weights[0], values["transition"][:, 0] ** 2]
        return jnp.concatenate([part.ravel() for part in parts])

    assert np.abs(geweke_scores(energy, draw_prior, simulate, summarize)).max() < 3.5


def test_the_gate_breaks_sticks_and_bounds_their_expectation(x64):
    rng = np.random.default_rng(0)
    gate, mean = StickBreaking(2 * rng.normal(size=(3, 3, 2)), rng.normal(size=(3, 3))), rng.normal(size=2)
    log_transitions = jax.jit(StickBreaking.log_transitions)
    first, _, last = expit(gate.weights[1] @ mean + gate.biases[1])
    chances = np.exp(log_transitions(gate, mean))
    assert_allclose(chances[1], [first, (1 - first) * (1 - last), (1 - first) * last])
    assert_allclose(chances.sum(1), 1)
    assert_allclose(np.exp(log_transitions(gate, mean, np.outer(mean, mean))), chances)

    nodes, shares = np.polynomial.hermite_e.hermegauss(20)
    points = mean + 0.3 * np.array(list(itertools.product(nodes, nodes)))
    expected = np.tensordot(np.outer(shares, shares).ravel() / (2 * np.pi), log_transitions(gate, points), 1)
    slack = expected - log_transitions(gate, mean, np.outer(mean, mean) + 0.09 * np.eye(2))
    assert 0 < slack.min() < slack.max() < 0.2


def test_a_gate_that_ignores_the_latent_is_a_markov_chain():
    plain, y, inputs = tiny(2)
    params = {name: part for name, part in plain.params.items() if name != "transition"}
    odds = np.log(MARKOV["transition"] / MARKOV["transition"].diagonal()[:, None])
    params |= {"switch_weights": np.zeros((2, 2, 2)), "switch_biases": odds}
    recurrent = cx.Fitted.from_params(cx.SLDS(2, 2, recurrent=True), params)
    assert recurrent.log_likelihood(y, inputs=inputs).total == pytest.approx(
        plain.log_likelihood(y, inputs=inputs).total
    )


TRACK, CORNERS = racetrack(0, 1600)


@pytest.fixture(scope="module")
def recurrent():
    return cx.fit(cx.SLDS(3, 2, recurrent=True), TRACK[:1000])


@pytest.mark.slow
def test_the_recurrent_form_recovers_a_racetrack(recurrent):
    assert_never_falls(recurrent.history)
    assert accuracy(recurrent.states(TRACK[:1000]), CORNERS[:1000]) > 0.93


@pytest.mark.slow
def test_the_recurrent_form_forecasts_the_racetrack_better(recurrent):
    plain = cx.fit(cx.SLDS(3, 2), TRACK[:1000])
    assert accuracy(plain.states(TRACK[:1000]), CORNERS[:1000]) > 0.9  # so only its transitions are at fault
    starts = range(1040, 1560, 40)
    futures = np.array([TRACK[start : start + 40] for start in starts])

    def error(fitted):
        forecasts = fitted.forecast([TRACK[start - 40 : start] for start in starts], 40, draws=100)
        return np.nanmean(
            (np.array([forecast.mean for forecast in forecasts]) - futures) ** 2 / np.nanvar(TRACK, 0)
        )

    assert error(recurrent) < 0.2 * error(plain)


def test_the_recurrent_form_predicts_as_well_once_saved(recurrent, tmp_path):
    recurrent.save(tmp_path / "model.cjx")
    predicted = cx.load(tmp_path / "model.cjx").predict(TRACK[:40])
    np.testing.assert_array_equal(predicted, recurrent.predict(TRACK[:40]))
    assert np.nanmean((predicted - TRACK[:40])[1:] ** 2) < np.nanmean(np.diff(TRACK[:40], axis=0) ** 2)


def test_what_the_recurrent_form_cannot_do_is_named():
    with pytest.raises(ModelError, match=r"Gibbs cannot fit .* These can: EM\(\), MeanField\(\), SVI\(\)"):
        cx.fit(cx.SLDS(3, 2, recurrent=True), TRACK, method=cx.Gibbs())
    with pytest.raises(ModelError, match="leave `transition` out"):
        cx.SLDS(3, 2, transition="sticky", recurrent=True)


def test_the_manuals_example():
    page = pages.python("docs/reference/models/linear-dynamics.md")
    assert accuracy(page.states, np.unique(page.turns, return_inverse=True)[1]) > 0.95
