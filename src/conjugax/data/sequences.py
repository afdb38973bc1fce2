"""What a user passes as data, brought to one form without reading more of it than is needed.

Data frames and xarray objects are matched by the names of their columns. Neither library is imported for arrays.
"""

import dataclasses
import functools
import math
import numbers
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
import scipy.sparse

from conjugax.errors import DataError
from conjugax.runtime.messages import called, note
from conjugax.runtime.storage import column_view, release_pages

Rows = slice | np.ndarray
Matrix: TypeAlias = scipy.sparse.csr_array
_CELLS_PER_READ = 2**20


class Source(Protocol):
    """Anything with a length and slices: an array, a memory map, an HDF5 data set, a sparse matrix."""

    def __getitem__(self, rows: Any, /) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Elsewhere:
    """Stands for a sequence that another process reads."""

    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: Rows) -> Any:
        raise LookupError("These frames belong to another process.")


@dataclasses.dataclass(frozen=True)
class Part:
    """Some frames of a source, which are read only when they are asked for."""

    source: Source
    rows: Rows
    dtype: np.dtype

    def __len__(self) -> int:
        return count_of(self.rows)

    def __getitem__(self, rows: Rows) -> np.ndarray:
        if not isinstance(self.rows, slice):
            rows = self.rows[rows]
        elif isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            rows = slice(self.rows.start + start, self.rows.start + stop)
        else:
            rows = self.rows.start + rows
        return read(self.source, rows).astype(self.dtype).reshape(-1, *np.shape(self.source[0:1])[1:])


def count_of(rows: Rows) -> int:
    """The number of rows. A slice must give both its ends."""
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def numbers_of(rows: Rows, length: int) -> np.ndarray:
    return np.arange(*rows.indices(length)) if isinstance(rows, slice) else rows


def length(source: Any) -> int:
    return source.shape[0] if hasattr(source, "shape") else len(source)


def read(source: Source, rows: Rows) -> np.ndarray:
    """Some frames as a new (frames, features) float64 array."""
    if isinstance(rows, np.ndarray) and len(rows) > 1 and _on_disk(source):
        # Scattered rows would bring far more of the file into memory than they hold.
        blocks = rows // max(1, _CELLS_PER_READ // math.prod(getattr(source, "shape", (1,))[1:]))
        if len(edges := np.flatnonzero(np.diff(blocks)) + 1):
            return np.concatenate([read(source, part) for part in np.split(rows, edges)])
    frames = source[rows]
    frames = frames.toarray() if scipy.sparse.issparse(frames) else frames
    frames = np.ma.filled(frames.astype(float), np.nan) if np.ma.isMaskedArray(frames) else frames
    frames = np.array(frames, dtype=np.float64)
    release_pages(source)
    return frames.reshape(len(frames), math.prod(frames.shape[1:]))


def _on_disk(source: Any) -> bool:
    return isinstance(source, np.memmap) or not (
        isinstance(source, np.ndarray) or scipy.sparse.issparse(source)
    )


@dataclasses.dataclass(frozen=True)
class Fragments:
    """A sequence of which only some frames are known. The others read as `fill`."""

    length: int
    frames: np.ndarray  # their numbers, in order
    values: np.ndarray  # (frames, columns)
    fill: float = np.nan

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: Rows) -> np.ndarray:
        wanted = numbers_of(rows, self.length)
        if not len(self.frames):
            return np.full((len(wanted), self.values.shape[1]), self.fill)
        at = np.searchsorted(self.frames, wanted).clip(max=len(self.frames) - 1)
        return np.where(self.frames[at, None] == wanted[:, None], self.values[at], self.fill)


