"""Delimited text as people save it. Every table in a text file or a workbook is read here."""

import csv
import dataclasses
import gzip
import io
import itertools
import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd

from conjugax.io.source import Source, listing
from conjugax.io.tables.header import DECIMAL, filled_width, find_header, is_number, is_word
from conjugax.io.tables.table import MISSING, Table
from conjugax.io.tables.workbook import as_csv, read_workbook

_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[-+−]?[1-9]\d{0,2}")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_HEAD = 100  # rows searched for the header
_SAMPLE = 40  # rows, spread over the file, that decide the separator and the decimal mark


class _Row(NamedTuple):
    line: int
    text: str

    def split(self, separator: str) -> list[str]:
        cells = next(csv.reader([self.text], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]


@dataclasses.dataclass(frozen=True, eq=False)
class TextTable:
    """A text table whose header is known. Its body is parsed, and can fail, only when asked for."""

    source: Source
    header: list[list[str]]
    rows: list[_Row]
    separator: str

    def parse(self, verbatim: Collection[int] = ()) -> Table:
        """Parses the body. The `verbatim` columns stay text, in which only an empty cell is missing."""
        rows = self._without_empty_end()
        if not rows:
            raise self.source.error("it has a header but no rows of data. Export it again, or remove it.")
        header, width = self._check_widths(rows)
        decimal = self._decimal_mark(rows)
        if decimal == "." and self.separator in ";\t":
            self._check_points(rows)
        cells = pd.read_csv(
            io.BytesIO("\n".join(row.text for row in rows).encode()),
            sep=self.separator,
            decimal=decimal,
            header=None,
            names=range(width),
            usecols=range(width),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values={column: {""} if column in verbatim else MISSING for column in range(width)},
            dtype=dict.fromkeys(verbatim, object),
            low_memory=False,
        )
        for column, cell in enumerate(rows[-1].split(self.separator)[:width]):
            if cell.casefold().rstrip(":") in _TOTALS and cells[column].eq(cell).sum() == 1:
                raise self.source.error(f"line {rows[-1].line} is a {cell!r} row, not data. Delete it.")
        return Table(self.source, header, cells, np.array([row.line for row in rows]), decimal)

    def _without_empty_end(self) -> list[_Row]:
        end = len(self.rows)
        while end and not any(self.rows[end - 1].split(self.separator)):
            end -= 1
        if end and end < len(self.rows):
            self.source.note("the rows of empty cells at its end are not counted as frames.")
        return self.rows[:end]

    def _check_widths(self, rows: list[_Row]) -> tuple[list[list[str]], int]:
        """Returns the header and the number of columns. pandas would pad a row that was cut short."""
        separator, header = self.separator, self.header
        counts = [
            len(row.split(separator))
            if '"' in row.text or separator == " "
            else row.text.count(separator) + 1
            for row in rows
        ]
        if header:
            width = max(filled_width(names) for names in header)
            if rows[0].text.startswith('"') and filled_width(rows[0].split(separator)) == width + 1:
                header, width = [["", *names] for names in header], width + 1  # R's row names
        else:
            width = Counter(counts).most_common(1)[0][0]
            ends = (row.text.rstrip() for row in rows)
            if all(end.endswith(separator) for end in ends) and not all(
                row.text.replace(" ", "").endswith(2 * separator) for row in rows
            ):
                self.source.note("every row ends with a separator, which is not taken as one more column.")
                width -= 1
        for row, count in zip(rows, counts, strict=True):
            if count < width or (count > width and any(row.split(separator)[width:])):
                raise self.source.error(
                    f"line {row.line} ({row.text[:40]!r}) has {count} cells where the table has {width} "
                    "columns. Complete or delete that line, or name every column in the header."
                )
        return [(names + [""] * width)[:width] for names in header], width

    def _decimal_mark(self, rows: list[_Row]) -> str:
        if self.separator == ",":
            with_commas = [row for row in rows if '"' in row.text]
        else:
            with_commas = [row for row in rows if "," in row.text]
        cells = [cell for row in _spread(with_commas) for cell in row.split(self.separator)]
        decimals = [match for cell in cells if (match := DECIMAL.fullmatch(cell))]
        commas = [match[0] for match in decimals if match[1] == ","]
        if not commas or 2 * len(commas) < len(decimals):
            return "."
        if self.separator != ";" and all(map(_THOUSANDS.fullmatch, commas)):
            raise self.source.error(
                f"the comma in {commas[0]!r} could mark decimals or thousands. "
                "Save the numbers with a decimal point and no thousands separator."
            )
        return ","

    def _check_points(self, rows: list[_Row]) -> None:
        """Where commas mark decimals, a column of counts may be saved as 980, 1.250, 12.000."""
        columns = itertools.zip_longest(*(row.split(self.separator) for row in _spread(rows)), fillvalue="")
        numbers = [list(filter(is_number, column)) for column in columns]
        pointed = [[cell for cell in column if DECIMAL.fullmatch(cell)] for column in numbers]
        if not any(pointed) or not all(_THOUSANDS.fullmatch(cell) for column in pointed for cell in column):
            return
        for column, doubtful in zip(numbers, pointed, strict=True):
            if doubtful and any(_HUNDREDS.fullmatch(cell) for cell in column):
                raise self.source.error(
                    f"the point in {doubtful[0]!r} could mark decimals or thousands. Save the numbers with no "
                    "thousands separator or, if these are decimals, with commas between the cells."
                )
        if self.separator == ";":
            self.source.note(
                "the points in its numbers are read as decimal points, not as marks of thousands."
            )


def read_text(source: Source) -> str:
    """The text of a file, or the one sheet of a workbook as CSV."""
    sheets = read_sheets(source)
    if len(sheets) > 1:
        raise source.other_content(
            f"it has several sheets ({listing(sheets)}). Save the one that you mean alone."
        )
    return next(iter(sheets.values()))


def read_sheets(source: Source) -> dict[str, str]:
    """Each sheet of a workbook as CSV, by its title; or the text of any other file, with no title."""
    if source.is_workbook:
        sheets = {title: as_csv(rows) for title, rows in read_workbook(source).items()}
    else:
        sheets = {"": _decoded(source)}
    if not any(map(str.strip, sheets.values())):
        raise source.error("the file is empty. Export it again, or remove it.")
    return sheets


def _decoded(source: Source) -> str:
    opener = gzip.open if source.path.suffix.lower() == ".gz" else open
    with opener(source.path, "rb") as stream:
        text = decode(stream.read())
    if text is None:
        raise source.error(
            "it is not text, nor an HDF5, NumPy or MATLAB file. If it is a table, save it as CSV UTF-8."
        )
    return text


def decode(content: bytes) -> str | None:
    """The bytes as text whose lines end in a newline; None if they are not text."""
    # A table is not prose. Judged as prose, it is refused for its symbols, or its `µ` in UTF-8 becomes `Âµ`.
    text = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=1, threshold=math.inf
    ).best()
    if text is None or "\0" in str(text):
        return None
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def scan_table(source: Source, text: str) -> TextTable:
    """Finds the separator and the header."""
    rows = list(map(_Row._make, enumerate(text.rstrip(" \n").split("\n"), 1)))
    separator = _find_separator(rows)
    if '"' in text:
        rows = _join_quoted(source, rows, separator or ",")
    if separator is None:
        # In a single column, a blank line between values is how a spreadsheet saves an empty cell.
        return _single_column(source, rows)
    if separator == " ":
        rows = [_Row(row.line, row.text.replace("\t", " ").strip()) for row in rows]
    rows = [row for row in rows if row.text.strip() or separator in row.text]
    head = [row.split(separator) for row in rows[:_HEAD]]
    spaced = [f"{separator} " in row.text for row in rows[:_HEAD]]
    first, end = find_header(source, head, [row.split(separator) for row in _spread(rows)], spaced)
    _note_title(source, rows[:first])
    header = [list(map(_heading, names)) for names in head[first:end]]
    if len(header) > 1 and not any(header[-1][1:]):
        header.pop()  # the index's name
    return TextTable(source, header, rows[end:], separator)


