"""`conjugax movies`."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli._terminal import progress


def movies(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `segment` or `apply` wrote.")],
    videos: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VIDEOS...]", help="Videos, folders or globs.  [default: those beside the pose files]"
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Where to write.  [default: RUN/movies]"),
    ] = None,
    examples: Annotated[
        int, typer.Option(metavar="N", help="The most bouts in a syllable's grid movie.")
    ] = 16,
    overlay: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="How much of each video to label: 0 for none, inf for all."),
    ] = 60,
) -> None:
    """Show each syllable: as a moving skeleton, in clips from your videos, and among the others."""
    from conjugax import report

    with progress() as advance:
        page = report.movies(run, videos, output, examples=examples, overlay=overlay, progress=advance)
    typer.echo(f"Open {page}")
