"""Writing a file so that it appears whole or not at all, and by one writer at a time."""

import contextlib
import errno
import glob
import itertools
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from conjugax.errors import FileError

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)


class LockedError(FileError):
    """Another command is writing there, so trying again later may succeed."""


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], durable: bool = True) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which becomes `path` if the block succeeds.

    Unless it is `durable`, a power cut may leave the new name on an empty file.
    """
    target = Path(path)
    temporary = _temporary(target, uuid.uuid4().hex[:12])
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if durable:
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        try:
            temporary.replace(target)
        except PermissionError as error:
            raise _in_use(temporary, target, error) from error
    except OSError as error:
        raise unwritable(target, error) from error
    finally:
        _remove(temporary)


def remove_unfinished(path: str | os.PathLike[str]) -> None:
    """Removes what killed writers of `path` left beside it. Call it only under `locked(path)`."""
    target = Path(path)
    pattern = glob.escape(_temporary(target, "\0").name).replace("\0", "[0-9a-f]" * 12)
    for leftover in target.parent.glob(pattern):
        leftover.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: str | os.PathLike[str], called: Path | None = None) -> Iterator[None]:
    """A block in which no other process can lock `path`. The lock dies with its process.

    Where the disk has no `flock`, the lock is a file that names its process. Only that machine can tell if it died.
    Messages speak of `called`, if that is given.
    """
    import filelock

    target = Path(path).resolve()
    marker = target.with_name(f".{target.name}.lock")
    owner = marker.with_suffix(".owner")
    with contextlib.ExitStack() as stack:
        try:
            marker.parent.mkdir(parents=True, exist_ok=True)
            if not _flock(marker, stack):
                stack.enter_context(filelock.SoftFileLock(owner, timeout=0))
        except filelock.Timeout:
            cure = f" If it was killed, delete {owner}." if owner.exists() else ""
            raise LockedError(
                f"{called or path}: another command is writing it. Wait for that one, or write elsewhere.{cure}"
            ) from None
        except OSError as error:
            raise unwritable(called or Path(path), error) from error
        yield


def unwritable(target: Path, error: OSError) -> FileError:
    """The message for a failure to write."""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    cure = " Earlier files are as they were. Make room, and run this again." if full else ""
    return FileError(f"{target}: cannot write there ({error.strerror or error}).{cure}")


def _in_use(temporary: Path, target: Path, error: OSError) -> FileError:
    """Gives the new file a name that is free, so that the work is not lost."""
    names = (target.with_stem(f"{target.stem}.new{number}") for number in itertools.count(1))
    kept = temporary.rename(next(name for name in names if not os.path.lexists(name)))
    return FileError(
        f"{target}: cannot replace it ({error.strerror}). Close it in any program that has it open. "
        f"The new results are in {kept}."
    )


def _flock(marker: Path, stack: contextlib.ExitStack) -> bool:
    """Locks `marker` until `stack` closes, and then removes it. Returns whether the disk can do that."""
    import filelock

    lock = filelock.FileLock(marker, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
        while not marker.exists():  # Its last holder removed it just now.
            lock.release()
            lock.acquire()
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        _remove(marker)
        return False
    stack.callback(lock.release)
    stack.callback(_remove, marker)
    return True


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _temporary(target: Path, tag: str) -> Path:
    return target.with_name(f".{target.name[:50]}.{tag}{target.suffix}")
