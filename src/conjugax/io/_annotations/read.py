"""Reading annotations of every format that docs/annotations.md lists."""

import re

import numpy as np

from conjugax.errors import FileError
from conjugax.io._annotations.annotation import AbstractAnnotation, BoutLabels
from conjugax.io._annotations.tables import table_annotations
from conjugax.io._files import Paths, Wanted, find_sources
from conjugax.io._source import OtherContentError, Source, listing
from conjugax.io._text import read_text

_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
_CALTECH = "Caltech Behavior Annotator"
_STREAM = re.compile(r"^(S\d+):\s+start\s+end\s+type\s*$", re.MULTILINE)


def read_annotations(files: Paths) -> list[AbstractAnnotation]:
    """Reads files, folders and globs. What is assumed is left in the `notes` of each annotation's source.

    Raises:
        FileError: A file is damaged or ambiguous, or was named and holds no labels.
    """
    annotations, refusals = [], []
    for source in find_sources(files, Wanted("tables", lambda path: path.name.lower().endswith(_SUFFIXES))):
        try:
            with source.reading():
                annotations += _read(source)
        except OtherContentError as refusal:
            if source.named:
                raise FileError(str(refusal)) from None
            refusals.append(refusal)
    if not annotations:
        raise FileError(f"None of the files found holds labels. {refusals[0]}")
    return annotations


def _read(source: Source) -> list[AbstractAnnotation]:
    if source.container() != "text":
        raise source.other_content("labels are read from text tables. Save them as CSV.")
    text = read_text(source)
    return [_caltech(source, text)] if text.lstrip().startswith(_CALTECH) else table_annotations(source, text)


def _caltech(source: Source, text: str) -> BoutLabels:
    """The first stream of a Caltech Behavior Annotator file, whose frames count from 1 and are inclusive."""
    head, *streams = _STREAM.split(text)
    lines = streams[1].split("\n") if streams else []
    starts, stops, labels = [], [], []
    for number, line in enumerate(lines, head.count("\n") + 1):
        if bout := re.fullmatch(r"\s*(\d{1,9})\s+(\d{1,9})\s+(\S.*?)\s*", line):
            starts.append(int(bout[1]) - 1)
            stops.append(int(bout[2]))
            labels.append(bout[3])
        elif line.strip(" \t-"):
            raise source.error(f"line {number} ({line.strip()[:40]!r}) is not `start end type`. Correct it.")
    if not labels:
        raise source.error("it has no bouts under `S1: start end type`. Save it again from the annotator.")
    if len(streams) > 2:
        source.note(f"its stream {streams[0]} is scored, and not {listing(streams[2::2])}.")
    default = re.search(r"Configuration file:\s*(\S+)", head)
    unmarked = default[1] if default and default[1] in labels else None
    if unmarked:
        source.note(f"{unmarked!r}, the first behaviour of its configuration, is taken to mean no label.")
    marked = np.array([None if label == unmarked else label for label in labels], object)
    titles = (source.path.stem,)
    return BoutLabels(source, titles, marked, np.array(starts), "frames", np.array(stops), exact=True)