def _single_column(source: Source, rows: list[_Row]) -> TextTable:
    rows = [_Row(row.line, row.text if row.text.strip() else '""') for row in rows]
    cells = [row.split("\t")[0] for row in rows[:_HEAD]]
    start = next(i for i, cell in enumerate([*cells, "end"]) if cell and not cell.startswith("#"))
    if cells[start + 1 : start + 2] == [""] and all(map(is_word, cells[start : start + 3 : 2])):
        start = min(start + 2, len(cells) - 1)  # a title, a blank line, and then the header
    _note_title(source, rows[:start])
    header = [[_heading(cell)] for cell in cells[start : start + 1] if is_word(cell)]
    if cells[start : start + 1] == ["0"] and all("." in cell for cell in cells[start + 1 :] if cell):
        source.note("its first line, 0, is read as data. If it is a header, give the column a name.")
    return TextTable(source, header, rows[start + len(header) :], "\t")


def _find_separator(rows: list[_Row]) -> str | None:
    """The first separator that splits most rows; None for a single column. Commas may be decimal marks."""
    rows = [row for row in rows if row.text.strip() and not row.text.startswith("# ")]
    sample = _spread(rows)
    for separator in "\t;":
        if 2 * sum(len(row.split(separator)) > 1 for row in sample) > len(sample):
            return "," if _is_within_cells(separator, rows, sample) else separator
    words = [row.text.split() for row in sample]
    numeric = [len(cells) > 1 and not any(is_word(c) or c.endswith(",") for c in cells) for cells in words]
    if numeric and 2 * sum(numeric) >= len(sample):
        return " "
    return "," if 2 * sum(len(row.split(",")) > 1 for row in sample) >= max(len(sample), 1) else None


