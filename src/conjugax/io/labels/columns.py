"""What the columns of a table of labels mean."""

import re
import unicodedata

import numpy as np
import pandas as pd

from conjugax.io.labels.annotation import BACKGROUND, Unit, sole_behaviour
from conjugax.io.source import listing
from conjugax.io.tables.table import FRAME_NAME, Table, fold, is_index_name

# Columns are known by their folded names. Where several patterns are given, the earlier is preferred.
_UNITS = r"(_?(in_)?(time|frames?|s|secs?|seconds|ms|min|idx|index))*"
START = rf"((time|frame|t|bout)_?)?(start|begin|onset|first|from){_UNITS}"
STOP = rf"((time|frame|t|bout)_?)?(stop|end|offset|last|to){_UNITS}"
DURATION = rf"(duration|length){_UNITS}"
LABEL = (
    r"behaviou?rs?(_(name|label))?",
    r"(\w+_)?(labels?|annotations?)",
    r"class|action|activity|ethogram|category|state|event|type|trial_type|syllable",
)
OBSERVATION = r"observation_id"
RECORDING = (r"recording|observation_id", r"video|file(_?name)?|session")
PERHAPS_FILE = r"\w*(recording|video|file|path)\w*"
PERHAPS_ANIMAL = r"(\w+_)?(id|name|animal|mouse|rat|subject|trial)(_\w+)?"
RATER = r"(rater|annotator|experimenter|observer|scorer|coder|labell?er)(_?(id|name))?|(scored|labell?ed)_by"
MEDIA, SUBJECT, STATUS = r"media_file(_(name|path))?", r"subject|individual|track", r"status|behavior_type"
REMARK = r"comments?|notes?|remarks?"
_CLOCK_TIME = re.compile(r"(\d+:){1,2}\d+([.,]\d+)?")


def clock_columns(table: Table) -> list[int]:
    """The columns that place the rows, with frames before times, and those before a bare index."""
    names = [fold(name) for name in table.names]
    columns = [
        column
        for column in range(len(names))
        if column != find(table, *RECORDING)
        and column != find(table, SUBJECT)
        and (is_index_name(names[column]) or column in table.index_columns())
        and table.cells[column].nunique() > min(1, len(table.cells) - 1)
    ]
    if not table.header and len(names) == 2 and table.cells[0].is_unique:
        columns = [0]
    return sorted(columns, key=lambda column: (not FRAME_NAME.fullmatch(names[column]), not names[column]))


def read_times(table: Table, column: int, offset: float = 0) -> tuple[np.ndarray, Unit]:
    """A column of frames, of seconds, of milliseconds or minutes (as seconds), or of h:mm:ss; less the offset."""
    name, unit = fold(table.names[column]), _unit(table.names[column])
    words = table.words(column) if table.cells[column].dtype.kind not in "iuf" else np.array([])
    if len(words) and all(_CLOCK_TIME.fullmatch(word or "") for word in words):
        parts = (word.replace(",", ".").split(":") for word in words)
        return np.array([np.polyval(list(map(float, each)), 60) for each in parts]) - offset, "seconds"
    times = table.numbers([column])[:, 0] - offset
    if (bad := ~(times >= 0)).any():
        raise table.source.error(
            f"{table.place(int(bad.argmax()))} has an empty or negative {table.label(column)}. Correct or delete it."
        )
    return times * (1e-3 if name.endswith("_ms") else 60 if name.endswith("_min") else 1), unit


def _unit(name: str) -> Unit:
    if re.search(r"frame|fnum", fold(name)):
        return "frames"
    return "seconds" if re.search(r"time|(^|_)(s|secs?|seconds|ms|min)$", fold(name)) else "unstated"


def read_names(table: Table, column: int) -> np.ndarray:
    """A column of words, or of whole numbers of which the negative mean no label."""
    words = table.words(column)
    numbers = pd.to_numeric(pd.Series(words), errors="coerce").to_numpy(float)
    if np.isnan(numbers[pd.notna(words)]).any():
        return words
    table.check_finite(numbers[:, None], [column])
    if (numbers % 1 > 0).any():
        raise table.source.other_content(f"its column {table.label(column)!r} holds fractions, not labels.")
    return np.array([f"{number:.0f}" if number >= 0 else None for number in numbers], object)


def spelling_key(word: str) -> str:
    """The same for every way of typing one name: case, spacing and a final full stop make no difference."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().replace("_", " ").split()).rstrip(".")


def bout_labels(table: Table) -> np.ndarray:
    """The labels of bouts. A table of times alone lists the bouts of one behaviour."""
    column = find(table, *LABEL, "name")
    known = "|".join([START, STOP, DURATION, *RECORDING, RATER, MEDIA, SUBJECT, STATUS, REMARK])
    others = [
        column
        for column, name in enumerate(table.names)
        if not re.fullmatch(known, fold(name)) and column not in table.index_columns()
    ]
    if column is None and len(others) > 1:
        raise table.source.error(
            f"the behaviour could be in any of {listing(map(table.label, others))}. Name its column `label`."
        )
    if column is None and not others:
        return np.full(len(table.cells), "marked", object)
    return read_names(table, others[0] if column is None else column)


def is_indicator(table: Table, column: int) -> bool:
    if not table.names[column] or table.names[column].isdecimal() or table.is_words(column):
        return False
    values = table.numbers([column])
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def indicated(table: Table, columns: list[int]) -> np.ndarray:
    marks, names = table.numbers(columns), [table.names[column] for column in columns]
    rest = f"not {names[0]}" if len(names) == 1 else BACKGROUND
    return sole_behaviour(table.source, np.column_stack([marks == 1, (marks == 0).all(1)]), [*names, rest])


def point_events(table: Table, status: int) -> np.ndarray:
    instants = np.array([str(word).upper() == "POINT" for word in table.words(status)])
    if instants.all():
        raise table.source.error("it has only point events, which have no duration. Score state events.")
    if instants.any():
        table.source.note("its point events have no duration, and are not scored.")
    return instants


def read_subjects(table: Table) -> np.ndarray | None:
    column = find(table, SUBJECT)
    if column is None:
        return None
    subjects = table.words(column)
    return np.where(subjects == "No focal subject", np.array(None), subjects)  # as BORIS writes none


def find(table: Table, *patterns: str) -> int | None:
    return next(iter(find_all(table, *patterns)), None)


def find_all(table: Table, *patterns: str) -> list[int]:
    names = [fold(name) for name in table.names]
    return [
        column for pattern in patterns for column, name in enumerate(names) if re.fullmatch(pattern, name)
    ]


def find_time(table: Table, pattern: str, but: int | None = None) -> int | None:
    """Prefers a column with a unit: BORIS has both `Start time`, a date, and `Start (s)`."""
    columns = find_all(table, rf"(?=.*_s$)({pattern})", rf"(?=.*frame)({pattern})", pattern)
    return next((column for column in columns if column != but), None)
