"""The table that says which recording is of which animal and group. Every cell stays text."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from conjugax.errors import DataError
from conjugax.io.labels.grids import Grid, frame_grid, read_grids
from conjugax.io.source import Source, listing
from conjugax.io.tables.table import MISSING, fold

Groups: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any]

# What people call each column, with our own name first.
_RECORDING = (
    "recording",
    "recording_id",
    "recording_name",
    "file",
    "filename",
    "file_name",
    "video",
    "name",
    "id",
)
_GROUP = ("group", "condition", "genotype", "treatment", "drug", "dose")
_ANIMAL = ("animal", "animal_id")
_PERHAPS_ANIMAL = ("mouse", "mouse_id", "subject", "subject_id", "rat", "rat_id", "individual")
_DOSE = ("dose", "dosage")
_NO_GROUP = MISSING - {"null", "NULL"}  # Null is a genotype.


class Headings(NamedTuple):
    """The user's names for the columns, where they are not ours. Several columns can make up the group."""

    recording: str | None = None
    group: Sequence[str] = ()
    animal: str | None = None


class _Sheet(NamedTuple):
    names: list[str]
    rows: Grid

    def column(self, position: int) -> pd.Series:
        return pd.Series([row[position] for row in self.rows.values()], list(self.rows), dtype=object)


def group_source(groups: Groups) -> Source:
    if isinstance(groups, str | os.PathLike):
        return Source(Path(os.path.expanduser(groups)))  # noqa: PTH111 (Path.expanduser raises on ~a.csv)
    if isinstance(groups, pd.DataFrame | pd.Series | Mapping):
        return Source(Path("groups"))
    raise DataError(
        f"groups must be a path, a data frame or a mapping from recording to group, not {type(groups).__name__}."
    )


def read_groups(groups: Groups, source: Source, headings: Headings) -> pd.DataFrame:
    """`recording`, `group`, and `animal` and `dose` where the table has them, indexed by place in the file."""
    sheet = _find_table(source, _grids(groups, source), headings)
    recording = _recording_column(source, sheet, headings.recording)
    parts = [_named(source, sheet, name, "--group-column") for name in headings.group]
    parts = parts or [_group_column(source, sheet)]
    table = pd.DataFrame({"recording": _filled(source, sheet, recording)})
    table["group"] = [
        " ".join(each) for each in zip(*(_filled(source, sheet, at) for at in parts), strict=True)
    ]
    if unsure := [name for name in table["group"] if name in _NO_GROUP or re.fullmatch("#.*[!?]", name)]:
        source.note(
            f"{unsure[0]!r} is read as the name of a group. To leave recordings out, delete their rows."
        )
    animal = _animal_column(source, sheet, headings.animal, parts)
    if animal is not None:
        table["animal"] = _filled(source, sheet, animal, blanks=MISSING)
    for dose in _among(sheet.names, _DOSE)[:1]:
        table["dose"] = sheet.column(dose)
    for column in table.columns.intersection(["group", "animal"]):
        _check_spelling(source, table[column], column)
    return table


def _grids(groups: Groups, source: Source) -> list[Grid]:
    if isinstance(groups, pd.Series | Mapping):
        groups = pd.DataFrame(list(groups.items()), columns=["recording", "group"])
    if isinstance(groups, pd.DataFrame):
        return [frame_grid(groups)]
    if not os.path.isfile(source.path):  # noqa: PTH113 (Path.is_file raises in a folder that may not be read)
        raise source.error(
            "there is no such file. Give --groups a table with the columns recording and group."
        )
    return read_grids(source)


