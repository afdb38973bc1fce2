"""Room on disk for what does not fit the memory budget."""

import contextlib
import math
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from conjugax.errors import FileError


class Scratch:
    """A temporary file with no name, so that nothing is left behind however the process ends."""

    def __init__(self) -> None:
        with _needing_room():
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self.file.raw.close)

    def append(self, array: np.ndarray) -> int:
        """Returns where the array starts."""
        with _needing_room():
            start = self.file.seek(0, 2)
            self.file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self.file.flush()
        return start

    def mapped(self, start: int, shape: tuple[int, ...], dtype: np.dtype) -> np.memmap:
        return np.memmap(self.file, dtype, "r", start, shape)

    def read(self, start: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.empty(math.prod(shape), dtype)
        self.file.seek(start)
        self.file.readinto(array.view(np.uint8).data)
        return array.reshape(shape)


@contextlib.contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"{tempfile.gettempdir()}: cannot keep there what does not fit in memory ({error.strerror or error}). "
            "Make room, set TMPDIR to a larger disk, or allow more memory."
        ) from error
