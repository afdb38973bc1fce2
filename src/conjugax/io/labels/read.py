"""The reader of labels, whether people or tools wrote them.

Every format becomes tables. `annotation_tables` then takes a table as people's annotations of tracked recordings, and
`syllables` takes it as recordings in their own right.
"""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
import pandas as pd

from conjugax.errors import DataError, FileError
from conjugax.io.files import NEVER_DATA, Paths, Wanted, find_sources
from conjugax.io.labels.annotation import Annotation
from conjugax.io.labels.annotation_tables import IsRecording, annotations_in
from conjugax.io.labels.columns import TOOL_LABEL, NotLabelsError
from conjugax.io.labels.syllables import Syllables, syllables_in
from conjugax.io.labels.tools import tool_table
from conjugax.io.source import OtherContentError, Source, report_notes
from conjugax.io.tables.sheets import map_sheets, read_sheets
from conjugax.io.tables.table import MISSING, Table, fold, text_of
from conjugax.io.tables.text import TextTable, scan_table

COMPARISON_RECORD = "compare.json"

_TABLES = (".csv", ".tsv", ".txt", ".dat", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm", ".npy")
_NEVER_LABELS = (*NEVER_DATA, ".h5", ".hdf5", ".slp", ".nwb", ".nc")
_SUFFIX = re.compile(r"\.[^./]+(\.gz)?$", re.IGNORECASE)
_POSE_FIELDS = {"", "coords", "x", "y", "z", "likelihood"}

Found = TypeVar("Found")
# What a table holds, given its title (that of its sheet or HDF5 group) and whether it is its file's only one.
Interpret = Callable[[Table, str, bool], Iterable[Found]]


def read_annotations(files: Paths, is_recording: IsRecording) -> list[Annotation]:
    """Reads people's annotations. What is assumed is left in the `notes` of each one's source.

    Args:
        files: A file, a folder or a glob, or a list of them.
        is_recording: Whether a name is that of one of the user's recordings.
    """

    def interpret(table: Table, title: str, alone: bool) -> list[Annotation]:
        stem = _SUFFIX.sub("", table.source.path.name)
        if not table.source.named and table.source.path.suffix == ".npy":
            raise table.source.other_content("an array may hold anything. Give it by name if it is labels.")
        if not alone:
            return annotations_in(table, (f"{stem} ({title})", title), is_recording)
        # A workbook that was copied from another recording's keeps the name of that one's sheet.
        goes_by_sheet = is_recording(title) and not is_recording(stem)
        return annotations_in(table, (stem, title) if goes_by_sheet else (stem,), is_recording)

    wanted = Wanted("tables", lambda path: not path.name.lower().endswith(_NEVER_LABELS))
    read = _read_files(find_sources(files, wanted), interpret)
    paths = {source.path for source in read}
    twins = [
        each
        for each in read
        if each.is_workbook and not each.named and each.path.with_suffix(".csv") in paths
    ]
    for source in twins:
        del read[source]
        source.notes[:] = ["passed over, as the labels are read from the CSV file of its name."]
    report_notes(twins)
    annotations = []
    for source, found in read.items():
        stem = _SUFFIX.sub("", source.path.name)
        if len(found) == 1 and stem not in found[0].titles:  # The other sheets hold no labels.
            found = [found[0]._replace(titles=(stem, *found[0].titles))]
        annotations += found
    return annotations


def read_syllables(
    path: Path, label: str | None = None, recording: str | None = None, skip: Collection[Path] = ()
) -> dict[str, Syllables]:
    """Reads a label for each frame, as any tool writes them.

    Args:
        path: A file, or a folder, whose recordings are named by their path in it.
        label: The column of labels, if it is not the obvious one.
        recording: The column that names the recordings of a long table, likewise.
        skip: Files in the folder that are not labels.
    """

    def interpret(table: Table, title: str, alone: bool) -> Iterator[tuple[str, Syllables]]:
        source = table.source
        if source.is_workbook and not alone and path.is_dir():
            raise source.other_content("it has several sheets. Save the one that you mean alone.")
        if source.is_workbook and not source.named and source.path.with_suffix(".csv").exists():
            raise source.other_content("the labels are read from the CSV file of its name.")
        if len(table.names) == 1:  # With no recording to match, blank lines at the end are no frames.
            table = table.take(np.flatnonzero(table.cells[0].ne("")))
        place = source.path.relative_to(path).as_posix() if path.is_dir() else source.path.name
        name = _SUFFIX.sub("", place) if alone or source.is_workbook else title
        return syllables_in(table, name, label, recording)

    skipped = {each.resolve() for each in skip}
    sources = [
        source
        for source in find_sources(path)
        if source.named
        or not (source.path.resolve() in skipped or (source.path.parent / COMPARISON_RECORD).exists())
    ]
    if not sources:
        raise FileError(f"{path}: it holds no files of labels. Check the path.")
    files = _read_files(sources, interpret)
    recordings: dict[str, Syllables] = {}
    for source, found in files.items():
        for name, syllables in found:
            if recordings.setdefault(name, syllables) is not syllables:
                raise source.error(f"another file or sheet also holds the recording {name!r}. Keep only one.")
    report_notes(files)
    return recordings


def as_syllables(
    given: Mapping[Any, Any], label: str | None = None, recording: str | None = None
) -> dict[str, Syllables]:
    """`read_syllables`, given for each recording an array of labels or a data frame with a file's columns."""
    recordings: dict[str, Syllables] = {}
    sources = [Source(Path(str(key))) for key in given]
    for source, (key, labels) in zip(sources, given.items(), strict=True):
        if not isinstance(labels, pd.DataFrame):
            if np.ndim(labels) != 1:
                raise DataError(
                    f"{key}: give one label for each frame, not an array of shape {np.shape(labels)}."
                )
            labels = pd.Series(labels).to_frame(label or "syllable")
        try:
            recordings.update(syllables_in(Table.of(source, labels), text_of(key), label, recording))
        except FileError as error:
            raise DataError(str(error)) from error
    report_notes(sources)
    return recordings


def _read_files(sources: list[Source], interpret: Interpret[Found]) -> dict[Source, list[Found]]:
    """What each file holds. One that was only found in a folder is passed over if it holds something else."""
    files = {}
    refusals = {}
    for source in sources:
        try:
            with source.reading():
                files[source] = _read_file(source, interpret)
        except OtherContentError as refusal:
            if source.named:
                raise
            refusals[source] = refusal
    doubtful = {source: why for source, why in refusals.items() if not isinstance(why, NotLabelsError)}
    if not files:
        raise FileError(
            f"None of the files found holds labels. {next(iter((doubtful or refusals).values()))}"
        )
    for source, why in doubtful.items():
        source.forget()
        source.caution(f"passed over, as {source.cause(why)}")
    report_notes(doubtful)
    return files


def _read_file(source: Source, interpret: Interpret[Found]) -> list[Found]:
    name = source.path.name.lower()
    is_wanted = name.endswith(_TABLES) or (source.named and not name.endswith(".boris"))
    container = source.container() if is_wanted else None
    if container == "npy":
        labels = np.load(source.path, allow_pickle=False).squeeze()
        if labels.ndim != 1:
            raise source.other_content(f"it has {labels.ndim} dimensions. Save one label for each frame.")
        return list(interpret(Table(source, [], pd.DataFrame({0: labels})), "", True))
    if container == "hdf5":
        return [each for title, table in _results(source) for each in interpret(table, title, False)]
    if container != "text":
        raise source.other_content("labels are read from tables. Export or save them as CSV or .xlsx.")
    sheets = read_sheets(source)
    alone = len(sheets) == 1
    # Like a folder, a workbook of several sheets may hold other things too. The copy shares the notes.
    within = source if alone else dataclasses.replace(source, named=False)
    found = map_sheets(
        source, sheets, lambda title, text: list(interpret(_table(within, text), title, alone))
    )
    return [each for sheet in found.values() for each in sheet]


def _results(source: Source) -> Iterator[tuple[str, Table]]:
    """The `/<recording>/syllable` of a results.h5."""
    with h5py.File(source.path) as file:
        paths: list[str] = []
        file.visit(paths.append)
        if not (names := [path.removesuffix("/syllable") for path in paths if path.endswith("/syllable")]):
            raise source.other_content("it has no /<recording>/syllable. Save one row for each frame as CSV.")
        for name in names:
            group = file[name]
            columns = {key: group[key][()] for key in ("syllable", "heading") if key in group}
            if "centroid" in group:
                axes = "centroid_x", "centroid_y", "centroid_z"
                columns.update(zip(axes, group["centroid"][()].T, strict=False))
            yield name, Table.of(source, pd.DataFrame(columns))


def _table(source: Source, text: str) -> Table:
    if (table := tool_table(source, text)) is not None:
        return table
    text = re.sub(r"\Asep=.\n", "# sep\n", text)  # Excel's hint would pass for the header of a single column.
    lines = filter(None, text.split("\n"))
    if all(line.endswith((",", ";", "\t")) and not re.search(r"[,;\t][^,;\t]", line) for line in lines):
        # A spreadsheet saved empty columns beside the only one.
        text = re.sub(r"[,;\t]+$", "", text, flags=re.MULTILINE)
    scanned = scan_table(source, text)
    headings = list(map(fold, scanned.header[-1])) if scanned.header else []
    if len(scanned.header) > 1 and set(headings) <= _POSE_FIELDS:
        raise NotLabelsError(source, "it holds positions.")
    if not source.named and not scanned.rows:
        raise source.other_content("it has no rows. Give a table of labels.")
    if scanned.rows and len(headings) == 1:
        return _single_column(scanned, text)
    # A syllable may be named `NA`.
    return scanned.parse(verbatim=[headings.index("name")] if {"syllable", "name"} <= set(headings) else [])


def _single_column(scanned: TextTable, text: str) -> Table:
    """A list whose first word may be a header, a title or a label. Its blank lines are frames, even at the end."""
    source = scanned.source
    [[first]] = header = scanned.header
    cells = [row.split(scanned.separator)[0] for row in scanned.rows]
    line = scanned.rows[0].line
    is_varied = 2 * len(set(cells)) > len(cells)
    if is_varied and not source.named and not re.fullmatch(TOOL_LABEL, fold(first)):
        if 2 * sum(bool(re.search(r"\d", cell)) for cell in cells) < len(cells):
            raise NotLabelsError(source, "it is a text.")
        raise source.other_content("it has no columns. Put commas or tabs between its cells.")
    body = text.rstrip(" \n")
    if first in cells:
        # Above it stand no titles, but the labels of the first frames.
        header = []
        cells = [cell.strip(' "') for cell in body.split("\n") if not cell.startswith("# ")]
        line = body.count("\n") + 2 - len(cells)
    elif re.fullmatch(TOOL_LABEL, fold(cells[0])) and len(cells) > 1 == cells.count(cells[0]):
        source.note(f"the text above the labels ({first[:40]!r}) is left out.")
        header = [[cells.pop(0)]]
        line += 1
    blank_end = [""] * (text.count("\n", len(body)) - 1)
    column = pd.DataFrame([None if cell in MISSING else cell for cell in cells] + blank_end)
    return Table(source, header, column, line + np.arange(len(column)))
