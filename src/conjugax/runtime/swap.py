"""Moving a folder's new files into place. Once that has begun, any later command can finish it."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import shutil
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath

from conjugax.errors import ConjugaxWarning, FileError
from conjugax.runtime.atomic import locked, replacing

WORK = ".unfinished"
STAGING = Path(WORK, "new")
_JOURNAL, _FORMAT_1_JOURNAL = Path(WORK, "swap.json"), Path(WORK, "moving.json")
_OUTDATED = "outdated"

# Each file's SHA-256, by its path in a folder. None stands for any content.
Listing = Mapping[str, str | None]


def begin(folder: Path, new: Collection[str], old: Listing, stale: Collection[str]) -> None:
    """Commits to a swap, which `finish` then carries out. The caller holds the folder's lock.

    Args:
        new: The files in `folder / STAGING`.
        old: The files that they replace or make obsolete, as they were written.
        stale: Folders that describe the old files, and are to be set aside.
    """
    with replacing(folder / _JOURNAL) as journal:
        journal.write_text(json.dumps({"new": list(new), "old": dict(old), "stale": list(stale)}))


def has_begun(folder: Path) -> bool:
    """Whether a swap has begun and not ended."""
    return any(os.path.lexists(folder / name) for name in (_JOURNAL, _FORMAT_1_JOURNAL))


def settle(folder: Path) -> None:
    """`finish`, for a reader, who holds no lock."""
    if has_begun(folder):
        with locked(folder / WORK, called=folder):
            finish(folder)


def finish(folder: Path) -> None:
    """Carries out what is left of any swap. A file that is not as it was written is set aside, never removed."""
    if not has_begun(folder):
        return
    try:
        if (folder / _JOURNAL).exists():
            _carry_out(folder, **json.loads((folder / _JOURNAL).read_bytes()))
            (folder / _JOURNAL).unlink()
        else:
            _undo_format_1(folder)
    except (OSError, ValueError, TypeError) as error:
        raise FileError(
            f"{folder}: an earlier command's results wait in {WORK}, and cannot be put in place ({error}). "
            "Check the folder's permissions."
        ) from error
    tidy(folder)


def tidy(folder: Path) -> None:
    """Removes any results that were never committed to."""
    if has_begun(folder):
        return
    for name in STAGING, Path(WORK, "old"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for leftover in (folder / WORK).glob(f".{_JOURNAL.name}.*"):
        leftover.unlink()
    with contextlib.suppress(OSError):
        (folder / WORK).rmdir()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stays_inside(name: str) -> bool:
    """Whether a relative path cannot lead out of its folder."""
    return not PurePath(name).anchor and ".." not in PurePath(name).parts


def _carry_out(folder: Path, new: list[str], old: Listing, stale: list[str]) -> None:
    """Each step can be repeated. One that fails does not hold up the others."""
    places = (folder / _OUTDATED / str(number) for number in itertools.count(1))
    outdated = next(place for place in places if not os.path.lexists(place))
    waiting = [name for name in new if (folder / STAGING / name).exists()]
    obsolete = sorted(old.keys() - set(new))
    aside = []
    blocked = {}
    for name in filter(stays_inside, [*stale, *obsolete, *waiting]):
        path = folder / name
        try:
            if os.path.lexists(path) and not (name in old and _is_as_written(path, old[name])):
                _move(path, outdated / name)
                aside.append(name)
            if (folder / STAGING / name).exists():
                _move(folder / STAGING / name, path)
            elif name in old:
                path.unlink(missing_ok=True)
                _remove_empty_parents(folder, name)
        except OSError as error:
            blocked[str(path)] = error.strerror or str(error)
    if moved := ", ".join(name for name in aside if name in stale):
        _note(f"Moved {moved} to {outdated}, as the syllables have changed. Make them again.")
    if edited := ", ".join(name for name in aside if name not in stale):
        _note(f"Moved {edited} to {outdated}, to keep the changes that were made by another program.")
    if blocked:
        first, reason = next(iter(blocked.items()))
        others = f" and {len(blocked) - 1} more" if len(blocked) > 1 else ""
        raise FileError(
            f"{first}{others}: cannot replace it ({reason}). Close it in any program that has it open. The new "
            f"results are kept in {folder / WORK}, and the next command on {folder} puts them in place."
        )


def _is_as_written(path: Path, digest: str | None) -> bool:
    return path.is_file() and (digest is None or digest == sha256(path))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, target)  # One of the folders is a link to another disk.


def _remove_empty_parents(folder: Path, name: str) -> None:
    with contextlib.suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _undo_format_1(folder: Path) -> None:
    """That format moved the old entries out, and then the new ones in."""
    for source, target in reversed(json.loads((folder / _FORMAT_1_JOURNAL).read_bytes())):
        was_moved = os.path.lexists(folder / target) and not os.path.lexists(folder / source)
        if was_moved and stays_inside(source) and stays_inside(target):
            (folder / target).rename(folder / source)
    (folder / _FORMAT_1_JOURNAL).unlink()


def _note(text: str) -> None:
    warnings.warn(text, ConjugaxWarning, stacklevel=2)
