"""An interrupted fit carries on to the very result of an unbroken one."""

import json

import numpy as np
import pytest
import safetensors.numpy

import conjugax as cx
from conjugax.errors import ConjugaxWarning, FileError
from conjugax.inference import checkpoint

rng = np.random.default_rng(0)
Y = np.repeat(rng.choice([-3.0, 3], (30, 1)), 10, 0) + rng.normal(size=(300, 2))
MODEL = cx.HMM(2)


@pytest.fixture(autouse=True)
def frequent_writes(monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "due", lambda self: True)


def interrupted(at, *arguments, **settings):
    def stop(done, total):
        if done >= at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cx.fit(*arguments, **settings, progress=stop)


def assert_identical(first, second):
    for name in ("params", "history", "validation_history", "draws", "usage", "converged"):
        np.testing.assert_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize(
    "settings",
    [
        {"method": cx.EM(6, 0), "restarts": 2, "validation": Y[::-1]},
        {"method": cx.SVI(12, 0, batch_size=100)},
        {"method": cx.Gibbs(6, burn_in=0, chains=2)},
    ],
)
def test_a_fit_resumes_without_repeating_anything(settings, tmp_path, monkeypatch):
    whole, file, reports = cx.fit(MODEL, Y, **settings), tmp_path / "fit.ckpt", []
    interrupted(8, MODEL, Y, **settings, checkpoint=file)
    monkeypatch.delattr(cx.HMM.__mro__[1], "initialize")
    resumed = cx.fit(MODEL, Y, **settings, checkpoint=file, progress=lambda done, _: reports.append(done))
    assert reports[0] == 9 and not list(tmp_path.iterdir())
    assert_identical(resumed, whole)


def test_mean_field_resumes_with_its_local_statistics_even_from_disk(tmp_path):
    y = [np.where(np.arange(30)[:, None] == 9, np.nan, part) for part in np.split(Y, 10)]
    params = {"initial": [1.0], "transition": [[1.0]], "biases": [[0.0, 0]], "covariances": [np.eye(2)]}
    settings = {"init": params | {"weights": np.zeros((1, 1, 2, 2))}, "method": cx.EM(4, 0), "memory": "64K"}
    model, file = cx.ARHMM(1, lags=1), tmp_path / "fit.ckpt"
    interrupted(2, model, y, **settings, checkpoint=file)
    assert len(list(tmp_path.glob("*.local"))) == 1
    with pytest.raises(FileError, match="whose memory budget, devices or processes differed"):
        cx.fit(model, y, **settings | {"memory": "1G"}, checkpoint=file)
    assert_identical(cx.fit(model, y, **settings, checkpoint=file), cx.fit(model, y, **settings))
    assert not list(tmp_path.iterdir())

    interrupted(2, model, y, **settings, checkpoint=file)
    settings["memory"] = "1G"
    with pytest.warns(ConjugaxWarning, match="Starting again"):
        again = cx.fit(model, y, **settings, checkpoint=checkpoint.Kept(file, overwrite=True))
    assert_identical(again, cx.fit(model, y, **settings))
    assert list(tmp_path.iterdir()) == [file]


def test_cross_validation_resumes_from_one_file(tmp_path, monkeypatch):
    settings = {"models": [MODEL], "data": [Y, Y[::-1]], "folds": 2, "method": cx.EM(3, 0)}
    whole = cx.cross_validate(**settings)
    file = tmp_path / "folds.ckpt"

    def stop(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cx.cross_validate(**settings, checkpoint=file, progress=stop)
    assert list(tmp_path.iterdir()) == [file]
    with pytest.raises(FileError, match="whose folds differed"):
        cx.cross_validate(**settings | {"folds": 3}, checkpoint=file)
    monkeypatch.setattr(cx.EM, "step", None)
    monkeypatch.setattr(cx.HMM, "initialize", None)
    np.testing.assert_array_equal(cx.cross_validate(**settings, checkpoint=file).scores, whole.scores)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_in_an_earlier_layout_is_refused_even_for_the_same_fit(tmp_path):
    file = tmp_path / "fit.ckpt"
    interrupted(1, MODEL, Y, method=cx.EM(6, 0), checkpoint=file)
    with safetensors.safe_open(file, "numpy") as opened:
        identity = json.loads(opened.metadata()["checkpoint"]) | {"version": "1"}
    metadata = {"checkpoint": json.dumps(identity), "statistics": ""}
    safetensors.numpy.save_file({"start/0": np.zeros(0)}, file, metadata)
    with pytest.raises(FileError, match="whose version of conjugax differed"):
        cx.fit(MODEL, Y, method=cx.EM(6, 0), checkpoint=file)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": np.where(np.arange(300)[:, None] == 150, 0, Y)}, "data"),
        ({"data": np.split(Y, 2)}, "data"),
        ({"weights": [2]}, "data"),
        ({"model": cx.HMM(3)}, "model"),
        ({"method": cx.EM(7, 0)}, "method"),
        ({"seed": 1}, "seed"),
        ({"validation": Y}, "validation"),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(change, named, tmp_path):
    settings = {"model": MODEL, "data": Y, "method": cx.EM(6, 0), "checkpoint": tmp_path / "fit.ckpt"}
    interrupted(1, **settings)
    before = settings["checkpoint"].read_bytes()
    with pytest.raises(FileError, match=f"whose {named} differed"):
        cx.fit(**settings | change)
    assert settings["checkpoint"].read_bytes() == before
