"""Arrays that do not fit the memory budget: a store that spills them to disk, and the lazy array that reads them."""

import contextlib
import dataclasses
import functools
import io
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from conjugax.errors import FileError

Value = TypeVar("Value")
Result = TypeVar("Result")

_OPEN_FILES = 32
_CHUNK_CELLS = 2**18


@dataclasses.dataclass(frozen=True, eq=False)
class LazyArray:
    """An array in a file. Indexing it reads a NumPy array, and leaves nothing of the file in memory.

    `row_view`, `column_view`, `unstack` and `reshape` give other lazy arrays, and read nothing.

    Attributes:
        open: gives the array in the file, as a memory map or an HDF5 data set.
        shape: the shape of this view of it.
        dtype: the type that values are converted to.
        item: this view's place on that array's leading axes.
        first_row: the row at which this view starts.
        chosen: the numbers of the columns that it shows, if not all.
        columns: the names of its columns, if they have any.
    """

    open: Callable[[], Any]
    shape: tuple[int, ...]
    dtype: np.dtype
    item: tuple[int, ...] = ()
    first_row: int = 0
    chosen: list[int] | None = None
    columns: list[str] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple) and index and isinstance(index[0], slice):
            return np.array(self[index[0]][:, *index[1:]])
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step > 0:
                return self._read(slice(self.first_row + start, self.first_row + stop, step))
        if not isinstance(index, np.ndarray | int | np.integer) or np.result_type(index).kind == "b":
            return np.array(self[:][index])
        rows = np.ravel(index)
        if np.any((rows < -len(self)) | (rows >= len(self))):
            raise IndexError(f"The index is out of bounds for {len(self)} rows.")
        values = self._read(self.first_row + rows % len(self))
        return values.reshape(np.shape(index) + self.shape[1:])[()]

    def _read(self, rows: slice | np.ndarray) -> np.ndarray:
        try:
            array = self.open()
            values = np.asarray(array[(*self.item, rows)])
        except (OSError, ValueError, KeyError, EOFError) as error:
            raise FileError(f"A data file was changed or damaged while it was in use ({error}).") from error
        if self.chosen is not None:
            values = values.reshape(len(values), math.prod(values.shape[1:]))[:, self.chosen]
        values = np.array(values, self.dtype)
        release_pages(array)
        return values.reshape(len(values), *self.shape[1:])

    def unstack(self) -> list[Self]:
        """A view of each item along the first axis."""
        items = [(*self.item, self.first_row + number) for number in range(len(self))]
        return [dataclasses.replace(self, shape=self.shape[1:], item=item, first_row=0) for item in items]

    def reshape(self, rows: int, *shape: int) -> Self:
        """The same rows, each in another shape."""
        row = np.empty(self.shape[1:], bool).reshape(shape)
        return dataclasses.replace(self, shape=(len(self), *row.shape))


AnyArray = np.ndarray | LazyArray


def row_view(array: Any, start: int, stop: int) -> Any:
    """`array[start:stop]`, without reading a lazy array."""
    if not isinstance(array, LazyArray):
        return array[start:stop]
    return dataclasses.replace(
        array, shape=(stop - start, *array.shape[1:]), first_row=array.first_row + start
    )


def column_view(array: Any, numbers: list[int]) -> Any:
    """`array[:, numbers]`, without reading a lazy array."""
    if not isinstance(array, LazyArray):
        return array[:, numbers]
    chosen = numbers if array.chosen is None else [array.chosen[number] for number in numbers]
    names = array.columns and [array.columns[number] for number in numbers]
    return dataclasses.replace(array, shape=(len(array), len(numbers)), chosen=chosen, columns=names)


def row_chunks(array: Any, overlap: int = 0) -> Iterator[np.ndarray]:
    """A dense, sparse or lazy array, some dense rows at a time. Each chunk runs `overlap` rows into the next."""
    step = math.ceil(_CHUNK_CELLS / max(math.prod(array.shape[1:]), 1))
    for start in range(0, array.shape[0], step):
        chunk = array[start : start + step + overlap]
        yield chunk.toarray() if hasattr(chunk, "toarray") else chunk


def release_pages(array: Any) -> None:
    """Gives back the pages of a memory map, which would otherwise count as this process's memory."""
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(array, np.ndarray):
            array = array.base
        if isinstance(array, mmap.mmap):
            array.madvise(mmap.MADV_DONTNEED)


