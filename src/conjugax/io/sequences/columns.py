"""Which columns of a table or an array are data, which are covariates, and which are an index."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from conjugax.io.sequences.sequence import Choice, Chosen, Columns
from conjugax.io.source import Source, listing
from conjugax.io.tables.table import Table, is_counter, is_index_name, match_columns, plain_number
from conjugax.runtime.messages import called
from conjugax.runtime.storage import column_view, row_chunks

_STEPS_TO_SUSPECT = 20


def table_sequences(table: Table, name: str, choice: Choice) -> list[Chosen]:
    """The table as one sequence or, if a column names the subjects, as one for each of them."""
    if "subjects" not in choice.covariates:
        return [table_sequence(table, name, choice)]
    table = table.without_spacers()
    labels = [table.label(column) for column in range(len(table.names))]
    ((column,),) = _roles(
        table.source, labels, bool(table.header), {"subjects": choice.covariates["subjects"]}
    ).values()
    subjects = pd.Series(table.words(column))
    if subjects.isna().any():
        place = table.place(int(subjects.isna().argmax()))
        raise table.source.error(f"{place} has no subject in the column {labels[column]!r}. Fill it in.")
    parts = table.grouped(subjects.map(plain_number))
    sequences: list[Chosen] = []
    for subject, rows in parts.items():
        own = name if len(parts) == 1 else "_".join(filter(None, [name, subject]))
        sequences.append(table_sequence(rows, own, choice))
        choice = dataclasses.replace(
            choice, columns=sequences[0].columns or tuple(map(str, sequences[0].numbers))
        )
    return sequences


def table_sequence(table: Table, name: str, choice: Choice) -> Chosen:
    if table.index_columns():
        table = table.without_spacers()
    source = table.source
    index = table.index_columns()
    labels = [table.label(column) for column in range(len(table.names))]
    words = [column for column in range(len(labels)) if column not in index and table.is_text(column)]
    chosen, roles = _choose(source, labels, bool(table.header), index, words, choice)
    values = table.numbers(chosen)
    names = [labels[column] for column in chosen]
    if empty := list(itertools.compress(names, np.isnan(values).all(axis=0))):
        source.note(f"every cell of {listing(empty)} is empty.")
    if choice.columns is None:
        _note_rising(source, names, [values])
    table.note_irregular_time()
    index = [column for column in index if column not in chosen]
    carried = table.cells[index].set_axis([table.names[column] or "index" for column in index], axis=1)
    return Chosen(
        name,
        values,
        (choice.columns or tuple(names)) if table.header else None,
        carried if index else None,
        numbers=from_one(chosen),
        covariates={role: _covariate(table, role, positions) for role, positions in roles.items()},
    )


def matrix_sequences(source: Source, parts: dict[str, Any], names: Columns, choice: Choice) -> list[Chosen]:
    """From (T, D) arrays, by their names. The first column is an index if it is a counter in all of them."""
    width = next(iter(parts.values())).shape[1]
    names = names if names and len(names) == width else None
    labels = list(names or (f"column {number + 1}" for number in range(width)))
    is_dense = not any(map(scipy.sparse.issparse, parts.values()))
    has_others = width > 1 + sum(map(len, choice.covariates.values()))
    counted = (
        has_others and is_dense and all(_counts(each, 0) and not _counts(each, 1) for each in parts.values())
    )
    chosen, roles = _choose(source, labels, bool(names), [0] if counted else [], [], choice)
    values = [part if chosen == list(range(width)) else column_view(part, chosen) for part in parts.values()]
    if choice.columns is None and is_dense:
        _note_rising(source, [labels[column] for column in chosen], values)

    def named(positions: list[int]) -> Columns:
        return tuple(names[position] for position in positions) if names else None

    sequences = []
    for (name, part), own in zip(parts.items(), values, strict=True):
        index = None
        if counted and 0 not in chosen:
            index = pd.DataFrame({names[0] if names else "index": _column(part, 0)})
        columns = names and (choice.columns or named(chosen))
        covariates = {role: Chosen(role, column_view(part, at), named(at)) for role, at in roles.items()}
        sequences.append(Chosen(name, own, columns, index, numbers=from_one(chosen), covariates=covariates))
    return sequences


def _choose(
    source: Source, labels: list[str], named: bool, index: list[int], words: list[int], choice: Choice
) -> tuple[list[int], dict[str, list[int]]]:
    """The positions of the data's columns, and those of each covariate's.

    Args:
        labels: What to call each column. They are the file's own names if `named`.
        index: The columns that count the rows or tell the time. Like those of `words`, they are data only on request.
    """
    roles = _roles(source, labels, named, choice.covariates)
    free = set(range(len(labels))).difference(*roles.values())
    chosen = sorted(free - {*index, *words})
    if choice.columns is not None and named:
        chosen = match_columns(source, labels, choice.columns)
    elif choice.columns is not None:
        chosen = _match_unnamed(source, len(labels), chosen, choice.columns)
    elif not chosen:
        raise source.error(
            f"none of its columns ({listing(labels)}) holds numbers other than an index, a time or a covariate. "
            f"Check the file, or choose columns with {called('columns')}."
        )
    else:
        if named:
            match_columns(source, labels, [labels[at] for at in chosen])  # It refuses repeated names.
        if left_out := [labels[at] for at in index if at in free]:
            source.note(
                f"left out {listing(left_out)} as an index or a time. To model such a column, "
                f"{'name' if named else 'number'} every column that you want with {called('columns')}."
            )
        elif suspects := [labels[at] for at in chosen if is_index_name(labels[at])]:
            source.note(
                f"{listing(suspects)} is modelled like any other column. If it is an index or a time that is "
                f"out of order, name the other columns with {called('columns')}."
            )
        if left_out := [labels[at] for at in words if at in free]:
            source.note(f"left out {listing(left_out)} as text.")
    taken: dict[int, str] = {}
    for role, positions in {"columns": chosen, **roles}.items():
        for at in positions:
            if taken.setdefault(at, role) != role:
                raise source.error(
                    f"{labels[at]} is among both --{taken[at]} and --{role}. Give it one role."
                )
    return chosen, roles


def _roles(
    source: Source, labels: list[str], named: bool, covariates: Mapping[str, tuple[str, ...]]
) -> dict[str, list[int]]:
    return {
        role: match_columns(source, labels, wanted)
        if named
        else _by_number(source, len(labels), role, wanted)
        for role, wanted in covariates.items()
    }


def _by_number(source: Source, width: int, role: str, wanted: tuple[str, ...]) -> list[int]:
    for name in wanted:
        if not (name.isdecimal() and 1 <= int(name) <= width):
            raise source.error(
                f"it has no column or variable {name!r} for the {role}. Its columns have no names, so give "
                f"--{role} their numbers, from 1 to {width}."
            )
    return [int(name) - 1 for name in wanted]


def _covariate(table: Table, role: str, positions: list[int]) -> Chosen:
    words = role == "subjects" or (role == "labels" and len(positions) == 1 and table.is_words(positions[0]))
    return Chosen(
        role,
        table.words(positions[0])[:, None] if words else table.numbers(positions),
        tuple(map(table.label, positions)) if table.header else None,
    )


def _note_rising(source: Source, labels: list[str], sequences: list[np.ndarray]) -> None:
    """Points out the columns that may be a clock with uneven ticks, though they may also be running totals."""
    if len(labels) < 2 or sum(len(values) - 1 for values in sequences) < _STEPS_TO_SUSPECT:
        return
    rising = np.ones(len(labels), bool)
    for block in (block for values in sequences for block in row_chunks(values, overlap=1)):
        if not (rising := rising & (block[1:] > block[:-1]).all(0)).any():
            break
    if rising.any():
        source.note(
            f"{listing(itertools.compress(labels, rising))} rises in every row, as a time does, but is modelled "
            f"like any other column. To leave it out, choose the other columns with {called('columns')}."
        )


def from_one(positions: list[int]) -> tuple[int, ...]:
    return tuple(position + 1 for position in positions)


def _match_unnamed(source: Source, width: int, default: list[int], columns: tuple[str, ...]) -> list[int]:
    """Where the file has no names, `columns` are numbers from 1, or else stand in the file's order."""
    numbers = [int(name) - 1 for name in columns if name.strip().isdecimal()]
    if len(set(numbers)) == len(columns) and all(0 <= number < width for number in numbers):
        return numbers
    if len(columns) not in (len(default), width):
        raise source.error(
            f"its {width} columns have no names, and cannot be the {len(columns)} wanted "
            f"({listing(columns)}). Name the columns in the file, or choose them by number with {called('columns')}."
        )
    source.note(f"its columns have no names, and are taken in order as {listing(columns)}.")
    return default if len(columns) == len(default) else list(range(width))


def _column(part: Any, number: int) -> np.ndarray:
    return np.concatenate([block[:, number].copy() for block in row_chunks(part)])


def _counts(part: Any, number: int) -> bool:
    """Whether the column is a counter. Its first rows nearly always show that it is none."""
    return bool((np.diff(part[:64][:, number]) > 0).all()) and is_counter(_column(part, number))
