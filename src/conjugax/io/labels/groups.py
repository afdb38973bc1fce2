"""The small tables that people type: which recording is of which group, and what each syllable is called.

Every cell stays text, so that the animal `007` keeps its zeros.
"""

import csv
import io
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from conjugax.errors import DataError
from conjugax.io.source import Source, listing
from conjugax.io.tables.sheets import read_text, read_workbook
from conjugax.io.tables.table import MISSING, fold, text_of
from conjugax.io.tables.text import scan_table
from conjugax.runtime.messages import called

Groups: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any]
_Grid = dict[str, list[str]]  # the cells of each row, by its place, such as "line 3"

# What people call each column, with our own name first.
_RECORDING = ("recording", "recording_id", "recording_name", "file", "filename", "video", "name", "id")
_GROUP = ("group", "condition", "genotype", "treatment", "drug", "dose")
_ANIMAL = ("animal", "animal_id")
_PERHAPS_ANIMAL = ("mouse", "mouse_id", "subject", "subject_id", "rat", "rat_id", "individual")
_DOSE = ("dose", "dosage")
_SCALE = ("pixels_per_cm", "px_per_cm", "pixels/cm", "px/cm")
_NO_GROUP = MISSING - {"null", "NULL"}  # Null is a genotype.


class Headings(NamedTuple):
    """The user's names for the columns, where they are not ours. Several columns can make up the group."""

    recording: str | None = None
    group: Sequence[str] = ()
    animal: str | None = None


def group_source(groups: Groups) -> Source:
    if isinstance(groups, str | os.PathLike):
        return Source(Path(os.path.expanduser(groups)))  # noqa: PTH111 (Path.expanduser raises on ~a.csv)
    if isinstance(groups, pd.DataFrame | pd.Series | Mapping):
        return Source(Path("groups"))
    raise DataError(
        f"groups must be a path, a data frame or a mapping from recording to group, not {type(groups).__name__}."
    )


def read_groups(groups: Groups, source: Source, headings: Headings) -> pd.DataFrame:
    """`recording`, `group`, and any `animal`, `dose` and `pixels_per_cm`, indexed by place in the file."""
    given = filter(None, [headings.recording, *headings.group])
    known = [*_RECORDING, *_GROUP, *_ANIMAL, *_PERHAPS_ANIMAL, *given]
    sheet = _find_table(source, _group_grids(groups, source), known)
    if sheet.empty:
        raise source.error("it lists no recordings. Give it a header, recording,group, and a row for each.")
    recording = _recording_column(source, sheet, headings.recording)
    parts = [_named(source, sheet, name, "group_column") for name in headings.group]
    parts = parts or [_group_column(source, sheet)]
    table = pd.DataFrame({"recording": _filled(source, sheet, recording)})
    table["group"] = list(map(" ".join, zip(*(_filled(source, sheet, at) for at in parts), strict=True)))
    if unsure := [name for name in table["group"] if name in _NO_GROUP or re.fullmatch("#.*[!?]", name)]:
        source.caution(
            f"{unsure[0]!r} is read as the name of a group. To leave recordings out, delete their rows."
        )
    animal = _animal_column(source, sheet, headings.animal, parts)
    if animal is not None:
        table["animal"] = _filled(source, sheet, animal, blanks=MISSING)
    for dose in _among(sheet, _DOSE)[:1]:
        table["dose"] = sheet.iloc[:, dose]
    for scale in _among(sheet, _SCALE)[:1]:
        table["pixels_per_cm"] = _scales(source, sheet.iloc[:, scale])
    for column in table.columns.intersection(["group", "animal"]):
        _check_spelling(source, table[column], column)
    return table


def read_names(path: Path) -> dict[int, str]:
    """The columns `syllable` and `name` of a text table or a workbook. A blank name is no name."""
    source = Source(path)
    source.check_exists("Give a table with the columns syllable and name.")
    for grid in _read_grids(source):
        sheet = _find_table(source, [grid], ["syllable", "name"])
        columns = _among(sheet, ["syllable"])[:1] + _among(sheet, ["name"])[:1]
        if len(columns) == 2:
            break
    else:
        raise source.error("no row has the headings syllable and name. Add them above the numbers and names.")
    names: dict[int, str] = {}
    for place, number, name in sheet.iloc[:, columns].itertuples():
        if not (number or name):
            continue
        if not (digits := re.fullmatch(r"(\d{1,9})([.,]0+)?", number)):
            raise source.error(f"{place} has {number!r} for a syllable. Give its number, as in the report.")
        if names.setdefault(int(digits[1]), name) != name:
            raise source.error(f"{place} names syllable {number} a second time. Give each syllable one row.")
    if not names:
        raise source.error("it lists no syllables. Add a row for each one that you want to name.")
    return names


def _group_grids(groups: Groups, source: Source) -> list[_Grid]:
    if isinstance(groups, pd.Series | Mapping):
        groups = pd.DataFrame(list(groups.items()), columns=["recording", "group"])
    if not isinstance(groups, pd.DataFrame):
        source.check_exists(f"Give {called('groups')} a table with the columns recording and group.")
        return _read_grids(source)
    frame = groups.reset_index(allow_duplicates=True) if any(groups.index.names) else groups
    rows = {f"row {number}": row for number, row in enumerate(frame.itertuples(index=False), 1)}
    return [{place: list(map(text_of, cells)) for place, cells in {"header": frame.columns, **rows}.items()}]