class SpillStore:
    """Lets the first arrays that it is given stay in memory, and writes the rest to one file.

    Args:
        room: the bytes that may stay in memory.
        folder: where the file goes; by default, the system's temporary folder.
        name: the file's name, by which other processes can read its arrays. A file without one goes with the
            last array that needs it, however the process ends.
    """

    def __init__(self, room: float = math.inf, folder: Path | None = None, name: str | None = None) -> None:
        self.room = room
        self.folder = folder
        self._path = folder / name if folder and name else None
        self._file: io.BufferedRandom | None = None
        self._open = functools.lru_cache(_OPEN_FILES)(lambda opener, *place: opener(*place))

    def reserve(self, size: int) -> bool:
        """Whether that many bytes may stay in memory. If so, they are taken from `room`."""
        if size > self.room:
            return False
        self.room -= size
        return True

    def keep(self, value: Value) -> Value:
        """`value`, with lazy arrays in place of those of its arrays for which there is no room."""
        return map_arrays(self._keep, value)

    def _keep(self, array: AnyArray) -> AnyArray:
        if isinstance(array, LazyArray) or array.dtype == object or not (array.ndim and array.size):
            return array
        return array if self.reserve(array.nbytes) else self.write(row_chunks(array))

    def loading(self, kept: Mapping[str, Value]) -> Mapping[str, Value]:
        """A mapping that gives each of the values that were kept with its arrays in memory."""
        return kept if self._file is None else LazyMapping(loaded, kept)

    def write(self, chunks: Iterable[np.ndarray]) -> LazyArray:
        """Writes the rows of one or more chunks, end to end, as one array."""
        rows = 0
        with self._writing() as file:
            offset = file.seek(0, os.SEEK_END)
        for chunk in chunks:  # Making one may fail for reasons of its own, or read from this file.
            with self._writing() as file:
                file.seek(0, os.SEEK_END)
                file.write(np.ravel(np.asarray(chunk)).view(np.uint8).data)
            rows += len(chunk)
        with self._writing() as file:
            file.flush()
            if self._path:  # Other hosts of a network file system see only what is synced.
                os.fsync(file)
        shape = (rows, *chunk.shape[1:])
        return LazyArray(_Extent(self._path or self, offset, shape, chunk.dtype), shape, chunk.dtype)

    def view(self, shape: tuple[int, ...], opener: Callable[..., Any], *place: Any) -> LazyArray:
        """The array that `opener(*place)` finds in a user's file, as float64. Only a few files stay open."""
        return LazyArray(functools.partial(self._open, opener, *place), shape, np.dtype(float))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[io.BufferedRandom]:
        try:
            if self._file is None:
                if self.folder is not None:
                    self.folder.mkdir(parents=True, exist_ok=True)
                self._file = self._path.open("w+b") if self._path else tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
                weakref.finalize(self, self._file.raw.close)
            yield self._file
        except OSError as error:
            other = "" if self.folder else "set TMPDIR to a larger disk, "
            raise FileError(
                f"{self.folder or tempfile.gettempdir()}: cannot keep there what does not fit in memory "
                f"({error.strerror or error}). Make room on that disk, {other}or allow more memory."
            ) from error


@dataclasses.dataclass(frozen=True)
class _Extent:
    """Where an array lies in a store's file. Holding a store keeps its nameless file open."""

    place: Path | SpillStore
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __call__(self) -> np.ndarray:
        file: Any = self.place if isinstance(self.place, Path) else self.place._file
        return np.memmap(file, self.dtype, "r", self.offset, self.shape)


def map_arrays(function: Callable[[Any], AnyArray], value: Any) -> Any:
    """Applies `function` to each array in nested data classes, named tuples, lists and dicts."""
    inner = functools.partial(map_arrays, function)
    if isinstance(value, AnyArray):
        return function(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    if isinstance(value, dict):
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(inner, value))
    if hasattr(value, "_make"):
        return value._make(map(inner, value))
    return value


def loaded(value: Value) -> Value:
    """`value` with all its arrays in memory."""
    return map_arrays(np.asarray, value)


class LazyMapping(Mapping[str, Result]):
    """`function` of each value of `source`, computed when it is asked for. The last two are remembered."""

    def __init__(self, function: Callable[[Any], Result], source: Mapping[str, Any]) -> None:
        self._source = source
        self._find = functools.lru_cache(2)(lambda name: function(source[name]))

    def __getitem__(self, name: str) -> Result:
        return self._find(name)

    def __contains__(self, name: object) -> bool:
        return name in self._source

    def __iter__(self) -> Iterator[str]:
        return iter(self._source)

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        return f"<{len(self)} recordings, on disk>"


def mapped(function: Callable[[Value], Result], source: Mapping[str, Value]) -> Mapping[str, Result]:
    """`function` of each value: a dict, unless `source` is lazy."""
    if isinstance(source, LazyMapping):
        return LazyMapping(function, source)
    return {name: function(value) for name, value in source.items()}
