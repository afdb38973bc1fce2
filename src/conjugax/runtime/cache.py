"""The folder in which compiled programs wait for a later process. An entry is read back whole or not at all."""

import contextlib
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from conjugax.errors import FileError
from conjugax.runtime.atomic import replacing

MOST_BYTES = 512 * 2**20  # a few thousand programs
SETTING = "CONJUGAX_CACHE"

_DIGEST_BYTES = hashlib.sha256().digest_size
_ENTRY = f"*-{'[0-9a-f]' * 64}-cache"  # JAX names its own entries so too, and a user's files are left alone


def folder() -> Path | None:
    """Where programs are kept, or None if the user has turned that off."""
    setting = os.environ.get(SETTING)
    if setting == "0":
        return None
    if setting and setting != "1":
        return Path(setting).expanduser()
    if (of_jax := os.environ.get("JAX_COMPILATION_CACHE_DIR")) and "://" not in of_jax:
        return Path(of_jax).expanduser() / "conjugax"
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "conjugax"


class Cache:
    """Bytes by key. Any number of processes may share the folder. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._until_trim = 0  # bytes
        self._is_writable = True

    def read(self, key: str) -> bytes | None:
        """None if the entry is absent or damaged."""
        if self.folder is None:
            return None
        path = self.folder / f"{key}-cache"
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                digest = file.read(_DIGEST_BYTES)
                content = file.read()
        except OSError:
            return None
        if not _is_own(status) or digest != _digest(key, content):
            return None
        with contextlib.suppress(OSError):  # a folder that is only read still serves
            os.utime(path)
        return content

    def write(self, key: str, make: Callable[[], bytes]) -> None:
        if self.folder is None or not self._is_writable:
            return
        content = make()
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(self.folder / f"{key}-cache", durable=False) as temporary:
                temporary.touch(0o600)
                temporary.write_bytes(_digest(key, content) + content)
        except (OSError, FileError):
            self._is_writable = False
            logging.getLogger("conjugax").warning(
                f"Compiled programs cannot be kept in {self.folder}. That only costs time. "
                f"Set {SETTING} to another folder, or to 0 to hide this notice."
            )
            return
        self._until_trim -= len(content)
        if self._until_trim < 0:
            self._until_trim = MOST_BYTES // 16
            trim(self.folder, MOST_BYTES - self._until_trim)


@functools.cache
def at(folder: Path | None) -> Cache:
    return Cache(folder)


def trim(folder: Path, most_bytes: int) -> None:
    """Removes the entries that have gone unused for longest, until the rest fit."""
    entries = []
    for path in folder.glob(_ENTRY):
        with contextlib.suppress(FileNotFoundError):  # another process is trimming too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > most_bytes:
            remove(path)


def remove(entry: Path) -> None:
    with contextlib.suppress(OSError):  # it is gone already, or another process has it open
        entry.unlink()


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _is_own(status: os.stat_result) -> bool:
    """A program is machine code, so one that another user wrote is never run. Windows has no such numbers."""
    return not hasattr(os, "geteuid") or status.st_uid == os.geteuid()
