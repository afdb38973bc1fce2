"""Annotations in tables: a row for each frame, for each bout, or for each of BORIS's events."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import PureWindowsPath

import numpy as np
import pandas as pd

from conjugax.io._annotations.annotation import AbstractAnnotation, BoutLabels, FrameLabels
from conjugax.io._annotations.columns import (
    DURATION,
    LABEL,
    MEDIA,
    RECORDING,
    REMARK,
    START,
    STATUS,
    STOP,
    SUBJECT,
    bout_labels,
    clock_columns,
    find,
    find_time,
    indicated,
    is_indicator,
    point_events,
    read_names,
    read_subjects,
    read_times,
)
from conjugax.io._source import Source, listing
from conjugax.io._table import MISSING, Table
from conjugax.io._text import TextTable, scan_table

_BORIS_HEADER = re.compile(r"^\W*Time\W+Media file path\W", re.MULTILINE)


def table_annotations(source: Source, text: str) -> list[AbstractAnnotation]:
    """One annotation for each recording that the table describes."""
    table = _parse(source, text)
    return [_annotation(part, titles) for part, titles in _recordings(table)]


def _parse(source: Source, text: str) -> Table:
    if header := _BORIS_HEADER.search(text):  # Blank lines in place of the preamble keep the lines' numbers.
        text = "\n" * text.count("\n", 0, header.start() + 1) + text[header.start() :].lstrip("\n")
    text = re.sub(r"\Asep=.\n", "# sep\n", text)  # Excel's hint would pass for the header of a single column.
    scanned = scan_table(source, text)
    if len(scanned.header) > 1:
        raise source.other_content("it has several header rows, as pose files do. Give a table of labels.")
    if not source.named and not scanned.rows:
        raise source.other_content("it has no rows. Give a table of labels.")
    if scanned.rows and scanned.header and len(scanned.header[0]) == 1:
        return _single_column(scanned, text)
    return scanned.parse()


def _single_column(scanned: TextTable, text: str) -> Table:
    """A list of words, whose first may be no header, and whose blank lines are frames even at the end."""
    (first,), rows = scanned.header[0], scanned.rows
    cells = [row.split(scanned.separator)[0] for row in rows]
    if not scanned.source.named and 2 * len(set(cells)) > len(cells):
        raise scanned.source.other_content("it is a text, and not a table of labels.")
    header, line = scanned.header, rows[0].line
    if first in cells:
        # Above it stand no titles, but the labels of the first frames.
        header, line = [], 1
        cells = [cell.strip(' "') for cell in text.rstrip(" \n").split("\n")]
    cells += [""] * (text[len(text.rstrip(" \n")) :].count("\n") - 1)
    column = pd.DataFrame([None if cell in MISSING else cell for cell in cells])
    return Table(scanned.source, header, column, line + np.arange(len(cells)))


def _recordings(table: Table) -> Iterator[tuple[Table, tuple[str, ...]]]:
    """Each recording's rows, and the names that it may go by."""
    stem = table.source.path.name.removesuffix(".gz").rsplit(".", 1)[0]
    column, media = find(table, *RECORDING), find(table, MEDIA)
    if column is None and media is None:
        yield table, (stem,)
        return
    table = table.without_spacers()
    owners = pd.Series([stem] * len(table.cells) if column is None else table.words(column)).ffill().bfill()
    if owners.is_unique and find(table, START) is None:
        raise table.source.other_content("it has one row for each recording. Give a table of labels.")
    for owner, rows in owners.groupby(owners, sort=False).indices.items():
        assert table.lines is not None
        part = dataclasses.replace(
            table, cells=table.cells.iloc[rows].reset_index(drop=True), lines=table.lines[rows]
        )
        videos = (
            set() if media is None else {PureWindowsPath(path).stem for path in part.words(media) if path}
        )
        titles = [str(owner), *(videos if len(videos) == 1 else []), *[stem] * (owners.nunique() == 1)]
        yield part, tuple(titles)


def _annotation(table: Table, titles: tuple[str, ...]) -> AbstractAnnotation:
    start, status = find_time(table, START), find(table, STATUS)
    if start is not None:
        return _bouts(table.without_spacers(), titles, start)
    if status is not None and {"START", "POINT"} & {str(word).upper() for word in table.words(status)}:
        return _events(table.without_spacers(), titles, status)
    return _frames(table, titles)


