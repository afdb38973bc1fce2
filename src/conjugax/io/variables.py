"""The named arrays in NumPy, MATLAB and HDF5 files."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from conjugax.io.hdf5 import as_text, read_dataset
from conjugax.io.source import Container, Source, listing
from conjugax.runtime.messages import called
from conjugax.runtime.storage import SpillStore

# A variable has several parts if it is a cell array or a field of a struct array. A part is an array, a
# sparse array, or an HDF5 data set that is read only when it is chosen.
Variables = dict[str, list[Any]]


class _Transposed:
    """A MATLAB 7.3 array, whose axes HDF5 shows in reverse."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset = dataset
        self.shape = dataset.shape[::-1]
        self.dtype = dataset.dtype

    def __getitem__(self, everything: tuple[()]) -> np.ndarray:
        return self.dataset[()].T


@contextlib.contextmanager
def open_variables(source: Source, container: Container) -> Iterator[Variables]:
    """Yields the variables by their paths, such as `DataBySeq.X`, while the file is open."""
    if container in ("hdf5", "mat73"):
        with h5py.File(source.path, "r") as file:
            yield _group(_hdf5(file) if container == "hdf5" else _matlab73("", file))
    elif container == "mat":
        from scipy.io import loadmat

        stored = loadmat(source.path, appendmat=False).items()
        yield _group(leaf for name, value in stored if name[:2] != "__" for leaf in _matlab(name, value))
    else:
        yield _group(_numpy(source, container))


def numeric(variables: Variables) -> Variables:
    """The variables that hold more than one real number."""
    return {
        name: parts
        for name, parts in variables.items()
        if all(part.dtype.kind in "biuf" or part.dtype.names for part in parts)
        and any(math.prod(part.shape) > 1 for part in parts)
    }


def load(source: Source, name: str, part: Any, store: SpillStore | None = None) -> Any:
    """A part as float64, dense unless it was stored sparse. It stays in its file if it can, and there is no room."""
    if part.dtype.kind not in "biuf":
        raise source.error(f"{name} does not hold real numbers. Save it as a plain array of them.")
    can_stay = isinstance(part, np.memmap | h5py.Dataset) and bool(part.shape)
    if store and can_stay and not store.reserve(8 * part.size):
        return store.view(part.shape, _open_array, source.path, getattr(part, "name", None))
    if scipy.sparse.issparse(part):
        values = scipy.sparse.csr_array(part, dtype=float)
    else:
        source.check_size(math.prod(part.shape))
        values = np.array(read_dataset(part) if isinstance(part, h5py.Dataset) else part[()], dtype=float)
    if np.isinf(values.data if scipy.sparse.issparse(values) else values).any():
        raise source.error(f"{name} holds an infinite value. Correct it, or store NaN if it is missing.")
    return values


def _open_array(path: Path, name: str | None) -> Any:
    """The named data set of an HDF5 file, or the array of a .npy file, unread."""
    return np.load(path, mmap_mode="r") if name is None else h5py.File(path, "r", rdcc_nbytes=2**20)[name]


def find_names(variables: Variables, candidates: Iterable[str]) -> tuple[str, ...] | None:
    """The strings in the first variable that has one of these names, such as `ChannelNames`."""
    for name, parts in variables.items():
        if leaf_name(name) in candidates and all(part.dtype.kind in "SUO" for part in parts):
            return tuple(as_text(text).strip() for part in parts for text in np.ravel(part[()]))
    return None


def leaf_name(name: str) -> str:
    """The last step of a variable's path, in lower case and without underscores."""
    return name.replace("/", ".").rpartition(".")[2].casefold().replace("_", "")


def describe(variables: Variables) -> str:
    """Their names and shapes, for a message."""
    sizes = (parts[0].shape if len(parts) == 1 else f"({len(parts)} arrays)" for parts in variables.values())
    return listing(map("{} {}".format, variables, sizes), limit=20)


def _group(leaves: Iterable[tuple[str, Any]]) -> Variables:
    variables: Variables = {}
    for name, part in leaves:
        variables.setdefault(name, []).append(part)
    return variables


def _numpy(source: Source, container: Container) -> Iterator[tuple[str, Any]]:
    try:
        if container == "npy":
            yield "the array", np.load(source.path, mmap_mode="r")
            return
        with source.path.open("rb") as stream, np.load(stream) as archive:
            if {"format", "shape", "data"} <= set(archive):
                yield "the array", scipy.sparse.load_npz(source.path)
                return
            for name, array in archive.items():
                if isinstance(array, np.ndarray):
                    yield name, array
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise source.other_content(
            "it holds pickled Python objects, which could run code and are never loaded. Save plain arrays; "
            f"for sequences of different lengths, numpy.savez(path, *arrays), read with {called('variable')} '*'."
        ) from error


def _hdf5(file: h5py.File) -> list[tuple[str, Any]]:
    nodes: list[tuple[str, Any]] = []
    file.visititems(lambda name, node: nodes.append((name, node)))
    return [(name, node) for name, node in nodes if isinstance(node, h5py.Dataset) and node.shape is not None]


def _matlab(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value.dtype.names:
        for field in value.dtype.names:
            yield from _matlab(f"{name}.{field}", np.asarray(value[field]))
    elif value.dtype.kind == "O":
        for cell in value.ravel(order="F"):
            if hasattr(cell, "dtype"):
                yield from _matlab(name, cell)
    else:
        yield name, value


def _matlab73(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    kind = as_text(node.attrs.get("MATLAB_class", ""))
    if "MATLAB_sparse" in node.attrs:
        starts = node["jc"][()]
        stored = (node.get("data", np.empty(0))[()], node.get("ir", np.empty(0, int))[()], starts)
        matrix = scipy.sparse.csc_array(stored, shape=(int(node.attrs["MATLAB_sparse"]), len(starts) - 1))
        matrix.check_format()
        yield name, matrix
    elif isinstance(node, h5py.Group):
        for field, child in node.items():
            if not field.startswith("#"):
                yield from _matlab73(f"{name}.{field}" if name else field, child)
    elif node.attrs.get("MATLAB_empty"):
        yield name, np.empty((0, 0))
    elif h5py.check_ref_dtype(node.dtype):
        for reference in node[()].ravel():
            yield from _matlab73(name, node.file[reference])
    elif kind == "char":
        yield name, np.array(["".join(map(chr, row)) for row in node[()].T])
    elif "MATLAB_object_decode" not in node.attrs:  # a table or a string: only a handle is stored here
        yield name, _Transposed(node)
