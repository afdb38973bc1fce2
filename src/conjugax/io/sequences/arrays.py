"""The arrays of NumPy, MATLAB and HDF5 files as sequences."""

import dataclasses
import fnmatch
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from conjugax.io.sequences.columns import matrix_sequences, table_sequence
from conjugax.io.sequences.sequence import Choice, Chosen
from conjugax.io.source import Source, listing
from conjugax.io.tables.table import Table
from conjugax.io.variables import Variables, describe, find_names, leaf_name, load, numeric
from conjugax.runtime.messages import called
from conjugax.runtime.settings import MAX_COLUMNS
from conjugax.runtime.storage import LazyArray, SpillStore, row_view

_COLUMN_NAMES = ("columns", "columnnames", "channelnames", "featurenames")


def choose_variables(source: Source, names: list[str], choice: Choice, described: str) -> list[str]:
    flag = called("variable")
    if not names:
        raise source.error(
            "it holds no array of real numbers. Save the data as one, shaped (frames, columns)."
        )
    if choice.variable is not None:
        if not (chosen := _matching(names, choice.variable)):
            raise source.error(
                f"{choice.variable!r} is not one of its variables: {described}. Choose one with {flag}."
            )
        return chosen
    if len(names) == 1:
        return names
    if choice.usual_variable is None or not (chosen := _matching(names, choice.usual_variable)):
        raise source.error(f"it has several variables: {described}. Choose one with {flag}.")
    source.note(f"read {choice.usual_variable}, as the fit did. To read another variable, use {flag}.")
    return chosen


def _matching(names: list[str], variable: str) -> list[str]:
    if variable in names:
        return [variable]
    asked = variable.strip("/ ").casefold().replace("/", ".")
    paths = {name: name.casefold().replace("/", ".") for name in names}
    close = [name for name, path in paths.items() if f".{path}".endswith(f".{asked}")]
    if len(close) == 1:
        return close
    # The data sets of an HDF5 group are sequences; the fields of a MATLAB struct are different things.
    group = variable.strip("/ ") + "/"
    return [
        name
        for name in names
        if name.startswith(group) or ("*" in asked and fnmatch.fnmatchcase(paths[name], asked))
    ]


def array_sequences(source: Source, variables: Variables, choice: Choice, store: SpillStore) -> list[Chosen]:
    arrays = numeric(variables)
    lengths = next((parts[0] for name, parts in arrays.items() if leaf_name(name) == "lengths"), None)
    # A covariate is a variable of its own if the file has one of that name, and otherwise a column.
    beside = {
        role: [_matching(list(arrays), name) for name in names] for role, names in choice.covariates.items()
    }
    beside = {role: groups for role, groups in beside.items() if all(groups)}
    taken = {name for groups in beside.values() for group in groups for name in group}
    candidates = {name: parts for name, parts in arrays.items() if name not in taken}
    if len(candidates) == 2 and lengths is not None and choice.variable is None:
        candidates = {name: parts for name, parts in candidates.items() if parts[0] is not lengths}
    chosen = choose_variables(source, list(candidates), choice, describe(candidates))
    in_columns = {role: names for role, names in choice.covariates.items() if role not in beside}

    def pieces(name: str, store: SpillStore | None = store) -> list[Any]:
        parts = [load(source, name, part, store) for part in arrays[name]]
        return _split(source, name, parts, lengths, choice.shape)

    sequences = _data(source, variables, chosen, pieces, dataclasses.replace(choice, covariates=in_columns))
    frames = [sequence.values.shape[0] for sequence in sequences]
    for role, groups in beside.items():
        columns = [
            _beside(source, listing(group), [piece for name in group for piece in pieces(name, None)], frames)
            for group in groups
        ]
        sequences = [
            dataclasses.replace(each, covariates={**each.covariates, role: Chosen(role, np.hstack(own))})
            for each, *own in zip(sequences, *columns, strict=True)
        ]
    return sequences


