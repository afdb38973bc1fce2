"""A table as a sequence: which columns are data, which are covariates, and which are an index."""

import itertools
from collections.abc import Mapping

import numpy as np

from conjugax.io.sequences.sequence import Choice, Chosen, Columns
from conjugax.io.source import Source, listing
from conjugax.io.tables.table import Table, is_index_name, match_columns
from conjugax.runtime.storage import row_chunks

_STEPS_TO_SUSPECT = 20


def table_sequence(table: Table, label: str, choice: Choice) -> Chosen:
    source, width, columns = table.source, table.cells.shape[1], choice.columns
    index = table.index_columns()
    if index and (compact := table.without_spacers()) is not table:
        table, index = compact, compact.index_columns()
    labels = [table.label(column) for column in range(width)]
    roles = find_covariates(source, tuple(labels) if table.header else None, width, choice.covariates)
    free = set(range(width)).difference(*roles.values())
    words = [column for column in sorted(free) if column not in index and table.is_text(column)]
    chosen = sorted(free - {*index, *words})
    if columns is not None:
        chosen = (
            match_columns(source, labels, columns)
            if table.header
            else match_unnamed(source, width, chosen, columns)
        )
    else:
        if not chosen:
            raise source.error(
                f"none of its columns ({listing(labels)}) holds numbers other than an index or a time. "
                "Check the file, or choose columns with --columns."
            )
        if table.header:
            match_columns(source, labels, [labels[column] for column in chosen])  # refuses repeated names
        _note_choice(table, chosen, [column for column in index if column in free], words)
    check_one_role(source, labels, {"columns": chosen, **roles})
    values = table.numbers(chosen)
    if empty := [
        labels[column] for column, gone in zip(chosen, np.isnan(values).all(axis=0), strict=True) if gone
    ]:
        source.note(f"every cell of {listing(empty)} is empty.")
    if columns is None:
        note_rising(source, [labels[column] for column in chosen], [values])
    table.note_irregular_time()
    index = [column for column in index if column not in chosen]
    carried = table.cells[index].set_axis([table.names[column] or "index" for column in index], axis=1)
    names = (columns or tuple(labels[column] for column in chosen)) if table.header else None
    covariates = {role: _covariate(table, role, positions) for role, positions in roles.items()}
    return Chosen(
        label, values, names, carried if index else None, numbers=from_one(chosen), covariates=covariates
    )


def _covariate(table: Table, role: str, positions: list[int]) -> Chosen:
    words = role == "labels" and len(positions) == 1 and table.is_words(positions[0])
    return Chosen(
        role,
        table.words(positions[0])[:, None] if words else table.numbers(positions),
        tuple(map(table.label, positions)) if table.header else None,
    )


def find_covariates(
    source: Source, names: Columns, width: int, covariates: Mapping[str, tuple[str, ...]]
) -> dict[str, list[int]]:
    """The positions of each role's columns: by name, or by number where the file has no names."""
    if names:
        return {role: match_columns(source, names, wanted) for role, wanted in covariates.items()}
    for role, wanted in covariates.items():
        for name in wanted:
            if not (name.isdecimal() and 1 <= int(name) <= width):
                raise source.error(
                    f"it has no column or variable {name!r} for the {role}. Its columns have no names, so give "
                    f"--{role} their numbers, from 1 to {width}."
                )
    return {role: [int(name) - 1 for name in wanted] for role, wanted in covariates.items()}


def check_one_role(source: Source, labels: list[str], roles: Mapping[str, list[int]]) -> None:
    taken: dict[int, str] = {}
    for role, positions in roles.items():
        for position in positions:
            if taken.setdefault(position, role) != role:
                raise source.error(
                    f"{labels[position]} is among both --{taken[position]} and --{role}. Give it one role."
                )


def note_rising(source: Source, labels: list[str], sequences: list[np.ndarray]) -> None:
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
            "like any other column. To leave it out, choose the other columns with --columns."
        )


def from_one(positions: list[int]) -> tuple[int, ...]:
    return tuple(position + 1 for position in positions)


def _note_choice(table: Table, chosen: list[int], index: list[int], words: list[int]) -> None:
    if index:
        how = "name" if table.header else "number"
        table.source.note(
            f"left out {listing(map(table.label, index))} as an index or a time. "
            f"To model such a column, {how} every column that you want with --columns."
        )
    elif suspects := [table.label(column) for column in chosen if is_index_name(table.names[column])]:
        table.source.note(
            f"{listing(suspects)} is modelled like any other column, because its values are not in order. "
            "To leave it out, name the other columns with --columns."
        )
    if words:
        table.source.note(f"left out {listing(map(table.label, words))} as text.")


def match_unnamed(source: Source, width: int, default: list[int], columns: tuple[str, ...]) -> list[int]:
    """Where the file has no names, `columns` are numbers from 1, or else stand in the file's order."""
    numbers = [int(name) - 1 for name in columns if name.strip().isdecimal()]
    if len(set(numbers)) == len(columns) and all(0 <= number < width for number in numbers):
        return numbers
    if len(columns) not in (len(default), width):
        raise source.error(
            f"its {width} columns have no names, and cannot be the {len(columns)} wanted "
            f"({listing(columns)}). Name the columns in the file, or choose them by number with --columns."
        )
    source.note(f"its columns have no names, and are taken in order as {listing(columns)}.")
    return default if len(columns) == len(default) else list(range(width))
