"""Each subject has its own params around shared ones, and a new one pays for those that it is given."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import conjugax as cx
from benchmarks.subjects import markov_path
from conjugax.data.prepare import for_training
from conjugax.data.subjects import by_subject, with_subjects
from conjugax.errors import DataError, ModelError
from conjugax.inference import checkpoint

NAMES = [f"mouse {number}" for number in range(12)]
MODEL = cx.HMM(2)
STAY = np.array([[0.9, 0.1], [0.1, 0.9]])


def study(seed, size=0.7):
    """Each subject's means, and two sequences of 64 frames for each."""
    rng = np.random.default_rng(seed)
    means = np.array([[-3.0, 0], [3, 0]]) + size * rng.normal(size=(len(NAMES), 2, 2))
    sets = [[own[markov_path(rng, STAY, 64)] + rng.normal(size=(64, 2)) for own in means] for _ in range(2)]
    return means, *sets


MEANS, TRAINING, HELD_OUT = study(0)
# The search for a start is most of the cost of so small a fit, so most tests skip it.
START = {
    "initial": [0.5, 0.5],
    "transition": STAY,
    "means": [[-1, 0], [1, 0]],
    "covariances": [np.eye(2)] * 2,
}


@pytest.fixture(scope="module")
def fitted():
    return cx.fit(MODEL, TRAINING, subjects=NAMES, init=START)


def test_subjects_beat_pooled_and_separate_fits_and_keep_one_numbering(fitted):
    own = fitted.log_likelihood(HELD_OUT, subjects=NAMES)
    pooled = cx.fit(MODEL, TRAINING, init=START).log_likelihood(HELD_OUT).total
    separate = sum(
        cx.fit(MODEL, y, init=START).log_likelihood(z).total for y, z in zip(TRAINING, HELD_OUT, strict=True)
    )
    assert own.kind == "exact"
    assert own.total > max(pooled, separate) + 30
    assert fitted.converged
    assert np.diff(fitted.history).min() > -1e-8

    order = np.argsort(fitted.params["means"][:, 0])
    found = np.array([fitted.subjects[name].params["means"][order] for name in NAMES])
    assert np.sqrt(np.mean((found - MEANS) ** 2)) < 0.25
    np.testing.assert_allclose(fitted.spread()["means"], 0.7, rtol=0.3)


def test_subjects_that_do_not_differ_get_a_small_spread():
    _, training, held_out = study(1, size=0)
    alike = cx.fit(MODEL, training, subjects=NAMES, init=START)
    pooled = cx.fit(MODEL, training, init=START).log_likelihood(held_out).per_frame
    assert alike.spread()["means"].max() < 0.15
    assert alike.log_likelihood(held_out, subjects=NAMES).per_frame > pooled - 0.01


def test_a_query_gives_each_sequence_the_answer_of_its_own_subject(fitted):
    names = [NAMES[3], NAMES[1], NAMES[3]]
    data = HELD_OUT[:3]
    for found, y, name in zip(fitted.reconstruct(data, subjects=names), data, names, strict=True):
        np.testing.assert_allclose(found, fitted.subjects[name].reconstruct(y))
    for found, y, name in zip(fitted.forecast(data, 2, subjects=names), data, names, strict=True):
        np.testing.assert_allclose(found.mean, fitted.subjects[name].forecast(y, 2).mean)


def test_a_new_subject_is_adapted_to_but_never_from_its_future(fitted):
    y = HELD_OUT[0] + [0, 2]
    adapted = fitted.adapted(y, subjects="new")
    np.testing.assert_equal(adapted.params, fitted.params)
    np.testing.assert_allclose(fitted.reconstruct(y, subjects="new"), adapted.subjects["new"].reconstruct(y))
    np.testing.assert_allclose(fitted.predict(y, subjects="new"), fitted.predict(y))
    score = fitted.log_likelihood(y, subjects="new")
    assert score.kind == "bound"
    assert fitted.log_likelihood(y).total < score.total < adapted.log_likelihood(y, subjects="new").total - 5
    both = fitted.log_likelihood([y, y], subjects=["new", NAMES[0]])
    assert both.kind == "bound"
    assert both.total == pytest.approx(score.total + fitted.subjects[NAMES[0]].log_likelihood(y).total)
    with pytest.raises(ModelError, match="already has the subject 'mouse 0'"):
        fitted.adapted(y, subjects=NAMES[0])


