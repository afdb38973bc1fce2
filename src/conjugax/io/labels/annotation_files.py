"""Reading annotations of every format that docs/reference/annotations.md lists."""

import dataclasses
from pathlib import Path

from conjugax.errors import FileError
from conjugax.io.files import NEVER_DATA, Paths, Wanted, find_sources
from conjugax.io.labels.annotation import Annotation, NotLabelsError
from conjugax.io.labels.annotation_tables import table_annotations
from conjugax.io.labels.caltech import is_caltech, read_caltech
from conjugax.io.labels.recordings import IsRecording
from conjugax.io.source import OtherContentError, Source, report_notes
from conjugax.io.tables.text import read_sheets

_TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm")
_NEVER_LABELS = (*NEVER_DATA, ".h5", ".hdf5", ".slp", ".nwb", ".nc")


def read_annotations(files: Paths, is_recording: IsRecording) -> list[Annotation]:
    """Reads files, folders and globs. What is assumed is left in the `notes` of each annotation's source.

    Whatever is passed over, and could be labels, is reported as a `ConjugaxWarning`.

    Raises:
        FileError: A file is damaged or ambiguous, or was named and holds no labels.
    """
    annotations, refusals, passed_over = [], [], []
    for source in find_sources(files, Wanted("tables", _could_be_labels)):
        try:
            with source.reading():
                annotations += _read(source, is_recording)
        except OtherContentError as refusal:
            if source.named:
                raise FileError(str(refusal)) from None
            refusals.append(refusal)
            if not isinstance(refusal, NotLabelsError):
                passed_over.append(Source(source.path, notes=[f"passed over, as {_cause(source, refusal)}"]))
    if not annotations:
        likeliest = min(refusals, key=lambda refusal: isinstance(refusal, NotLabelsError))
        raise FileError(f"None of the files found holds labels. {likeliest}")
    report_notes(passed_over)
    return annotations


def _could_be_labels(path: Path) -> bool:
    return not path.name.lower().endswith(_NEVER_LABELS)


def _read(source: Source, is_recording: IsRecording) -> list[Annotation]:
    is_table = source.named or source.path.name.lower().endswith(_TABLES)
    if not is_table or source.path.suffix.lower() == ".boris" or source.container() != "text":
        raise source.other_content("labels are read from tables. Export or save them as CSV or .xlsx.")
    stem = source.path.name.removesuffix(".gz").rsplit(".", 1)[0]
    sheets = read_sheets(source)
    if len(sheets) > 1:
        return _read_sheets(source, stem, sheets, is_recording)
    [(title, text)] = sheets.items()
    if is_caltech(text):
        return [Annotation(source, (stem,), [read_caltech(source, text)])]
    # A workbook that was copied from another recording's keeps the name of that one's sheet.
    titles = (stem, title) if is_recording(title) and not is_recording(stem) else (stem,)
    return table_annotations(source, text, titles, is_recording)


def _read_sheets(
    source: Source, stem: str, sheets: dict[str, str], is_recording: IsRecording
) -> list[Annotation]:
    """Like a folder, a workbook of several sheets may label several recordings, and hold other things too."""
    within = dataclasses.replace(source, named=False)  # It shares the notes.
    annotations = []
    for title, text in sheets.items():
        try:
            annotations += table_annotations(within, text, (f"{stem} ({title})", title), is_recording)
        except OtherContentError as refusal:
            source.note(f"its sheet {title!r} is passed over, as {_cause(source, refusal)}")
        except FileError as fault:
            raise source.error(f"in its sheet {title!r}, {_cause(source, fault)}") from None
    if not annotations:
        raise source.other_content(f"no sheet holds labels: {source.notes[-1]}")
    if len(annotations) == 1:
        return [annotations[0]._replace(titles=(stem, *annotations[0].titles))]
    return annotations


def _cause(source: Source, error: FileError) -> str:
    return str(error).removeprefix(f"{source.path}: ")
