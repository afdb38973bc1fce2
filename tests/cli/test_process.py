"""What a command's process meets: signals, code pages, a damaged cache of compiled programs, and SLURM."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
import typer.core

from conjugax.runtime import cache, hosts
from tests.cli.running import run

PROGRAM = """
import gc, os, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
from conjugax.cli import main
from conjugax.cli.app import app

@app.command()
def trial():
{body}
main()
"""


def command(body, **variables):
    """The outcome of a new process whose command has this body. A variable that is None is unset."""
    program = PROGRAM.format(body=textwrap.indent(textwrap.dedent(body), "    "))
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    return subprocess.run(
        [sys.executable, "-c", program, "trial"], capture_output=True, env=environment, timeout=300
    )


LANDINGS = {
    "ordinary code": "stop()",
    "a callback of the garbage collector": "gc.callbacks.append(lambda *_: (gc.callbacks.pop(), stop())); gc.collect()",
    "a finaliser": "type('Held', (), {'__del__': lambda _: stop()})()",
    "code that drops it": "dropped()",
    "code that makes another error of it": "replaced()",
}


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("landing", LANDINGS)
def test_an_interrupt_ends_the_command_after_it_has_tidied_up(landing, name):
    done = command(f"""
        def stop():
            signal.raise_signal(signal.{name})
        def dropped():
            try: stop()
            except BaseException: pass
        def replaced():
            try: stop()
            except BaseException: raise ImportError("initialization failed")
        try:
            {LANDINGS[landing]}
            for _ in range(6000): time.sleep(0.01)
            print("carried on")
        finally:
            time.sleep(0.15)
            print("tidied")
    """)
    assert (done.returncode, done.stdout.split(), done.stderr.strip()) == (130, [b"tidied"], b"")


def test_a_signal_during_shutdown_prints_nothing():
    done = command("import atexit; atexit.register(signal.raise_signal, signal.SIGINT)")
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


def test_redirected_output_holds_every_character_under_any_code_page():
    done = command(r"print('3\u21925 \u7406\u6bdb')", PYTHONIOENCODING="cp1252")
    assert done.stdout.decode("utf-8").strip() == "3→5 理毛"


def test_typer_leaves_globs_alone_on_windows(monkeypatch):
    passed = {}
    monkeypatch.setattr(typer.core.TyperGroup, "main", lambda *_, **given: sys.exit(passed.update(given)))
    run("segment *.csv")
    assert passed["windows_expand_args"] is False


def test_a_damaged_program_is_replaced_and_the_cache_is_bounded(tmp_path):
    def compile_once():
        body = "import jax; print(jax.jit(lambda x: x + 1)(1))"
        done = command(
            body, XDG_CACHE_HOME=str(tmp_path), JAX_COMPILATION_CACHE_DIR=None, CONJUGAX_CACHE=None
        )
        assert done.stdout.strip() == b"2"
        return done.stderr.decode()

    assert compile_once() == ""
    (entry,) = (tmp_path / "conjugax").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    stale = entry.with_name(f"jit_old-{0:064x}-cache")
    with stale.open("wb") as sparse:
        sparse.truncate(cache.MOST_BYTES)
    os.utime(stale, (0, 0))
    assert (
        compile_once()
        == f"Note: A compiled program in {entry.parent} was damaged, so it is compiled again.\n"
    )
    assert list(entry.parent.iterdir()) == [entry]
    assert compile_once() == ""


ALONE, ONE_GPU, ALL_GPUS = "alone", None, []
STEP = {"STEP_NODELIST": "127.0.0.1", "STEP_NUM_TASKS": 4, "STEP_NUM_NODES": 1, "TASK_PID": os.getpid()}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        pytest.param({}, ALONE, id="a batch script"),
        pytest.param(STEP | {"STEP_NUM_TASKS": 1}, ALONE, id="salloc's shell"),
        pytest.param(STEP | {"PTY_PORT": 1, "TASK_PID": 0}, ALONE, id="the shell of srun --pty"),
        pytest.param(STEP | {"PTY_PORT": 1}, ONE_GPU, id="srun from that shell"),
        pytest.param(STEP, ONE_GPU, id="four tasks on a node"),
        pytest.param(STEP | {"STEP_NUM_NODES": 4}, ALL_GPUS, id="one task a node"),
        pytest.param(STEP | {"GPUS_PER_TASK": 2}, ALL_GPUS, id="GPUs bound to tasks"),
    ],
)
def test_only_the_tasks_that_srun_started_make_a_job(variables, expected, monkeypatch):
    for name, value in ({"JOB_ID": 1, "NTASKS": 4, "PROCID": 0, "LOCALID": 0} | variables).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    job = hosts.find_job(None, None, None)
    assert (ALONE if job is None else job.get("local_device_ids")) == expected
