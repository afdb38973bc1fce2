"""Files and arrays with a label for each frame, as any tool writes them."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conjugax.errors import DataError, FileError
from conjugax.io.files import find_sources
from conjugax.io.labels.grids import text_of
from conjugax.io.labels.syllable_tables import LABEL_NAME, Choice, Labelled, recordings_in
from conjugax.io.source import OtherContentError, Source, report_notes
from conjugax.io.tables.table import Table, fold
from conjugax.io.tables.text import read_text, scan_table

COMPARISON_RECORD = "compare.json"

_TABLE_SUFFIX = re.compile(r"\.[^./]+(\.gz)?$", re.IGNORECASE)


def read_labels(path: Path, choice: Choice, skip: Collection[Path] = ()) -> dict[str, Labelled]:
    """Reads a file, or the files under a folder, which are named by their path in it. `skip` are not labels."""
    skipped = {each.resolve() for each in skip}
    sources = [
        source
        for source in find_sources(path)
        if source.named
        or not (source.path.resolve() in skipped or (source.path.parent / COMPARISON_RECORD).exists())
    ]
    found: dict[str, Labelled] = {}
    refusals = []
    for source in sources:
        place = source.path.relative_to(path).as_posix() if path.is_dir() else source.path.name
        try:
            if source.is_workbook and not source.named and source.path.with_suffix(".csv").exists():
                raise source.other_content("the labels are read from the CSV file of its name.")
            with source.reading():
                parts = [
                    part
                    for name, table in _tables(source, _TABLE_SUFFIX.sub("", place))
                    for part in recordings_in(name, table, choice)
                ]
        except OtherContentError as refusal:
            refusals.append(refusal)
            source.notes[:] = ["passed over, as " + str(refusal).removeprefix(f"{source.path}: ")]
            continue
        for name, recording in parts:
            if found.setdefault(name, recording) is not recording:
                raise source.error(f"another file also holds the recording {name!r}. Move one of them away.")
    if not found:
        raise refusals[0] if refusals else FileError(f"{path}: it holds no files of labels. Check the path.")
    report_notes(sources)
    return found


def as_labelled(recordings: Mapping[Any, Any], choice: Choice) -> dict[str, Labelled]:
    """Takes for each recording an array of labels, or a data frame with the columns of a file."""
    found: dict[str, Labelled] = {}
    sources = []
    for key, labels in recordings.items():
        if not isinstance(labels, pd.DataFrame) and np.ndim(labels) != 1:
            raise DataError(
                f"{key}: give one label for each frame, not an array of shape {np.shape(labels)}."
            )
        sources.append(Source(Path(str(key))))
        column = choice.label or "syllable"
        frame = labels if isinstance(labels, pd.DataFrame) else pd.DataFrame({column: pd.Series(labels)})
        try:
            found.update(recordings_in(text_of(key), _table_of(sources[-1], frame), choice))
        except FileError as error:
            raise DataError(str(error)) from error
    report_notes(sources)
    return found


def _tables(source: Source, name: str) -> Iterator[tuple[str, Table]]:
    container = source.container()
    if container == "text":
        text = scan_table(source, read_text(source))
        headings = [fold(heading) for row in text.header[:1] for heading in row]
        names = [headings.index("name")] if {"syllable", "name"} <= set(headings) else []
        yield name, _with_true_header(text.parse(verbatim=names))
    elif container == "npy":
        labels = np.load(source.path, allow_pickle=False).squeeze()
        if labels.ndim != 1:
            raise source.other_content(f"it has {labels.ndim} dimensions. Save one label for each frame.")
        yield name, Table(source, [], pd.DataFrame({0: labels}))
    elif container == "hdf5" and source.named:
        yield from _results(source)
    else:
        raise source.other_content("it is not a table of labels. Save one row for each frame as CSV.")


def _results(source: Source) -> Iterator[tuple[str, Table]]:
    """The `/<recording>/syllable` of a results.h5."""
    import h5py

    with h5py.File(source.path) as file:
        paths: list[str] = []
        file.visit(paths.append)
        if not (names := [path.removesuffix("/syllable") for path in paths if path.endswith("/syllable")]):
            raise source.other_content("it has no /<recording>/syllable. Save one row for each frame as CSV.")
        for name in names:
            group = file[name]
            columns = {key: group[key][()] for key in ("syllable", "heading") if key in group}
            if "centroid" in group:
                columns.update(
                    zip(("centroid_x", "centroid_y", "centroid_z"), group["centroid"][()].T, strict=False)
                )
            yield name, _table_of(source, pd.DataFrame(columns))


def _table_of(source: Source, frame: pd.DataFrame) -> Table:
    cells = frame.reset_index(drop=True).set_axis(range(frame.shape[1]), axis=1)
    return Table(source, [[str(name) for name in frame.columns]], cells)


def _with_true_header(table: Table) -> Table:
    """In one column of words, the first was taken for the header. It may be a label, or a title."""
    cells, (first, *others) = table.cells[0], table.names
    if others:
        return table
    if cells.eq(first).any():
        return Table(table.source, [], pd.DataFrame({0: [first, *cells]}))
    if LABEL_NAME.fullmatch(fold(str(cells[0]))) and cells.eq(cells[0]).sum() == 1:
        table.source.note(f"the text above the labels ({first[:40]!r}) is left out.")
        return _table_of(table.source, cells[1:].to_frame(cells[0]))
    return table
