"""Folders that are made from a run, and that record their options so that they can be made again."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from conjugax.behavior import Segmentation
from conjugax.errors import FileError
from conjugax.report._folder import staged
from conjugax.report._run import read_run

Run = Segmentation | str | os.PathLike[str]


def opened(run: Run, folder: str | os.PathLike[str] | None, command: str) -> tuple[Segmentation, Path]:
    """The run's syllables, and where the command is to write: by default in the run, under its own name."""
    if not isinstance(run, Segmentation):
        return read_run(run), Path(run, command) if folder is None else Path(folder)
    if folder is None:
        raise FileError(
            f"A Segmentation has no folder of its own. Tell `{command}` where to write, with folder=."
        )
    return run, Path(folder)


def recorded(folder: Path, command: str, keys: Collection[str] = ()) -> dict[str, Any] | None:
    """The options with which the command wrote `folder`, and its `entries` there; None if it did not."""
    path = folder / f"{command}.json"
    if not os.path.lexists(path):
        return None
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        record = None
    if not isinstance(record, dict) or not {"entries", *keys} <= record.keys():
        raise FileError(
            f"{path} is damaged, or is not from `conjugax {command}`. Delete {folder}, or choose another -o."
        )
    return record


@contextlib.contextmanager
def rewriting(
    folder: Path, command: str, entries: Collection[str], options: Mapping[str, Any]
) -> Iterator[Path]:
    """Yields an empty folder, in which to write some of `entries`. They then replace the command's earlier ones.

    Nothing that the command did not write is ever replaced.
    """
    record, earlier = f"{command}.json", recorded(folder, command) or {"entries": []}
    if taken := [
        name for name in entries if os.path.lexists(folder / name) and name not in earlier["entries"]
    ]:
        raise FileError(
            f"{folder} already holds {', '.join(taken)}, which `conjugax {command}` did not write. "
            "Choose another -o."
        )
    with staged(folder, [*entries, record], overwrite=True) as staging:
        yield staging
        unwritten = [name for name in entries if not (staging / name).exists()]
        for (
            name
        ) in unwritten:  # An empty folder takes the place of any earlier one, in the same step as the rest.
            (staging / name).mkdir()
        contents = {**options, "entries": sorted({*entries, *earlier["entries"]} - {*unwritten})}
        (staging / record).write_text(json.dumps(contents, indent=2, allow_nan=False) + "\n")
    for name in unwritten:
        (folder / name).rmdir()


def inside(folder: Path, name: str, suffix: str) -> Path:
    """The file for a recording, whose name may hold folders."""
    if Path(name).anchor or ".." in Path(name).parts:
        raise FileError(f"A recording named {name!r} would be written outside its folder. Rename it.")
    return folder / f"{name}{suffix}"
