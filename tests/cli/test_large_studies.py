"""`segment` and `apply` under a memory budget, when stopped, and on two processes: always the same labels."""

import contextlib
import json
import resource
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from conjugax import behavior, load, report, simulate
from conjugax.behavior._cohort import write_cohort
from tests.cli.running import run, succeed

SEGMENT = "segment {inputs} -o {output} --fps 30 --states 12"


def labels(folder):
    return {path.name: path.read_text() for path in (folder / "syllables").iterdir()}


def facts(folder):
    record = json.loads((folder / "run.json").read_text())
    return {key: record[key] for key in ("inputs", "recordings", "notes", "median_duration")}


def start(line):
    return subprocess.Popen(
        [sys.executable, "-m", "conjugax", *line.split()], stderr=subprocess.PIPE, text=True
    )


def wait_for(folder, pattern, process):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    write_cohort(simulate.mice(per_group=2, seconds=60), folder)
    return folder / "recordings"


@pytest.fixture(scope="module")
def plain(inputs, tmp_path_factory):
    output = tmp_path_factory.mktemp("plain")
    succeed(SEGMENT.format(inputs=inputs, output=output))
    return output


def test_recordings_that_wait_on_disk_give_the_same_run(inputs, plain, tmp_path):
    result = behavior.segment(inputs, fps=30, num_states=12, check=False, memory="1M")
    assert "on disk" in repr(result.syllables)
    report.write_run(result, tmp_path / "run")
    assert labels(tmp_path / "run") == labels(plain)

    succeed(f"apply {plain} {inputs} -o {tmp_path}/new --memory 64K")
    assert labels(tmp_path / "new") == labels(plain)
    held, shelved = (report.read_run(plain, memory=memory) for memory in (None, "64K"))
    assert shelved.named({0: "a", 1: "a"}).bouts().equals(held.named({0: "a", 1: "a"}).bouts())
    np.testing.assert_array_equal(shelved.poses("treated_2"), held.poses("treated_2"))


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_carries_on_to_the_same_result(inputs, plain, tmp_path, stop, status):
    line = SEGMENT.format(inputs=inputs, output=tmp_path / "run")
    with start(line) as process:
        wait_for(tmp_path, "run/.unfinished/scratch/fits-*/2.cjx", process)
        process.send_signal(signal.SIGSTOP)
        second = run(line)
        process.send_signal(stop)
        process.send_signal(signal.SIGCONT)
        process.communicate()
    assert (process.returncode, second.status) == (status, 2)
    assert "another command is writing it" in second.err
    assert not any((tmp_path / "run").glob("[!.]*"))

    assert "from the checkpoint" in succeed(line).err
    assert labels(tmp_path / "run") == labels(plain)
    np.testing.assert_equal(*(dict(load(each / "model.cjx").params) for each in (tmp_path / "run", plain)))
    assert {path.name for path in (tmp_path / "run").iterdir()} == {path.name for path in plain.iterdir()}


def test_progress_is_never_taken_from_other_data_or_settings(inputs, tmp_path):
    def resumes(**options):
        def progress(stage, *_):
            if stage.startswith("Fitting") and (any(tmp_path.glob("fits-*/0.cjx")) or "checkpoint" in stage):
                raise KeyboardInterrupt(stage)

        with pytest.raises(KeyboardInterrupt) as stop:
            behavior.segment(
                inputs, **{"fps": 30, "num_states": 12} | options, scratch=tmp_path, progress=progress
            )
        return "checkpoint" in str(stop.value)

    changes = [{}, {"seed": 1}, {"num_states": 11}, {"ignore": "nose"}, {"memory": "1M"}]
    assert [resumes(**change) for change in changes] == [False, False, False, False, True]


@contextlib.contextmanager
def no_file_beyond(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("memory", ["1G", "64K"])
def test_a_disk_with_no_room_leaves_the_earlier_results(inputs, plain, tmp_path, memory):
    line = f"apply {plain} {inputs} -o {tmp_path} --overwrite"
    succeed(line)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with no_file_beyond(200_000):
        outcome = run(f"{line} --memory {memory}")
    assert outcome.status == 2
    assert "Make room" in outcome.err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_two_processes_write_the_run_of_one(inputs, plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = SEGMENT.format(inputs=inputs, output=tmp_path)
    job = [
        start(f"{line} --coordinator 127.0.0.1:{port} --num-processes 2 --process-id {each}")
        for each in (0, 1)
    ]
    messages = [process.communicate(timeout=600)[1] for process in job]
    assert [process.returncode for process in job] == [0, 0], messages
    assert labels(tmp_path) == labels(plain)
    assert facts(tmp_path) == facts(plain)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in plain.iterdir()}
