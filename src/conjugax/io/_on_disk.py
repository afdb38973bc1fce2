"""Views of the arrays in users' files, and of copies of them, for data and results beyond the memory budget."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import scipy.sparse

from conjugax.data.scratch import Scratch
from conjugax.data.sequences import Rows
from conjugax.errors import FileError
from conjugax.runtime.storage import release_pages as release

_OPEN_FILES = 32
_BLOCK_CELLS = 2**18


@dataclasses.dataclass(frozen=True, eq=False)
class OnDisk:
    """Indexing by rows reads them. `[:, columns]`, `reshape`, `stretch` and iteration give views, which read nothing.

    Attributes:
        opened: gives the array on disk.
        item, first, chosen: where the view is in it: its place on the leading axes, its first row and its columns.
        divisor: of every value.
        columns: their names, if they have any.
    """

    opened: Callable[[], Any]
    shape: tuple[int, ...]
    dtype: np.dtype
    item: tuple[int, ...] = ()
    first: int = 0
    chosen: list[int] | None = None
    divisor: int = 1
    columns: list[str] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Rows | tuple[slice, list[int]]) -> Any:
        if isinstance(rows, tuple):
            return dataclasses.replace(self, shape=(len(self), len(rows[1])), chosen=rows[1])
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            rows = slice(self.first + start, self.first + stop)
        else:
            rows = self.first + rows
        try:
            array = self.opened()
            values = np.asarray(array[(*self.item, rows)])
        except (OSError, ValueError, KeyError, EOFError) as error:
            raise FileError(f"A data file was changed or damaged while it was in use ({error}).") from error
        values = np.array(
            values if self.chosen is None else values.reshape(len(values), -1)[:, self.chosen], self.dtype
        )
        release(array)
        if self.divisor != 1:
            values /= self.divisor
        return values.reshape(len(values), *self.shape[1:])

    def __iter__(self) -> Iterator[Self]:
        for index in range(len(self)):
            yield dataclasses.replace(self, shape=self.shape[1:], item=(*self.item, index))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def reshape(self, frames: int, *shape: int) -> Self:
        """The same frames in another shape."""
        return dataclasses.replace(
            self, shape=(len(self), *np.empty(self.shape[1:], bool).reshape(shape).shape)
        )


def stretch(values: Any, start: int, stop: int) -> Any:
    if not isinstance(values, OnDisk):
        return values[start:stop]
    return dataclasses.replace(values, shape=(stop - start, *values.shape[1:]), first=values.first + start)


def blocks(values: Any, overlap: int = 0) -> Iterator[np.ndarray]:
    """An array of any kind, some dense rows at a time."""
    step = math.ceil(_BLOCK_CELLS / max(math.prod(values.shape[1:]), 1))
    for start in range(0, values.shape[0], step):
        block = values[start : start + step + overlap]
        yield block.toarray() if scipy.sparse.issparse(block) else block


class Room(Scratch):
    """Decides which arrays are held in memory: the first `size` bytes of them.

    Args:
        index: whether the index and time columns of files are wanted.
    """

    def __init__(self, size: float = math.inf, index: bool = True) -> None:
        super().__init__(size)
        self.index = index
        self._open = functools.lru_cache(_OPEN_FILES)(lambda opener, *place: opener(*place))

    def in_place(self, path: Path, part: Any) -> OnDisk | None:
        """A memory map or an HDF5 data set as float64, if there is no room to load it."""
        if not isinstance(part, np.memmap | h5py.Dataset) or not part.shape or self.takes(8 * part.size):
            return None
        place = (_npy, path) if isinstance(part, np.memmap) else (_hdf5, path, part.name)
        return OnDisk(functools.partial(self._open, *place), part.shape, np.dtype(float))

    def kept(self, values: Any) -> Any:
        """The array or, if there is no room for it, a copy in a temporary file."""
        if not isinstance(values, np.ndarray) or values.dtype == object or self.takes(values.nbytes):
            return values
        return self.spilled(blocks(values)) if values.size else values

    def spilled(self, parts: Iterable[np.ndarray]) -> OnDisk:
        """The rows of the parts, end to end, in a temporary file."""
        first = next(written := map(self.write, parts))
        whole = first.rows(0, len(first) + sum(map(len, written)))
        return OnDisk(lambda: whole, whole.shape, whole.dtype)


def _npy(path: Path) -> np.memmap:
    return np.load(path, mmap_mode="r")


def _hdf5(path: Path, name: str) -> h5py.Dataset:
    return h5py.File(path, "r", rdcc_nbytes=2**20)[name]
