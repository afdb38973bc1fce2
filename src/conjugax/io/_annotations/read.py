"""Reading annotations of every format that docs/annotations.md lists."""

import dataclasses
from pathlib import Path

from conjugax.errors import FileError
from conjugax.io._annotations.annotation import Annotation, NotLabelsError
from conjugax.io._annotations.caltech import is_caltech, read_caltech
from conjugax.io._annotations.recordings import IsRecording
from conjugax.io._annotations.tables import table_annotations
from conjugax.io._encoded import VIDEO_SUFFIXES
from conjugax.io._files import Paths, Wanted, find_sources
from conjugax.io._source import OtherContentError, Source, report_notes
from conjugax.io._text import read_sheets

_TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm")
_NEVER_LABELS = (
    *VIDEO_SUFFIXES,
    *(".h5", ".hdf5", ".slp", ".nwb", ".nc", ".cjx"),
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".svg", ".pdf", ".html", ".md"),
    *(".py", ".ipynb", ".m", ".r", ".sh", ".yaml", ".yml", ".toml", ".ini", ".db", ".log"),
)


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
    found: dict[str, list[Annotation]] = {}
    refusals: dict[str, OtherContentError] = {}
    for title, text in sheets.items():
        if is_caltech(text):
            return [Annotation(source, (stem,), [read_caltech(source, text)])]
        titles: tuple[str, ...] = (stem,)
        if len(sheets) > 1:
            titles = (f"{stem} {title}", title)
        elif is_recording(title) and not is_recording(stem):
            titles = (stem, title)
        # Like a folder, a workbook may hold other things than labels.
        sheet = dataclasses.replace(source, named=source.named and len(sheets) == 1)
        try:
            found[title] = table_annotations(sheet, text, titles, is_recording)
        except OtherContentError as refusal:
            refusals[title] = refusal
    if not found:
        raise next(iter(refusals.values()))
    for title, reason in refusals.items():
        source.note(f"its sheet {title!r} is passed over, as {_cause(source, reason)}")
    annotations = [annotation for each in found.values() for annotation in each]
    if len(annotations) == 1 and f"{stem} {next(iter(found))}" in annotations[0].titles:
        return [annotations[0]._replace(titles=(stem, *annotations[0].titles))]
    return annotations


def _cause(source: Source, refusal: OtherContentError) -> str:
    return str(refusal).removeprefix(f"{source.path}: ")
