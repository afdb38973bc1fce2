"""`segment` and `apply` under a memory budget, on a full disk and when stopped: always the same labels."""

import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest

from conjugax import behavior, load, report
from conjugax.behavior import resources
from conjugax.behavior.kinds import arhmm, base
from conjugax.behavior.quality.scores import adjusted_rand
from conjugax.cli import terminal
from tests.cli.running import run, succeed
from tests.scale.runs import SEGMENT, contents, labels, no_file_beyond

pytestmark = pytest.mark.filterwarnings("ignore:The animal is tracked for only")


@pytest.fixture(scope="module")
def applied(inputs, plain, tmp_path_factory):
    output = tmp_path_factory.mktemp("applied")
    succeed(f"apply {plain} {inputs} -o {output} --memory 64K")
    return output


def test_recordings_that_wait_on_disk_give_the_same_run(inputs, plain, applied, monkeypatch):
    assert labels(applied) == labels(plain)
    held, shelved = (report.read_run(plain, memory=memory) for memory in (None, "64K"))
    assert shelved.named({0: "a", 1: "a"}).bouts().equals(held.named({0: "a", 1: "a"}).bouts())
    np.testing.assert_array_equal(shelved.poses("treated_2"), held.poses("treated_2"))

    monkeypatch.setattr(resources, "_KEPT", 0)
    result = behavior.segment(inputs, fps=30, num_states=8, kind="arhmm", check=False, memory="8M")
    assert "on disk" in repr(result.syllables)
    np.testing.assert_equal(dict(result.syllables), held.syllables)


@pytest.mark.filterwarnings("ignore:Some syllables mostly identify")  # as a sample of one minute may give
def test_a_large_study_is_searched_on_a_sample_and_then_fitted_whole(inputs, monkeypatch):
    monkeypatch.setattr(arhmm, "SEARCHED_STEPS", 1800)
    monkeypatch.setattr(base, "SEARCHED_STEPS", 1800)
    monkeypatch.setattr(base, "_PIECE", 300)
    with (
        mock.patch.object(resources, "prepare", wraps=resources.prepare) as prepare,
        mock.patch.object(arhmm, "fit_prepared", wraps=arhmm.fit_prepared) as fit,
    ):
        result = behavior.segment(inputs, fps=30, num_states=8, kind="arhmm", check=False)
    *sampled, whole = (call.args[1].training.num_frames for call in fit.call_args_list)
    assert (set(sampled), whole) == ({1800}, 3600)
    assert len(sampled) >= 6 and prepare.call_count == 2, "the rounds share their prepared data"
    assert result.segmenter.fitted.model is fit.call_args.args[0]
    assert result.bout_counts.median() == pytest.approx(0.4, rel=0.15)


def test_a_large_study_gets_the_same_default_syllables_in_any_order_and_memory(inputs, monkeypatch):
    files = sorted(inputs.iterdir())
    whole = behavior.segment(files, fps=30, num_states=8, check=False)
    monkeypatch.setattr(base, "SEARCHED_STEPS", 2400)
    monkeypatch.setattr(base, "_PIECE", 300)
    sampled = behavior.segment(files, fps=30, num_states=8, check=False)
    monkeypatch.setattr(resources, "_KEPT", 0)
    again = behavior.segment(files[::-1], fps=30, num_states=8, check=False, memory="8M")
    assert "on disk" in repr(again.syllables)
    np.testing.assert_equal(dict(again.syllables), dict(sampled.syllables))
    assert (
        0.6 < adjusted_rand(*(np.concatenate(list(each.syllables.values())) for each in (whole, sampled))) < 1
    )


def test_a_run_that_is_killed_and_then_interrupted_carries_on_to_the_same_result(inputs, plain, tmp_path):
    line = SEGMENT.format(inputs=inputs, output=tmp_path)
    with subprocess.Popen([sys.executable, "-m", "conjugax", *line.split()], stderr=-1, text=True) as process:
        while not any(tmp_path.glob(".unfinished/scratch/fits-*.checkpoint")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        second = run(line)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert second.status == 2 and "another command is writing it" in second.err

    def press_ctrl_c(lines, stage, done, total):
        if stage == "Writing" and done == 2:
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(terminal._Lines, "__call__", press_ctrl_c):
        assert run(line).status == 130
    assert not any(tmp_path.glob("[!.]*"))

    assert "from the checkpoint" in succeed(line).err
    assert contents(tmp_path) == contents(plain)
    np.testing.assert_equal(*(dict(load(each / "model.cjx").params) for each in (tmp_path, plain)))
    assert "--overwrite" in run(line).err


def test_progress_is_never_taken_from_other_data_or_settings(inputs, tmp_path):
    def resumes(**options):
        def progress(stage, *_):
            if stage.startswith("Fitting") and any(tmp_path.glob("fits-*.checkpoint")):
                raise KeyboardInterrupt(stage)

        with pytest.raises(KeyboardInterrupt) as stop:
            behavior.segment(
                inputs,
                **{"fps": 30, "num_states": 8, "kind": "arhmm"} | options,
                scratch=tmp_path,
                progress=progress,
            )
        return "checkpoint" in str(stop.value)

    changes = [{}, {"seed": 1}, {"num_states": 7}, {"ignore": "nose"}, {"memory": "8M"}]
    assert [resumes(**change) for change in changes] == [False, False, False, False, True]


@pytest.mark.parametrize("memory", ["1G", "64K"])
def test_a_disk_with_no_room_leaves_the_earlier_results(inputs, plain, applied, memory):
    before = {path: path.is_file() and path.read_bytes() for path in applied.rglob("*")}
    with no_file_beyond(100_000):
        outcome = run(f"apply {plain} {inputs} -o {applied} --overwrite --memory {memory}")
    assert outcome.status == 2
    assert "Make room" in outcome.err
    assert {path: path.is_file() and path.read_bytes() for path in applied.rglob("*")} == before
