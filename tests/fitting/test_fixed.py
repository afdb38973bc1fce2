"""`fixed` holds entries in the user's units, the rest reach their constrained optimum, and `init` takes any subset."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import conjugax as cx
from conjugax import experimental as ex
from conjugax.errors import ModelError
from conjugax.families import NIW, Dirichlet
from tests.cli.running import run, succeed

nan = np.nan
SLOW = pytest.mark.slow
TIGHT = cx.EM(tolerance=1e-10)
pytestmark = pytest.mark.filterwarnings("ignore::conjugax.errors.ConjugaxWarning")

RNG = np.random.default_rng(0)
STATES = np.repeat([0, 1, 0, 1], 100)
INPUTS = 50 + RNG.standard_normal((400, 2)) * [2, 0.1]
WEIGHTS = np.array([[[1.0, -20], [0.5, 10]], [[-1, 5], [0, 30]]])
FRAMES = np.einsum("tdu,tu->td", WEIGHTS[STATES], INPUTS) + RNG.standard_normal((400, 2)) @ [
    [1, 0.8],
    [0, 0.6],
]
LEVELS = np.array([[100.0, -3], [104, -3.5]])[STATES] + RNG.standard_normal((400, 2)) * [1, 0.2]


def assert_held(params, fixed):
    for name, given in fixed.items():
        given = np.broadcast_to(given, params[name].shape)
        assert_array_equal(params[name][~np.isnan(given)], given[~np.isnan(given)])


def test_held_weights_leave_the_others_at_their_maximum_likelihood():
    """Correlated noise makes each row's weights depend on what is held in the other, so this is no projection."""
    weights = np.full((2, 2, 2), nan)
    weights[0, 0, 0] = 1.2
    fixed = {"input_weights": weights, "biases": [[nan, nan], [nan, 40.0]]}
    fitted = cx.fit(cx.GLMHMM(2, "real"), FRAMES, inputs=INPUTS, labels=STATES, fixed=fixed, method=TIGHT)
    assert_held(fitted.params, fixed)

    held = np.concatenate([weights, np.array(fixed["biases"])[..., None]], -1)
    for state, given in enumerate(held):
        regressors = np.column_stack([INPUTS, np.ones(400)])[state == STATES]
        frames = FRAMES[state == STATES]
        free = np.isnan(given).ravel()
        best = np.nan_to_num(given).ravel()
        covariance = np.eye(2)
        for _ in range(200):  # iterated generalised least squares
            root = np.linalg.cholesky(np.linalg.inv(covariance)).T
            design = np.kron(root, regressors)
            targets = (root @ frames.T).ravel() - design[:, ~free] @ best[~free]
            best[free] = np.linalg.lstsq(design[:, free], targets)[0]
            covariance = np.cov((frames - regressors @ best.reshape(2, 3).T).T, bias=True)
        assert_allclose(fitted.params["input_weights"][state], best.reshape(2, 3)[:, :2], atol=0.02)
        assert_allclose(fitted.params["covariances"][state], covariance, rtol=0.04)


HELD = {
    "transition": [[nan, nan], [0.2, nan]],
    "means": [[104.5, nan], [nan, nan]],
    "covariances": [[[1.5, nan], [nan, nan]], [[nan, nan], [nan, nan]]],
}


@pytest.mark.parametrize(
    "method",
    [cx.EM(), *(pytest.param(m, marks=SLOW) for m in (cx.MeanField(), cx.SVI(3), cx.Gibbs(20, chains=2)))],
    ids=lambda method: type(method).__name__,
)
def test_entries_stay_under_every_method_and_name_the_states(method):
    fitted = cx.fit(cx.HMM(2), LEVELS, fixed=HELD, method=method)
    assert_held(fitted.params, HELD)
    if fitted.draws:
        assert_held(fitted.draws, HELD)
        assert_allclose(fitted.draws["transition"].sum(-1), 1)
    assert_allclose(fitted.params["means"][:, 1], [-3.5, -3], atol=0.06)
    assert np.mean(fitted.states(LEVELS) == 1 - STATES) > 0.98
    if isinstance(method, cx.EM | cx.MeanField):
        assert np.diff(fitted.history).min() > -1e-6


