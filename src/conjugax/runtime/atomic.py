"""Writing a file so that it appears whole or not at all, and by one writer at a time."""

import contextlib
import errno
import glob
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from conjugax.errors import FileError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    target = Path(path)
    temporary = _temporary(target, uuid.uuid4().hex[:12])
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as written:  # or a power cut could leave the new name on an empty file
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise _unwritable(target, error) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def remove_unfinished(path: str | os.PathLike[str]) -> None:
    """Removes what killed writers of `path` left beside it. Call it only under `locked(path)`."""
    target = Path(path)
    pattern = glob.escape(_temporary(target, "\0").name).replace("\0", "[0-9a-f]" * 12)
    for leftover in target.parent.glob(pattern):
        leftover.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: str | os.PathLike[str], called: Path | None = None) -> Iterator[None]:
    """A block in which no other process can lock `path`. The lock dies with its process.

    Messages speak of `called`, if that is given.
    """
    import filelock

    target = Path(path).resolve()
    marker = target.with_name(f".{target.name}.lock")
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(marker, timeout=0).acquire()
        while not marker.exists():  # its last holder removed it just now
            held.lock.release()
            held = filelock.FileLock(marker, timeout=0).acquire()
    except filelock.Timeout:
        raise FileError(
            f"{called or path}: another command is writing it. Wait for that one, or write elsewhere."
        ) from None
    except OSError as error:
        raise _unwritable(called or Path(path), error) from error
    with held:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                marker.unlink()


def _temporary(target: Path, tag: str) -> Path:
    return target.with_name(f".{target.name[:50]}.{tag}{target.suffix}")


def _unwritable(target: Path, error: OSError) -> FileError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    cure = " Earlier files are as they were. Make room, and run this again." * full
    return FileError(f"{target}: cannot write it ({error.strerror or error}).{cure}")