def test_the_score_of_a_new_subject_bounds_its_marginal_likelihood(fitted):
    """Every path is summed over, and the params are integrated out by one predictive density after another."""
    y = np.array([[-3.0, 1], [-2, 0], [0.2, 1], [4, -1], [3, 0.5], [-4, 0]])
    params = fitted.params
    worth = {name: np.exp(-2 * spread) for name, spread in fitted.population.spreads.items()}

    def log_joint(path):
        counts = worth["transition"] * params["transition"]
        total = np.log(params["initial"][path[0]])
        for before, after in itertools.pairwise(path):
            total += np.log(counts[before, after] / counts[before].sum())
            counts[before, after] += 1
        for state in range(2):
            frames, dof = worth["emission"][state] + [0, 3]
            mean, scatter = params["means"][state], dof * params["covariances"][state]
            for frame in y[np.array(path) == state]:
                shape = scatter * (frames + 1) / (frames * (dof - 1))
                total += stats.multivariate_t(mean, shape, dof - 1).logpdf(frame)
                scatter = scatter + frames / (frames + 1) * np.outer(frame - mean, frame - mean)
                mean = mean + (frame - mean) / (frames + 1)
                frames, dof = frames + 1, dof + 1
        return total

    exact = special.logsumexp(list(map(log_joint, itertools.product(range(2), repeat=len(y)))))

    assert exact - 1 < fitted.log_likelihood(y, subjects="new").total < exact
    path = [0, 1, 1, 0, 0, 0]
    assert fitted.log_likelihood(y, labels=path, subjects="new").total == pytest.approx(log_joint(path))


def test_the_model_file_keeps_the_subjects(fitted, tmp_path):
    fitted.save(tmp_path / "model.cjx")
    loaded = cx.load(tmp_path / "model.cjx")
    assert list(loaded.subjects) == NAMES
    assert loaded.to_pandas().equals(fitted.to_pandas())
    names = ["new", *NAMES[1:]]
    assert loaded.log_likelihood(HELD_OUT, subjects=names) == fitted.log_likelihood(HELD_OUT, subjects=names)


