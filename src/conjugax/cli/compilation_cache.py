"""The folder in which JAX keeps compiled programs, so that a later command starts sooner.

JAX's own size limit needs a lock that some network drives lack, and reads the whole folder for each entry that it
adds. It also never replaces a damaged entry. So both are seen to here.
"""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MOST_BYTES = 512 * 2**20  # a few thousand programs

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
# JAX tells of a bad entry by a plain UserWarning, so its text is all there is to go by.
_JAX_WARNING = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)': ")


@contextlib.contextmanager
def kept_on_disk() -> Iterator[None]:
    """A block in which JAX is first imported, and then keeps what it compiles.

    A folder that the user has named for JAX may serve other programs too, so its size is left to them.
    """
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "conjugax"
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110, never raises
    if os.access(nearest, os.W_OK):
        os.environ.setdefault(_FOLDER, str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    try:
        yield
    finally:
        if "jax" in sys.modules and os.environ.get(_FOLDER) == str(folder):
            trim(folder, MOST_BYTES)


def trim(folder: Path, most_bytes: int) -> None:
    """Removes the entries that have gone unused for longest, until the rest fit."""
    entries = []
    for path in folder.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # another command is trimming too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > most_bytes:
            _remove(path)


def mend(warning: str) -> str | None:
    """If JAX is warning of a bad entry, removes it and returns a note for the user.

    JAX warns before it compiles the program again, so a sound entry takes the place of one that could not be read.
    """
    found = _JAX_WARNING.match(warning)
    if found is None or _FOLDER not in os.environ:
        return None
    action, program = found.groups()
    folder = Path(os.environ[_FOLDER])
    for path in folder.glob(f"{glob.escape(program)}-*-cache"):
        _remove(path)
    if action == "reading":
        return f"A compiled program in {folder} was damaged, so it is compiled again."
    return f"Compiled programs cannot be kept in {folder}, which may be full. That only costs time."


def _remove(entry: Path) -> None:
    with contextlib.suppress(OSError):  # it is gone already, or another command has it open
        entry.unlink()
