"""`conjugax stream`, for a model that is not a run."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import conjugax as cx
from conjugax.cli.models.saved import SavedChoice
from tests.cli.running import run, succeed

PARAMS = {
    "initial": [0.3, 0.7],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
    "start_covariance": [[1.0]],
    "dynamics_weights": [[[0.9]], [[-0.5]]],
    "dynamics_input_weights": [[[1.0]], [[0.0]]],
    "dynamics_covariance": [[[0.1]], [[0.3]]],
    "readout_weights": [[1.0], [-2.0]],
    "readout_variances": [0.3, 0.6],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("stream") / "model.cjx"
    SavedChoice(state_names=("rest",)).kept_in(cx.Fitted.from_params(cx.SLDS(2, 1), PARAMS)).save(path)
    return path


def test_each_line_is_answered_with_what_filter_gives(model, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(12, 3))
    rows[3, 0] = rows[7, :2] = np.nan
    text = pd.DataFrame(rows).to_csv(index=False, header=False, lineterminator="\r\n")
    monkeypatch.setattr("sys.stdin", io.StringIO(text))
    outcome = succeed(f"stream {model}")
    assert "Ready for column1, column2, input1." in outcome.err

    found = pd.DataFrame(map(json.loads, outcome.out.splitlines()))
    wanted = cx.load(model).filter(rows[:, :2], inputs=rows[:, 2:])
    assert found["frame"].tolist() == list(range(12))
    assert found["state"].tolist() == wanted.probabilities.argmax(1).tolist()
    assert set(zip(found["state"], found["label"], strict=True)) == {(0, "rest"), (1, "")}
    np.testing.assert_allclose(found["probabilities"].tolist(), wanted.probabilities, atol=1e-9)
    np.testing.assert_allclose(found["latents"].tolist(), wanted.mean, atol=1e-9)
    np.testing.assert_allclose(found["latent_sd"].tolist(), np.sqrt(wanted.covariance[:, 0]), atol=1e-9)


def test_an_empty_line_is_a_dropped_frame(tmp_path, monkeypatch):
    params = {name: PARAMS[name] for name in ("initial", "transition")} | {"rates": [[1.0], [5.0]]}
    cx.Fitted.from_params(cx.HMM(2, emission="poisson"), params).save(tmp_path / "model.cjx")
    monkeypatch.setattr("sys.stdin", io.StringIO("\n"))
    found = succeed(f"stream {tmp_path / 'model.cjx'}").json
    assert found == {"frame": 0, "state": 1, "probabilities": pytest.approx(PARAMS["initial"])}


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        ("", "1,2,3\n1,2\n", "Line 2 of the input has 2 numbers"),
        ("", "x,y,u\n", "Line 1 of the input must hold only numbers"),
        ("--delay 0", "", "--delay does not apply"),
        ("--subject rat", "", "has no subject 'rat'"),
    ],
)
def test_what_cannot_be_streamed_is_refused(model, monkeypatch, flags, text, message):
    monkeypatch.setattr("sys.stdin", io.StringIO(text))
    outcome = run(f"stream {model} {flags}")
    assert outcome.status == 2 and message in outcome.err
