"""Two real processes on 127.0.0.1. One is told of the job by flags, and the other by SLURM's variables."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import conjugax as cx
from conjugax.io.video.frames import write_depth
from conjugax.runtime import hosts
from tests.cli.running import succeed
from tests.scale import job
from tests.scale.runs import SEGMENT, contents

pytestmark = pytest.mark.filterwarnings("ignore:.*states are unused")


def save_data(folder, readable):
    for part in ("data", "videos"):
        (folder / part).mkdir(parents=True)
    for number, y in enumerate(job.SEQUENCES):
        np.save(path := folder / "data" / f"{number}.npy", y)
        if number in readable:
            write_depth(folder / "videos" / f"{number}.mkv", job.VIDEOS[number], 30)
        else:
            path.write_bytes(bytes(path.stat().st_size))


def start(folder, line, **variables):
    flags = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=2"
    environment = os.environ | variables | {"XLA_FLAGS": flags, "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0"}
    command = [sys.executable, "-P", job.__file__, *line.split()]
    return subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)


def assert_same(found, expected, tolerance):
    np.testing.assert_allclose(found.history, expected.history, rtol=tolerance)
    np.testing.assert_allclose(found.validation_history, expected.validation_history, rtol=tolerance)
    for name, values in expected.params.items():
        np.testing.assert_allclose(found.params[name], values, rtol=tolerance, atol=tolerance, err_msg=name)


def test_two_processes_give_the_result_of_one_and_survive_a_loss(inputs, plain, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    folders = tmp_path / "0", tmp_path / "1"
    save_data(folders[0], (0, 1))
    save_data(folders[1], (2, 3))
    save_data(tmp_path, range(4))
    monkeypatch.chdir(tmp_path)
    slurm = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.1", "NTASKS": "2", "STEP_NUM_TASKS": "2"}
    slurm |= {"PROCID": "1", "LOCALID": "1"}
    line = SEGMENT.format(inputs=inputs, output=tmp_path / "run")
    first = start(folders[0], f"{line} --coordinator 127.0.0.1:{port} --num-processes 2 --process-id 0")
    second = start(
        folders[1], line, JAX_COORDINATOR_PORT=port, **{f"SLURM_{name}": slurm[name] for name in slurm}
    )
    try:
        alone = job.fits(memory=None)
        messages = [process.communicate(timeout=900)[1] for process in (first, second)]
    finally:
        first.kill()
        second.kill()

    assert (first.returncode, second.returncode) == (2, -signal.SIGKILL), messages
    assert "Error: Process 0 of 2 lost contact with another" in messages[0] and "Traceback" not in messages[0]
    assert contents(tmp_path / "run") == contents(plain)
    for name, expected in alone.items():
        for folder in folders:
            assert_same(cx.load(folder / f"{name}.cjx"), expected, 1e-9 if name in ("em", "svi") else 1e-4)

    Path("0/m.cjx.checkpoint").rename("m.cjx.checkpoint")
    assert "resuming from" in succeed(job.COMMAND).err
    assert_same(cx.load("m.cjx"), alone["em"], 1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_shares_are_consecutive_balanced_and_never_empty(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 9))
    sizes = list(rng.lognormal(0, 2, rng.integers(count, 30)))
    monkeypatch.setattr(hosts, "count", lambda: count)
    shares = []
    for index in range(count):
        monkeypatch.setattr(hosts, "index", lambda index=index: index)
        shares.append(hosts.share(sizes, sizes))
    assert [size for share in shares for size in share] == sizes and all(shares)
    assert max(map(sum, shares)) <= sum(sizes) / count + max(sizes)