def test_an_interrupted_fit_resumes_to_the_same_subjects(fitted, tmp_path, monkeypatch):
    def stop(done, total):
        if done == total // 2 + 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "due", lambda self: True)
    settings = {"subjects": NAMES, "init": START, "checkpoint": tmp_path / "fit.ckpt"}
    with pytest.raises(KeyboardInterrupt):
        cx.fit(MODEL, TRAINING, **settings, progress=stop)
    reports = []
    resumed = cx.fit(
        MODEL, TRAINING, **settings, progress=lambda done, total: reports.append(done - total // 2)
    )
    assert reports[0] == 6
    np.testing.assert_equal(resumed.history, fitted.history)
    np.testing.assert_equal(resumed.population.subjects, fitted.population.subjects)


def test_zeros_and_held_params_hold_for_every_subject_and_only_the_chosen_vary():
    start = START | {"transition": [[0.9, 0.1], [0, 1]]}
    settings = {"init": start, "fixed": {"initial": [1, 0]}, "varying": "transition"}
    rng = np.random.default_rng(0)
    data = [
        np.where(np.arange(64)[:, None] < stay, -3, 3) + rng.normal(size=(64, 2)) for stay in range(2, 62, 5)
    ]
    held = cx.fit(MODEL, data, subjects=NAMES, **settings).adapted(data[0], subjects="new")
    for own in held.subjects.values():
        assert own.params["transition"][1, 0] == 0
        np.testing.assert_equal(own.params["initial"], [1, 0])
        np.testing.assert_allclose(own.params["means"], held.params["means"], rtol=1e-12)
    stays = [held.subjects[name].params["transition"][0, 0] for name in NAMES]
    assert np.all(np.diff(stays) > 0)


def test_cross_validation_scores_each_sequence_under_its_own_subject(fitted):
    data, names = [*TRAINING, *HELD_OUT], NAMES * 2
    scores = cx.cross_validate([MODEL], data, subjects=names, folds=2)
    assert scores.kinds == ("exact",)
    assert scores.scores[0, 1] == pytest.approx(
        fitted.log_likelihood(HELD_OUT, subjects=NAMES).per_frame, abs=1e-3
    )


def test_a_glms_new_subject_has_nearly_the_marginal_likelihood_of_quadrature():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(7, 64, 1))
    slopes = rng.normal(2, 1, (7, 1))
    y = (rng.random((7, 64)) < special.expit(slopes * inputs[..., 0])).astype(float)
    start = {"initial": [1], "transition": [[1]], "input_weights": [[[0]]], "biases": [[0]]}
    settings = {"inputs": list(inputs[1:]), "subjects": range(6), "varying": "biases", "init": start}
    glm = cx.fit(cx.GLMHMM(1), list(y[1:]), **settings)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    (slope, bias), deviations = (
        np.ravel(glm.values["emission"]),
        np.exp(glm.population.spreads["emission"]).ravel(),
    )
    center, scale = glm.schema.input_scaling
    logits = (slope + deviations[0] * nodes[:, None, None]) * (inputs[0, :, 0] - center) / scale
    logits = logits + (bias + deviations[1] * nodes[:, None])
    likelihoods = stats.bernoulli.logpmf(y[0], special.expit(logits)).sum(-1)
    exact = special.logsumexp(likelihoods, b=np.outer(weights, weights) / (2 * np.pi))
    score = glm.log_likelihood(y[0], inputs=inputs[0], subjects="new")
    assert score.kind == "estimate"
    assert score.total == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (np.array("a"), ("a", "a")),
        (b"ab", ("ab", "ab")),
        (np.array([b"a", b"b"]), ("a", "b")),
        (pd.Series([7.0, 3], index=[1, 0], dtype="category"), ("7", "3")),
        ({"a": 0, "b": 1}.keys(), ("a", "b")),
    ],
)
def test_names_come_as_other_libraries_hold_them(given, names):
    assert with_subjects(for_training(MODEL.needs, TRAINING[:2], {}), given).subjects == names


def test_subjects_with_any_numbers_of_sequences_share_their_shapes():
    rng = np.random.default_rng(0)
    names = np.repeat(np.arange(9), np.arange(1, 10))
    data = for_training(MODEL.needs, [rng.normal(size=rng.integers(200, 400)) for _ in names], {})
    parts = by_subject(with_subjects(data, names))
    assert len({spec.shape for part in parts.values() for spec in part.specs}) == 1
    for name, part in parts.items():
        assert sorted(piece.sequence for piece in part.pieces) == np.flatnonzero(names == int(name)).tolist()


@pytest.mark.parametrize(
    ("model", "settings", "error", "message"),
    [
        (MODEL, {"subjects": NAMES[1:]}, DataError, "11 names, but .* 12"),
        (MODEL, {"subjects": [np.nan, *NAMES[1:]]}, DataError, "a name or a whole number; got nan"),
        (MODEL, {"subjects": pd.DataFrame(columns=NAMES, index=[0])}, DataError, "a name or a whole number"),
        (MODEL, {"subjects": [7, 7.0, "7"] * 4}, DataError, "needs at least two"),
        (MODEL, {"subjects": None, "varying": "means"}, ModelError, "goes with subjects"),
        (MODEL, {"varying": ["mean"]}, ModelError, "must list some of .*means"),
        (MODEL, {"method": cx.Gibbs()}, ModelError, r"EM\(\) or MeanField\(\)"),
        (MODEL, {"validation": HELD_OUT}, ModelError, "does not go with validation"),
        (cx.VAE(1), {}, ModelError, "has networks"),
        (cx.HMM(2, emission=cx.emissions.Gaussian(rank=1)), {"varying": "means"}, ModelError, "low rank"),
    ],
)
def test_refusals_name_their_cause(model, settings, error, message):
    with pytest.raises(error, match=message):
        cx.fit(model, TRAINING, **{"subjects": NAMES, **settings})


def test_a_fit_without_subjects_refuses_them(fitted):
    alone = fitted.subjects[NAMES[0]]
    for query in alone.states, alone.standard_errors:
        with pytest.raises(ModelError, match="fitted without subjects"):
            query(HELD_OUT[0], subjects=NAMES[0])