@dataclasses.dataclass(frozen=True)
class Sequences:
    """One or more sequences with the same columns.

    Attributes:
        name: what messages call them.
        sources: one for each sequence.
        width: the number of columns.
        dtype: float32 if every sequence is single or half precision, and otherwise float64.
        columns: the columns' names, if they have any.
        many: whether the user gave a list, and so expects lists back.
        flat: whether the frames were bare numbers, shape (T,).
        image: the shape of a frame, if it is a picture. Its pixels are then the columns.
    """

    name: str
    sources: tuple[Source, ...]
    width: int
    dtype: np.dtype
    columns: tuple[str, ...] | None
    many: bool
    flat: bool
    image: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, data: Any, name: str = "data", columns: Sequence[str] | None = None, images: bool = False
    ) -> "Sequences":
        """Takes an array, a table, a lazy array or a list of them. Tables are matched by their columns' names."""
        many = isinstance(data, list | tuple) and not (data and all(map(_is_cell, data)))
        items = list(data) if many else [data]
        if not items:
            raise DataError(f"The list of {name} is empty; give at least one sequence.")
        if name == "data" and many and _may_be_rows(items):
            note(
                f"The data are read as {len(items)} sequences of {len(items[0])} frames, since a list is many "
                "sequences. If its items are the rows of one, pass np.array(data)."
            )
        places = [called(f"{name}[{index}]") if many else name for index in range(len(items))]
        items = [time_first(item, place) for item, place in zip(items, places, strict=True)]
        columns = _column_names(items[0]) if columns is None else columns
        sources = [_as_source(item, place, columns) for item, place in zip(items, places, strict=True)]
        heads = [_first_frame(source, place, images) for source, place in zip(sources, places, strict=True)]
        for head, place in zip(heads, places, strict=True):
            if max(head.ndim, heads[0].ndim) > 2 and head.shape != heads[0].shape:
                raise DataError(
                    f"{place} has frames of shape {head.shape[1:]} but {places[0]} has {heads[0].shape[1:]}; "
                    "crop or resize them to one shape."
                )
            if head.size != heads[0].size:
                raise DataError(
                    f"{place} has {head.size} columns but {places[0]} has {heads[0].size}; "
                    "every sequence needs the same columns."
                )
        single = all(head.dtype in (np.float32, np.float16) for head in heads)
        dtype = np.dtype(np.float32 if single else np.float64)
        names = tuple(columns) if columns is not None else None
        image = heads[0].shape[1:] if heads[0].ndim > 2 else ()
        return cls(name, tuple(sources), heads[0].size, dtype, names, many, heads[0].ndim == 1, image)

    @functools.cached_property
    def lengths(self) -> list[int]:
        return [length(source) for source in self.sources]

    def chunks(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Every frame that this process reads, once, as (sequence, first frame, frames), in chunks of bounded size."""
        for index in range(len(self.sources)):
            for start, frames in self.chunks_of(index):
                yield index, start, frames

    def chunks_of(self, index: int) -> Iterator[tuple[int, np.ndarray]]:
        """The `chunks` of one sequence, as (first frame, frames)."""
        source = self.sources[index]
        if isinstance(source, Elsewhere):
            return
        step = max(1, _CELLS_PER_READ // self.width)
        for start in range(0, length(source), step):
            yield start, read(source, slice(start, start + step))

    def column(self, index: int) -> str:
        return repr(self.columns[index]) if self.columns else str(index)

    def place(self, sequence: int, frame: int, column: int) -> str:
        """How a message names that cell."""
        where = called(f"{self.name}[{sequence}]") if self.many else self.name
        return f"{where}, frame {frame}, column {self.column(column)}"


def _is_cell(item: Any) -> bool:
    return item is None or isinstance(item, numbers.Number | np.generic)


def _may_be_rows(items: list[Any]) -> bool:
    """Whether they are plain lists of numbers, all of one length, as `array.tolist()` gives."""
    flat = all(isinstance(item, list | tuple) and item and _is_cell(item[0]) for item in items)
    return flat and len(items) > 1 and len(set(map(len, items))) == 1


def _as_source(item: Any, place: str, columns: Sequence[str] | None) -> Source:
    if scipy.sparse.issparse(item):
        return scipy.sparse.csr_array(item)
    if isinstance(item, str | bytes | dict) or not hasattr(item, "__getitem__") or _is_cell(item):
        raise DataError(f"{place} is a {type(item).__name__}; give an array, a data frame or a list of them.")
    item = in_order(item, place, columns)
    if hasattr(item, "iloc"):
        return _from_pandas(item, place)
    if isinstance(item, list | tuple) or hasattr(item, "__array_namespace__"):
        try:
            return np.asanyarray(item, dtype=float if isinstance(item, list | tuple) else None)
        except (TypeError, ValueError) as error:
            raise DataError(f"{place} is not a table of numbers: {error}") from error
    return item


def _first_frame(source: Any, place: str, images: bool) -> np.ndarray:
    if getattr(source, "shape", None) == () or length(source) == 0:
        raise DataError(f"{place} has no frames.")
    head = source[0:1]
    head = head.toarray() if scipy.sparse.issparse(head) else np.asarray(head)
    if head.dtype.kind not in "biuf":
        raise DataError(f"{place} holds {head.dtype}, not real numbers.")
    if head.ndim > (4 if images else 2):
        frame = "a vector or a picture" if images else "a vector"
        raise DataError(
            f"{place} has frames of shape {head.shape[1:]}, but the model takes {frame} a frame. Pass list(array) "
            "if the first axis counts sequences, or array.reshape(len(array), -1) if it is time."
        )
    if head.size == 0:
        raise DataError(f"{place} has no columns.")
    return head


def is_xarray(item: Any) -> bool:
    xarray = sys.modules.get("xarray")  # whoever has one has imported it
    return xarray is not None and isinstance(item, xarray.DataArray | xarray.Dataset)


def time_first(item: Any, place: str) -> Any:
    """A pandas object or a DataArray with time down its first axis, for any table. All else is left as it is."""
    if is_xarray(item) and hasattr(item, "data_vars"):
        if len(item.sizes) != 1:
            raise DataError(
                f"{place} is a Dataset with the dimensions {', '.join(map(str, item.sizes))}. Its variables are "
                'columns only if they share a single one; otherwise pick a variable, as in dataset["name"].'
            )
        return item.to_pandas()[list(item.data_vars)]
    if is_xarray(item):
        return item.transpose("time", ...) if "time" in item.dims else item
    # Such as a Polars frame. A lazy array may name its columns too, but it has one type for them all.
    if hasattr(item, "columns") and not hasattr(item, "iloc") and not hasattr(item, "dtype"):
        import pandas as pd

        return pd.DataFrame({name: np.asarray(item[name]) for name in item.columns})
    return item


def column_index(item: Any) -> Any:
    """The labels of the columns of something from `time_first`, as a pandas Index, or None if it has none."""
    if is_xarray(item):
        return item.indexes.get(item.dims[1]) if item.ndim == 2 else None
    return getattr(item, "columns", None)


def _column_names(item: Any) -> list[str] | None:
    return None if (index := column_index(item)) is None else [str(label) for label in index]


def in_order(item: Any, place: str, columns: Sequence[str] | None) -> Any:
    """Just those columns, in that order, if it names its own."""
    if columns is None or (names := _column_names(item)) is None or names == list(columns):
        return item
    if absent := [column for column in columns if names.count(column) != 1]:
        raise DataError(f"{place} needs one column named {absent[0]!r}; it has {', '.join(names)}.")
    return column_view(getattr(item, "iloc", item), [names.index(column) for column in columns])


def _from_pandas(table: Any, place: str) -> np.ndarray:
    kinds = list(table.dtypes.items()) if table.ndim == 2 else [(table.name, table.dtype)]
    for column, dtype in kinds:
        if dtype.kind not in "biuf":
            raise DataError(f"Column {column!r} of {place} holds {dtype}, not numbers; drop or convert it.")
    single = all(dtype == np.float32 for _, dtype in kinds)
    return table.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)


def compressed(sequences: Sequences) -> Sequences:
    """The same sequences as float64 CSR matrices that store each non-zero or missing cell once, and no other."""

    def compress(index: int) -> Matrix:
        if not scipy.sparse.issparse(source := sequences.sources[index]):
            return scipy.sparse.vstack([Matrix(values) for _, values in sequences.chunks_of(index)], "csr")
        matrix = Matrix(cast(Matrix, source).reshape(-1, sequences.width), dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    return dataclasses.replace(sequences, sources=tuple(map(compress, range(len(sequences.sources)))))


def matrices(sequences: Sequences) -> Sequence[Matrix]:
    """The sources of `compressed` sequences."""
    return cast(Sequence[Matrix], sequences.sources)


def without_gaps(parts: Sequence[Matrix]) -> Matrix:
    """The rows of `parts`, end to end, with zero in the missing cells."""
    matrix = scipy.sparse.vstack(parts, "csr")
    return Matrix((np.nan_to_num(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
