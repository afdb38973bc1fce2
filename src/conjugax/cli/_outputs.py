"""Checks on where a command is to write. They come before the work, so that none is wasted."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

from conjugax.errors import FileError


def ending_in(path: Path | None, endings: tuple[str, ...]) -> Path | None:
    if path is not None and not path.name.lower().endswith(endings):
        raise FileError(f"{path}: its name must give its format. End it in one of {', '.join(endings)}.")
    return path


def output_option(endings: tuple[str, ...], text: str) -> Any:
    return typer.Option(
        "--output", "-o", metavar="FILE", help=text, callback=lambda path: ending_in(path, endings)
    )


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses an output that would replace an input or cannot be written."""
    read, written = list(inputs), set()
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
