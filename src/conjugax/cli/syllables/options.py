"""The arguments and the output that the commands for syllables share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from conjugax.cli.terminal import show

Run = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `segment` or `apply` wrote.")]
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILES...", help="Pose files, videos or crops; or folders or globs of them."),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write the results.")]
Kind = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        autocompletion=lambda: ["kinematic", "arhmm", "keypoint-slds", "svae"],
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


def folder_option(default: str) -> Any:
    return typer.Option("--output", "-o", metavar="FOLDER", help=f"Where to write.  [default: {default}]")


def print_summary(lines: Mapping[str, str], output: Path) -> None:
    from conjugax.runtime import hosts

    if hosts.is_first():
        show({**lines, "Report": output / "report.html"})
