"""Paths as outputs record them: from the output, so that they tell nothing of the user or the machine."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path


def seen_from(folder: Path, path: str | os.PathLike[str]) -> str:
    """The way from `folder` to `path`. If that leads into the user's home, it starts there instead, at `~`."""
    target, start = _absolute(path), _absolute(folder)
    home = _absolute("~")
    if target.is_relative_to(home) and not start.resolve().is_relative_to(home.resolve()):
        return f"~/{target.relative_to(home).as_posix()}"
    with contextlib.suppress(ValueError):  # On Windows, no way leads to another drive.
        as_spelt = Path(os.path.relpath(target, start))
        through_links = Path(os.path.relpath(target.parent.resolve() / target.name, start.resolve()))
        ways = [way for way in (as_spelt, through_links) if (start / way).resolve() == target.resolve()]
        return min(ways, key=lambda way: len(way.parts)).as_posix()
    return target.name


def found_from(folder: Path, way: str) -> Path:
    """Where the way leads that `seen_from` gave. An absolute one, as in format 1, is taken as it is."""
    return _absolute(way if way.startswith("~/") else folder.resolve() / way)


def without_folders(texts: Iterable[str], paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The texts, in which an absolute path loses the folders that it shares with any of `paths`."""
    known = {_absolute(path) for path in (*paths, "~/_", "_")}
    folders = {str(folder) for path in known for folder in path.parents[:-1]}
    longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    if not folders:
        return list(texts)
    return [re.sub(rf"(?<![\w./\\])({longest_first})[/\\]", "", text) for text in texts]


def _absolute(path: str | os.PathLike[str]) -> Path:
    """Links keep their names."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