def _bouts(table: Table, titles: tuple[str, ...], start: int) -> BoutLabels:
    stop, duration = find_time(table, STOP), find_time(table, DURATION)
    end = duration if stop is None else stop
    if end is None:
        raise table.source.error(
            f"it has the column {table.label(start)!r}, but no stop or duration. Add one."
        )
    (first, unit), (last, last_unit) = read_times(table, start), read_times(table, end)
    if {unit, last_unit} == {"frames", "seconds"}:
        raise table.source.error(
            f"{table.label(start)!r} and {table.label(end)!r} are in different units. Use one for both."
        )
    last = first + last if stop is None else last
    if (last < first).any():
        raise table.source.error(
            f"the bout in {table.place(int((last < first).argmax()))} ends before it starts."
        )
    labels = bout_labels(table)
    if (status := find(table, STATUS)) is not None:
        labels[point_events(table, status)] = None
    unit = last_unit if unit == "unstated" else unit
    return BoutLabels(table.source, titles, labels, first, unit, last, stop is None, read_subjects(table))


def _events(table: Table, titles: tuple[str, ...], status: int) -> BoutLabels:
    """Joins each START to the next STOP of the same subject and behaviour."""
    clock = find(table, r"time(_s)?")
    if clock is None or find(table, *LABEL) is None:
        raise table.source.error(
            "it has START and STOP events, but lacks `Time` or `Behavior`. Export it again."
        )
    times, labels, subjects = read_times(table, clock)[0], bout_labels(table), read_subjects(table)
    starts = np.array([str(word).upper() == "START" for word in table.words(status)])
    open_rows: dict[tuple[str, str], int] = {}
    bouts = []
    for row in np.flatnonzero(~point_events(table, status)).tolist():
        key = (labels[row], "" if subjects is None else subjects[row])
        if starts[row] == (key in open_rows):
            problem = "starts again before it stops" if starts[row] else "stops before it starts"
            raise table.source.error(
                f"in {table.place(row)}, {key[0]!r} {problem}. Pair the events in BORIS."
            )
        if starts[row]:
            open_rows[key] = row
        else:
            bouts.append((open_rows.pop(key), row))
    for (label, _), row in open_rows.items():
        raise table.source.error(f"{label!r} starts in {table.place(row)} and never stops. Add its STOP.")
    if not bouts:
        raise table.source.error("it has only point events, which have no duration. Score state events.")
    first, last = np.array(bouts).T
    owners = None if subjects is None else subjects[first]
    return BoutLabels(
        table.source, titles, labels[first], times[first], "seconds", times[last], subjects=owners
    )


def _frames(table: Table, titles: tuple[str, ...]) -> FrameLabels:
    clocks = clock_columns(table)
    if clocks:
        table = table.without_spacers()
    other = {find(table, *RECORDING), find(table, SUBJECT), find(table, REMARK), *clocks}
    columns = [column for column in range(len(table.names)) if column not in other]
    if (named := find(table, *LABEL)) is not None:
        labels = read_names(table, named)
    elif columns and all(is_indicator(table, column) for column in columns):
        labels = indicated(table, columns)
    elif len(columns) == 1:
        labels = read_names(table, columns[0])
    else:
        raise table.source.other_content(
            f"no column of labels was recognised among {listing(map(table.label, range(len(table.names))))}. "
            "Name one `label`, and for bouts name two others `start` and `stop`."
        )
    if not clocks:
        rows = np.arange(len(labels))
        return FrameLabels(
            table.source, titles, labels, rows, "frames", timed=False, headed=bool(table.header)
        )
    times, unit = read_times(table, clocks[0])
    order = np.argsort(times, kind="stable")
    if (again := np.diff(times[order]) == 0).any():
        raise table.source.error(
            f"{table.place(order[again.argmax() + 1])} repeats an earlier {table.label(clocks[0])}. Keep one "
            "row for each frame, and one file for each animal."
        )
    # An index that only counts the rows cannot show that some frames are left out on purpose.
    timed = unit != "unstated" or not np.array_equal(times - times[0], np.arange(len(times)))
    return FrameLabels(table.source, titles, labels[order], times[order], unit, timed)
