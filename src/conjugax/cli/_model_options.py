"""The arguments that `fit` and the queries share."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli._outputs import ending_in, output_option
from conjugax.errors import ModelError

MIDI_ENDINGS = (".mid", ".midi")
TABLE_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_RESULT_ENDINGS = (*TABLE_ENDINGS, ".npz")
_PLOT_ENDINGS = (".png", ".svg", ".pdf")


def whole_numbers(text: str | None, flag: str) -> tuple[int, ...] | None:
    if text is not None and not all(part.strip().isdecimal() for part in text.split(",")):
        raise ModelError(f"{flag} takes whole numbers joined by commas, such as 20,30, and not {text!r}.")
    return None if text is None else tuple(map(int, text.split(",")))


def picture_size(text: str | None) -> tuple[int, ...] | None:
    if (sides := whole_numbers(text, "--shape")) and (
        len(sides) != 2 or not 0 < min(sides) <= max(sides) <= 4096
    ):
        raise ModelError(
            f"--shape takes a height and a width from 1 to 4096, such as 30,40, and not {text!r}."
        )
    return sides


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
    output_option(_RESULT_ENDINGS, "A .csv, .tsv or .npz file.  [default: CSV on standard output]"),
]
NewFrames = Annotated[
    Path | None,
    output_option(
        (*_RESULT_ENDINGS, *MIDI_ENDINGS, ".gif"),
        "A .csv, .tsv or .npz file; .mid for a tune; .gif for a video.  [default: CSV on standard output]",
    ),
]
Figure = Annotated[Path, output_option(_PLOT_ENDINGS, "A .png, .svg or .pdf file.")]
Bpm = Annotated[
    float | None,
    typer.Option(metavar="N", help="Beats a minute of a .mid file.  [default: that of the training tunes]"),
]
Shape = Annotated[
    str | None,
    typer.Option(metavar="H,W", help="The height and width of a picture.  [default: as fitted, or square]"),
]
Samples = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Draws to average over, for a model with networks."),
]
Plot = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Also draw the result, as .png, .svg or .pdf.",
        callback=lambda path: ending_in(path, _PLOT_ENDINGS),
    ),
]
