"""A table from any file: its names, its numbers, and which columns only count rows or tell the time."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from conjugax.io.source import Source, listing

MISSING = frozenset(
    ["", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null"]
)

_UNIT = r"(_(in_)?(s|ms|us|ns|m?secs?|(milli)?seconds|mins?|minutes|h|id|idx|index|no|num|number|start))*"
FRAME = r"frames?(_?(id|idx|index|no|num|number))?|fnum"
_TIME = rf"{FRAME}|(\w+_)?(times?|time_?stamps?|date|datetime|year|frame){_UNIT}"
_INDEX = re.compile(
    rf"{_TIME}|(t|index|idx|id|row|step|timestep|sample|bin|seconds|minute|hour|day|week|month|quarter"
    r"|ts|ms|secs?|millis(econds)?|minutes|hours|days|elapsed|clock|epoch|unix|level_\d"
    rf"|trial|session|sequence|recording|subject|animal){_UNIT}"
)
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(?![\d,])|\d{4}[-/]\d\d$|\d{1,2}:\d\d|\d{4}[- ]?[QMW]\d"
    r"|(\d{1,2}[- .]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- .]+\d",
    re.IGNORECASE,
)
_TRUTH = {"true": "1", "false": "0"}
_STARTS_LIKE_NUMBER = re.compile(r"[-+−(<>$€£ ]*[.,]?\d")


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Cells under a header of no rows, one, or several (DeepLabCut). Columns are addressed by position.

    Attributes:
        lines: Each row's line in a text file, for messages.
        decimal: The decimal mark of the cells that are still text.
    """

    source: Source
    header: list[list[str]]
    cells: pd.DataFrame
    lines: np.ndarray | None = None
    decimal: str = "."

    @classmethod
    def of(cls, source: Source, frame: pd.DataFrame) -> "Table":
        """A data frame's columns, without its index."""
        return cls(source, [list(map(str, frame.columns))], _by_position(frame))

    @functools.cached_property
    def names(self) -> list[str]:
        """One name for each column; "" where it has none."""
        if not self.header:
            return [""] * self.cells.shape[1]
        rows = self.header[1:] if len(self.header) > 2 else self.header  # less DeepLabCut's scorer
        # A column that was added to such a table, as for the time, may be named in the scorer's row alone.
        tops = ["", *self.header[0][1:]]
        return [
            "" if column[-1].casefold() == "coords" else "_".join(filter(None, column)) or top
            for top, *column in zip(tops, *rows, strict=True)
        ]

    def label(self, column: int) -> str:
        return self.names[column] or ("index" if self.header and not column else f"column{column + 1}")

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def find_all(self, *patterns: str) -> list[int]:
        """The columns whose folded names match, with those of an earlier pattern first."""
        names = list(map(fold, self.names))
        return [at for pattern in patterns for at, name in enumerate(names) if re.fullmatch(pattern, name)]

    def find(self, *patterns: str) -> int | None:
        return next(iter(self.find_all(*patterns)), None)

    def take(self, rows: np.ndarray, instead: pd.DataFrame | None = None) -> "Table":
        """The rows at these positions; or, `instead`, named columns that were made from those rows."""
        lines = None if self.lines is None else self.lines[rows]
        if instead is None:
            return dataclasses.replace(self, cells=_by_position(self.cells.iloc[rows]), lines=lines)
        return dataclasses.replace(Table.of(self.source, instead), lines=lines, decimal=self.decimal)

    def grouped(self, keys: pd.Series) -> dict[str, "Table"]:
        """The rows for each value of `keys`, which has one for each row."""
        groups = keys.groupby(keys, sort=False, observed=True).indices
        return {str(key): self.take(np.asarray(rows)) for key, rows in groups.items()}

    def without_spacers(self) -> "Table":
        """Drops the wholly empty rows. Where rows carry an index, one without it is not a frame."""
        kept = self.cells.notna().any(axis=1)
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The columns as (T, len(columns)) float64, with NaN for missing cells."""
        values = np.empty((len(self.cells), len(columns)))
        for position, column in enumerate(columns):
            values[:, position] = self._parse(column)
            if column in self._words and (wrong := self._words[column].wrong).any():
                row = int(wrong.argmax())
                raise self.source.error(
                    f"{self.place(row)} has {str(self.cells[column].iloc[row]).strip()[:40]!r} in the number "
                    f"column {self.label(column)!r}. Write a plain number such as 1234{self.decimal}5, "
                    "leave the cell empty if it is missing, or delete the row if it is not data."
                )
        self.check_finite(values, columns)
        return values

    def check_finite(self, values: np.ndarray, columns: Sequence[int]) -> None:
        if np.isinf(values).any():
            row, position = np.argwhere(np.isinf(values))[0]
            raise self.source.error(
                f"{self.place(row)} has an infinite value in the column {self.label(columns[position])!r}. "
                "Correct it, or leave the cell empty if it is missing."
            )

    def words(self, column: int) -> np.ndarray:
        """The column as strings, with None for missing cells."""
        texts = ("" if pd.isna(cell) else str(cell).strip() for cell in self.cells[column])
        return np.array(
            [None if text in MISSING else unicodedata.normalize("NFC", text) for text in texts], object
        )

    def is_words(self, column: int) -> bool:
        """Whether most cells are no plain numbers. Unlike `is_text`, this counts `10Hz` as a word."""
        words = self._words.get(column)
        return words is not None and bool(words.wrong.sum() > np.isfinite(words.values).sum())

    def is_text(self, column: int) -> bool:
        """Whether the column holds dates or mostly words, as opposed to numbers with some mistakes."""
        return column in self._words and self._words[column].kind != "numbers"

    def index_columns(self) -> list[int]:
        """The columns that number the rows or tell the time.

        A name alone is not enough, since `time` may be a word count or a reaction time: the values must also
        be in order. Without a header, only the first column is a candidate.
        """
        found = []
        counters = []
        has_data = False
        for column, name in enumerate(self.names):
            if column == 0 and self.header and re.fullmatch(r"(unnamed_0\w*)?", fold(name)):
                found.append(column)
            elif self.is_text(column):
                if self._words[column].kind == "dates":
                    found.append(column)
            elif is_index_name(name) and _is_ordered(self._parse(column)):
                found.append(column)
            elif (self.header or column == 0) and is_counter(self._parse(column)):
                counters.append(column)
            else:
                has_data = True
        return sorted(found + counters) if has_data else found

    def note_irregular_time(self) -> None:
        """Says so if the rows are not equal steps forward in time, which every model takes them to be."""
        for column in self.find_all(_TIME):
            if not self.is_text(column):
                times = self._parse(column)
            else:  # only ISO dates can be read without guessing the order of day and month
                dates = pd.to_datetime(self.cells[column], format="ISO8601", errors="coerce", utc=True)
                times = (dates - dates.min()).dt.total_seconds().to_numpy(float)
            steps = np.diff(times)
            if not (steps != 0)[np.isfinite(steps)].any() or not _is_ordered(times):
                continue
            odd = (steps < 0) | (steps > 1.5 * abs(np.nanmedian(steps)))
            if odd.any():
                self.source.note(
                    f"{self.names[column]} {'goes back' if steps[odd.argmax()] < 0 else 'jumps'} at "
                    f"{self.place(int(odd.argmax()) + 1)}. Rows are still read in file order, as equal steps "
                    "of one sequence."
                )
            return

    def _parse(self, column: int) -> np.ndarray:
        """The column as numbers, with NaN for anything else."""
        return self._words[column].values if column in self._words else self.cells[column].to_numpy(float)

    @functools.cached_property
    def _words(self) -> dict[int, "_Words"]:
        """The columns that pandas did not read as numbers."""
        return {
            column: _read_words(self.cells[column], self.decimal)
            for column, dtype in enumerate(self.cells.dtypes)
            if dtype.kind not in "biuf"
        }


class _Words(NamedTuple):
    kind: Literal["numbers", "dates", "text"]
    values: np.ndarray
    wrong: np.ndarray  # the cells that are neither numbers nor missing


def _read_words(cells: pd.Series, decimal: str) -> _Words:
    codes, distinct = pd.factorize(cells.astype(object).where(cells.notna(), ""))
    texts = [str(text).strip() for text in distinct]
    marks = str.maketrans("−,.", "-.,") if decimal == "," else str.maketrans("−", "-")
    plain = [_TRUTH.get(text.lower()) or text.translate(marks) for text in texts]
    values = pd.to_numeric(pd.Series(plain, dtype=object), errors="coerce").to_numpy(float)
    present = np.array([text not in MISSING for text in texts])[codes]
    sample = codes[present][:: max(1, present.sum() // 200)]
    wrong = present & np.isnan(values[codes])
    if 2 * sum(bool(_DATE.match(texts[code])) for code in sample) > len(sample):
        return _Words("dates", values[codes], wrong)
    words = sum(np.isnan(values[code]) and not _STARTS_LIKE_NUMBER.match(texts[code]) for code in sample)
    return _Words("text" if 2 * words > len(sample) else "numbers", values[codes], wrong)


def _by_position(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index(drop=True).set_axis(range(frame.shape[1]), axis=1)


def plain_number(name: str) -> str:
    """Spreadsheets turn the name 007 into 7 or 7.0, so all three give 7. Any other name stays as it is."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)


