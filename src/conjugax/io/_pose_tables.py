"""Poses in tables: DeepLabCut, Lightning Pose, Anipose, SLEAP's CSV export and plain tables."""

import dataclasses
import re
import unicodedata

import numpy as np

from conjugax.io._pose_arrays import unnamed_tracks
from conjugax.io._source import Source, listing
from conjugax.io._table import FRAME_NAME, Table, fold
from conjugax.io._text import TextTable
from conjugax.io._tracks import Track, split_tracks

_SCORES = ("likelihood", "confidence", "conf", "score", "probability", "prob", "p")
_FIELD = rf"(?P<field>[xyz]|{'|'.join(_SCORES)})"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<point>.+?)[ _.:/-]+{_FIELD}",
        rf"{_FIELD}[ _.:/-]+(?P<point>.+)",
        rf"{_FIELD}(?P<point>\d*)",
        rf"(?P<point>.+?){_FIELD}",
        rf"{_FIELD}(?P<point>.+)",
    )
]
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")
_TRACK_NAME = re.compile(r"(track|individual|identity|animal|subject)s?(_(id|name))?")
# What Anipose and SLEAP write beside the points.
_BOOKKEEPING = re.compile(r".+_(error|ncams)|m_[0-2]{2}|center_[0-2]|(instance|track|tracking)_score")

# The column of each field ("x", "y", "z", "score") of each point of each individual.
Layout = dict[str, dict[str, dict[str, int]]]


def text_tracks(text: TextTable, keypoints: tuple[str, ...] | None) -> list[Track]:
    # The header is judged first, so that a table of something else is never called a damaged pose table.
    if (
        text.header
        and keypoints is None
        and not _is_numbered(text.header)
        and not _layout(text.source, text.header)
    ):
        raise _no_points(text.source, text.header)
    return table_tracks(text.parse(), keypoints)


def table_tracks(table: Table, keypoints: tuple[str, ...] | None) -> list[Track]:
    layout = _layout(table.source, table.header)
    if not layout:
        return _unnamed_table(table, keypoints)
    if len(table.header) > 1 and table.is_text(0) and table.cells[0].str.contains("labeled-data").any():
        raise table.source.other_content(
            "it holds images labelled for training, not a recording. Give the result of analysing a video."
        )
    table = (
        table.rows(table.cells.notna().any(axis=1).to_numpy()) if _frame_column(table) is not None else table
    )
    if len(layout) > 1 and (landmarks := layout.pop("single", None)):
        table.source.note(f"left out the points that belong to no animal ({listing(landmarks)}).")
    tracks = [_read_points(table, name if len(layout) > 1 else "", points) for name, points in layout.items()]
    _note_unused(table, layout)
    return [placed for track in tracks for placed in _place_rows(table, track)]


def _layout(source: Source, header: list[list[str]]) -> Layout:
    """Finds the points in a header; empty if no point has both an x and a y."""
    if len(header) > 1:
        individuals = header[-3] if len(header) > 3 or "individuals" in header[0] else [""] * len(header[-1])
        readings = [list(zip(individuals, header[-2], header[-1], strict=False))]
    else:
        names = [_UNIT.sub("", name) for row in header for name in row]
        readings = [
            [
                ("", m["point"], m["field"]) if (m := spelling.fullmatch(name)) else ("", "", "")
                for name in names
            ]
            for spelling in _SPELLINGS
        ]

    def complete(reading: list[tuple[str, str, str]]) -> int:
        xs, ys = ({fold(point) for _, point, field in reading if field.lower() == axis} for axis in "xy")
        return len(xs & ys)

    best = max(readings, key=complete)
    if not complete(best):
        return {}
    layout: Layout = {}
    spelled: dict[str, str] = {}
    for column, (individual, point, field) in enumerate(best):
        field = "score" if field.lower() in _SCORES else field.lower()
        if field in ("x", "y", "z", "score"):
            point = unicodedata.normalize("NFC", f"point{point or 1}" if _is_bare(header, point) else point)
            point = point if len(header) > 1 else spelled.setdefault(point.casefold(), point)
            fields = layout.setdefault(individual, {}).setdefault(point, {})
            if fields.setdefault(field, column) != column:
                raise source.error(f"two columns hold the {field} of {point!r}. Delete or rename one.")
    return {
        individual: {point: fields for point, fields in points.items() if set(fields) != {"score"}}
        for individual, points in layout.items()
    }


def _is_bare(header: list[list[str]], point: str) -> bool:
    return len(header) == 1 and (not point or point.isdigit())


def _read_points(table: Table, label: str, points: dict[str, dict[str, int]]) -> Track:
    axes = "xyz" if any("z" in fields for fields in points.values()) else "xy"
    for point, fields in points.items():
        if absent := [axis for axis in axes if axis not in fields]:
            raise table.source.error(
                f"the point {point!r} has no {absent[0]} column. Add it, or delete the point's other columns."
            )
    positions = table.numbers([fields[axis] for fields in points.values() for axis in axes])
    confidence = np.full((len(positions), len(points)), np.nan)
    scored = np.array(["score" in fields for fields in points.values()])
    confidence[:, scored] = table.numbers(
        [fields["score"] for fields in points.values() if "score" in fields]
    )
    if scored.any() and not scored.all():
        table.source.note(
            f"{listing(np.array(list(points))[~scored])}: no confidence column, so taken as certain."
        )
    return Track(label, tuple(points), positions.reshape(-1, len(points), len(axes)), confidence)


