"""What HDF5 needs beyond h5py: reading the data frames of pandas, and writing on a disk that may fill up.

pandas keeps the column names in pickles, and `pandas.read_hdf` would run any code that a file put there.
Both of its layouts are read here with h5py, and unpickled without importing or calling anything."""

import contextlib
import io
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from conjugax.io.source import Source
from conjugax.io.tables.table import Table

_Heading = tuple[str, ...]


class _Inert:
    """Stands in for every class and function that a pickle names, and only keeps the state it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def find_frames(file: h5py.File) -> dict[str, h5py.Group]:
    """The stored data frames, by key."""
    frames: dict[str, h5py.Group] = {}

    def visit(key: str, node: Any) -> None:
        if as_text(node.attrs.get("pandas_type", "")) in ("frame", "frame_table"):
            frames[key] = node

    file.visititems(visit)
    return frames


def read_frame(source: Source, group: h5py.Group) -> Table:
    """The frame as a table whose first column is its index."""
    read = _table_layout if "table" in group else _fixed_layout
    index, labels, columns = read(source, group)
    if not len(index) or not labels:
        raise source.error("its table is empty. Export it again, or remove it.")
    if len(set(labels)) < len(labels):
        raise source.error("two columns of its table have the same name. Give the columns distinct names.")
    cells = pd.DataFrame(dict(enumerate([index, *(columns[label] for label in labels)])))
    return Table(source, [["", *level] for level in zip(*labels, strict=True)], cells)


def as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def read_dataset(dataset: h5py.Dataset) -> Any:
    """All of a data set. PyTables stores Booleans as fields of one bit, which HDF5 can copy but not convert."""
    stored = dataset.id.get_type()
    copyable = stored.get_size() == dataset.dtype.itemsize and not dataset.dtype.hasobject
    if not (copyable and stored.detect_class(h5py.h5t.BITFIELD)):
        return dataset[()]
    values = np.empty(dataset.shape, dataset.dtype)
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values, mtype=stored)
    return values


def _table_layout(source: Source, group: h5py.Group) -> tuple[Any, list[_Heading], dict[_Heading, Any]]:
    table = group["table"]
    source.check_size(table.size * table.dtype.itemsize // 8)
    rows = read_dataset(table)
    columns: dict[_Heading, Any] = {}
    for field in _unpickle(group.attrs["values_cols"]):
        block = _decode(rows[field], table.attrs.get(f"{field}_dtype", ""))
        if as_text(table.attrs.get(f"{field}_meta", "")) == "category":
            block = np.char.add("category ", block.astype(str))
        labels = map(_label, _unpickle(table.attrs[f"{field}_kind"]))
        columns |= dict(zip(labels, (block if block.ndim > 1 else block[:, None]).T, strict=True))
    [(_, order)] = _unpickle(group.attrs["non_index_axes"])
    return _decode(rows["index"], table.attrs["index_kind"]), list(map(_label, order)), columns


def _fixed_layout(source: Source, group: h5py.Group) -> tuple[Any, list[_Heading], dict[_Heading, Any]]:
    if "shape" in group.get("axis1", group).attrs:  # how pandas marks an empty axis
        return [], [], {}
    columns: dict[_Heading, Any] = {}
    for number in range(group.attrs["nblocks"]):
        stored = group[f"block{number}_values"]
        source.check_size(stored.size)
        labels = _axis(group, f"block{number}_items")
        block = _array(stored, "value_type").reshape(-1, len(labels))
        columns |= dict(zip(labels, block.T, strict=True))
    index = _array(group["axis1"], "kind") if "axis1" in group else list(map("/".join, _axis(group, "axis1")))
    return index, _axis(group, "axis0"), columns


def _axis(group: h5py.Group, key: str) -> list[_Heading]:
    if key in group:
        return list(map(_label, _array(group[key], "kind")))
    levels = [
        _array(group[f"{key}_level{level}"], "kind")[group[f"{key}_label{level}"][()]]
        for level in range(group.attrs[f"{key}_nlevels"])
    ]
    return list(map(_label, zip(*levels, strict=True)))


def _array(dataset: h5py.Dataset, type_attribute: str) -> np.ndarray:
    if "PSEUDOATOM" not in dataset.attrs:
        return _decode(read_dataset(dataset), dataset.attrs.get(type_attribute, ""))
    # The state of a pickled array of objects ends with the list of its items.
    return np.fromiter(_unpickle(dataset[0].tobytes()).state[-1], dtype=object)


def _decode(values: np.ndarray, stored_type: Any) -> np.ndarray:
    kind = as_text(stored_type)
    unit = next((unit for unit in ("s", "ms", "us") if f"[{unit}" in kind), "ns")
    if kind.startswith("datetime64"):
        return values.astype(f"datetime64[{unit}]").astype(str)
    if kind.startswith("timedelta64"):
        return values.astype(f"timedelta64[{unit}]") / np.timedelta64(1, "s")
    return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values


def _label(value: Any) -> _Heading:
    return tuple(as_text(part).strip() for part in (value if isinstance(value, tuple) else [value]))


def _unpickle(data: bytes) -> Any:
    return _InertUnpickler(io.BytesIO(data), encoding="utf-8").load()


class _PatientFile(io.FileIO):
    """A file that keeps a failure for later, as HDF5 can crash on closing a file that it could not write."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextlib.contextmanager
def writing_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yields a new file. A failure to write it is an `OSError` at the end of the block."""
    with _PatientFile(path, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file
        finally:
            if stream.failure:
                raise stream.failure