def _is_within_cells(mark: str, rows: list[_Row], sample: list[_Row]) -> bool:
    """Whether the rows that hold the mark, as in `30.000;30.000`, stand under a header of as many commas."""
    first = next(number for number, row in enumerate(rows) if mark in row.text)
    if first == 0 or ", " in rows[first - 1].text:  # A comma before a space is a title's.
        return False
    header = rows[first - 1].split(",")
    widths = [len(row.split(",")) for row in [rows[first], *sample]]
    return len(header) > 1 and all(header[1:]) and len(header) == widths[0] == statistics.mode(widths)


def _join_quoted(source: Source, rows: list[_Row], separator: str) -> list[_Row]:
    """Joins the lines that a quoted cell runs over."""
    reader = csv.reader([*(row.text for row in rows), ""], delimiter=separator, skipinitialspace=True)
    joined, start = [], 0
    try:
        for _ in reader:
            if reader.line_num > len(rows):
                break
            joined.append(
                _Row(rows[start].line, "\n".join(row.text for row in rows[start : reader.line_num]))
            )
            start = reader.line_num
    except csv.Error:
        pass  # the open cell outgrew the csv module's limit; reported below
    if start < len(rows):
        raise source.error(
            f'line {rows[start].line} opens a quote (") that never closes. Remove or close it.'
        )
    return joined


def _note_title(source: Source, rows: list[_Row]) -> None:
    if titles := [title for row in rows if (title := row.text.strip(',;\t "'))]:
        source.note(f"the text above the table ({titles[0][:40]!r}, to line {rows[-1].line}) is left out.")


def _spread(rows: list[_Row]) -> list[_Row]:
    return rows[:: max(1, len(rows) // _SAMPLE)]


def _heading(cell: str) -> str:
    return unicodedata.normalize("NFC", unescape(cell))


def unescape(name: str) -> str:
    """Removes the apostrophe that `write_table` puts before a name that looks like a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", name)
