"""The small tables that people type: which recording is of which group, and what each syllable is called.

Every cell stays text, so that the animal `007` keeps its zeros.
"""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from conjugax.errors import DataError
from conjugax.io.source import Source, listing
from conjugax.io.tables.table import MISSING, fold, plain_number, text_of
from conjugax.io.typed import Grid, among, find_table, grids_of, read_grids, times_in
from conjugax.runtime.messages import called

Groups: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any]

# What people call each column, with our own name first.
_RECORDING = ("recording", "recording_id", "recording_name", "file", "filename", "video", "name", "id")
_GROUP = ("group", "condition", "genotype", "treatment", "drug", "dose")
_ANIMAL = ("animal", "animal_id")
_PERHAPS_ANIMAL = ("mouse", "mouse_id", "subject", "subject_id", "rat", "rat_id", "individual")
_DOSE = ("dose", "dosage")
_SCALE = ("pixels_per_cm", "px_per_cm", "pixels/cm", "px/cm")
_LIMIT = re.compile(r"(start|stop|end)(_(in_)?(s|secs?|seconds|ms|mins?|minutes|frames?))?")
# These may be the time of day.
_PERHAPS_LIMIT = re.compile(
    r"(start|stop|end)_?time(_\w+)?|(time|trial|test|session)_(start|stop|end)(_\w+)?"
)
_NO_GROUP = MISSING - {"null", "NULL"}  # Null is a genotype.


class Headings(NamedTuple):
    """The user's names for the columns, where they are not ours.

    Attributes:
        group: Several columns can make up the group.
        factors: So do these, in place of `group`.
        ignored: Columns that are known not to matter.
        needs_group: Whether it is an error to have no column of groups. If not, the group is "".
    """

    recording: str | None = None
    group: Sequence[str] = ()
    animal: str | None = None
    factors: Sequence[str] = ()
    covariates: Sequence[str] = ()
    cluster: str | None = None
    ignored: Sequence[str] = ()
    needs_group: bool = True


class GroupTable(NamedTuple):
    """A table of groups, with its columns sorted by their part in the design. All are indexed by place in the file.

    Attributes:
        recordings: `recording`, `group`, and any `animal`, `dose`, `pixels_per_cm`, `start` and `stop`.
        parts: The columns that make up the group.
        cluster: One column, or none.
        others: Columns that have no part, and that might be confounded with the groups.
    """

    recordings: pd.DataFrame
    parts: pd.DataFrame
    covariates: pd.DataFrame
    cluster: pd.DataFrame
    others: pd.DataFrame


def listed_names(names: str | Iterable[str]) -> list[str]:
    """Names of columns, groups or the like, from a list or joined by commas."""
    parts = names.split(",") if isinstance(names, str) else map(text_of, names)
    return [name.strip() for name in parts if name.strip()]


def group_source(groups: Groups) -> Source:
    if isinstance(groups, str | os.PathLike):
        return Source(Path(os.path.expanduser(groups)))  # noqa: PTH111 (Path.expanduser raises on ~a.csv)
    if isinstance(groups, pd.DataFrame | pd.Series | Mapping):
        return Source(Path("groups"))
    raise DataError(
        f"groups must be a path, a data frame or a mapping from recording to group, not {type(groups).__name__}."
    )


def read_groups(groups: Groups, source: Source, headings: Headings) -> GroupTable:
    """The table of groups. A column that the user names goes by that name."""
    given = filter(None, [headings.recording, *headings.group, *headings.factors])
    known = [*_RECORDING, *_GROUP, *_ANIMAL, *_PERHAPS_ANIMAL, *given]
    sheet = find_table(source, _group_grids(groups, source), known)
    if sheet.empty:
        raise source.error("it lists no recordings. Give it a header, recording,group, and a row for each.")

    def chosen(names: Iterable[str], argument: str) -> dict[str, int]:
        return {name: _named(source, sheet, name, argument) for name in names}

    def columns(places: Mapping[str, int], blanks: Collection[str]) -> pd.DataFrame:
        cells = {name: _filled(source, sheet, at, blanks) for name, at in places.items()}
        for name, each in cells.items():
            _check_spelling(source, each, name)
        return pd.DataFrame(cells, sheet.index)

    recording = _recording_column(source, sheet, headings.recording)
    parts = chosen(headings.factors, "factors") or chosen(headings.group, "group_column")
    if not parts and (headings.needs_group or among(sheet, _GROUP)):
        parts = _group_column(source, sheet)
    covariates = chosen(headings.covariates, "covariates")
    cluster = chosen(filter(None, [headings.cluster]), "cluster")
    ignored = chosen(headings.ignored, "ignore_columns")
    taken = [*parts.values(), *covariates.values(), *cluster.values(), *ignored.values()]
    if twice := [at for at in taken if taken.count(at) > 1]:
        raise source.error(
            f"its column {sheet.columns[twice[0]]!r} is given two parts in the design. Choose one."
        )

    table = pd.DataFrame({"recording": _filled(source, sheet, recording)})
    levels = columns(parts, ("",))
    table["group"] = list(map(" ".join, levels.to_numpy()))
    if unsure := [
        name for name in levels.to_numpy().flat if name in _NO_GROUP or re.fullmatch("#.*[!?]", name)
    ]:
        source.caution(
            f"{unsure[0]!r} is read as the name of a group. To leave recordings out, delete their rows."
        )
    animal = _animal_column(source, sheet, headings, table["group"], [*parts.values(), *ignored.values()])
    if animal is not None:
        table["animal"] = columns({"animal": animal}, MISSING)["animal"]
    for dose in among(sheet, _DOSE)[:1]:
        table["dose"] = sheet.iloc[:, dose]
    for scale in among(sheet, _SCALE)[:1]:
        table["pixels_per_cm"] = _scales(source, sheet.iloc[:, scale])
    for at, heading in enumerate(sheet.columns):
        if (limit := _LIMIT.fullmatch(fold(heading))) and at not in taken:
            table["start" if limit[1] == "start" else "stop"] = times_in(source, sheet.iloc[:, at])
            taken.append(at)
        elif _PERHAPS_LIMIT.fullmatch(fold(heading)) and at not in taken:
            source.caution(
                f"the column {heading!r} does not cut the recordings. To cut them, give seconds from each one's "
                "first frame in columns named `start` and `stop`."
            )
    taken += among(sheet, (*_RECORDING, *_ANIMAL, *_PERHAPS_ANIMAL, *_DOSE, *_SCALE))
    others = {name: at for at, name in enumerate(sheet.columns) if at not in (*taken, recording, animal)}
    return GroupTable(
        table,
        levels,
        columns(covariates, MISSING),
        columns(cluster, MISSING),
        pd.DataFrame({name: sheet.iloc[:, at] for name, at in others.items()}, sheet.index),
    )


