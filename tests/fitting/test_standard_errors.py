"""Standard errors come from the exact log likelihood, in which the states are summed out."""

import numpy as np
import pytest
from scipy import special

import conjugax as cx
from benchmarks.subjects import choosing_subject, together
from conjugax.errors import DataError, FitError, ModelError

ONE_STATE = {"initial": [1], "transition": [[1]]}


def log_posterior(entries, y, inputs, scaling):
    """Of a GLM-HMM of two states, by the forward algorithm. The last three entries are logits."""
    weights = entries[:6].reshape(2, 3)
    first, *stays = special.expit(entries[6:])
    transition = np.array([[stays[0], 1 - stays[0]], [1 - stays[1], stays[1]]])
    evidence = special.expit((2 * y[..., None] - 1) * (inputs @ weights[:, :2].T + weights[:, 2]))
    belief = np.array([first, 1 - first])
    total = (np.log(belief).sum() + np.log(transition).sum()) / 2
    for frame in evidence.swapaxes(0, 1):
        belief = belief * frame
        total += np.log(belief.sum(1)).sum()
        belief = belief / belief.sum(1, keepdims=True) @ transition
    standardised = np.c_[weights[:, :2] * scaling.scale, weights[:, 2] + weights[:, :2] @ scaling.center]
    return total - 0.1 * np.sum(standardised**2) / 2


def test_those_of_a_glm_hmm_are_those_of_finite_differences():
    draw = choosing_subject(np.random.default_rng(0), 0)
    study = together([draw() for _ in range(4)])
    study["inputs"] = [[3, 0.5] * inputs + [1, -2] for inputs in study["inputs"]]
    start = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    start |= {"input_weights": [[[1, 0]], [[0, 2]]], "biases": [[-1], [5]]}
    fitted = cx.fit(cx.GLMHMM(2), **study, init=start, method=cx.EM(tolerance=1e-9))
    params, errors = fitted.params, fitted.standard_errors(**study).params

    chances = np.r_[params["initial"][0], np.diag(params["transition"])]
    best = np.r_[np.c_[params["input_weights"][:, 0], params["biases"]].ravel(), special.logit(chances)]
    data = np.array(study["data"]), np.array(study["inputs"]), fitted.schema.input_scaling

    def curvature(a, b):
        return (
            sum(i * j * log_posterior(best + i * a + j * b, *data) for i in (1, -1) for j in (1, -1)) / 4e-6
        )

    steps = 1e-3 * np.eye(9)
    expected = np.sqrt(np.diag(np.linalg.inv([[-curvature(a, b) for a in steps] for b in steps])))
    np.testing.assert_allclose(
        np.c_[errors["input_weights"][:, 0], errors["biases"]].ravel(), expected[:6], 2e-3
    )
    np.testing.assert_allclose(
        np.diag(errors["transition"]), (expected[6:] * chances * (1 - chances))[1:], 2e-3
    )


def test_two_categories_are_measured_from_their_mean_so_each_has_half_the_error_of_a_logistic_regression():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 1))
    y = (rng.random(2000) < special.expit(inputs[:, 0] - 0.5)).astype(float)
    peer = pytest.importorskip("statsmodels.api").Logit(y, np.c_[inputs, np.ones(2000)]).fit(disp=False)
    start = ONE_STATE | {"input_weights": np.zeros((1, 1, 2, 1)), "biases": np.zeros((1, 1, 2))}
    fitted = cx.fit(cx.GLMHMM(1, "category"), y, inputs=inputs, init=start)
    errors = fitted.standard_errors(y, inputs=inputs).params
    np.testing.assert_allclose(
        np.c_[errors["input_weights"][0, 0], errors["biases"][0, 0]], [peer.bse / 2] * 2, 2e-3
    )
    with pytest.raises(FitError, match="not at a maximum"):
        fitted.standard_errors(1 - y, inputs=inputs)


def test_a_shared_mean_is_as_uncertain_as_its_subjects_are_few_and_an_own_one_as_its_frames():
    rng = np.random.default_rng(0)
    y = list(rng.normal(5, 2, (12, 1, 1)) + rng.normal(0, 3, (12, 400, 1)))
    start = ONE_STATE | {"means": [[0]], "covariances": [[[1]]]}
    fitted = cx.fit(cx.HMM(1), y, subjects=range(12), varying="means", init=start)
    errors = fitted.standard_errors(y, subjects=range(12))
    assert errors.params["means"].item() == pytest.approx(np.mean(y, 1).std() / 12**0.5, rel=0.1)
    assert errors.subjects[4]["means"].item() == pytest.approx(y[4].std() / 20, rel=0.1)
    with pytest.raises(DataError, match="the data that were fitted"):
        fitted.standard_errors(y)
    with pytest.raises(FitError, match="not at a maximum"):
        fitted.standard_errors(y[::-1], subjects=range(12))


def test_a_saved_fit_knows_what_it_held(tmp_path):
    y = np.random.default_rng(0).normal(0, 3, 400)
    start = ONE_STATE | {"means": [[0]], "covariances": [[[1]]]}
    cx.fit(cx.HMM(1), y, init=start, fixed={"covariances": 10}).save(tmp_path / "held.cjx")
    fitted = cx.load(tmp_path / "held.cjx")
    errors = fitted.to_pandas(fitted.standard_errors(y)).set_index("param")["standard_error"]
    assert errors["covariances"] == 0
    assert errors["means"] == pytest.approx((10 / 400) ** 0.5, rel=2e-3)


def test_a_model_with_only_a_bound_has_none():
    params = {"start_covariance": [[1]], "readout_weights": [[1]], "readout_biases": [0]}
    params |= {"dynamics_weights": [[0.5]], "dynamics_covariance": [[1]]}
    with pytest.raises(ModelError, match="no exact likelihood"):
        cx.Fitted.from_params(cx.LDS(1, observations="count"), params).standard_errors(np.ones(9))
