"""`conjugax export`."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli.options import Quiet
from conjugax.cli.syllables.options import Run, folder_option
from conjugax.cli.terminal import progress, show


def export(
    run: Run,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="NAME",
            autocompletion=lambda: ["moseq", "bouts", "nwb", "poses"],
            help="moseq (keypoint-MoSeq's layout), bouts, nwb or poses. Repeat it, or join names by commas.  "
            "[default: all that can be written]",
        ),
    ] = None,
    output: Annotated[Path | None, folder_option("RUN/export")] = None,
    quiet: Quiet = False,
) -> None:
    """Write a run's syllables, bouts and cleaned poses for other tools."""
    from conjugax import report

    with progress(quiet) as advance:
        written = report.export(run, output, formats=",".join(formats or []), progress=advance)
    show(written)
