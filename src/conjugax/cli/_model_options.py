"""The arguments that `fit` and the queries share, and the checks on where they write."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from conjugax.errors import FileError

_RESULT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".npz")
_PLOT_ENDINGS = (".png", ".svg", ".pdf")


def _ending_in(path: Path | None, endings: tuple[str, ...]) -> Path | None:
    if path is not None and not path.name.lower().endswith(endings):
        raise FileError(f"{path}: its name must give its format. End it in one of {', '.join(endings)}.")
    return path


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, from `fit` or from Python.")]
Files = Annotated[list[str], typer.Argument(metavar="FILES...", help="Data files, folders or globs.")]
Variable = Annotated[
    str | None, typer.Option(metavar="NAME", help="The array to read from a .mat, .npz or .h5 file.")
]
Columns = Annotated[
    str | None,
    typer.Option(metavar="A,B,...", help="The columns to model: by name, or from 1 if they have none."),
]
Inputs = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="The columns or variables that are known inputs.")
]
Noise = Annotated[
    str | None,
    typer.Option(metavar="A,B,...", help="Those that hold known variances: one in all, or one a column."),
]
InputsFrom = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="The inputs of the new frames, for a model that has inputs."),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .csv, .tsv or .npz file.  [default: CSV on standard output]",
        callback=lambda path: _ending_in(path, _RESULT_ENDINGS),
    ),
]
Plot = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Also draw the result, as .png, .svg or .pdf.",
        callback=lambda path: _ending_in(path, _PLOT_ENDINGS),
    ),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same result.")]


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses, before the work starts, an output that would replace an input or cannot be written."""
    read = list(inputs)
    for path in filter(None, outputs):
        if path.is_dir():
            raise FileError(f"{path}: this is a folder. Name a file to write.")
        if path.exists() and any(path.samefile(source) for source in read):
            raise FileError(f"{path}: this is one of the inputs, and would be lost. Write to another file.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise FileError(f"{path}: {folder} is not a folder that you can write to. Write elsewhere.")