def _data(
    source: Source, variables: Variables, chosen: list[str], split: Callable[[str], list[Any]], choice: Choice
) -> list[Chosen]:
    if len(chosen) == 1 and (records := variables[chosen[0]][0]).dtype.names and len(records.shape) == 1:
        fields = {name: records[name] for name in records.dtype.names}
        cells = {name: each.astype(str) if each.dtype.kind == "S" else each for name, each in fields.items()}
        return [table_sequence(Table.of(source, pd.DataFrame(cells)), "", choice)]

    parts: dict[str, Any] = {}
    for name in chosen:
        pieces = split(name)
        for number, piece in enumerate(pieces, 1):
            label = name if len(chosen) > 1 else ""
            if len(pieces) > 1:
                label = f"{label}_{number}" if label else str(number)
            if 0 in piece.shape:
                source.caution(f"left out the empty sequence {label}.")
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
    if (width := math.prod(shapes[0])) > MAX_COLUMNS:
        raise source.error(
            f"a frame has {width:,} columns, and the limit is {MAX_COLUMNS:,}. If time runs along them, "
            "transpose the array."
        )
    if len(shapes[0]) > 1:
        if choice.columns is not None or choice.covariates:
            raise source.error(
                f"its frames have the shape {shapes[0]}, not columns. Save it as (frames, columns)."
            )
        return [Chosen(label, part) for label, part in parts.items()]
    return matrix_sequences(source, parts, find_names(variables, _COLUMN_NAMES), choice)


def _split(
    source: Source, name: str, parts: list[Any], lengths: Any, picture: tuple[int, ...] | None
) -> list[Any]:
    """A variable's sequences, each with time as its first axis."""
    matlab = source.container() in ("mat", "mat73")
    parts = [part.reshape(-1, 1) if part.ndim < 2 else part for part in parts]
    if len(parts) == 1 and parts[0].ndim > 2 and parts[0].shape[1:] != picture:
        if matlab:
            source.note(f"{name} is read as {len(parts[0])} sequences, each shaped {parts[0].shape[1:]}.")
        return parts[0].unstack() if isinstance(parts[0], LazyArray) else list(parts[0])
    shapes = [part.shape for part in parts if part.ndim == 2 and 0 not in part.shape]
    rows = {shape[0] for shape in shapes}
    widths = {shape[1] for shape in shapes}
    if matlab and rows == {1}:  # MATLAB has no 1-D arrays
        parts = [part.T for part in parts]
    elif len(rows) == 1 and len(widths) > 1:
        source.note(f"the sequences of {name} differ only in their second axis, which is read as time.")
        parts = [(np.asarray(part) if isinstance(part, LazyArray) else part).T for part in parts]
    if len(parts) == 1 and lengths is not None:
        sizes = load(source, "lengths", lengths).ravel()
        if sizes.sum() == parts[0].shape[0] and (sizes > 0).all() and not (sizes % 1).any():
            source.note(f"{name} is split into {len(sizes)} sequences by the variable `lengths`.")
            ends = np.cumsum(sizes).astype(int)
            return [
                row_view(parts[0], int(end - size), int(end)) for size, end in zip(sizes, ends, strict=True)
            ]
    return parts


def _beside(source: Source, name: str, pieces: list[Any], frames: list[int]) -> list[np.ndarray]:
    """A covariate's sequences, which must match those of the data frame for frame."""
    pieces = [piece.toarray() if scipy.sparse.issparse(piece) else piece for piece in pieces]
    if len(pieces) == 1 and len(frames) > 1 and pieces[0].shape == (len(frames), frames[0]):
        pieces = list(pieces[0][..., None])  # (N, T), beside data of (N, T, D)
    pieces = [piece for piece in pieces if piece.size]
    if [len(piece) for piece in pieces] != frames or len({piece.shape[1:] for piece in pieces}) > 1:
        raise source.error(
            f"{name} is shaped {listing(piece.shape for piece in pieces)}, but the data have {listing(frames)} "
            "frames. Save it with one row for each frame."
        )
    return [piece.reshape(len(piece), -1) for piece in pieces]
