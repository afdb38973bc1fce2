"""Which rows of a table describe which recording, and who scored them."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd

from conjugax.io.labels import boris
from conjugax.io.labels.annotation import NotLabelsError
from conjugax.io.labels.columns import (
    OBSERVATION,
    PERHAPS_ANIMAL,
    PERHAPS_FILE,
    RATER,
    RECORDING,
    START,
    find,
    find_all,
    read_subjects,
    spelling_key,
)
from conjugax.io.source import listing
from conjugax.io.tables.table import Table

IsRecording = Callable[[str], bool]  # whether a name is that of one of the user's recordings


class Part(NamedTuple):
    """The rows for one recording.

    Attributes:
        titles: What the table calls the recording.
        raters: Each rater's rows.
        named: Whether a column names the recording.
        begins: Where the rows run through several videos, the second at which this one begins.
    """

    titles: tuple[str, ...]
    raters: list[Table]
    named: bool = True
    begins: float | None = None


def split(table: Table, own_titles: tuple[str, ...], is_recording: IsRecording) -> list[Part]:
    """The table's parts. If some are for the user's recordings, the others are left unread.

    Args:
        own_titles: The names of the file or sheet, which a sole recording also goes by.
    """
    column = _recording_column(table, any(map(is_recording, own_titles)), is_recording)
    if column is None:
        cited = tuple(map(_title, boris.videos(table)))
        return [Part((*own_titles, *cited), list(_grouped(table, find(table, RATER)).values()), named=False)]
    table = table.without_spacers()
    if table.cells[column].is_unique and find(table, START) is None:
        raise NotLabelsError(table.source, "it has one row for each recording.")
    tables = _grouped(table, column) if column in find_all(table, *RECORDING) else _sessions(table, column)
    parts = [part for name, rows in tables.items() for part in _parts(name, rows, is_recording)]
    if column == find(table, OBSERVATION):
        parts = _joined_by_video(parts, is_recording)
    if len(tables) == 1 or len(parts) == 1:
        return [parts[0]._replace(titles=(*parts[0].titles, *own_titles)), *parts[1:]]
    wanted = [part for part in parts if any(map(is_recording, part.titles))]
    if wanted and (others := [part.titles[0] for part in parts if not any(map(is_recording, part.titles))]):
        table.source.note(f"its rows for other recordings are left out ({listing(others, 3)}).")
    return wanted or parts


def _recording_column(table: Table, is_named: bool, is_recording: IsRecording) -> int | None:
    """The column that names the most recordings. A vague heading, such as `id`, counts only if it does name some."""
    if (observation := find(table, OBSERVATION)) is not None:
        return observation
    sure = find_all(table, *RECORDING)
    vague = find_all(table, PERHAPS_FILE)
    if not is_named:  # In a recording's own file, the animals are those that it shows.
        vague += find_all(table, PERHAPS_ANIMAL)
    named = {
        column: sum(is_recording(_title(name)) for name in set(table.words(column)) - {None})
        for column in [*sure, *(column for column in vague if not table.cells[column].is_unique)]
    }
    best = max(named, key=named.__getitem__, default=None)
    return best if best in sure or (best is not None and named[best]) else None


def _sessions(table: Table, column: int) -> dict[str, Table]:
    """The rows for each value of a vague column, such as `animal`, and for each of its days if it has several."""
    headings = ["recording" if at == column else name for at, name in enumerate(table.names)]
    day = find(table, r"session|day")
    tables = {}
    for name, rows in _grouped(dataclasses.replace(table, header=[headings]), column).items():
        days = _grouped(rows, day)
        for value, part in days.items():
            heading = table.names[day] if day is not None and value.isdecimal() else ""
            tables[f"{name}_{heading}{value}" if len(days) > 1 else name] = part
    return tables


def _parts(name: str, rows: Table, is_recording: IsRecording) -> Iterator[Part]:
    """The recording that the rows name, and any whose video BORIS played after its own."""
    raters = list(_grouped(rows, find(rows, RATER)).values())
    videos = boris.videos(rows)
    yield Part(
        (_title(name), *map(_title, list(videos)[:1])), raters, begins=0.0 if len(videos) > 1 else None
    )
    for video, begins in list(videos.items())[1:]:
        if is_recording(_title(video)):
            yield Part((_title(video),), raters, begins=begins)


def _joined_by_video(parts: list[Part], is_recording: IsRecording) -> list[Part]:
    """In BORIS, each rater makes an observation of their own of the same video and subjects."""
    joined: dict[object, Part] = {}
    for part in parts:
        rows = part.raters[0]
        subjects = read_subjects(rows)
        key: object = part.titles
        if len(part.titles) > 1 and not is_recording(part.titles[0]):
            key = (tuple(boris.videos(rows)), frozenset(() if subjects is None else subjects))
        if key in joined:
            joined[key].raters.extend(part.raters)
        else:
            joined[key] = part._replace(raters=list(part.raters))
    return list(joined.values())


def _grouped(table: Table, column: int | None) -> dict[str, Table]:
    """The rows for each value of the column, however it is typed. An empty cell repeats the one above it."""
    if column is None or pd.isna(table.words(column)).all():
        return {"": table}
    assert table.lines is not None
    values = pd.Series(table.words(column)).ffill().bfill()
    keys = {value: spelling_key(value) for value in values.dropna().unique()}
    return {
        values[rows[0]]: dataclasses.replace(
            table, cells=table.cells.iloc[rows].reset_index(drop=True), lines=table.lines[rows]
        )
        for rows in values.groupby(values.map(keys), sort=False).indices.values()
    }


def _title(cell: str) -> str:
    """A name less a file's extension, or the `.0` of a whole number, and less the folders of an absolute path."""
    path = re.sub(r"\.[A-Za-z][A-Za-z\d]{1,3}$|^(\d+)\.0$", r"\1", cell).replace("\\", "/")
    return path.rsplit("/", 1)[-1] if re.match(r"[A-Za-z]:|[/.~]", path) else path
