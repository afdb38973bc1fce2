"""Annotations in tables: a row for each frame, for each bout, or for each of BORIS's events."""

import dataclasses
import re

import numpy as np
import pandas as pd

from conjugax.io.labels import boris
from conjugax.io.labels.annotation import (
    AbstractAnnotation,
    Annotation,
    BoutLabels,
    FrameLabels,
    NotLabelsError,
)
from conjugax.io.labels.columns import (
    DURATION,
    LABEL,
    RATER,
    RECORDING,
    REMARK,
    START,
    STATUS,
    STOP,
    SUBJECT,
    bout_labels,
    clock_columns,
    find,
    find_all,
    find_time,
    indicated,
    is_indicator,
    point_events,
    read_names,
    read_subjects,
    read_times,
)
from conjugax.io.labels.recordings import IsRecording, Part, split
from conjugax.io.source import Source, listing
from conjugax.io.tables.table import MISSING, Table
from conjugax.io.tables.text import TextTable, scan_table


def table_annotations(
    source: Source, text: str, titles: tuple[str, ...], is_recording: IsRecording
) -> list[Annotation]:
    """One annotation for each recording that the table describes. `titles` are those of its file or sheet."""
    text, offset = boris.without_preamble(text)
    return [
        Annotation(source, part.titles, [_labels(rows, part, offset) for rows in part.raters])
        for part in split(_parse(source, text), titles, is_recording)
    ]


def _parse(source: Source, text: str) -> Table:
    text = re.sub(r"\Asep=.\n", "# sep\n", text)  # Excel's hint would pass for the header of a single column.
    scanned = scan_table(source, text)
    if len(scanned.header) > 1:
        raise NotLabelsError(source, "it has several header rows, as pose files do.")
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
        if 2 * sum(bool(re.search(r"\d", cell)) for cell in cells) < len(cells):
            raise NotLabelsError(scanned.source, "it is a text.")
        raise scanned.source.other_content("it has no columns. Put commas or tabs between its cells.")
    header, line = scanned.header, rows[0].line
    if first in cells:
        # Above it stand no titles, but the labels of the first frames.
        header, line = [], 1
        cells = [cell.strip(' "') for cell in text.rstrip(" \n").split("\n")]
    cells += [""] * (text[len(text.rstrip(" \n")) :].count("\n") - 1)
    column = pd.DataFrame([None if cell in MISSING else cell for cell in cells])
    return Table(scanned.source, header, column, line + np.arange(len(cells)))


def _labels(table: Table, part: Part, offset: float) -> AbstractAnnotation:
    start, status = find_time(table, START), find(table, STATUS)
    if start is not None:
        bouts = _bouts(table.without_spacers(), start, offset + boris.time_offset(table))
    elif status is not None and {"START", "POINT"} & {str(word).upper() for word in table.words(status)}:
        bouts = boris.read_events(table.without_spacers(), status, offset + boris.time_offset(table))
    else:
        return _frames(table)
    if part.begins is None:
        return dataclasses.replace(bouts, named=part.named)
    return dataclasses.replace(
        bouts, start=bouts.start - part.begins, stop=bouts.stop - part.begins, continued=True
    )


def _bouts(table: Table, start: int, offset: float) -> BoutLabels:
    stop, duration = find_time(table, STOP, but=boris.offset_column(table)), find_time(table, DURATION)
    end = duration if stop is None else stop
    if end is None:
        raise table.source.error(
            f"it has the column {table.label(start)!r}, but no stop or duration. Add one."
        )
    first, unit = read_times(table, start, offset)
    last, last_unit = read_times(table, end, 0 if stop is None else offset)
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
    # Every tracked frame has a syllable, so between their bouts lies only time with no animal.
    exhaustive = find(table, "syllable") is None
    return BoutLabels(table.source, labels, first, unit, last, stop is None, read_subjects(table), exhaustive)


def _holds_only_poses(table: Table, columns: list[int]) -> bool:
    has_points = find(table, r"(.+_)?x") is not None and find(table, r"(.+_)?y") is not None
    return has_points and not any(table.is_words(column) or is_indicator(table, column) for column in columns)


def _frames(table: Table) -> FrameLabels:
    clocks = clock_columns(table)
    if clocks:
        table = table.without_spacers()
    other = {*find_all(table, *RECORDING, SUBJECT, REMARK, RATER), *clocks}
    columns = [column for column in range(len(table.names)) if column not in other]
    if (named := find(table, *LABEL)) is not None:
        labels = read_names(table, named)
    elif columns and all(is_indicator(table, column) for column in columns):
        labels = indicated(table, columns)
    elif len(columns) == 1:
        labels = read_names(table, columns[0])
    elif _holds_only_poses(table, columns):
        raise NotLabelsError(table.source, "it holds positions.")
    else:
        raise table.source.other_content(
            f"no column of labels was recognised among {listing(map(table.label, range(len(table.names))))}. "
            "Name one `label`, and for bouts name two others `start` and `stop`."
        )
    if not clocks:
        rows = np.arange(len(labels))
        return FrameLabels(table.source, labels, rows, "frames", timed=False, headed=bool(table.header))
    times, unit = read_times(table, clocks[0])
    order = np.argsort(times, kind="stable")
    if (again := np.diff(times[order]) == 0).any():
        raise table.source.error(
            f"{table.place(order[again.argmax() + 1])} repeats an earlier {table.label(clocks[0])}. Keep one "
            "row for each frame, and one file for each animal."
        )
    # An index that only counts the rows cannot show that some frames are left out on purpose.
    timed = unit != "unstated" or not np.array_equal(times - times[0], np.arange(len(times)))
    return FrameLabels(table.source, labels[order], times[order], unit, timed)
