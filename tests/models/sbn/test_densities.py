import jax
import numpy as np
import pytest
import scipy.io
from scipy.special import expit, softmax

import conjugax as cx
from tests.models.sbn import oracle

pytestmark = pytest.mark.usefixtures("x64")

STRUCTURES = {
    "order 2": cx.TSBN(2, lags=2),
    "real": cx.TSBN(2, observations="real", published=True),
    "deep counts": cx.TSBN((1, 1, 1), lags=2, observations="count"),
    "deterministic": cx.TSBN((3, 2, 2), lags=2, middle="deterministic"),
    "deep hidden Markov": cx.HMSBN((2, 1), observations="real"),
    "within a frame": cx.TSBN(2, within_frame=3),
    "autoregressive": cx.TSBN((), lags=2),
}


def frames_for(model, time=3, features=3):
    rng = np.random.default_rng(1)
    shape = time, features
    return {
        "binary": rng.random(shape).round(),
        "real": rng.normal(size=shape),
        "count": rng.poisson(2, shape) * 1.0,
    }[model.observations]


@pytest.mark.parametrize("model", STRUCTURES.values(), ids=STRUCTURES)
def test_every_path_has_the_probabilities_of_the_equations(model):
    params, frames, paths = oracle.random_params(model, 3), frames_for(model), oracle.all_paths(model, 3)
    log_p, log_q, _ = oracle.path_terms(model, params, frames, paths)
    score = jax.jit(oracle.Forced(model).paths, static_argnums=3)
    found = score(oracle.values_of(model, params, 3), oracle.batch_of(frames), paths, len(log_p))
    np.testing.assert_allclose(found.log_p[:, 0], log_p, rtol=1e-9)
    np.testing.assert_allclose(found.log_weights[:, 0], log_p - log_q, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("observations", ["binary", "real", "count"])
def test_gradients_have_their_closed_forms(observations):
    model = cx.TSBN(2, observations=observations, published=True)
    params, v = oracle.random_params(model, 3), frames_for(model, 5)
    h = np.random.default_rng(2).integers(0, 2, (5, 2)) * 1.0
    last_v, last_h = (np.vstack([0 * x[:1], x[:-1]]) for x in (v, h))
    inputs = {
        "emission": {"given": h, "own": last_v},
        "log_scale": {"given": h, "own": last_v},
        "prior.0": {"own": last_h, "below": last_v},
        "recognition.0": {"given": v, "own": last_h, "below": last_v},
    }

    def out(name):
        products = (
            x @ params[f"{name}.{part}"].reshape(-1, x.shape[1]).T for part, x in inputs[name].items()
        )
        return params[f"{name}.bias"] + sum(products)

    slopes = {name: h - expit(out(name)) for name in ("prior.0", "recognition.0")}
    if observations == "real":
        residual, precision = v - out("emission"), np.exp(-2 * out("log_scale"))
        slopes |= {"emission": residual * precision, "log_scale": residual**2 * precision - 1}
    elif observations == "count":
        slopes["emission"] = v - v.sum(1, keepdims=True) * softmax(out("emission"), 1)
    else:
        slopes["emission"] = v - expit(out("emission"))

    def both(values):
        paths = oracle.Forced(model).paths(values, oracle.batch_of(v), [h[None]], 1)
        return paths.log_p.sum() + paths.log_q[0].sum()

    gradient = jax.jit(jax.grad(both))(oracle.values_of(model, params, 3))
    for name, slope in slopes.items():
        np.testing.assert_allclose(gradient[name].bias, slope.sum(0), rtol=1e-8)
        for part, x in inputs[name].items():
            np.testing.assert_allclose(
                getattr(gradient[name], part).squeeze(), slope.T @ x, rtol=1e-8, atol=1e-10
            )


@pytest.mark.slow
def test_the_authors_weights_score_as_an_independent_implementation_found(shared_data):
    folder = shared_data / "mocap" / "mit"
    w1, w2, w2s, _, _, _, u1, u2, _, b, c, cs, d, *_ = scipy.io.loadmat(folder / "mocap_1.mat")[
        "param"
    ].ravel()
    params = {
        "prior.0.bias": b[:, 0],
        "prior.0.own": w1.swapaxes(1, 2),
        "emission.bias": c[:, 0],
        "emission.given": w2,
        "log_scale.bias": cs[:, 0],
        "log_scale.given": w2s,
        "recognition.0.bias": d[:, 0],
        "recognition.0.given": u2,
        "recognition.0.own": u1.swapaxes(1, 2),
    }
    fitted = cx.Fitted.from_params(cx.HMSBN(len(b), lags=3, observations="real"), params)
    chunks = list(scipy.io.loadmat(folder / "mit_mocap.mat")["test_data"].ravel())

    def error(query, samples, first=1):
        copies = chunks * (200 // samples)
        found = query(copies, samples=samples)
        return np.mean([((x - y)[first:] ** 2).sum(1).mean() for x, y in zip(found, copies, strict=True)])

    bounds = [fitted.log_likelihood(chunk, samples=200).per_frame for chunk in chunks]
    assert -np.mean(bounds) == pytest.approx(32.7, abs=0.3)
    assert error(fitted.predict, 1) == pytest.approx(18.0, abs=0.2)
    assert error(fitted.reconstruct, 1, first=0) == pytest.approx(14.3, abs=0.2)
    assert error(fitted.predict, 200) == pytest.approx(15.1, abs=0.1)
