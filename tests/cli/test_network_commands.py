"""The commands on sigmoid belief networks. Most share one fit on a folder of tunes, to compile little."""

import contextlib
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import mido
import numpy as np
import pandas as pd
import pytest
import scipy.io
from PIL import Image

import conjugax as cx
from conjugax.data.minibatches import Stream
from tests.cli.running import run, succeed

STEPS = 24
CYCLE = np.array([60, 64, 67, 72]) - 21
ROLLS = [np.eye(88)[np.roll(CYCLE, -first)[np.arange(STEPS) % 4]] for first in range(4)]


def keys_of(table):
    return table.drop(columns=["frame", "sequence"]).to_numpy()


def follows_the_cycle(roll):
    """The share of steps that hold just the note that comes next."""
    return np.all(roll[1:] == ROLLS[1][roll[:-1, CYCLE].argmax(1)], axis=1).mean()


def save_cells(path, **variables):
    cells = {name: np.array([*arrays, None], object)[:-1] for name, arrays in variables.items()}
    scipy.io.savemat(path, cells)


@pytest.fixture(scope="module")
def first_fit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    for number, (roll, bpm) in enumerate(zip(ROLLS, (60, 100, 100, 200), strict=True)):
        cx.io.write_midi(folder / "tunes" / f"{number}.mid", roll, steps_per_beat=2, bpm=bpm)
    with contextlib.chdir(folder):
        succeed(
            "fit tsbn tunes --steps-per-beat 2 --hidden 3 --iterations 400 --learning-rate 0.1 -o tunes.cjx"
        )
    return folder


