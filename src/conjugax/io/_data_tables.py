"""A table as a sequence: which columns are data, and which are an index."""

import numpy as np

from conjugax.io._sequence import Columns, Sequence
from conjugax.io._source import Source, listing
from conjugax.io._table import Table, is_index_name, match_columns


def table_sequence(table: Table, label: str, columns: Columns) -> Sequence:
    source, width = table.source, table.cells.shape[1]
    index = table.index_columns()
    if index and (compact := table.without_spacers()) is not table:
        table, index = compact, compact.index_columns()
    labels = [table.label(column) for column in range(width)]
    words = [column for column in range(width) if column not in index and table.is_text(column)]
    chosen = sorted(set(range(width)) - {*index, *words})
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
        _note_choice(table, chosen, index, words)
    values = table.numbers(chosen)
    if empty := [
        labels[column] for column, gone in zip(chosen, np.isnan(values).all(axis=0), strict=True) if gone
    ]:
        source.note(f"every cell of {listing(empty)} is empty.")
    table.note_irregular_time()
    index = [column for column in index if column not in chosen]
    carried = table.cells[index].set_axis([table.names[column] or "index" for column in index], axis=1)
    names = (columns or tuple(labels[column] for column in chosen)) if table.header else None
    return Sequence(label, values, names, carried if index else None)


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
