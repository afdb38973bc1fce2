"""Reading data files of every format into sequences."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

import h5py
import scipy.sparse

from conjugax.errors import DataError, FileError
from conjugax.io.files import VIDEO_SUFFIXES, Paths, Wanted, find_sources, holds_data, name_parts
from conjugax.io.hdf5 import find_frames, read_frame
from conjugax.io.midi import STEPS_PER_BEAT
from conjugax.io.sequences.arrays import array_sequences, choose_variables
from conjugax.io.sequences.columns import table_sequences
from conjugax.io.sequences.formats import is_ldac, ldac_sequence, midi_sequences, video_sequence
from conjugax.io.sequences.sequence import Choice, Chosen, Sequence
from conjugax.io.source import Source, listing, report_notes
from conjugax.io.tables.sheets import read_sheets, sole_sheet
from conjugax.io.tables.text import scan_table
from conjugax.io.variables import open_variables
from conjugax.runtime.messages import called
from conjugax.runtime.storage import SpillStore

_NUMBER_CELL = re.compile(r"(^|,)-?\d[-+.e\d]*(,|$)", re.MULTILINE)


def read_sequences(
    files: Paths,
    *,
    variable: str | None = None,
    columns: str | Iterable[str] | None = None,
    steps_per_beat: int = STEPS_PER_BEAT,
) -> list[Sequence]:
    """Reads data files, in any format that docs/reference/data-files.md lists, into sequences with the same columns.

    Whatever is assumed or left out is reported as a `ConjugaxWarning`.

    Args:
        files: A file, a folder or a glob, or a list of them.
        variable: The variable to read from a .mat, .npz or .h5 file that has several, such as "DataBySeq.X".
            A pattern or an HDF5 group reads every array that it covers.
        columns: The columns to read, in this order, as a list or joined by commas. Unnamed columns go by
            their numbers, from 1. By default, every column of numbers that is not an index or a time.
        steps_per_beat: The frames that a quarter note of a MIDI file becomes; see `read_midi`.

    Raises:
        FileError: A file is damaged or ambiguous, or lacks the variable or a column.
    """
    wanted = None if columns is None else names_in(columns, called("columns"))
    chosen = read_chosen(files, Choice(variable, wanted, steps_per_beat=steps_per_beat))
    return [
        Sequence(each.name, each.values, each.columns, each.index, each.source, each.bpm) for each in chosen
    ]


def names_in(names: str | Iterable[str], argument: str) -> tuple[str, ...]:
    """Names that are given as a list, or joined by commas."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
    if not (listed := tuple(names)):
        raise DataError(f"{argument} is empty. Name at least one column.")
    return listed


def read_chosen(files: Paths, choice: Choice, store: SpillStore | None = None) -> list[Chosen]:
    """`read_sequences`, with covariates. Values for which `store` has no room in memory are lazy arrays."""
    return read_sources(find_sequence_files(files), choice, store or SpillStore())


def find_sequence_files(files: Paths) -> list[Source]:
    """`find_sources`, where a folder gives its videos only if it has no other data, since they often lie beside it."""
    items = [files] if isinstance(files, str | os.PathLike) else list(files)
    wanted = Wanted(
        "tables, arrays, pose files or videos",
        lambda path: holds_data(path) or _is_video(path),
        notes_others=True,
    )
    sources = find_sources(items, wanted)
    if all(_is_video(each.path) for each in sources):
        return sources
    quietly = wanted._replace(notes_others=False)
    videos = [item for item in items if _is_video(Path(item))]
    asked_for = {each.path.resolve() for item in videos for each in find_sources(item, quietly)}
    beside = [each for each in sources if _is_video(each.path) and each.path.resolve() not in asked_for]
    for each in beside:
        each.caution("left out, as it is a video among other data. To read videos, name them or use a glob.")
    report_notes(beside)
    return [each for each in sources if each not in beside]


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_sources(sources: list[Source], choice: Choice, store: SpillStore) -> list[Chosen]:
    files: dict[Source, list[Chosen]] = {}
    for source in sources:
        with source.reading():
            if sequences := _read_file(source, choice, store):
                files[source] = sequences
    if not files:
        raise FileError(f"{sources[0].path}: neither it nor any other file has notes on a piano's 88 keys.")
    _agree(files, choice, store)
    names = name_parts({source: [part.name for part in parts] for source, parts in files.items()})
    report_notes(sources)
    pairs = [(source, part) for source, parts in files.items() for part in parts]
    return [
        dataclasses.replace(part, name=name, source=source.path)
        for name, (source, part) in zip(names, pairs, strict=True)
    ]