def _frame_column(table: Table) -> int | None:
    names = [fold(name) for name in table.names]
    numbered = [column for column, name in enumerate(names) if FRAME_NAME.fullmatch(name)]
    if numbered:
        return numbered[0]
    # An unnamed index counts frames only if it holds whole numbers; it may be times or the names of images.
    if table.header and not names[0] and table.cells[0].dtype.kind in "iuf":
        return None if (table.cells[0].dropna() % 1).any() else 0
    return None


def _place_rows(table: Table, rows: Track) -> list[Track]:
    """Puts each row at its frame, and in its track if a column names one."""
    source, column = table.source, _frame_column(table)
    labels = np.full(len(table.cells), "")
    for candidate, name in enumerate(table.names):
        if _TRACK_NAME.fullmatch(fold(name)) and table.cells[candidate].nunique(dropna=False) > 1:
            if column is None:
                raise source.error(f"its column {name!r} names several animals. Add a `frame` column.")
            labels = np.array(table.cells[candidate].astype(object).fillna("untracked"), dtype=str)
            break
    if column is None:
        table.note_irregular_time()
        return [rows]

    numbers = table.numbers([column])[:, 0]
    invalid = ~((numbers >= 0) & (numbers < 2**53) & (numbers % 1 == 0))
    if invalid.any():
        raise source.error(
            f"{table.place(int(invalid.argmax()))} has no valid frame number. Give it a whole number, or delete it."
        )
    frames = numbers.astype(np.int64)
    if not labels[0] and (back := np.flatnonzero(np.diff(frames) <= 0)).size:
        raise source.error(
            f"the frame number goes from {frames[back[0]]} to {frames[back[0] + 1]} at {table.place(back[0] + 1)}. "
            "Keep one recording per file, sorted by frame, or name each row's animal in a `track` column."
        )
    # SLEAP writes a row only where it found an animal, and counts from the start of the video.
    sparse = fold(table.names[column]) == "frame_idx"
    start = 0 if sparse else int(frames.min())
    steps = np.unique(np.diff(np.unique(frames)))
    step = int(steps[0]) if len(steps) == 1 and len(frames) > 2 and not sparse else 1
    if start > 1 or step > 1:
        source.note(f"its frames {start}, {start + step}, ... are counted as 0, 1, ... in the results.")
    frames = (frames - start) // step
    length = int(frames.max()) + 1
    if absent := length - len(np.unique(frames)):
        source.note(f"{absent} of its {length} frames have no row, and count as missing.")
    if not absent and not labels[0]:
        return [rows]
    if rows.label and np.isnan(rows.positions).all():
        return [rows]  # left out later, with the other empty tracks
    tracks = split_tracks(source, labels, frames, rows, length)
    return [
        dataclasses.replace(track, label="_".join(filter(None, [rows.label, track.label])))
        for track in tracks
    ]


def _note_unused(table: Table, layout: Layout) -> None:
    if len(table.header) > 1:
        return
    used = {column for points in layout.values() for fields in points.values() for column in fields.values()}
    unused = [
        column
        for column, name in enumerate(table.names)
        if column not in used
        and not _BOOKKEEPING.fullmatch(fold(name))
        and not _TRACK_NAME.fullmatch(fold(name))
    ]
    if unused and (others := sorted(set(unused) - set(table.index_columns()))):
        table.source.note(
            f"left out the columns that are not coordinates ({listing(map(table.label, others))})."
        )


def _unnamed_table(table: Table, keypoints: tuple[str, ...] | None) -> list[Track]:
    """Reads the number columns in order, as the coordinates of one point after another."""
    described = bool(table.header) and not _is_numbered(table.header)
    width = table.cells.shape[1]
    if not table.header and keypoints and width in (2 * len(keypoints), 3 * len(keypoints)):
        columns = [column for column in range(width) if not table.is_text(column)]
    else:
        index = table.index_columns()
        columns = [column for column in range(width) if column not in index and not table.is_text(column)]
    if described and len(columns) not in [size * len(keypoints or ()) or None for size in (2, 3, 4)]:
        raise _no_points(table.source, table.header)
    if left_out := sorted(set(range(width)) - set(columns)):
        table.source.note(f"left out {listing(map(table.label, left_out))}, as row numbers, times or text.")
    return unnamed_tracks(table.source, table.numbers(columns), keypoints)


def _is_numbered(header: list[list[str]]) -> bool:
    return len(header) == 1 and all(name.isdigit() for name in header[0][1:])


def _no_points(source: Source, header: list[list[str]]) -> Exception:
    return source.other_content(
        f"its columns ({listing(filter(None, header[-1]))}) do not name points. Name them like nose_x, nose_y, "
        "or add --keypoints a,b,... with one name for every 2 or 3 number columns."
    )
