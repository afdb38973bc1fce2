"""The arguments that `fit` and the queries share."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli.options import ending_in, output_option

MIDI_ENDINGS = (".mid", ".midi")
TABLE_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_RESULT_ENDINGS = (*TABLE_ENDINGS, ".npz")
_PLOT_ENDINGS = (".png", ".svg", ".pdf")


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
Subjects = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The column that says whose each row is, or a table of each recording's subject."
    ),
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
