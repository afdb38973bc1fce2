"""Each estimator's mean is found exactly, as a sum over every path, or pair of paths, that it could draw."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import conjugax as cx
from conjugax.inference.gradient.optimizers import rmsprop
from tests.models.sbn import oracle

pytestmark = pytest.mark.usefixtures("x64")

FRAMES = np.array([[1.0, 0, 1], [0, 1, 1], [1, 1, 0], [0, 0, 1]])
FORMS = {
    "one layer": (cx.TSBN(2, lags=2), FRAMES[:3]),
    "stochastic middle": (cx.TSBN((1, 1)), FRAMES[:3]),
    "deterministic middle": (cx.TSBN((3, 2), middle="deterministic"), FRAMES[:3]),
}


def mean_gradient(method, model, params, frames):
    paths, samples = oracle.all_paths(model, len(frames)), getattr(method, "samples", 1)
    log_q = oracle.path_terms(model, params, frames, paths)[1].sum(1)
    draws = np.array(list(itertools.product(range(len(log_q)), repeat=samples)))
    helpers, memory = jax.tree.map(lambda x: 500.0 * x, method.start(jax.random.key(0), 3))

    def mean(values, chosen, chances):
        def surrogate(chosen):
            batch = oracle.batch_of(frames)
            return method.surrogate(oracle.Forced(model), values, helpers, memory, batch, chosen)[0]

        return jax.vmap(surrogate)(chosen) @ chances

    chosen = jax.tree.map(lambda bits: bits[draws], paths)
    return jax.jit(jax.grad(mean))(oracle.values_of(model, params, 3), chosen, np.exp(log_q[draws].sum(1)))


def slopes(gradient, objective, model, params):
    """Along a random direction in each param: the gradient's slope, and the objective's by central differences."""
    found = {}
    for name, direction in oracle.random_params(model, 3, seed=5).items():
        up, down = ({**params, name: params[name] + sign * 1e-6 * direction} for sign in (1, -1))
        parts = jax.tree.map(
            lambda g, a, b: np.sum(g * (a - b)),
            gradient,
            *(oracle.values_of(model, p, 3) for p in (up, down)),
        )
        found[name] = sum(jax.tree.leaves(parts)) / 2e-6, (objective(up) - objective(down)) / 2e-6
    return np.array(list(found.values())).T


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "method",
    [cx.NVIL(1.0, normalize=False), cx.LeaveOneOut(2, 1.0, normalize=False)],
    ids=["nvil", "leave-one-out"],
)
def test_undiscounted_signals_give_the_gradient_of_the_bound(method, form):
    model, frames = FORMS[form]
    params = oracle.random_params(model, 3)
    gradient = mean_gradient(method, model, params, frames)
    found, true = slopes(gradient, lambda params: oracle.exact(model, params, frames)[1], model, params)
    np.testing.assert_allclose(found, true, atol=1e-6)
    assert np.mean(np.abs(true) > 1e-3) > 0.8


@pytest.mark.parametrize("form", FORMS)
def test_vimco_gives_the_gradient_of_the_importance_weighted_bound(form):
    model, frames = FORMS[form]
    params, paths = oracle.random_params(model, 3), oracle.all_paths(model, len(frames))

    def bound(params):
        log_p, log_q = (terms.sum(1) for terms in oracle.path_terms(model, params, frames, paths)[:2])
        return np.exp(log_q) @ np.logaddexp.outer(log_p - log_q, log_p - log_q) @ np.exp(log_q)

    found, true = slopes(mean_gradient(cx.VIMCO(2), model, params, frames), bound, model, params)
    np.testing.assert_allclose(found, true, atol=1e-6)


def test_wake_sleep_fits_both_networks_to_the_weighted_paths():
    model, frames = FORMS["one layer"]
    params, paths = oracle.random_params(model, 3), oracle.all_paths(model, len(frames))
    log_p, log_q = (terms.sum(1) for terms in oracle.path_terms(model, params, frames, paths)[:2])
    first_share = softmax(np.broadcast_arrays((log_p - log_q)[:, None], log_p - log_q), 0)[0]
    weights = 2 * np.exp(log_q) * (first_share @ np.exp(log_q))

    def fit(params):
        return weights @ sum(oracle.path_terms(model, params, frames, paths)[:2]).sum(1)

    found, true = slopes(mean_gradient(cx.WakeSleep(2), model, params, frames), fit, model, params)
    np.testing.assert_allclose(found, true, atol=1e-6)


def test_straight_through_is_exact_where_the_bound_is_quadratic_in_each_unit():
    model, frames = cx.HMSBN(2, observations="real"), FRAMES[:3]
    params = oracle.random_params(model, 3)
    params |= {name: 0 * params[name] for name in ("log_scale.given", "prior.0.own", "recognition.0.own")}
    gradient = mean_gradient(cx.StraightThrough(), model, params, frames)
    found, true = slopes(gradient, lambda params: oracle.exact(model, params, frames)[1], model, params)
    np.testing.assert_allclose(found, true, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_straight_through_is_close_to_the_gradient_elsewhere(form):
    model, frames = FORMS[form]
    params = oracle.random_params(model, 3, scale=0.4)
    gradient = mean_gradient(cx.StraightThrough(), model, params, frames)
    found, true = slopes(gradient, lambda params: oracle.exact(model, params, frames)[1], model, params)
    recognition = np.array([name.startswith("recognition") for name in params])
    np.testing.assert_allclose(found[~recognition], true[~recognition], atol=1e-6)
    assert np.linalg.norm(found - true) < 0.25 * np.linalg.norm(true[recognition])


def test_reference_values_and_the_bias_of_the_published_signal():
    model = cx.TSBN(2, published=True)
    names = "prior.0.own emission.given prior.0.below emission.own prior.0.bias emission.bias"
    names += " recognition.0.own recognition.0.given recognition.0.below recognition.0.bias"
    shapes = {name: array.shape for name, array in oracle.random_params(model, 3).items()}
    params = {
        name: np.fromfunction(lambda i, *j, k=k: np.sin(k + 2 * i + 3 * sum(j)), shapes[name])
        for k, name in enumerate(names.split(), 1)
    }
    values = oracle.values_of(model, params, 3)
    score = jax.jit(oracle.Forced(model).paths, static_argnums=3)
    paths = jax.device_get(score(values, oracle.batch_of(FRAMES), oracle.all_paths(model, 4), 256))
    log_p, log_q = paths.log_p.sum((1, 2)), paths.log_q[0].sum((1, 2))
    assert logsumexp(log_p) == pytest.approx(-9.18128625, abs=1e-8)
    assert np.exp(log_q) @ (log_p - log_q) == pytest.approx(-10.61049907, abs=1e-8)
    for discount, expected in [(1.0, [-0.81952781, 0.81528317]), (0.0, [-0.87351218, 0.85755941])]:
        gradient = mean_gradient(cx.NVIL(discount, normalize=False), model, params, FRAMES)
        np.testing.assert_allclose(gradient["recognition.0"].bias, expected, atol=1e-8)


def test_nvil_follows_the_published_algorithm_for_three_updates():
    model, method = cx.TSBN(2, published=True), cx.NVIL(baseline_units=4)
    params, rng = oracle.random_params(model, 3, scale=2.0), np.random.default_rng(0)
    helpers, memory = method.start(jax.random.key(0), 3)
    helpers, moments = jax.tree.map(lambda weights: rng.normal(size=weights.shape), helpers), None
    units = np.tanh(FRAMES @ helpers.inward.T)

    @jax.jit
    def gradient(helpers, memory, path):
        values, batch = oracle.values_of(model, params, 3), oracle.batch_of(FRAMES)
        return jax.grad(method.surrogate, 2, has_aux=True)(
            oracle.Forced(model), values, helpers, memory, batch, path
        )

    for _ in range(3):
        path = [rng.integers(0, 2, (1, 4, 2)) * 1.0]
        log_p, log_q, _ = oracle.path_terms(model, params, FRAMES, path)
        signal = (log_p - log_q)[0] - units @ helpers.outward
        batch = np.array([signal.mean(), signal.var(ddof=1)])
        moments = batch if moments is None else 0.8 * moments + 0.2 * batch
        found, (_, memory) = gradient(helpers, memory, path)
        assert moments[1] > 1
        np.testing.assert_allclose(
            found.outward, (signal - moments[0]) / np.sqrt(moments[1]) @ units, atol=1e-9
        )


def test_rmsprop_follows_the_published_recipe():
    rng, optimizer = np.random.default_rng(0), rmsprop(1e-4, 1e-4, 5, 1.0)
    weights, ascents, step = rng.normal(size=3), rng.normal(0, 0.02, (5, 3)), 0
    state, mean, square = optimizer.init(weights), ascents[0], ascents[0] ** 2
    for ascent in ascents:
        mean, square = 0.95 * mean + 0.05 * ascent, 0.95 * square + 0.05 * ascent**2
        step = 0.9 * step + 1e-4 * (ascent - 1e-4 * weights) / np.sqrt(square - mean**2 + 1e-4)
        found, state = optimizer.update(-ascent, state, weights)
        np.testing.assert_allclose(found, step, rtol=1e-9)
        weights = weights + step
