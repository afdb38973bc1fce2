"""The commands on a conditional random field."""

import numpy as np
import pandas as pd
import pytest

import conjugax as cx
from tests.cli.running import run, succeed

ACTS = np.array(["groom", "rest", "walk"])


def write(name, states):
    frames = np.eye(3)[states, :2] + np.random.default_rng(len(states)).normal(0, 0.1, (len(states), 2))
    pd.DataFrame({"x": frames[:, 0], "y": frames[:, 1], "act": ACTS[states]}).to_csv(name, index=False)


def test_labels_keep_their_meaning_in_every_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("train.csv", np.arange(120) // 10 % 3)
    write("new.csv", truth := np.arange(40) // 10 % 2 + 1)  # without the first label
    assert "--states 3" in succeed("fit crf train.csv --labels act --validation new.csv -o crf.cjx").out

    table = pd.read_csv("new.csv")
    table.drop(columns="act").to_csv("bare.csv", index=False)
    assert list(run("states crf.cjx bare.csv").table["label"]) == list(ACTS[truth])
    scores = run("evaluate crf.cjx new.csv --json").json
    assert scores["per_frame"] == pytest.approx(cx.load("crf.cjx").validation_history.max(), abs=1e-5)
    assert scores["per_frame"] > -0.1

    table.assign(seen=["groom"] * 3 + [None] * 10 + [*table.pop("act")[13:]]).to_csv("other.csv", index=False)
    assert run("evaluate crf.cjx other.csv --labels seen --json").json["prediction_error"] == 0.1

    table.assign(act="sleep").to_csv("strange.csv", index=False)
    for line, message in {
        "evaluate crf.cjx strange.csv": "strange.csv: the label 'sleep' is not among",
        "evaluate crf.cjx bare.csv": "act",
        "fit crf bare.csv -o bare.cjx": "--labels",
        "forecast crf.cjx new.csv": "forecast",
    }.items():
        outcome = run(line)
        assert (outcome.status, message in outcome.err) == (2, True), outcome.err
