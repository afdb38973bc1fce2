"""`conjugax export`."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli._terminal import progress


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `segment` or `apply` wrote.")],
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="moseq (keypoint-MoSeq's layout), bouts, nwb or poses. Repeat it, or join names by commas.  "
            "[default: all that can be written]",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Where to write.  [default: RUN/export]"),
    ] = None,
) -> None:
    """Write a run's syllables, bouts and cleaned poses for other tools."""
    from conjugax import report

    with progress() as advance:
        written = report.export(run, output, formats=",".join(formats or []), progress=advance)
    for name, path in written.items():
        typer.echo(f"{name:<7}{path}")
