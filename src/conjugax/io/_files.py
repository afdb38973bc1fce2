"""Finding input files, and naming what is read from them."""

import glob
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from conjugax.errors import FileError
from conjugax.io._source import Source

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

DATA_SUFFIXES = (
    *(".csv", ".tsv", ".csv.gz", ".tsv.gz", ".ldac", ".xlsx", ".mid", ".midi"),
    *(".h5", ".hdf5", ".slp", ".nwb", ".nc", ".npy", ".npz", ".mat"),
)
_RESULTS = ("syllables", "prepared", "compare", "export", "movies", "outdated")
_NUMBERS = re.compile(rb"([-+\d.,;:\seE]|nan?)*\d([-+.,;:\s]|nan?)*", re.IGNORECASE)
_UNSAFE = re.compile(r'[\\/:*?"<>|\x00-\x1f]')


class Wanted(NamedTuple):
    """What to look for in folders: its name in a message, and the test of a file."""

    description: str
    accepts: Callable[[Path], bool]


def find_sources(files: Paths, wanted: Wanted | None = None) -> list[Source]:
    """Expands files, folders and globs into a list in which each file comes once.

    They keep their order; what a folder or a glob holds is sorted by path. Folders are searched at every
    depth, by default for tables, arrays, tunes and pose files, leaving out hidden files and earlier results.
    """
    wanted = wanted or Wanted("tables, arrays or pose files", holds_data)
    items = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not items:
        raise FileError("No file was given. Name at least one file or folder.")
    sources: dict[Path, Source] = {}
    for item in items:
        path = Path(os.path.expanduser(item))  # noqa: PTH111 (Path.expanduser raises on names like ~a.csv)
        try:
            named = path.is_file()
            for found in [path] if named else _search(path, wanted):
                sources.setdefault(found.resolve(), Source(found, named)).named |= named
        except OSError as error:
            raise FileError(
                f"{error.filename}: cannot open it ({error.strerror}). Check the path."
            ) from error
    return list(sources.values())


def _search(path: Path, wanted: Wanted) -> list[Path]:
    matches = [path] if path.is_dir() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise FileError(f"{path}: there is no such file or folder. Check the path.")
    chosen_suffix = path.suffix[1:].isalnum()
    found: list[Path] = []
    for match in matches:
        # Results are read only from a folder that was spelt out.
        if any(_is_output(each) and not path.is_relative_to(each) for each in (match, *match.parents)):
            continue
        if match.is_dir():
            found += _walk(match, wanted, set())
        elif chosen_suffix or wanted.accepts(match):
            found.append(match)
    if not found:
        raise FileError(f"{path}: it holds no {wanted.description}. Check the path, or name the files.")
    return found


def _walk(folder: Path, wanted: Wanted, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$", "__MACOSX")):
            continue
        if not path.is_dir():
            if wanted.accepts(path):
                yield path
        elif path.resolve() not in seen and not _is_output(path):
            yield from _walk(path, wanted, seen)


def _is_output(folder: Path) -> bool:
    return folder.name in _RESULTS and any(
        (folder.parent / name).exists() for name in ("run.json", "report.html")
    )


def holds_data(path: Path) -> bool:
    """Judges by the suffix; a .txt or .dat file is as often a licence or a log, so by its last line."""
    if path.suffix.lower() not in (".txt", ".dat"):
        return path.name.lower().endswith(DATA_SUFFIXES)
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 200))
        return bool(_NUMBERS.fullmatch(stream.read().strip().rsplit(b"\n", 1)[-1]))


def name_parts(files: dict[Source, list[str]]) -> list[str]:
    """Names every part (a track or a sequence) of every file, given their labels; "" labels a sole part.

    A name is the file's name less its last extension, after as many folders as make it unique, and before
    `_<label>`. Names that differ only in case count as equal, as they do on macOS and Windows.
    """
    paths = [Path(os.path.abspath(source.path)) for source in files]  # noqa: PTH100 (links keep their names)
    routes = [(*path.parent.parts[1:], path.stem) for path in paths]
    keys = [tuple(map(_fold, route)) for route in routes]
    twins = Counter(key for key, _ in set(zip(keys, (path.suffix for path in paths), strict=True)))
    tails = Counter(key[-depth:] for key in twins for depth in range(1, len(key) + 1))
    names: dict[str, str] = {}
    for (source, labels), route, key in zip(files.items(), routes, keys, strict=True):
        depth = next((depth for depth in range(1, len(key)) if tails[key[-depth:]] == 1), len(key))
        stem = "/".join(route[-depth:])
        if twins[key] > 1:
            stem += source.path.suffix.replace(".", "_")
        for label in labels:
            safe = _UNSAFE.sub("_", label).encode(errors="replace")[:80].decode(errors="ignore")
            name = wanted = f"{stem}_{safe}" if label else stem
            copy = 1
            while _fold(name) in names:
                copy += 1
                name = f"{wanted}_{copy}"
            if name != wanted:
                source.note(f"the name {wanted} is taken, so it is called {name}.")
            names[_fold(name)] = name
    return list(names.values())


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
