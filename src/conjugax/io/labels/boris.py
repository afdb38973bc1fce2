"""What is particular to BORIS's exports: their clock, their videos, and their START and STOP events."""

import itertools
import re

import numpy as np

from conjugax.io.labels.annotation import BoutLabels
from conjugax.io.labels.columns import (
    LABEL,
    MEDIA,
    OBSERVATION,
    bout_labels,
    find,
    point_events,
    read_subjects,
    read_times,
    spelling_key,
)
from conjugax.io.tables.table import Table, fold

_HEADER = re.compile(r"^\W*Time\W+Media file path\W", re.MULTILINE | re.IGNORECASE)
_STATED_OFFSET = re.compile(r'^"?Time offset \(s\)"?([,;\t]) *"?(-?\d+(?:(?!\1)[.,]\d+)?)', re.MULTILINE)


def without_preamble(text: str) -> tuple[str, float]:
    """The table of a BORIS 7 export, and the time offset stated above it. Blank lines keep the lines' numbers."""
    header = _HEADER.search(text)
    if header is None:
        return text, 0.0
    offset = _STATED_OFFSET.search(text, 0, header.start())
    table = "\n" * text.count("\n", 0, header.start() + 1) + text[header.start() :].lstrip("\n")
    return table, float(offset[2].replace(",", ".")) if offset else 0.0


def offset_column(table: Table) -> int | None:
    """In any other table, a column of this name says when a bout stops."""
    return None if find(table, OBSERVATION) is None else find(table, "time_offset_s")


def time_offset(table: Table) -> float:
    """The seconds that BORIS added to the video's time in every event of one observation."""
    column = offset_column(table)
    if column is None:
        return 0.0
    offsets = table.numbers([column])[:, 0]
    stated = np.unique(offsets[~np.isnan(offsets)])
    if len(stated) > 1:
        raise table.source.error(
            f"{table.place(0)} begins an observation that has several time offsets. Export it again."
        )
    return float(stated[0]) if len(stated) else 0.0


def videos(table: Table) -> dict[str, float]:
    """The videos that an observation's first player shows in turn, and the second at which each begins."""
    played = _first_player(table, "source")
    if not played[0].casefold().startswith("player #"):
        column = find(table, MEDIA)
        cited = set() if column is None else set(table.words(column)) - {None}
        return dict.fromkeys(cited, 0.0) if len(cited) == 1 else {}
    played[0] = played[0].partition(":")[2].strip()
    durations = [each.replace(",", ".") for each in _first_player(table, "media_duration_s")]
    if len(durations) != len(played) or not all(re.fullmatch(r"\d+(\.\d+)?", each) for each in durations):
        return {played[0]: 0.0}
    return dict(zip(played, itertools.accumulate(map(float, durations[:-1]), initial=0.0), strict=True))


def _first_player(table: Table, heading: str) -> list[str]:
    """A cell lists each player's videos as `a;b`, and the players as `a;b|c`."""
    column = find(table, heading)
    cell = None if column is None else table.words(column)[0]
    return (cell or "").split("|")[0].split(";")


def read_events(table: Table, status: int, offset: float) -> BoutLabels:
    """Joins each START to the next STOP of the same subject, behaviour and modifiers."""
    clock = find(table, r"time(_s)?")
    if clock is None or find(table, *LABEL) is None:
        raise table.source.error(
            "it has START and STOP events, but lacks `Time` or `Behavior`. Export it again."
        )
    times, _ = read_times(table, clock, offset)
    labels = bout_labels(table)
    subjects = read_subjects(table)
    details = [table.words(at) for at, name in enumerate(table.names) if fold(name).startswith("modifier")]
    if subjects is not None:
        details.append(subjects)
    starts = np.array([str(word).upper() == "START" for word in table.words(status)])
    open_rows: dict[tuple[str, ...], int] = {}
    bouts = []
    for row in np.flatnonzero(~point_events(table, status)).tolist():
        key = tuple(spelling_key(column[row] or "") for column in [labels, *details])
        if starts[row] == (key in open_rows):
            problem = "starts again before it stops" if starts[row] else "stops before it starts"
            raise table.source.error(
                f"in {table.place(row)}, {labels[row]!r} {problem}. Pair the events in BORIS."
            )
        if starts[row]:
            open_rows[key] = row
        else:
            bouts.append((open_rows.pop(key), row))
    for row in open_rows.values():
        raise table.source.error(
            f"{labels[row]!r} starts in {table.place(row)} and never stops. Add its STOP."
        )
    first, last = np.array(bouts).T
    owners = None if subjects is None else subjects[first]
    return BoutLabels(table.source, labels[first], times[first], "seconds", times[last], subjects=owners)
