"""`conjugax compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from conjugax.cli.options import Quiet, Seed, fps_option, one_of
from conjugax.cli.syllables.options import folder_option, print_summary
from conjugax.cli.terminal import progress


def _name(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text)


def compare(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run, or a folder or a file of labels from any tool.")
    ],
    groups: Annotated[
        Path,
        typer.Option(metavar="TABLE", help="A CSV or .xlsx table of recording, group and optionally animal."),
    ],
    output: Annotated[Path | None, folder_option("RUN/compare")] = None,
    control: Annotated[str | None, _name("Set each group against this one, instead of every pair.")] = None,
    order: Annotated[
        str,
        typer.Option(metavar="A,B,...", help="Groups from the lowest dose to the highest, for a trend test."),
    ] = "",
    fps: Annotated[float | None, fps_option("from the time column")] = None,
    label_column: Annotated[str | None, _name("The label files' column of labels.")] = None,
    recording_column: Annotated[str | None, _name("The column that names the recordings.")] = None,
    group_column: Annotated[
        str, typer.Option(metavar="NAME,...", help="The table's column of groups. Several are combined.")
    ] = "",
    animal_column: Annotated[str | None, _name("The table's column of animals.")] = None,
    usage: Annotated[str, one_of(("time", "bouts"), "What usage is a share of")] = "time",
    transitions: Annotated[
        str, one_of(("total", "row"), "A share of all transitions, or of those from one syllable")
    ] = "total",
    alpha: Annotated[float, typer.Option(metavar="RATE", help="The false discovery rate.")] = 0.05,
    permutations: Annotated[
        int, typer.Option(metavar="N", help="The most relabellings to try in a test.")
    ] = 100_000,
    classifier: Annotated[
        bool, typer.Option(help="Try to tell each animal's group from its behaviour.")
    ] = True,
    seed: Seed = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Add the figures to a `figures` folder of your own.")
    ] = False,
    quiet: Quiet = False,
) -> None:
    """Test how groups of animals differ in their syllables."""
    from conjugax import behavior
    from conjugax.report.compare.folder import default_folder, new_comparison, write_into
    from conjugax.report.compare.words import design, findings

    output = output or default_folder(run)
    with new_comparison(output, overwrite, run, groups) as staging, progress(quiet) as advance:
        comparison = behavior.compare(
            run,
            groups,
            label_column=label_column,
            fps=fps,
            recording_column=recording_column,
            group_column=group_column,
            animal_column=animal_column,
            control=control,
            order=order,
            usage=usage,
            transitions=transitions,
            alpha=alpha,
            permutations=permutations,
            classifier=classifier,
            seed=seed,
            progress=advance,
        )
        advance("Writing", 0, 1)
        write_into(staging, comparison, output)
        advance("Writing", 1, 1)
    print_summary(design(comparison) | findings(comparison), output)