@pytest.fixture(autouse=True)
def folder(first_fit, tmp_path, monkeypatch):
    shutil.copytree(first_fit, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_a_new_tune_is_in_the_style_and_the_tempo_of_the_old():
    succeed(f"sample tunes.cjx --steps {STEPS} -o new.mid")
    succeed(f"sample tunes.cjx --steps {STEPS} -o quick.mid --bpm 200")

    roll = cx.io.read_midi("new.mid", steps_per_beat=2)
    assert follows_the_cycle(roll[2:]) > 0.8
    np.testing.assert_array_equal(roll, run(f"sample tunes.cjx --steps {STEPS}").table.iloc[:, 1:])
    assert mido.MidiFile("new.mid").length == pytest.approx(STEPS / 2 * 60 / 100)
    assert mido.MidiFile("quick.mid").length == pytest.approx(STEPS / 2 * 60 / 200)


def test_a_forecast_carries_a_tune_on():
    assert "only the first sequence, 0" in succeed("forecast tunes.cjx tunes --steps 8 -o longer.mid").err

    roll = cx.io.read_midi("longer.mid", steps_per_beat=2)
    np.testing.assert_array_equal(roll[:STEPS], ROLLS[0])
    assert len(roll) == STEPS + 8 and follows_the_cycle(roll[STEPS - 1 :]) > 0.7


def test_evaluate_pools_the_librarys_answers_at_the_seed_given():
    fitted = cx.load("tunes.cjx")
    score = fitted.log_likelihood(ROLLS, estimator="importance", samples=3, seed=5)
    errors = (np.array(ROLLS) - fitted.predict(ROLLS, seed=5))[:, 1:]
    save_cells("rolls.mat", testdata=ROLLS)

    for files in ("tunes", "rolls.mat"):
        assert run(f"evaluate tunes.cjx {files} --estimator importance --samples 3 --seed 5 --json").json == {
            "log_likelihood": score.total,
            "per_frame": score.total / (4 * STEPS),
            "frames": 4 * STEPS,
            "kind": "estimate",
            "prediction_error": pytest.approx(np.square(errors).sum(-1).mean(), rel=1e-4),
        }
    assert "--estimator must be one of 'bound'" in run("evaluate tunes.cjx tunes --estimator best").err


@pytest.mark.parametrize(("query", "first"), [("encode", "code_0"), ("reconstruct", "A0"), ("predict", "A0")])
def test_a_query_gives_the_librarys_answer_at_the_seed_given(query, first):
    ask = getattr(cx.load("tunes.cjx"), query)
    table = run(f"{query} tunes.cjx tunes --seed 5").table

    assert list(table)[:3] == ["frame", "sequence", first]
    np.testing.assert_allclose(keys_of(table), np.concatenate(ask(ROLLS, seed=5)), rtol=1e-6)
    assert not np.allclose(keys_of(table), np.concatenate(ask(ROLLS, seed=0)), rtol=1e-6, atol=0)


def test_pictures_take_their_shape():
    succeed(f"sample tunes.cjx --steps {STEPS} --shape 8,11 -o new.gif")
    succeed("filters tunes.cjx --shape 8,11 -o filters.svg")

    with Image.open("new.gif") as gif:
        gif.seek(5)
        shown = np.array(gif.convert("L"))[::11, ::11]
    np.testing.assert_array_equal(shown, 255 * cx.load("tunes.cjx").sample(STEPS)[5].reshape(8, 11))
    assert "Filters of the 3 hidden units" in Path("filters.svg").read_text()


def test_a_model_remembers_the_shape_of_its_pictures():
    np.savez("videos.npz", videos=np.reshape(ROLLS, (4, STEPS, 8, 11)))
    succeed("fit tsbn videos.npz --hidden 3 --iterations 400 --learning-rate 0.1 -o videos.cjx")

    succeed("filters videos.cjx -o kept.png")
    succeed("filters tunes.cjx --shape 8,11 -o given.png")

    assert Path("kept.png").read_bytes() == Path("given.png").read_bytes()


def test_simulated_videos_are_read_as_they_were_made():
    succeed("simulate balls --videos 3 --frames 5 --size 8 --seed 2 -o balls.npz")
    succeed("simulate balls --frames 5 -o balls.gif")

    videos = [each.values for each in cx.io.read_sequences("balls.npz")]
    np.testing.assert_array_equal(videos, cx.simulate.bouncing_balls(3, 5, 8, seed=2))
    with Image.open("balls.gif") as gif:
        assert (gif.n_frames, gif.size) == (5, (244, 244))


def test_rolls_in_a_mat_file_are_validated_on_another_variable_and_write_midi():
    save_cells("rolls.mat", traindata=ROLLS, validdata=[roll[::-1] for roll in ROLLS], bad=[2 * ROLLS[0]])
    command = (
        "fit ar rolls.mat --variable traindata --iterations 200 -o ar.cjx --overwrite --validation-variable "
    )

    report = succeed(command + "validdata").out

    fitted, score = cx.load("ar.cjx"), run("evaluate ar.cjx rolls.mat --variable validdata --json").json
    assert score["kind"] == "exact" and f"Held out   {fitted.validation_history.max():.4f}" in report
    assert fitted.validation_history.max() == pytest.approx(score["per_frame"], abs=1e-4)
    assert "lasts 0.25 s" in succeed("sample ar.cjx --steps 8 -o new.mid").err
    assert mido.MidiFile("new.mid").length == pytest.approx(2)
    assert "rolls.mat, frame 0, column 'column40' is 2" in run(command + "bad").err
    assert "Choose one with --validation-variable" in run(command + "other").err


def has_trained(checkpoint):
    return checkpoint.exists() and b"/position/" in checkpoint.read_bytes()


def test_a_killed_fit_resumes_to_the_same_motion_under_its_column_names(monkeypatch):
    angles = np.arange(STEPS)[:, None] / 3 + [0, 1]
    walk = np.sin(angles) + np.random.default_rng(0).normal([50, -20], 0.05, angles.shape)
    pd.DataFrame(walk, columns=["left knee", "=hip"]).to_csv("walk.csv", index=False)
    command = "fit ar walk.csv --observations real --iterations 20000 --checkpoint walk.part -o "

    with subprocess.Popen([sys.executable, "-m", "conjugax", *command.split(), "resumed.cjx"]) as process:
        while process.poll() is None and not has_trained(Path("walk.part")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("resumed.cjx").exists()
    assert "whose seed differed" in run(command + "resumed.cjx --seed 1").err

    starts, take = [], Stream.take
    monkeypatch.setattr(
        Stream, "take", lambda self, start, count: starts.append(start) or take(self, start, count)
    )
    assert "resuming from walk.part" in succeed(command + "resumed.cjx").err
    assert starts[0] > 0 and not Path("walk.part").exists()
    succeed(command + "whole.cjx")
    np.testing.assert_equal(cx.load("resumed.cjx").params, cx.load("whole.cjx").params)

    motion = run("sample resumed.cjx --steps 60").table
    assert list(motion) == ["frame", "left knee", "'=hip"]
    np.testing.assert_allclose(motion.iloc[:, 1:].mean(), [50, -20], atol=0.5)
