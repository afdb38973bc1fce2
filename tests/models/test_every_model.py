"""What every model promises, whatever it is. tests/released loads each one in a new process."""

import numpy as np
import pytest

import conjugax as cx
from conjugax.errors import ModelError
from conjugax.models.base import AbstractModel
from conjugax.models.neural_model import AbstractNeuralModel
from conjugax.registry import registered
from tests.models.catalogue import CASES

STEPS, DRAWS = 5, 3


def test_every_registered_model_has_a_case():
    ours = {kind for kind in registered(AbstractModel) if kind.__module__.startswith("conjugax.")}
    assert {type(case.model) for case in CASES.values()} == ours


@pytest.mark.filterwarnings("ignore:.*states are unused")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_model_fits_ragged_data_with_gaps_and_answers_every_query(case, tmp_path):
    fitted = case.fit()
    np.testing.assert_equal(dict(case.fit().params), dict(fitted.params))

    answers = ask_everything(fitted, case)
    for index, frames in enumerate(case.data):
        check_sequence(
            frames, {name: each[index] for name, each in answers.items() if isinstance(each, list)}
        )
    check_likelihood(fitted, case, answers["log_likelihood"])
    check_causality(fitted, case, answers)
    if "sample" in answers:
        assert answers["sample"].shape == (STEPS, *case.data[0].shape[1:])
        assert np.isfinite(answers["sample"]).all()

    fitted.save(tmp_path / "model.cjx")
    loaded = cx.load(tmp_path / "model.cjx")
    assert (loaded.model, loaded.method) == (fitted.model, fitted.method)
    np.testing.assert_equal(dict(loaded.params), dict(fitted.params))
    np.testing.assert_equal(ask_everything(loaded, case), answers)


def ask_everything(fitted, case):
    inputs = case.known["inputs"][0][:STEPS] if "inputs" in case.known else None
    future = None if inputs is None else [inputs] * len(case.data)
    plain = "states", "posterior", "filter", "encode", "reconstruct", "predict", "impute", "log_likelihood"
    options = {name: {} for name in plain}
    options |= {
        "completions": {"draws": DRAWS},
        "forecast": {"steps": STEPS, "draws": 50, "future_inputs": future},
    }
    arguments = {name: {"data": case.data, **own, **case.known} for name, own in options.items()}
    arguments["sample"] = {"steps": STEPS, "inputs": inputs, "seed": 1}
    for name in case.lacks:
        with pytest.raises(ModelError, match=type(fitted.model).__name__):
            getattr(fitted, name)(**arguments.pop(name))
    return {name: getattr(fitted, name)(**own) for name, own in arguments.items()}


def check_sequence(frames, answers):
    seen = ~np.isnan(frames)
    if "states" in answers:
        assert (answers["states"].shape, answers["states"].dtype.kind) == ((len(frames),), "i")
    assert answers["encode"].ndim == 2
    for name in {"posterior", "filter"} & answers.keys():
        parts = [part for part in answers[name] if part is not None]
        assert parts
        assert all(
            len(part) == len(frames) and np.isfinite(part).all() for part in [*parts, answers["encode"]]
        )
        assert list(map(np.shape, answers[name])) == list(map(np.shape, answers["posterior"]))
        if answers[name].probabilities is not None:
            np.testing.assert_allclose(answers[name].probabilities.sum(-1), 1, atol=1e-4)
    for name in {"predict", "impute", "reconstruct"} & answers.keys():
        assert answers[name].shape == frames.shape
        assert np.isfinite(answers[name]).all()
    if "impute" in answers:
        assert answers["completions"].shape == (DRAWS, *frames.shape)
        for filled in [answers["impute"], *answers["completions"]]:
            assert np.isfinite(filled).all()
            np.testing.assert_array_equal(filled[seen], frames[seen])
    if "forecast" in answers:
        mean, variance, draws = answers["forecast"]
        assert mean.shape == variance.shape == draws.shape[1:] == (STEPS, *frames.shape[1:])
        assert np.isfinite(draws).all()
        assert np.all(variance >= 0)


def check_likelihood(fitted, case, score):
    seen = sum(np.any(~np.isnan(part.reshape(len(part), -1)), 1).sum() for part in case.data)
    assert (score.frames, score.per_frame) == (seen, pytest.approx(score.total / seen))
    assert np.isfinite(score.total)

    # The order of a list changes only the noise of a likelihood that is found by sampling.
    drawn = isinstance(case.model, AbstractNeuralModel) and score.kind != "exact"
    backwards = fitted.log_likelihood(
        case.data[::-1], **{name: each[::-1] for name, each in case.known.items()}
    )
    assert backwards.total == pytest.approx(score.total, rel=2e-2 if drawn else 1e-4)

    # Params are in the user's units, so they alone give the same density.
    if case.model.parameters() is not None:
        rebuilt = cx.Fitted.from_params(case.model, fitted.params).log_likelihood(case.data, **case.known)
        assert rebuilt.total == pytest.approx(score.total, rel=1e-4 if score.kind == "exact" else 1e-2)


def check_causality(fitted, case, answers):
    first, *others = case.data
    changed = [np.concatenate([first[:25], first[25:][::-1]]), *others]
    if "predict" in answers:
        before = fitted.predict(changed, **case.known)[0][:26]
        np.testing.assert_allclose(before, answers["predict"][0][:26], rtol=1e-6, atol=1e-9)
    if "filter" in answers:
        for ours, theirs in zip(fitted.filter(changed, **case.known)[0], answers["filter"][0], strict=True):
            if ours is not None:
                np.testing.assert_allclose(ours[:25], theirs[:25], rtol=1e-4, atol=1e-6)
