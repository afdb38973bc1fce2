"""The arguments and the output that `segment`, `apply` and `demo` share."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[
    list[str],
    typer.Argument(metavar="FILES...", help="Pose files, videos or crops; or folders or globs of them."),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in that folder.")]
Kind = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="kinematic (posture and movement), arhmm (autoregression), keypoint-slds (denoises the keypoints) or "
        "svae (a learned embedding).  [default: kinematic, or arhmm for video]",
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH", help="Your own annotation to score against: a file, folder or glob. Repeatable."
    ),
]
LabelShift = Annotated[float, typer.Option(metavar="SECONDS", help="How late that annotation runs.")]
Keypoints = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Names for the points of a table with no header.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]


def print_summary(lines: Mapping[str, str], output: Path) -> None:
    from conjugax import hosts

    if not hosts.is_first():
        return
    for heading, text in lines.items():
        wrapped = textwrap.wrap(text, 86, break_long_words=False, break_on_hyphens=False)
        typer.echo(f"{heading:<13}" + f"\n{'':<13}".join(wrapped))
    typer.echo(f"{'Report':<13}{output / 'report.html'}")
