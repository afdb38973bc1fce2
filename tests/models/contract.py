"""What every fitted model promises, whatever it is."""

import numpy as np
import pytest

import conjugax as cx
from conjugax.errors import ModelError


def check_contract(fitted, y, folder, *, lacks=(), drawn=False, **covariates):
    """Puts every query to a ragged list with missing cells, cut from the sequence `y`.

    Args:
        lacks: the queries that do not apply to the model; they must say so.
        drawn: whether the likelihood is found by sampling, so that the order of a list changes its noise.
        covariates: any `inputs` or `noise` of `y`.
    """
    cuts = slice(0, 40), slice(40, 47), slice(47, 48)
    data = [np.array(y[cut], np.result_type(y, np.float32)) for cut in cuts]
    data[0].reshape(40, -1)[[3, 17], [0, -1]] = data[0][10:12] = np.nan
    known = {name: [values[cut] for cut in cuts] for name, values in covariates.items()}
    inputs = covariates["inputs"][:5] if "inputs" in covariates else None
    future = None if inputs is None else [inputs] * len(data)
    queries = {
        "states": lambda fitted: fitted.states(data, **known),
        "posterior": lambda fitted: fitted.posterior(data, **known),
        "predict": lambda fitted: fitted.predict(data, **known),
        "impute": lambda fitted: fitted.impute(data, **known),
        "forecast": lambda fitted: fitted.forecast(data, 5, draws=50, future_inputs=future, **known),
        "sample": lambda fitted: fitted.sample(5, inputs=inputs, seed=1),
        "log_likelihood": lambda fitted: fitted.log_likelihood(data, **known),
    }
    for name in lacks:
        with pytest.raises(ModelError):
            queries.pop(name)(fitted)
    answers = {name: query(fitted) for name, query in queries.items()}

    for index, frames in enumerate(data):
        own = {name: answer[index] for name, answer in answers.items() if isinstance(answer, list)}
        _check_sequence(frames, own)
    score = answers["log_likelihood"]
    assert score.frames == sum(np.any(~np.isnan(part.reshape(len(part), -1)), 1).sum() for part in data)
    assert np.isfinite(score.total)
    assert score.per_frame == pytest.approx(score.total / score.frames)

    # The order of a list must not matter, and neither may later frames to a prediction.
    backwards = fitted.log_likelihood(data[::-1], **{name: parts[::-1] for name, parts in known.items()})
    assert backwards.total == pytest.approx(score.total, rel=2e-2 if drawn else 1e-4)
    if "predict" in answers:
        changed = [np.concatenate([data[0][:25], data[0][25:][::-1]]), *data[1:]]
        before = fitted.predict(changed, **known)[0][:26]
        np.testing.assert_allclose(before, answers["predict"][0][:26], rtol=1e-6, atol=1e-9)
    if "sample" in answers:
        assert answers["sample"].shape == (5, *y.shape[1:])
        assert np.isfinite(answers["sample"]).all()

    fitted.save(folder / "model.cjx")
    loaded = cx.load(folder / "model.cjx")
    assert loaded.model == fitted.model
    np.testing.assert_equal(dict(loaded.params), dict(fitted.params))
    np.testing.assert_equal({name: query(loaded) for name, query in queries.items()}, answers)

    # Params are in the user's units, so they alone give the same density.
    rebuilt = cx.Fitted.from_params(fitted.model, fitted.params).log_likelihood(data, **known)
    assert rebuilt.total == pytest.approx(score.total, rel=1e-4 if score.kind == "exact" else 1e-2)


def _check_sequence(frames, answers):
    if "states" in answers:
        assert answers["states"].shape == (len(frames),)
        assert answers["states"].dtype.kind == "i"
    if "posterior" in answers:
        parts = [part for part in answers["posterior"] if part is not None]
        assert parts
        assert all(len(part) == len(frames) and np.isfinite(part).all() for part in parts)
        if answers["posterior"].probabilities is not None:
            np.testing.assert_allclose(answers["posterior"].probabilities.sum(-1), 1, atol=1e-4)
    for name in {"predict", "impute"} & answers.keys():
        assert answers[name].shape == frames.shape
        assert np.isfinite(answers[name]).all()
    if "impute" in answers:
        np.testing.assert_array_equal(answers["impute"][~np.isnan(frames)], frames[~np.isnan(frames)])
    if "forecast" in answers:
        mean, variance, draws = answers["forecast"]
        assert mean.shape == variance.shape == draws.shape[1:] == (5, *frames.shape[1:])
        assert np.isfinite(draws).all()
        assert np.all(variance >= 0)
