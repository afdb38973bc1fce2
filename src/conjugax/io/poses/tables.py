"""Poses in tables: DeepLabCut, Lightning Pose, Anipose, SLEAP's CSV export and plain tables."""

import dataclasses
import re
import unicodedata

import numpy as np

from conjugax.io.poses.arrays import unnamed_tracks
from conjugax.io.poses.reshape import TRACK_NAME, video_tables
from conjugax.io.poses.tracks import Track, at_times, labelled, split_tracks
from conjugax.io.source import Source, listing
from conjugax.io.stamps import checked_times, is_time_name, table_times, times_of_frames
from conjugax.io.tables.table import FRAME_NAME, Table, fold
from conjugax.io.tables.text import TextTable

_SCORES = ("likelihood", "confidence", "conf", "score", "probability", "prob", "p")
_FIELD = rf"(?P<field>[xyz]|{'|'.join(_SCORES)})"
_SEPARATED = (
    re.compile(rf"(?P<point>.+?)[ _.:/-]+{_FIELD}", re.IGNORECASE),
    re.compile(rf"{_FIELD}[ _.:/-]+(?P<point>.+)", re.IGNORECASE),
    re.compile(rf"{_FIELD}(?P<point>\d*)", re.IGNORECASE),
)
_JOINED = (
    re.compile(rf"(?P<point>.+?){_FIELD}", re.IGNORECASE),
    re.compile(rf"{_FIELD}(?P<point>.+)", re.IGNORECASE),
)
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")
# What Anipose and SLEAP write beside the points.
_BOOKKEEPING = re.compile(r".+_(error|ncams)|m_[0-2]{2}|center_[0-2]|((instance|track|tracking)_)?score")

# The column of each field ("x", "y", "z", "score") of each point of each individual.
Layout = dict[str, dict[str, dict[str, int]]]
# The individual, point and field of each column.
Meanings = dict[int, tuple[str, str, str]]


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
    return labelled((video, _video_tracks(part, keypoints)) for video, part in video_tables(table))


def _video_tracks(table: Table, keypoints: tuple[str, ...] | None) -> list[Track]:
    layout = _layout(table.source, table.header)
    if not layout:
        return _unnamed_table(table, keypoints)
    if _frame_column(table) is not None:
        table = table.without_spacers()
    if len(layout) > 1 and (landmarks := layout.pop("single", None)):
        table.source.note(f"left out the points that belong to no animal ({listing(landmarks)}).")
    tracks = [_read_points(table, name if len(layout) > 1 else "", points) for name, points in layout.items()]
    _note_unused(table, layout)
    times = table_times(table)
    return [placed for track in tracks for placed in _place_rows(table, track, times)]


def _layout(source: Source, header: list[list[str]]) -> Layout:
    """Finds the points in a header; empty if no point has both an x and a y."""
    if not header:
        return {}
    meanings = _stacked_meanings(header) if len(header) > 1 else _spelled_meanings(header[0])
    layout: Layout = {}
    for column, (individual, point, field) in meanings.items():
        field = "score" if field in _SCORES else field
        if field in ("x", "y", "z", "score"):
            fields = layout.setdefault(individual, {}).setdefault(unicodedata.normalize("NFC", point), {})
            if fields.setdefault(field, column) != column:
                raise source.error(f"two columns hold the {field} of {point!r}. Delete or rename one.")
    if not any({"x", "y"} <= set(fields) for points in layout.values() for fields in points.values()):
        return {}
    return {
        individual: {point: fields for point, fields in points.items() if set(fields) != {"score"}}
        for individual, points in layout.items()
    }


def _stacked_meanings(header: list[list[str]]) -> Meanings:
    """DeepLabCut's rows: the scorer, the individuals if there are several, the points, and the fields."""
    pairs = list(zip(header[-2], map(str.lower, header[-1]), strict=False))
    located = [pair for pair in pairs if pair[1] == "x"]
    several = len(header) > 3 or (len(header) == 3 and len(set(located)) < len(located))
    individuals = header[-3] if several else [""] * len(pairs)
    return {column: (who, *pair) for column, (who, pair) in enumerate(zip(individuals, pairs, strict=False))}


def _spelled_meanings(names: list[str]) -> Meanings:
    """Reads one row of names in the spelling, such as nose_x or x_nose, that gives the most points."""
    best: Meanings = {}
    most = 0
    for spelling in (*_SEPARATED, *_JOINED):
        meanings: Meanings = {}
        cased: dict[str, str] = {}
        for column, name in enumerate(names):
            if match := spelling.fullmatch(_UNIT.sub("", name)):
                point = match["point"].strip(" _.")
                point = f"point{point or 1}" if not point or point.isdigit() else point
                meanings[column] = ("", cased.setdefault(point.casefold(), point), match["field"].lower())
        xs, ys = ({point for _, point, field in meanings.values() if field == axis} for axis in "xy")
        if spelling in _JOINED:  # `index` is not the x of a point called `inde`
            meanings = {column: meaning for column, meaning in meanings.items() if meaning[1] in xs & ys}
        if len(xs & ys) > most:
            best, most = meanings, len(xs & ys)
    return best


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
    # Anipose's optimiser gives a position, and no score, to a point that no camera saw.
    for number, point in enumerate(points):
        if (cameras := f"{point}_ncams") in table.names:
            confidence[table.numbers([table.names.index(cameras)])[:, 0] == 0, number] = 0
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
    index = 1 if table.header and table.header[-1][1:2] == ["coords"] else 0  # after new row numbers
    if table.header and not names[index] and table.cells[index].dtype.kind in "iuf":
        return None if (table.cells[index].dropna() % 1).any() else index
    return None


