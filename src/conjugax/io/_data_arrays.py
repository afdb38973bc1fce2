"""The arrays of NumPy, MATLAB and HDF5 files as sequences."""

import fnmatch
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from conjugax.io._data_tables import match_unnamed, table_sequence
from conjugax.io._sequence import Columns, Sequence
from conjugax.io._source import Source, listing
from conjugax.io._table import Table, is_counter, match_columns
from conjugax.io._variables import Variables, describe, find_names, leaf_name, load, numeric

_COLUMN_NAMES = ("columns", "columnnames", "channelnames", "featurenames")


def choose_variables(source: Source, names: list[str], variable: str | None, described: str) -> list[str]:
    if not names:
        raise source.error(
            "it holds no array of real numbers. Save the data as one, shaped (frames, columns)."
        )
    if variable is None:
        if len(names) > 1:
            raise source.error(f"it has several variables: {described}. Choose one with --variable.")
        return names
    if variable in names:
        return [variable]
    asked = variable.strip("/ ").casefold().replace("/", ".")
    paths = {name: name.casefold().replace("/", ".") for name in names}
    close = [name for name, path in paths.items() if f".{path}".endswith(f".{asked}")]
    if len(close) == 1:
        return close
    # The data sets of an HDF5 group are sequences; the fields of a MATLAB struct are different things.
    group = variable.strip("/ ") + "/"
    if covered := [
        name
        for name in names
        if name.startswith(group) or ("*" in asked and fnmatch.fnmatchcase(paths[name], asked))
    ]:
        return covered
    raise source.error(f"{variable!r} is not one of its variables: {described}. Choose one with --variable.")


def array_sequences(
    source: Source, variables: Variables, variable: str | None, columns: Columns
) -> list[Sequence]:
    arrays = numeric(variables)
    lengths = next((parts[0] for name, parts in arrays.items() if leaf_name(name) == "lengths"), None)
    if len(arrays) == 2 and lengths is not None and variable is None:
        arrays = {name: parts for name, parts in arrays.items() if parts[0] is not lengths}
    chosen = choose_variables(source, list(arrays), variable, describe(arrays))
    if len(chosen) == 1 and (records := arrays[chosen[0]][0]).dtype.names and len(records.shape) == 1:
        fields = records.dtype.names
        cells = pd.DataFrame(
            {
                i: records[field].astype(str if records.dtype[field].kind == "S" else records.dtype[field])
                for i, field in enumerate(fields)
            }
        )
        return [table_sequence(Table(source, [list(fields)], cells), "", columns)]

    parts: dict[str, Any] = {}
    for name in chosen:
        pieces = _split(source, name, [load(source, name, part) for part in arrays[name]], lengths)
        for number, piece in enumerate(pieces, 1):
            label = "_".join([name] * (len(chosen) > 1) + [str(number)] * (len(pieces) > 1))
            if 0 in piece.shape:
                source.note(f"left out the empty sequence {label}.")
            else:
                parts[label] = piece
    if not parts:
        raise source.error(f"{listing(chosen)} is empty. Export it again.")
    shapes = sorted({part.shape[1:] for part in parts.values()})
    if len(shapes) > 1:
        raise source.error(
            f"the frames of {listing(chosen)} have different shapes: {listing(shapes)}. "
            "Save every sequence as (frames, columns), with the same columns."
        )
    if len(shapes[0]) > 1:
        if columns is not None:
            raise source.error(
                f"its frames have the shape {shapes[0]}, not columns. Save it as (frames, columns)."
            )
        return [Sequence(label, part) for label, part in parts.items()]
    return _select(source, parts, find_names(variables, _COLUMN_NAMES), columns)


def _split(source: Source, name: str, parts: list[Any], lengths: Any) -> list[Any]:
    """A variable's sequences, each with time as its first axis."""
    matlab = source.container() in ("mat", "mat73")
    parts = [part.reshape(-1, 1) if part.ndim < 2 else part for part in parts]
    if len(parts) == 1 and parts[0].ndim > 2:
        if matlab:
            source.note(f"{name} is read as {len(parts[0])} sequences, each shaped {parts[0].shape[1:]}.")
        return list(parts[0])
    shapes = [part.shape for part in parts if part.ndim == 2 and 0 not in part.shape]
    rows, widths = {shape[0] for shape in shapes}, {shape[1] for shape in shapes}
    if matlab and rows == {1}:  # MATLAB has no 1-D arrays
        parts = [part.T for part in parts]
    elif len(rows) == 1 and len(widths) > 1:
        source.note(f"the sequences of {name} differ only in their second axis, which is read as time.")
        parts = [part.T for part in parts]
    if len(parts) == 1 and lengths is not None:
        sizes = load(source, "lengths", lengths).ravel()
        if sizes.sum() == parts[0].shape[0] and (sizes > 0).all() and not (sizes % 1).any():
            source.note(f"{name} is split into {len(sizes)} sequences by the variable `lengths`.")
            ends = np.cumsum(sizes).astype(int)
            return [parts[0][end - int(size) : end] for size, end in zip(sizes, ends, strict=True)]
    return parts


def _select(source: Source, parts: dict[str, Any], names: Columns, columns: Columns) -> list[Sequence]:
    """Chooses the columns of (T, D) arrays. The first is an index if it is a counter in all of them."""
    width = next(iter(parts.values())).shape[1]
    names = names if names and len(names) == width else None
    counted = width > 1 and all(
        not scipy.sparse.issparse(part) and is_counter(part[:, 0]) and not is_counter(part[:, 1])
        for part in parts.values()
    )
    chosen = list(range(counted, width))
    if columns is not None:
        chosen = (
            match_columns(source, names, columns) if names else match_unnamed(source, width, chosen, columns)
        )
    elif counted:
        source.note(
            "left out its first column as an index or a time. "
            "To model such a column, list every column that you want with --columns."
        )
    return [
        Sequence(
            label,
            part if chosen == list(range(width)) else part[:, chosen],
            (columns or tuple(names[column] for column in chosen)) if names else None,
            pd.DataFrame({names[0] if names else "index": part[:, 0]})
            if counted and 0 not in chosen
            else None,
        )
        for label, part in parts.items()
    ]