def _find_table(source: Source, grids: list[Grid], headings: Headings) -> _Sheet:
    """The table under the row that names the most columns that we know. What lies above it is a title."""
    known = [
        *_RECORDING,
        *_GROUP,
        *_ANIMAL,
        *_PERHAPS_ANIMAL,
        *filter(None, [headings.recording, *headings.group]),
    ]
    found: list[tuple[int, _Sheet]] = []
    for grid in grids:
        rows = [(place, cells) for place, cells in grid.items() if any(cells)]
        scores = [len(_among(cells, known)) + (sum(map(bool, cells)) > 1) for _, cells in rows]
        if rows:
            top = scores.index(max(scores))
            body = {at: cells for at, cells in rows[top + 1 :] if cells != rows[top][1]}
            found.append((scores[top], _Sheet(rows[top][1], body)))
    best = max((score for score, _ in found), default=0)
    sheets = [sheet for score, sheet in found if score >= min(best, 3) and sheet.rows]
    if not sheets:
        raise source.error(
            "it lists no recordings. Give it a header, recording,group, and a row for each one."
        )
    if len(sheets) > 1:
        raise source.error(
            "several of its sheets could be the table of groups. Save the one that you mean alone."
        )
    names, width = sheets[0].names, len(sheets[0].names)
    for place, cells in sheets[0].rows.items():
        if any(cells[width:]):
            raise source.error(
                f"{place} has {len(cells)} cells where the header has {width}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
    return _Sheet(
        names, {place: cells + [""] * (width - len(cells)) for place, cells in sheets[0].rows.items()}
    )


def _among(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The positions of the wanted names, in the order in which they are wanted."""
    keys = [_key(name) for name in names]
    return [at for name in dict.fromkeys(map(_key, wanted)) for at, key in enumerate(keys) if key == name]


def _key(name: str) -> str:
    """A heading without its case, its punctuation, a plural's s, or a unit in brackets."""
    return fold(name.split("(")[0].lstrip("# ")).replace("_", "").removesuffix("s")


def _named(source: Source, sheet: _Sheet, name: str, flag: str) -> int:
    found = [at for at, each in enumerate(sheet.names) if each == name] or _among(sheet.names, [name])
    if len(found) != 1:
        raise source.error(
            f"it has {'more than one' if found else 'no'} column {name!r}. Its columns are "
            f"{listing(sheet.names, 20)}. Rename a column, or name another with {flag}."
        )
    return found[0]


def _recording_column(source: Source, sheet: _Sheet, name: str | None) -> int:
    found = _among(sheet.names, _RECORDING) or _among(sheet.names, (*_ANIMAL, *_PERHAPS_ANIMAL))
    if name or not found or _among(sheet.names, ["recording"]):
        return _named(source, sheet, name or "recording", "--recording-column")
    source.note(
        f"the column {sheet.names[found[0]]!r} names the recordings. --recording-column chooses another."
    )
    return found[0]


def _group_column(source: Source, sheet: _Sheet) -> int:
    found = [at for at in _among(sheet.names, _GROUP) if sheet.column(at).nunique() > 1]
    if len(found) != 1 or _among(sheet.names, ["group"]):
        return _named(source, sheet, "group", "--group-column")
    source.note(f"the column {sheet.names[found[0]]!r} gives the groups. --group-column chooses another.")
    return found[0]


def _animal_column(source: Source, sheet: _Sheet, name: str | None, taken: Sequence[int]) -> int | None:
    if name is None and (found := _among(sheet.names, _ANIMAL)):
        name = sheet.names[found[0]]
    if name is not None:
        return _named(source, sheet, name, "--animal-column")
    for at in _among(sheet.names, _PERHAPS_ANIMAL):
        if at not in taken and sheet.column(at).duplicated().any():
            source.note(
                f"each recording counts as a separate animal, but the column {sheet.names[at]!r} repeats. "
                f"If it names the animals, pass --animal-column {sheet.names[at]!r}."
            )
    return None


def _filled(
    source: Source, sheet: _Sheet, position: int, blanks: frozenset[str] = frozenset([""])
) -> pd.Series:
    cells = sheet.column(position)
    if (blank := cells.isin(blanks)).any():
        raise source.error(
            f"{blank.idxmax()} has no value in the column {sheet.names[position]!r}. Fill it in, or delete the row."
        )
    return cells


def _check_spelling(source: Source, cells: pd.Series, what: str) -> None:
    spellings = cells.drop_duplicates()
    plain = spellings.str.normalize("NFKC").str.casefold().str.replace(" ", "").str.rstrip(".")
    for _, alike in spellings.groupby(plain):
        if len(alike) > 1:
            raise source.error(
                f"{alike.index[0]} has the {what} {alike.iloc[0]!r} and {alike.index[1]} has {alike.iloc[1]!r}. "
                "Spell them alike if they are the same, or less alike if they are not."
            )
