"""Small tables that people type, in text files and workbooks, as rows of text."""

import contextlib
import csv
import io
import unicodedata
from collections.abc import Iterator
from typing import Any

import pandas as pd

from conjugax.io._source import Source
from conjugax.io._text import read_text, scan_table

Grid = dict[str, list[str]]  # the cells of each row, by its place, such as "line 3"


def read_grids(source: Source) -> list[Grid]:
    """One grid for a text file, or one for each visible sheet of a workbook."""
    suffix = source.path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise source.error("this kind of workbook cannot be read. Save it as .xlsx or as CSV UTF-8.")
    with source.reading():
        if suffix in (".xlsx", ".xlsm") and source.path.stat().st_size:
            return list(_worksheets(source))
        text = read_text(source)
        separator = scan_table(Source(source.path), text).separator
        lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return [{f"line {lines.line_num}": list(map(text_of, cells)) for cells in lines}]


def frame_grid(frame: pd.DataFrame) -> Grid:
    frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    rows = {f"row {number}": row for number, row in enumerate(frame.itertuples(index=False), 1)}
    return {place: list(map(text_of, cells)) for place, cells in {"header": frame.columns, **rows}.items()}


def text_of(cell: Any) -> str:
    """A cell as it would be shown: 7 for 7.0, no stray spaces, and "" if it is missing."""
    if pd.isna(cell):
        return ""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    shown = "".join(
        each for each in " ".join(str(cell).split()) if unicodedata.category(each) not in ("Cc", "Cf")
    )
    return unicodedata.normalize("NFC", shown)


def _worksheets(source: Source) -> Iterator[Grid]:
    import openpyxl

    # Only a whole workbook knows its merged cells, but it would pad its rows out to the farthest formatted cell.
    whole = openpyxl.load_workbook(source.path)
    with contextlib.closing(openpyxl.load_workbook(source.path, read_only=True, data_only=True)) as stored:
        for sheet in whole.worksheets:
            if sheet.sheet_state != "visible":
                continue
            stored[sheet.title].reset_dimensions()
            rows = {number: list(row) for number, row in enumerate(stored[sheet.title].values, 1) if row}
            for span in sheet.merged_cells.ranges:  # A group's name is often merged down its rows.
                for number in rows.keys() & range(span.min_row + 1, span.max_row + 1):
                    row, column = rows[number], span.min_col - 1
                    row += [None] * (span.min_col - len(row))
                    row[column] = next(iter(rows.get(span.min_row, [])[column:]), None)
            yield {f"row {number} of {sheet.title}": list(map(text_of, row)) for number, row in rows.items()}
