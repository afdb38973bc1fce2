"""`conjugax name`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli.options import Quiet
from conjugax.cli.syllables.options import Run, print_summary
from conjugax.cli.terminal import progress
from conjugax.errors import DataError


def name(
    run: Run,
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAMES...",
            help="Such as 0=walk 3,7=rear; or a table with the columns syllable and name. 7= removes a name.",
        ),
    ],
    quiet: Quiet = False,
) -> None:
    """Name a run's syllables, and merge those that share a name. All its results follow."""
    from conjugax.io.labels.names import read_names
    from conjugax.report import name_syllables
    from conjugax.report.run.summary import summary

    given: dict[int, str] = {}
    for each in names:
        if pair := re.fullmatch(r"(\d{1,9}(?:, *\d{1,9})*)=(.*)", each, re.DOTALL):
            given |= dict.fromkeys(map(int, pair[1].split(",")), pair[2])
        elif Path(each).suffix:
            given |= read_names(Path(each))
        else:
            raise DataError(f"{each!r} is neither a table nor a naming such as 3=rear or 3,7='rear up'.")
    with progress(quiet) as advance:
        lines = summary(name_syllables(run, given, progress=advance))
    print_summary({key: lines[key] for key in ("Syllables", "Names", "Labels") if key in lines}, run)