@SLOW
def test_an_interrupted_fit_resumes_only_with_the_same_entries(tmp_path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    path = tmp_path / "progress"
    with pytest.raises(KeyboardInterrupt):
        cx.fit(cx.HMM(2), LEVELS, fixed=HELD, checkpoint=path, progress=interrupt)
    with pytest.raises(cx.errors.FileError, match="fixed"):
        cx.fit(cx.HMM(2), LEVELS, fixed=HELD | {"initial": [0.5, 0.5]}, checkpoint=path)
    resumed = cx.fit(cx.HMM(2), LEVELS, fixed=HELD, checkpoint=path)
    assert_allclose(
        resumed.params["means"], cx.fit(cx.HMM(2), LEVELS, fixed=HELD).params["means"], rtol=1e-12
    )


@SLOW
def test_folds_and_restarts_hold_the_entries():
    wrong = HELD | {"means": [[120.0, nan], [nan, nan]]}
    result = cx.cross_validate([cx.HMM(2)] * 2, LEVELS, folds=2, fixed=[wrong, HELD], restarts=2)
    assert result.mean[0] < result.mean[1] - 0.3


@SLOW
def test_a_left_to_right_start_needs_no_other_params():
    states = np.repeat([0, 1, 2, 3], [200, 15, 150, 35])
    means = np.array([[2.0, 0], [-2, 0], [2, 0], [-2, 4]])  # only their order tells two of them apart
    frames = means[states] + np.random.default_rng(1).standard_normal((400, 2))
    forward = 0.9 * np.eye(4) + 0.1 * np.eye(4, k=1)
    forward[3, 3] = 1
    fitted = cx.fit(cx.HMM(4), frames, init={"transition": forward})
    assert_array_equal(fitted.params["transition"] == 0, forward == 0)
    assert fitted.params["transition"][2, 2] > 0.98
    assert np.mean(fitted.states(frames) == states) > 0.98


LOCAL_LEVEL = {"dynamics_weights": 1, "dynamics_biases": 0, "readout_weights": 1, "readout_biases": 0}


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_the_nile_has_its_published_variances_in_any_units(shared_data, unit):
    """Durbin and Koopman (2012), section 2.10.3."""
    flow = unit * np.loadtxt(shared_data / "series" / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    params = cx.fit(cx.LDS(1), flow, fixed=LOCAL_LEVEL).params
    assert_allclose(params["readout_variances"] / unit**2, 15099, rtol=0.005)
    assert_allclose(params["dynamics_covariance"] / unit**2, 1469.1, rtol=0.015)


class Cloud(ex.AbstractEnergyModel):
    """One Gaussian, and a die that shows which column is the larger. It declares no parameters."""

    def energy(self, schema):
        def log_density(batch, cloud, die):
            frames = batch.values
            squares = (frames @ cloud[2] * frames).sum(-1)
            larger = frames[..., 0] > frames[..., 1]
            return (
                cloud[0]
                + frames @ cloud[1]
                + squares
                + cloud[3]
                + larger * die[0][0]
                + ~larger * die[0][1:].sum()
            )

        blocks = {
            "cloud": ex.Global(NIW.from_standard(np.zeros(2), 1e-6, 1e-6 * np.eye(2), 1.001)),
            "die": ex.Global(Dirichlet.from_standard(np.ones(3))),
        }
        return ex.Energy(blocks, [ex.Factor(log_density, ("cloud", "die"))])


@SLOW
def test_a_users_model_holds_part_of_a_mean():
    frames = np.random.default_rng(2).multivariate_normal([0, 5], [[1, 0.8], [0.8, 1]], 300)
    fitted = cx.fit(Cloud(), frames, fixed={"cloud.0": [1.0, nan], "die": [0, nan, nan]}, method=TIGHT)
    slope, intercept = np.polyfit(*frames.T, 1)
    assert_allclose(fitted.params["cloud.0"], [1, intercept + slope], rtol=1e-4)
    assert_allclose(fitted.params["die"], [0, 0.5, 0.5])
    assert np.isfinite(fitted.log_likelihood(frames).total)


@SLOW
def test_the_command_line_holds_and_starts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("levels.csv", LEVELS, delimiter=",")
    line = "fit hmm levels.csv --states 2 -o model.cjx --fixed means=[[104.5,null],[null,null]]"
    assert "give a number or a JSON list" in run(f"{line} --init initial=even").err
    succeed(f"{line} --init initial=[0,1]")
    assert_held(cx.load("model.cjx").params, {"means": HELD["means"], "initial": np.array([0.0, 1])})


def test_a_prior_may_be_an_array(tmp_path):
    counts = np.array([[50.0, 2], [30, 4]])
    model = cx.HMM(2, transition=cx.transitions.Sticky([7, 0], counts))
    cx.fit(model, LEVELS, labels=STATES).save(tmp_path / "model.cjx")
    fitted = cx.load(tmp_path / "model.cjx")
    total = counts + np.diag([7, 0]) + [[198, 2], [1, 198]]
    assert_allclose(fitted.params["transition"], total / total.sum(1, keepdims=True))
    assert fitted.model == model
    with pytest.raises(ModelError, match=r"concentration has the shape \(2, 2\)"):
        cx.fit(cx.HMM(3, transition=cx.transitions.Plain(counts)), LEVELS)
    with pytest.raises(ModelError, match="Each entry of concentration must be a positive"):
        cx.transitions.Plain([[1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("model", "fixed", "message"),
    [
        (cx.HMM(2), {"mean": 0}, "no parameter 'mean'"),
        (cx.HMM(2), {"means": [0, 0]}, r"should be \(states=2, features=2\)"),
        (cx.HMM(2), {"means": np.inf}, "must be finite"),
        (cx.HMM(2), {"transition": [[1.5, nan], [nan, nan]]}, "sum to 1"),
        (cx.HMM(2), {"covariances": [[[-1, nan], [nan, nan]]] * 2}, "positive definite"),
        (cx.HMM(2), {"covariances": 1}, "is a matrix"),
        (cx.HMM(2), [1], "must be a dict"),
        (cx.LDS(1), {"dynamics_covariance": 0}, "'dynamics_weights' cannot be learned"),
        (
            cx.HMM(2, emission="tied"),
            {"covariances": [np.eye(2), 2 * np.eye(2)]},
            "ties or shares must agree",
        ),
    ],
)
def test_what_cannot_be_held_is_refused(model, fixed, message):
    with pytest.raises(ModelError, match=message):
        cx.fit(model, LEVELS, fixed=fixed)
