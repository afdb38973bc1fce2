"""The text of a file, or of each sheet of an Excel workbook."""

import contextlib
import csv
import gzip
import io
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import charset_normalizer

from conjugax.errors import FileError
from conjugax.io.source import OtherContentError, Source, listing

Sheet = list[list[Any]]
Content = TypeVar("Content")


def read_text(source: Source) -> str:
    """The text of a file, or the one sheet of a workbook as CSV."""
    return sole_sheet(source, read_sheets(source))


def sole_sheet(source: Source, sheets: Mapping[str, str]) -> str:
    if len(sheets) > 1:
        raise source.other_content(
            f"it has several sheets ({listing(sheets)}). Save the one that you mean alone."
        )
    return next(iter(sheets.values()))


def read_sheets(source: Source) -> dict[str, str]:
    """Each sheet of a workbook as CSV, by its title; or the text of any other file, with no title."""
    if source.is_workbook:
        sheets = {title: _as_csv(rows) for title, rows in read_workbook(source).items()}
    else:
        opener = gzip.open if source.path.suffix.lower() == ".gz" else open
        with opener(source.path, "rb") as stream:
            text = decode(stream.read())
        if text is None:
            raise source.error(
                "it is not text, nor an HDF5, NumPy or MATLAB file. If it is a table, save it as CSV UTF-8."
            )
        sheets = {"": text}
    if not any(map(str.strip, sheets.values())):
        raise source.error("the file is empty. Export it again, or remove it.")
    return sheets


def map_sheets(
    source: Source, sheets: Mapping[str, str], read: Callable[[str, str], Content]
) -> dict[str, Content]:
    """What `read(title, text)` gives for each sheet. As in a folder, those of other things are passed over."""
    contents = {}
    refusals = {}
    for title, text in sheets.items():
        try:
            contents[title] = read(title, text)
        except OtherContentError as refusal:
            refusals[title] = refusal
        except FileError as fault:
            if len(sheets) == 1:
                raise
            raise source.error(f"in its sheet {title!r}, {source.cause(fault)}") from fault
    if not contents:
        raise next(iter(refusals.values()))
    for title, reason in refusals.items():
        source.caution(f"its sheet {title!r} is passed over, as {source.cause(reason)}")
    return contents


def decode(content: bytes) -> str | None:
    """The bytes as text whose lines end in a newline; None if they are not text."""
    # A table is not prose. Judged as prose, it is refused for its symbols, or its `µ` in UTF-8 becomes `Âµ`.
    text = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, threshold=math.inf
    ).best()
    if text is None or "\0" in str(text):
        return None
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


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


def _as_csv(rows: Sheet) -> str:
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
