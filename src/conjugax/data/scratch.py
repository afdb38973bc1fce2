"""Room in memory for some arrays, and on disk for the rest."""

import contextlib
import dataclasses
import functools
import io
import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from conjugax.errors import FileError


@dataclasses.dataclass(frozen=True, eq=False)
class Stored:
    """An array at `offset` bytes into a file. Indexing reads it, and leaves nothing mapped."""

    place: "Path | Scratch"
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        if not math.prod(self.shape):  # which cannot be mapped
            return np.empty(self.shape, self.dtype)[index]
        file = self.place if isinstance(self.place, Path) else self.place.file
        return np.array(np.memmap(file, self.dtype, "r", self.offset, self.shape)[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def rows(self, start: int, stop: int) -> "Stored":
        """Those rows, unread. `stop` may reach into what was written straight after this array."""
        skipped = start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return Stored(self.place, self.offset + skipped, (stop - start, *self.shape[1:]), self.dtype)


class Scratch:
    """Lets the first `size` bytes stay in memory, and puts the rest in one file, in `folder` or else in TMPDIR.

    Without a `name` the file goes with the last array that needs it, however the process ends. With one, other
    processes can read its arrays too.
    """

    def __init__(self, size: float, folder: Path | None = None, name: str | None = None) -> None:
        self.size, self._folder = size, folder
        self._path = folder / name if folder and name else None

    @property
    def on_disk(self) -> bool:
        """Whether anything has been written."""
        return "file" in vars(self)

    def takes(self, size: int) -> bool:
        """Whether that many bytes may stay in memory. If so, they are counted."""
        fits = size <= self.size
        self.size -= size * fits
        return fits

    def write(self, array: np.ndarray) -> Stored:
        with self._needing_room():
            offset = self.file.seek(0, os.SEEK_END)
            self.file.write(array.ravel().view(np.uint8).data)
            self.file.flush()
        return Stored(self._path or self, offset, array.shape, array.dtype)

    def publish(self) -> None:
        """Makes what was written visible to the other hosts of a network file system."""
        with self._needing_room():
            os.fsync(self.file)

    @functools.cached_property
    def file(self) -> io.BufferedRandom:
        if self._folder is not None:
            self._folder.mkdir(parents=True, exist_ok=True)
        file = self._path.open("w+b") if self._path else tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.raw.close)
        return file

    @contextlib.contextmanager
    def _needing_room(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            other = "" if self._folder else "set TMPDIR to a larger disk, "
            raise FileError(
                f"{self._folder or tempfile.gettempdir()}: cannot keep there what does not fit in memory "
                f"({error.strerror or error}). Make room on that disk, {other}or allow more memory."
            ) from error
