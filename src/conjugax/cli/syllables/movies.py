"""`conjugax movies`."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli.options import Quiet
from conjugax.cli.syllables.options import Run, folder_option
from conjugax.cli.terminal import progress


def movies(
    run: Run,
    videos: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VIDEOS...]", help="Videos, folders or globs.  [default: those beside the pose files]"
        ),
    ] = None,
    output: Annotated[Path | None, folder_option("RUN/movies")] = None,
    examples: Annotated[
        int, typer.Option(metavar="N", help="The most bouts in a syllable's grid movie.")
    ] = 16,
    overlay: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="How much of each video to label: 0 for none, inf for all."),
    ] = 60,
    quiet: Quiet = False,
) -> None:
    """Show each syllable: as a moving skeleton, in clips from your videos, and among the others."""
    from conjugax import report

    with progress(quiet) as advance:
        page = report.movies(run, videos, output, examples=examples, overlay=overlay, progress=advance)
    typer.echo(f"Open {page}")
