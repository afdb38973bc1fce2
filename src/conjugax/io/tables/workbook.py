"""The cells of an Excel workbook."""

import contextlib
import csv
import io
from typing import Any

from conjugax.io.source import Source

Sheet = list[list[Any]]


def read_workbook(source: Source) -> dict[str, Sheet]:
    """The rows of each visible sheet that is not empty, by its title. A formula gives its last computed value."""
    import openpyxl

    sheets = {}
    # Only a whole workbook knows its merged cells, but it would pad its rows out to the farthest formatted cell.
    whole = openpyxl.load_workbook(source.path)
    with contextlib.closing(openpyxl.load_workbook(source.path, read_only=True, data_only=True)) as stored:
        for sheet in whole.worksheets:
            stored[sheet.title].reset_dimensions()
            rows = _trimmed([list(row) for row in stored[sheet.title].values])
            for span in sheet.merged_cells.ranges:
                _unmerge(rows, range(span.min_row - 1, span.max_row), range(span.min_col - 1, span.max_col))
            if rows and sheet.sheet_state == "visible":
                margin = min(_filled(row)[0] for row in rows if _filled(row))
                sheets[sheet.title] = [row[margin:] for row in rows]
    return sheets


def as_csv(rows: Sheet) -> str:
    """The sheet as Excel would save it, with a line for each row."""
    text = io.StringIO()
    top = next(number for number, row in enumerate(rows) if _filled(row))
    csv.writer(text, lineterminator="\n").writerows(rows[top:])
    return "\n" * top + text.getvalue()


def _filled(row: list[Any]) -> list[int]:
    return [column for column, cell in enumerate(row) if cell not in (None, "")]


def _trimmed(rows: Sheet) -> Sheet:
    """Rows of one width, less the cells to the right and below that are only formatted."""
    ends = {number: filled[-1] + 1 for number, row in enumerate(rows, 1) if (filled := _filled(row))}
    if not ends:
        return []
    width = max(ends.values())
    height = len(rows) if width == 1 else max(ends)  # In a single column, an empty cell is a frame.
    return [(row + [None] * width)[:width] for row in rows[:height]]


def _unmerge(rows: Sheet, down: range, across: range) -> None:
    """Repeats a merged cell, such as a group's name down its rows or a keypoint's over its x and y."""
    if down.start >= len(rows) or across.start >= len(rows[0]):
        return
    first = rows[down.start]
    # Any other heading that is merged across is a title, and names no column.
    names_points = len(_filled(first)) > 1 and any(
        {"x", "X"} & set(row) for row in rows[down.stop : down.stop + 3]
    )
    columns = range(across.start, min(across.stop, len(first))) if names_points else across[:1]
    for row in rows[down.start : down.stop]:
        for column in columns:
            row[column] = first[across.start]
