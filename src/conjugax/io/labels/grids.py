"""Small tables that people type, in text files and workbooks, as rows of text."""

import csv
import io
import unicodedata
from typing import Any

import pandas as pd

from conjugax.io.source import Source
from conjugax.io.tables.text import read_text, scan_table
from conjugax.io.tables.workbook import read_workbook

Grid = dict[str, list[str]]  # the cells of each row, by its place, such as "line 3"


def read_grids(source: Source) -> list[Grid]:
    """One grid for a text file, or one for each visible sheet of a workbook."""
    with source.reading():
        if source.container() == "text" and source.is_workbook:
            return [
                {f"row {number} of {title}": list(map(text_of, row)) for number, row in enumerate(rows, 1)}
                for title, rows in read_workbook(source).items()
            ]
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
