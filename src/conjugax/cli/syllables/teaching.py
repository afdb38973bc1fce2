"""The commands that teach a run the user's own behaviours: `suggest` and `teach`."""

from pathlib import Path
from typing import Annotated

import typer

from conjugax import report
from conjugax.cli.options import Quiet, Seed, output_option
from conjugax.cli.outputs import writing
from conjugax.cli.process import use_one_blas_thread
from conjugax.cli.syllables.finding import LabelShift
from conjugax.cli.syllables.using import Run
from conjugax.cli.terminal import progress, show


def suggest(
    run: Run,
    clips: Annotated[int, typer.Option(metavar="N", help="How many clips to pick.")] = 60,
    output: Annotated[Path, output_option((".csv", ".tsv"), "The table to write.")] = Path("clips.csv"),
    skip: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="TABLE", help="Earlier clips, which are not to be picked again. Repeat it for several."
        ),
    ] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Pick the clips, of about a second, that are most worth labelling for `teach`."""
    use_one_blas_thread()
    from conjugax.io.tables.write import write_table
    from conjugax.report.methods import counted

    with writing([output], filter(Path.exists, skip or [])), progress(quiet) as advance:
        table = report.suggest_for(run, clips, skip=skip or [], seed=seed, progress=advance)
        write_table(output, table)
    show(
        {
            "Clips": f"{len(table)}, from {counted(table['recording'].nunique(), 'recording')}",
            "Table": output,
            "Next": "Fill in its column `label`. Write `other` for none of your behaviours, and leave it empty if "
            "you cannot tell. Then give it to `conjugax teach` as --labels.",
        }
    )


def teach(
    run: Run,
    labels: Annotated[
        list[str],
        typer.Option(
            metavar="PATH",
            help="Clips from `suggest`, or any annotation: a file, a folder or a glob. Repeat it for several.",
        ),
    ],
    label_shift: LabelShift = 0,
    scattered: Annotated[
        bool | None,
        typer.Option(
            "--scattered/--complete",
            help="Whether the time between the listed bouts is unknown, or background.  [default: by their look]",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace what the run was taught before.")
    ] = False,
    quiet: Quiet = False,
) -> None:
    """Learn your behaviours from labels, and give every frame one. All the run's results follow."""
    use_one_blas_thread()
    from conjugax.report.teach.page import summary

    with progress(quiet) as advance:
        lesson = report.teach_into(
            run, labels, label_shift=label_shift, scattered=scattered, overwrite=overwrite, progress=advance
        )
    show(summary(lesson) | {"Report": run / "teach" / "report.html"})
