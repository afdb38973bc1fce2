"""`conjugax fit` meets Ctrl-C, a second writer and a full disk. `test_job` kills it."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import conjugax as cx
from tests.cli.running import run, succeed
from tests.scale.runs import no_file_beyond

FIT = "fit hmm y.npy --states 2 --method gibbs --iterations 40 -o"
CHECKPOINT = Path("m.cjx.checkpoint")
# The command, made to wait for its signal in the middle of the fit.
PAUSING = """
import sys, time
from conjugax.cli import main
from conjugax.cli import terminal
def advance(self, stage, done, total):
    if done == 20:
        print(flush=True)
        time.sleep(600)
terminal._Lines.__call__ = advance
main()
"""


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    np.save("y.npy", np.repeat(rng.choice([-3.0, 3], (30, 1)), 10, 0) + rng.normal(size=(300, 2)))


def with_full_disk(line):
    with no_file_beyond(500):
        return run(line)


def test_nothing_is_lost():
    succeed(f"{FIT} whole.cjx")
    with subprocess.Popen([sys.executable, "-c", PAUSING, *FIT.split(), "m.cjx"], stdout=-1) as process:
        process.stdout.readline()
        second = run(f"{FIT} m.cjx --overwrite")
        process.send_signal(signal.SIGINT)
    assert second.status == 2 and "m.cjx: another command is writing it" in second.err
    assert process.returncode == 130 and not Path("m.cjx").exists()

    kept, full = CHECKPOINT.read_bytes(), with_full_disk(f"{FIT} m.cjx")
    assert full.status == 2 and "Make room, and run this again" in full.err
    assert "whose seed differed. Delete it, or add --overwrite" in run(f"{FIT} m.cjx --seed 1").err
    assert CHECKPOINT.read_bytes() == kept

    assert "resuming from m.cjx.checkpoint" in succeed(f"{FIT} m.cjx").err
    for part in ("params", "draws", "history"):
        np.testing.assert_equal(getattr(cx.load("m.cjx"), part), getattr(cx.load("whole.cjx"), part))
    assert sorted(path.name for path in Path().iterdir()) == ["m.cjx", "whole.cjx", "y.npy"]

    model = Path("m.cjx").read_bytes()
    assert "it exists already" in run(f"{FIT} m.cjx").err
    assert with_full_disk(f"{FIT} m.cjx --overwrite").status == 2 and Path("m.cjx").read_bytes() == model
    CHECKPOINT.write_bytes(kept)
    assert "Starting again" in succeed(f"{FIT} m.cjx --seed 1 --overwrite").err
    assert Path("m.cjx").read_bytes() != model