def _place_rows(table: Table, rows: Track, times: np.ndarray | None) -> list[Track]:
    """Puts each row at its frame, and in its track if a column names one. `times` are the rows' own."""
    column, labels = _frame_column(table), _track_labels(table)
    if column is not None:
        frames = _frames(table, column, stacked=labels is not None)
    elif times is None and labels is not None:
        raise table.source.error("its rows belong to several animals. Add a `frame` column.")
    elif times is not None and labels is not None:
        frames = np.unique(times, return_inverse=True)[1]
    else:
        frames = np.arange(len(rows.positions))
    length = int(frames.max(initial=-1)) + 1
    tracks = [rows]
    if labels is not None or (length > len(frames) and not np.isnan(rows.positions).all()):
        owners = np.zeros(len(frames)) if labels is None else labels
        tracks = [
            dataclasses.replace(track, label="_".join(filter(None, [rows.label, track.label])))
            for track in split_tracks(table.source, owners, frames, rows, length)
        ]
    if times is None or np.isnan(rows.positions).all():
        return tracks

    # A row with neither a time nor a point is a frame that was dropped.
    timed = np.flatnonzero(np.isfinite(times) | np.isfinite(rows.positions).any(axis=(1, 2)))
    stamped, first = np.unique(frames[timed], return_index=True)
    stamps = checked_times(table.source, times[timed[first]], lambda at: table.place(timed[first[at]]))
    every = times_of_frames(stamped, stamps, length)
    if column is None:
        return [at_times(table.source, track, every) for track in tracks]
    return [dataclasses.replace(track, times=every) for track in tracks]


def _track_labels(table: Table) -> np.ndarray | None:
    for column, name in enumerate(table.names):
        if TRACK_NAME.fullmatch(fold(name)) and table.cells[column].nunique(dropna=False) > 1:
            return np.array([word or "" for word in table.words(column)])
    if "frame_idx" in table.names and not table.cells[table.names.index("frame_idx")].is_unique:
        return np.full(len(table.cells), "")  # SLEAP writes a row for each detection, with or without tracks.
    return None


def _frames(table: Table, column: int, stacked: bool) -> np.ndarray:
    """Each row's frame, counted from 0. Frames repeat only if several animals are `stacked`."""
    source, numbers = table.source, table.numbers([column])[:, 0]
    invalid = ~((np.abs(numbers) < 2**53) & (numbers % 1 == 0))
    if invalid.any():
        place = table.place(int(invalid.argmax()))
        raise source.error(f"{place} has no valid frame number. Give it a whole number, or delete it.")
    frames = numbers.astype(np.int64)
    if not stacked and (back := np.flatnonzero(np.diff(frames) <= 0)).size:
        row = int(back[0]) + 1
        raise source.error(
            f"the frame number goes from {frames[row - 1]} to {frames[row]} at {table.place(row)}. Keep one "
            "recording per file, with one row per frame in order, or name the animals in a `track` column."
        )
    distinct, ranks = np.unique(frames, return_inverse=True)
    # SLEAP writes a row only where it found an animal, and counts from the start of the video.
    if fold(table.names[column]) != "frame_idx" or distinct[0] < 0:
        thinned = len(distinct) > 1 and np.diff(distinct).min() > 1
        if thinned or distinct[0] not in (0, 1):
            source.note(f"its frames {listing(distinct[:2])}, ... are counted as 0, 1, ... in the results.")
        frames = ranks if thinned else frames - distinct[0]
    length = int(frames.max()) + 1
    if length > max(1_000_000, 100 * len(distinct)):
        place = table.place(int(frames.argmax()))
        raise source.error(f"the frame number at {place} lies far beyond its {len(frames)} rows. Correct it.")
    if length > len(distinct):
        source.note(f"{length - len(distinct)} of its {length} frames have no row, and count as missing.")
    return frames


def _note_unused(table: Table, layout: Layout) -> None:
    if len(table.header) > 1:
        return
    used = {column for points in layout.values() for fields in points.values() for column in fields.values()}
    unused = [
        column
        for column, name in enumerate(table.names)
        if column not in used
        and not _BOOKKEEPING.fullmatch(fold(name))
        and not TRACK_NAME.fullmatch(fold(name))
        and not is_time_name(name)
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
    if described and not (keypoints and len(columns) / len(keypoints) in (2, 3, 4)):
        raise _no_points(table.source, table.header)
    if left_out := sorted(set(range(width)) - set(columns)):
        table.source.note(f"left out {listing(map(table.label, left_out))}, as row numbers, times or text.")
    tracks = unnamed_tracks(table.source, table.numbers(columns), keypoints)
    if (times := table_times(table)) is None:
        return tracks
    return [placed for track in tracks for placed in _place_rows(table, track, times)]


def _is_numbered(header: list[list[str]]) -> bool:
    return len(header) == 1 and all(name.isdigit() for name in header[0][1:])


def _no_points(source: Source, header: list[list[str]]) -> Exception:
    return source.other_content(
        f"its columns ({listing(filter(None, header[-1]))}) do not name points. Name them like nose_x, "
        "nose_y, or add --keypoints a,b,... with one name for every 2 or 3 number columns."
    )
