"""What the columns of a table of labels are called, and what their cells mean."""

import re
import unicodedata
from typing import Literal

import numpy as np
import pandas as pd

from conjugax.io.source import OtherContentError, Source, listing
from conjugax.io.stamps import seconds_in
from conjugax.io.tables.table import MISSING, Table, fold, text_of, unescape

Unit = Literal["frames", "seconds", "unstated"]

# The label of a frame that was scored and shows none of the behaviours. That of an unknown frame is None.
BACKGROUND = "(background)"

# Columns are known by their folded names. Where several patterns are given, the earlier is preferred.
_UNITS = r"(_?(in_)?(time|frames?|s|secs?|seconds|ms|msecs?|milliseconds|mins?|minutes|idx|index))*"
START = rf"((time|frame|t|bout)_?)?(start|begin|onset|first|from){_UNITS}"
STOP = rf"((time|frame|t|bout)_?)?(stop|end|offset|last|to){_UNITS}"
DURATION = rf"(duration|length){_UNITS}"
LABEL = (
    r"behaviou?rs?(_(name|label))?",
    r"(\w+_)?(labels?|annotations?)",
    r"class|action|activity|ethogram|category|state|event|type|trial_type|syllable",
)
TOOL_LABEL = r"(\w+_)?(syllable|label|state|cluster|motif|behaviou?r|prediction)s?(_(id|reindexed))?"
OBSERVATION = r"observation_id"
RECORDING = (r"recording|observation_id", r"video|file(_?name)?|session")
PERHAPS_FILE = r"\w*(recording|video|file|path)\w*"
PERHAPS_ANIMAL = r"(\w+_)?(id|name|animal|mouse|rat|subject|trial)(_\w+)?"
RATER = r"(rater|annotator|experimenter|observer|scorer|coder|labell?er)(_?(id|name))?|(scored|labell?ed)_by"
MEDIA = r"media_file(_(name|path))?"
SUBJECT = r"subject|individual|track"
STATUS = r"status|behavior_type"
REMARK = r"comments?|notes?|remarks?"
_CLOCK_TIME = re.compile(r"(\d+:){1,2}\d+([.,]\d+)?")
_MOST_LABELS = 1000


class NotLabelsError(OtherContentError):
    """The file surely holds something else, such as poses, so it is passed over in a folder without a note."""

    def __init__(self, source: Source, cause: str) -> None:
        super().__init__(f"{source.path}: {cause} Give a table of labels.")


def texts(cells: pd.Series) -> pd.Categorical:
    """The cells as a spreadsheet shows them."""
    codes, distinct = pd.factorize(cells)
    shown = [unescape(text_of(cell)) for cell in distinct.tolist()]
    return pd.Categorical([None if text in MISSING else text for text in shown]).take(codes, allow_fill=True)


def label_column(table: Table, column: int) -> pd.Categorical:
    """A column of words, or of whole numbers of which the negative mean no label."""
    labels = texts(table.cells[column])
    numbers = pd.to_numeric(labels.categories.astype(object), errors="coerce").to_numpy(float)
    table.check_finite(np.append(numbers, np.nan)[labels.codes, None], [column])
    words = labels.categories[np.isnan(numbers)]
    is_numeric = 2 * len(words) < len(numbers)
    if len(numbers) > _MOST_LABELS or (is_numeric and (numbers % 1 > 0).any()):
        raise table.source.other_content(
            f"the column {table.label(column)!r} holds measurements, not labels. Name the right one `label`."
        )
    if is_numeric and len(words):
        table.source.caution(
            f"{words[0]!r} counts as a label, among numbers. If it means no label, leave those cells empty."
        )
    # In a column that also holds words, pandas leaves 3.0 and 03 as they were written.
    names = np.where(numbers % 1 == 0, [f"{number:.0f}" for number in numbers], labels.categories)
    return pd.Categorical(np.where(numbers < 0, np.array(None), names)).take(labels.codes, allow_fill=True)


def behaviours(table: Table, column: int) -> np.ndarray:
    """`label_column` as strings, with None where there is no label."""
    labels = label_column(table, column)
    return np.array([*labels.categories, None], object)[labels.codes]


def time_column(table: Table, column: int, offset: float = 0) -> tuple[np.ndarray, Unit]:
    """A column of frames, or of times in any unit or as h:mm:ss, which become seconds; less the offset."""
    name = fold(table.names[column])
    words = table.words(column) if table.cells[column].dtype.kind not in "iuf" else np.array([])
    if len(words) and all(_CLOCK_TIME.fullmatch(word or "") for word in words):
        parts = (word.replace(",", ".").split(":") for word in words)
        return np.array([np.polyval(list(map(float, each)), 60) for each in parts]) - offset, "seconds"
    times = table.numbers([column])[:, 0] - offset
    scale = seconds_in(name.rpartition("_")[2])
    unit: Unit = "unstated"
    if not scale and re.search(r"frame|fnum", name):
        unit = "frames"
    elif scale or "time" in name:
        unit = "seconds"
    # A clock may count from a stimulus, so that seconds are negative before it.
    if (bad := np.isnan(times) if unit == "seconds" else ~(times >= 0)).any():
        raise table.source.error(
            f"{table.place(int(bad.argmax()))} has an empty or negative {table.label(column)}. Correct or delete it."
        )
    return times * (scale or 1), unit


def spelling_key(word: str) -> str:
    """The same for every way of typing one name: case, spacing and a final full stop make no difference."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().replace("_", " ").split()).rstrip(".")


def bout_labels(table: Table) -> np.ndarray:
    """The labels of bouts. A table of times alone lists the bouts of one behaviour."""
    column = table.find(*LABEL, "name")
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
    return behaviours(table, others[0] if column is None else column)


def point_events(table: Table, status: int) -> np.ndarray:
    instants = np.array([str(word).upper() == "POINT" for word in table.words(status)])
    if instants.all():
        raise table.source.error("it has only point events, which have no duration. Score state events.")
    if instants.any():
        table.source.caution("its point events have no duration, and are not scored.")
    return instants


def subject_column(table: Table) -> np.ndarray | None:
    column = table.find(SUBJECT)
    if column is None:
        return None
    subjects = table.words(column)
    return np.where(subjects == "No focal subject", np.array(None), subjects)  # as BORIS writes none
