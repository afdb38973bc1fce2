"""Checks on where a command is to write. They come before the work, so that none is wasted."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import safetensors

from conjugax.errors import FileError
from conjugax.runtime.atomic import locked, remove_unfinished, unwritable
from conjugax.runtime.swap import sha256

# A table or a picture has no place to say who wrote it, so its folder keeps a list, in the form of `sha256sum`.
_LIST = ".conjugax-files"


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses an output that would replace an input or cannot be written."""
    read = list(inputs)
    written = set()
    for path in filter(None, outputs):
        if path.resolve() in written:
            raise FileError(f"{path}: it is named for two outputs. Give each a file of its own.")
        written.add(path.resolve())
        if path.is_dir():
            raise FileError(f"{path}: this is a folder. Name a file to write.")
        if path.exists() and any(path.samefile(source) for source in read):
            raise FileError(f"{path}: this is one of the inputs, and would be lost. Write to another file.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise FileError(f"{path}: {folder} is not a folder that you can write to. Write elsewhere.")


@contextlib.contextmanager
def writing(outputs: Sequence[Path | None], inputs: Iterable[Path]) -> Iterator[None]:
    """A block that writes `outputs`. It refuses to replace a file unless a command wrote it, just as it is."""
    check_outputs(outputs, inputs)
    before = {path: _entry(path) for path in filter(None, outputs)}
    for path, entry in before.items():
        if entry and entry not in _listed(path.parent):
            raise FileError(
                f"{path}: it exists, and is not on the list of what conjugax wrote, or has been changed since. "
                "Delete it, or write to another file."
            )
    try:
        yield
    finally:
        for path, entry in before.items():
            if (written := _entry(path)) and written != entry:
                _add_to_list(path.parent, written)


@contextlib.contextmanager
def output_lock(model: Path, overwrite: bool) -> Iterator[None]:
    """A block in which no other command writes this model file. It replaces only an earlier fit, and on request."""
    with locked(model):
        if model.exists() and model.stat().st_size and not _is_from_fit(model):
            raise FileError(f"{model}: it exists, and is not a model from a fit. Write to another file.")
        if model.exists() and not overwrite:
            raise FileError(f"{model}: it exists already. Write to another file, or add --overwrite.")
        remove_unfinished(model)
        yield


def _is_from_fit(path: Path) -> bool:
    """Whether it is a model file, and not that of a run, whose syllables must stay with it."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        return metadata["format"] == "conjugax" and "preparation" not in json.loads(metadata["sections"])
    except (OSError, ValueError, KeyError, safetensors.SafetensorError):
        return False


def _entry(path: Path) -> bytes | None:
    """A file's line in the list. An empty file has none, as there is nothing in it to lose."""
    try:
        if not path.is_file() or path.stat().st_size == 0:
            return None
        return os.fsencode(f"{sha256(path)}  {path.name}\n")
    except OSError as error:
        raise unwritable(path, error) from error


def _listed(folder: Path) -> bytes:
    try:
        return (folder / _LIST).read_bytes()
    except OSError:
        return b""


def _add_to_list(folder: Path, entry: bytes) -> None:
    """Appending needs no lock, so commands can share a folder."""
    try:
        with (folder / _LIST).open("ab") as file:
            file.write(entry)
    except OSError as error:
        raise unwritable(folder / _LIST, error) from error