def names_groups(heading: str) -> bool:
    """Whether this is one of the usual headings of a column of groups."""
    return bool(among([heading], _GROUP))


def read_subjects(path: Path) -> pd.DataFrame:
    """The columns `recording` and `subject` of a text table or a workbook, under any of their usual headings."""
    source = Source(path)
    source.check_exists("Give a table with the columns recording and subject.")
    headings = "subject", *_ANIMAL, *_PERHAPS_ANIMAL
    sheet = find_table(source, read_grids(source), [*_RECORDING, *headings])
    columns = among(sheet, _RECORDING)[:1] + among(sheet, headings)[:1]
    if len(columns) < 2:
        raise source.error("no row has the headings recording and subject. Add them above the names.")
    table = pd.DataFrame({"recording": _filled(source, sheet, columns[0])})
    table["subject"] = _filled(source, sheet, columns[1], MISSING).map(plain_number)
    _check_spelling(source, table["subject"], "subject")
    return table


def read_names(path: Path) -> dict[int, str]:
    """The columns `syllable` and `name` of a text table or a workbook. A blank name is no name."""
    source = Source(path)
    source.check_exists("Give a table with the columns syllable and name.")
    for grid in read_grids(source):
        sheet = find_table(source, [grid], ["syllable", "name"])
        columns = among(sheet, ["syllable"])[:1] + among(sheet, ["name"])[:1]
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


def _group_grids(groups: Groups, source: Source) -> list[Grid]:
    if isinstance(groups, pd.Series | Mapping):
        groups = pd.DataFrame(list(groups.items()), columns=["recording", "group"])
    if not isinstance(groups, pd.DataFrame):
        source.check_exists(f"Give {called('groups')} a table with the columns recording and group.")
        return read_grids(source)
    return grids_of(groups)


def _named(source: Source, sheet: pd.DataFrame, name: str, argument: str) -> int:
    found = [at for at, each in enumerate(sheet.columns) if each == name] or among(sheet, [name])
    if len(found) != 1:
        raise source.error(
            f"it has {'more than one' if found else 'no'} column {name!r}. Its columns are "
            f"{listing(sheet.columns, 20)}. Rename a column, or name another with {called(argument)}."
        )
    return found[0]


def _recording_column(source: Source, sheet: pd.DataFrame, name: str | None) -> int:
    found = among(sheet, _RECORDING) or among(sheet, (*_ANIMAL, *_PERHAPS_ANIMAL))
    if name or not found or among(sheet, ["recording"]):
        return _named(source, sheet, name or "recording", "recording_column")
    source.note(
        f"the column {sheet.columns[found[0]]!r} names the recordings. {called('recording_column')} chooses another."
    )
    return found[0]


def _group_column(source: Source, sheet: pd.DataFrame) -> dict[str, int]:
    found = [at for at in among(sheet, _GROUP) if sheet.iloc[:, at].nunique() > 1]
    if len(found) != 1 or among(sheet, ["group"]):
        return {"group": _named(source, sheet, "group", "group_column")}
    source.note(
        f"the column {sheet.columns[found[0]]!r} gives the groups. {called('group_column')} chooses another."
    )
    return {sheet.columns[found[0]]: found[0]}


def _animal_column(
    source: Source, sheet: pd.DataFrame, headings: Headings, groups: pd.Series, taken: Sequence[int]
) -> int | None:
    """A column such as `mouse` is taken wherever to pass it over would count an animal twice in one group."""
    name = headings.animal
    if name is None and (found := among(sheet, _ANIMAL)):
        name = sheet.columns[found[0]]
    if name is not None:
        return _named(source, sheet, name, "animal_column")
    for at in among(sheet, _PERHAPS_ANIMAL):
        cells = sheet.iloc[:, at]
        if at in taken or not cells[~cells.isin(MISSING)].duplicated().any():
            continue
        is_nested = groups.groupby(cells).nunique().max() == 1
        repeats = pd.concat([cells, groups], axis=1).duplicated().any()
        if repeats and not is_nested:
            raise source.error(
                f"its column {cells.name!r} repeats within groups and across them. If it names the animals, give "
                f"{called('animal_column')} {cells.name!r}, and if it does not, "
                f"{called('ignore_columns')} {cells.name!r}."
            )
        if repeats or headings.factors:
            source.caution(
                f"the column {cells.name!r} names the animals. If it does not, give {called('ignore_columns')} "
                f"{cells.name!r}."
            )
            return at
        source.caution(
            f"each recording counts as a separate animal, but the column {cells.name!r} repeats. "
            f"If it names the animals, pass {called('animal_column')} {cells.name!r}."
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