def _read_grids(source: Source) -> list[_Grid]:
    """One grid for a text file, or one for each visible sheet of a workbook."""
    with source.reading():
        if source.container() == "text" and source.is_workbook:
            return [
                {f"row {number} of {title}": list(map(text_of, row)) for number, row in enumerate(rows, 1)}
                for title, rows in read_workbook(source).items()
            ]
        text = read_text(source)
        separator = scan_table(Source(source.path), text).separator
        lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return [{f"line {lines.line_num}": list(map(text_of, cells)) for cells in lines}]


def _find_table(source: Source, grids: list[_Grid], known: Sequence[str]) -> pd.DataFrame:
    """The table under the row that has the most `known` headings. What lies above it is a title."""
    found = []
    for grid in grids:
        rows = [(place, cells) for place, cells in grid.items() if any(cells)]
        scores = [len(_among(cells, known)) + int(sum(map(bool, cells)) > 1) for _, cells in rows]
        if rows:
            top = scores.index(max(scores))
            _, header = rows[top]
            found.append((scores[top], header, {at: row for at, row in rows[top + 1 :] if row != header}))
    best = max((score for score, _, _ in found), default=0)
    tables = [(header, body) for score, header, body in found if score >= min(best, 3)]
    tables = [(header, body) for header, body in tables if body] or tables[:1] or [([], {})]
    if len(tables) > 1:
        raise source.error("several of its sheets could be the table. Save the one that you mean alone.")
    [(header, body)] = tables
    width = len(header)
    for place, cells in body.items():
        if any(cells[width:]):
            raise source.error(
                f"{place} has {len(cells)} cells where the header has {width}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
    padded = [(cells + [""] * width)[:width] for cells in body.values()]
    return pd.DataFrame(padded, list(body), header, dtype=object)


def _among(names: Iterable[Any], wanted: Sequence[str]) -> list[int]:
    """The positions of the wanted names, in the order in which they are wanted."""
    keys = [_key(name) for name in names]
    return [at for name in dict.fromkeys(map(_key, wanted)) for at, key in enumerate(keys) if key == name]


def _key(name: str) -> str:
    """A heading without its case, its punctuation, a plural's s, or a unit in brackets."""
    return fold(name.split("(")[0].lstrip("# ")).replace("_", "").removesuffix("s")


def _named(source: Source, sheet: pd.DataFrame, name: str, argument: str) -> int:
    found = [at for at, each in enumerate(sheet.columns) if each == name] or _among(sheet, [name])
    if len(found) != 1:
        raise source.error(
            f"it has {'more than one' if found else 'no'} column {name!r}. Its columns are "
            f"{listing(sheet.columns, 20)}. Rename a column, or name another with {called(argument)}."
        )
    return found[0]


def _recording_column(source: Source, sheet: pd.DataFrame, name: str | None) -> int:
    found = _among(sheet, _RECORDING) or _among(sheet, (*_ANIMAL, *_PERHAPS_ANIMAL))
    if name or not found or _among(sheet, ["recording"]):
        return _named(source, sheet, name or "recording", "recording_column")
    source.note(
        f"the column {sheet.columns[found[0]]!r} names the recordings. {called('recording_column')} chooses another."
    )
    return found[0]


def _group_column(source: Source, sheet: pd.DataFrame) -> int:
    found = [at for at in _among(sheet, _GROUP) if sheet.iloc[:, at].nunique() > 1]
    if len(found) != 1 or _among(sheet, ["group"]):
        return _named(source, sheet, "group", "group_column")
    source.note(
        f"the column {sheet.columns[found[0]]!r} gives the groups. {called('group_column')} chooses another."
    )
    return found[0]


def _animal_column(source: Source, sheet: pd.DataFrame, name: str | None, taken: Sequence[int]) -> int | None:
    if name is None and (found := _among(sheet, _ANIMAL)):
        name = sheet.columns[found[0]]
    if name is not None:
        return _named(source, sheet, name, "animal_column")
    for at in _among(sheet, _PERHAPS_ANIMAL):
        if at not in taken and sheet.iloc[:, at].duplicated().any():
            source.caution(
                f"each recording counts as a separate animal, but the column {sheet.columns[at]!r} repeats. "
                f"If it names the animals, pass {called('animal_column')} {sheet.columns[at]!r}."
            )
    return None


def _filled(source: Source, sheet: pd.DataFrame, position: int, blanks: Collection[str] = ("",)) -> pd.Series:
    cells = sheet.iloc[:, position]
    if (blank := cells.isin(blanks)).any():
        raise source.error(
            f"{blank.idxmax()} has no value in the column {sheet.columns[position]!r}. Fill it in, or delete the row."
        )
    return cells


def _scales(source: Source, cells: pd.Series) -> pd.Series:
    """NaN where a cell is empty. A decimal comma is read as a point."""
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if (wrong := ~cells.isin(MISSING) & ~numbers.between(0, math.inf, "neither")).any():
        place = wrong.idxmax()
        raise source.error(
            f"{place} has {cells[place]!r} for pixels_per_cm. Give a positive number, with no unit."
        )
    return numbers


def _check_spelling(source: Source, cells: pd.Series, what: str) -> None:
    spellings = cells.drop_duplicates()
    plain = spellings.str.normalize("NFKC").str.casefold().str.replace(" ", "").str.rstrip(".")
    for _, alike in spellings.groupby(plain):
        if len(alike) > 1:
            raise source.error(
                f"{alike.index[0]} has the {what} {alike.iloc[0]!r} and {alike.index[1]} has {alike.iloc[1]!r}. "
                "Spell them alike if they are the same, or less alike if they are not."
            )
