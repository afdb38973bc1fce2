import subprocess
import sys
from pathlib import Path

import pytest

from conjugax.errors import FileError
from conjugax.report._folder import staged

ENTRIES = ("labels", "page")


def write(folder, text, overwrite=False, during=lambda: None):
    with staged(folder, ENTRIES, overwrite) as staging:
        (staging / "labels").mkdir()
        (staging / "labels" / text).write_text(text)
        (staging / "page").write_text(text)
        during()


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def interrupt():
    raise KeyboardInterrupt


def test_overwriting_replaces_the_results_and_nothing_else(tmp_path):
    (tmp_path / "mine").write_text("mine")
    write(tmp_path, "old")
    with pytest.raises(FileError, match=r"already holds labels, page.*--overwrite"):
        write(tmp_path, "new", during=interrupt)
    write(tmp_path, "new", overwrite=True)
    assert contents(tmp_path) == {"mine": "mine", "labels": False, "labels/new": "new", "page": "new"}


def test_an_interrupted_run_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "deep" / "run", "new", during=interrupt)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_move_puts_the_old_results_back(tmp_path, monkeypatch, failing):
    write(tmp_path, "old")
    before, calls, rename = contents(tmp_path), iter(range(99)), Path.rename

    def fail_once(source, target):
        if next(calls) == failing:
            raise OSError("disk full")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_once)
    with pytest.raises(FileError, match="disk full"):
        write(tmp_path, "new", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moves", range(4))
def test_a_kill_among_the_moves_is_undone_by_the_next_command(tmp_path, moves):
    write(tmp_path, "old")
    before = contents(tmp_path)
    program = f"""
import os, pathlib
from test_folder import write
rename, left = pathlib.Path.rename, iter(range({moves}, -1, -1))
pathlib.Path.rename = lambda *paths: rename(*paths) if next(left) else os._exit(9)
write(pathlib.Path({str(tmp_path)!r}), "new", overwrite=True)
"""
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, check=False).returncode
        == 9
    )
    with pytest.raises(FileError, match="already holds labels, page"):
        write(tmp_path, "newer")
    assert contents(tmp_path) == before


def test_a_second_writer_is_refused_and_does_no_harm(tmp_path):
    def second():
        with pytest.raises(FileError, match="run: another command is writing it"):
            write(tmp_path / "run", "second", overwrite=True)

    write(tmp_path / "run", "first", during=second)
    assert contents(tmp_path / "run") == {"labels": False, "labels/first": "first", "page": "first"}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(FileError, match="already holds"):
        write(tmp_path, "new", during=lambda: (tmp_path / "page").write_text("mine"))
    assert contents(tmp_path) == {"page": "mine"}


@pytest.mark.parametrize(("name", "message"), [("file", "is a file"), ("file/run", "cannot write")])
def test_a_file_in_the_way_is_refused_before_the_work(tmp_path, name, message):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(FileError, match=message):
        write(tmp_path / name, "new", overwrite=True, during=interrupt)
    assert contents(tmp_path) == {"file": "mine"}