def _read_file(source: Source, choice: Choice, store: SpillStore) -> list[Chosen]:
    """The file's sequences, each named only by its label within the file."""
    room = store.room
    sequences = _sequences_in(source, choice, store)
    store.room = room  # what was loaded is counted once, as it is kept
    if not choice.index:
        sequences = [dataclasses.replace(sequence, index=None) for sequence in sequences]
    return store.keep(sequences)


def _sequences_in(source: Source, choice: Choice, store: SpillStore) -> list[Chosen]:
    container = source.container()
    if _is_video(source.path):
        _check_no_covariates(source, choice, "a video holds only pictures")
        if choice.columns:
            raise source.error(f"a video holds only pictures. Leave out {called('columns')}.")
        return [video_sequence(source, choice.shape and choice.shape[:2], store)]
    if choice.variable is not None and container in ("text", "npy", "midi"):
        source.note(
            f"it has no variables, so {called('variable')} is not used. Choose columns with {called('columns')}."
        )
        choice = dataclasses.replace(choice, variable=None)
    if container == "midi":
        _check_no_covariates(source, choice, "a MIDI file holds only notes")
        return midi_sequences(source, choice)
    if container == "text":
        text = _sheet_of_numbers(source)
        if is_ldac(source, text):
            _check_no_covariates(source, choice, "LDA-C holds only counts")
            return [ldac_sequence(source, text, choice.columns)]
        return table_sequences(scan_table(source, text).parse(), "", choice)
    if container == "hdf5":
        with h5py.File(source.path, "r") as file:
            if frames := find_frames(file):
                keys = choose_variables(source, list(frames), choice, listing(frames, 20))
                tables = {key if len(keys) > 1 else "": read_frame(source, frames[key]) for key in keys}
                return [
                    each for name, table in tables.items() for each in table_sequences(table, name, choice)
                ]
    with open_variables(source, container) as variables:
        return array_sequences(source, variables, choice, store)


def _sheet_of_numbers(source: Source) -> str:
    """The text of a file, or of the one sheet of a workbook that is more than notes."""
    sheets = read_sheets(source)
    data = [title for title, text in sheets.items() if len(sheets) > 1 and _NUMBER_CELL.search(text)]
    if len(data) != 1:
        return sole_sheet(source, sheets)
    source.note(f"only the sheet {data[0]!r} is read, as the others hold no numbers.")
    return sheets[data[0]]


def _check_no_covariates(source: Source, choice: Choice, content: str) -> None:
    if choice.covariates:
        raise source.error(f"{content}. Leave out --{next(iter(choice.covariates))}.")


def _agree(files: dict[Source, list[Chosen]], choice: Choice, store: SpillStore) -> None:
    """Gives every file the columns of the first, in its order; for sparse counts, of the widest."""
    sparse = [source for source, parts in files.items() if scipy.sparse.issparse(parts[0].values)]
    origin = max(sparse, key=lambda source: files[source][0].values.shape[1], default=next(iter(files)))
    first = files[origin][0]
    for source, (own, *_) in files.items():
        if first.columns and own.columns and own.columns != first.columns:
            with source.reading():
                source.forget()
                files[source] = _read_file(source, dataclasses.replace(choice, columns=first.columns), store)
            if len(own.columns) > len(first.columns):
                source.note(f"only the columns that {origin.path} has are read ({listing(first.columns)}).")
        elif own.values.shape[1:] != first.values.shape[1:]:
            raise source.error(
                f"its frames have the shape {own.values.shape[1:]}, and those of {origin.path} have "
                f"{first.values.shape[1:]}. Give files with the same columns, or choose some with {called('columns')}."
            )
        elif bool(first.columns) != bool(own.columns):
            source.note(
                f"its columns are matched to those of {origin.path} by position, as one file has no names."
            )
