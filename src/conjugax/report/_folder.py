"""Writing a folder of results so that it appears whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from conjugax.errors import FileError


@contextlib.contextmanager
def staged(folder: Path, entries: Collection[str], overwrite: bool) -> Iterator[Path]:
    """Yields an empty folder whose `entries` move into `folder` if the block succeeds.

    Whatever else `folder` holds is left alone. Enter this before the long work: it fails at once if `folder`
    cannot be written, or if it holds one of the entries and `overwrite` is false.
    """
    try:
        _require_room(folder, entries, overwrite)
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryDirectory(prefix=".conjugax-", dir=nearest) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            yield new
            _require_room(folder, entries, overwrite)
            if folder.exists():
                old.mkdir()
                replaced = [(folder / name, old / name) for name in entries if os.path.lexists(folder / name)]
                _move_all(replaced + [(new / name, folder / name) for name in entries])
            else:
                folder.parent.mkdir(parents=True, exist_ok=True)
                new.rename(folder)
    except OSError as error:
        raise FileError(
            f"{folder}: cannot write there ({error.strerror or error}). Choose another -o."
        ) from error


def _require_room(folder: Path, entries: Collection[str], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is a file, and the results need a folder. Choose another -o.")
    taken = [name for name in entries if os.path.lexists(folder / name)]
    if taken and not overwrite:
        raise FileError(
            f"{folder} already holds {', '.join(taken)}. Choose another -o, or replace them with --overwrite."
        )


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
