"""Writing a folder of results so that it appears whole or not at all, and by one command at a time."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from conjugax.errors import FileError
from conjugax.runtime.atomic import locked, replacing

_WORK = ".unfinished"
STAGING, SCRATCH = Path(_WORK, "new"), Path(_WORK, "scratch")
_REPLACED, _JOURNAL = Path(_WORK, "old"), Path(_WORK, "moving.json")


@contextlib.contextmanager
def staged(folder: Path, entries: Collection[str], overwrite: bool) -> Iterator[Path]:
    """Yields the empty `folder / STAGING`, whose `entries` move into `folder` if the block succeeds.

    Whatever else `folder` holds is left alone. `folder / SCRATCH` outlives a block that fails, so that the next
    can carry on. Enter this before the long work: it fails at once if `folder` cannot be written, if another
    command is writing it, or if it holds one of the entries and `overwrite` is false.
    """
    try:
        if folder.exists() and not folder.is_dir():
            raise FileError(f"{folder} is a file, and the results need a folder. Choose another -o.")
        with _made(folder), locked(folder / _WORK, called=folder):
            try:
                _clear(folder)
                _require_room(folder, entries, overwrite)
                (folder / STAGING).mkdir(parents=True)
                yield folder / STAGING
                _require_room(folder, entries, overwrite)
                _move_in(folder, entries)
                shutil.rmtree(folder / SCRATCH, ignore_errors=True)
            finally:
                _clear(folder)
    except OSError as error:
        raise FileError(
            f"{folder}: cannot write there ({error.strerror or error}). Choose another -o."
        ) from error


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Makes the folder and its parents, and afterwards removes those of them that stayed empty."""
    absent = list(itertools.takewhile(lambda path: not path.exists(), (folder, *folder.absolute().parents)))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        _remove_if_empty(absent)


def _require_room(folder: Path, entries: Collection[str], overwrite: bool) -> None:
    taken = [name for name in entries if os.path.lexists(folder / name)]
    if taken and not overwrite:
        raise FileError(
            f"{folder} already holds {', '.join(taken)}. Choose another -o, or replace them with --overwrite."
        )


def _move_in(folder: Path, entries: Collection[str]) -> None:
    """The journal lets `_clear` undo the moves, even in a later process if this one is killed among them."""
    moves = [(name, str(_REPLACED / name)) for name in entries if os.path.lexists(folder / name)]
    moves += [(str(STAGING / name), name) for name in entries]
    (folder / _REPLACED).mkdir()
    with replacing(folder / _JOURNAL) as journal:
        journal.write_text(json.dumps(moves))
    for source, target in moves:
        (folder / source).rename(folder / target)
    (folder / _JOURNAL).unlink()


def _clear(folder: Path) -> None:
    """Undoes any unfinished moves, and removes all the work but the scratch."""
    if (folder / _JOURNAL).exists():
        for source, target in reversed(json.loads((folder / _JOURNAL).read_text())):
            if os.path.lexists(folder / target) and not os.path.lexists(folder / source):
                (folder / target).rename(folder / source)
        (folder / _JOURNAL).unlink()
    for work in filter(Path.exists, (folder / STAGING, folder / _REPLACED)):
        shutil.rmtree(work)
    _remove_if_empty([folder / SCRATCH, folder / _WORK])


def _remove_if_empty(folders: Collection[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