def text_of(cell: Any) -> str:
    """A cell as it would be shown: 7 for 7.0, no stray spaces, and "" if it is missing."""
    if pd.isna(cell):
        return ""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    text = " ".join(str(cell).split())
    shown = "".join(each for each in text if unicodedata.category(each) not in ("Cc", "Cf"))
    return unicodedata.normalize("NFC", shown)


def unescape(name: str) -> str:
    """Removes the apostrophe that `write_table` puts before a name that looks like a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", name)


def fold(name: str) -> str:
    """A name without its case, spacing, punctuation or Unicode form."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\s_.\-:()\[\]/]+", "_", spaced.casefold()).strip("_")


def is_index_name(name: str) -> bool:
    return bool(_INDEX.fullmatch(fold(name)))


def is_counter(values: np.ndarray) -> bool:
    """Whether the values rise in equal steps, allowing for rounded times once there are enough to be sure."""
    if len(values) < 5 or not np.isfinite(values).all() or not values[-1] > values[0]:
        return False
    line, step = np.linspace(float(values[0]), float(values[-1]), len(values), retstep=True)
    return bool(np.abs(values - line).max() <= step * (0.25 if len(values) >= 20 else 0.02))


def _is_ordered(values: np.ndarray) -> bool:
    """Whether the values never turn, or rise with a few restarts, as months and stacked trials do."""
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps >= 0).all() or (steps <= 0).all() or (steps > 0).mean() >= 0.75)


def match_columns(source: Source, names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The position of each wanted name. An exact match wins; otherwise case and spacing are forgiven."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        loose.setdefault(fold(name).replace("_", ""), []).append(position)
    matches = [exact.get(name) or loose.get(fold(name).replace("_", ""), []) for name in wanted]
    if absent := [repr(name) for name, match in zip(wanted, matches, strict=True) if not match]:
        raise source.error(
            f"it has no column {listing(absent)}. Its columns are {listing(names, 20)}. "
            "Add or rename the column, or correct the name asked for."
        )
    taken: dict[int, str] = {}
    for name, match in zip(wanted, matches, strict=True):
        if len(match) > 1:
            raise source.error(
                f"{name!r} could be any of the columns {listing(position + 1 for position in match)}. "
                "Give the columns distinct names."
            )
        if match[0] in taken:
            raise source.error(
                f"{taken[match[0]]!r} and {name!r} both mean its column {match[0] + 1}. "
                "Ask for each column once, by its exact name."
            )
        taken[match[0]] = name
    return list(taken)
