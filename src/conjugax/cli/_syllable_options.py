"""The arguments and the output that `segment`, `apply` and `demo` share."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[list[str], typer.Argument(metavar="FILES...", help="Pose files, folders or globs.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in that folder.")]
Kind = Annotated[
    str,
    typer.Option(metavar="NAME", help="kinematic (posture and movement) or arhmm (autoregression on pose)."),
]
Keypoints = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Names for the points of a table with no header.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]


def print_summary(lines: Mapping[str, str], output: Path) -> None:
    for heading, text in lines.items():
        wrapped = textwrap.wrap(text, 86, break_long_words=False, break_on_hyphens=False)
        typer.echo(f"{heading:<13}" + f"\n{'':<13}".join(wrapped))
    typer.echo(f"{'Report':<13}{output / 'report.html'}")
