"""The commands that work on a run: `name`, `movies`, `compare` and `export`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from conjugax import report
from conjugax.cli.options import Quiet, Seed, fps_option, one_of
from conjugax.cli.terminal import progress, show
from conjugax.errors import DataError

Run = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `segment` or `apply` wrote.")]


def _folder_option(default: str) -> Any:
    return typer.Option("--output", "-o", metavar="FOLDER", help=f"Where to write.  [default: {default}]")


def _name_option(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text)


def _numbers_option(text: str) -> Any:
    return typer.Option(metavar="N,N,...", help=text)


def _numbers(given: list[str] | None, flag: str) -> list[int]:
    parts = [part.strip() for each in given or [] for part in each.split(",")]
    if wrong := [part for part in parts if not re.fullmatch(r"[0-9]{1,9}", part)]:
        raise DataError(f"{flag} takes syllables' numbers, such as 3,7, and not {wrong[0]!r}.")
    return list(map(int, parts))


def name(
    run: Run,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAMES...]",
            help="Such as 0=walk 3,7=rear; or a table with the columns syllable and name. 7= removes a name.",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None, _numbers_option("Leave these syllables out of comparisons and exports.")
    ] = None,
    include: Annotated[
        list[str] | None, _numbers_option("Count these again, even if they look like artefacts.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Name a run's syllables, merge those that share a name, or exclude some. All its results follow."""
    from conjugax.io.labels.groups import read_names
    from conjugax.report.run.summary import summary

    if not (names or exclude or include):
        raise DataError("There is nothing to change. Give names such as 0=walk, or --exclude, or --include.")
    choices = {"exclude": _numbers(exclude, "--exclude"), "include": _numbers(include, "--include")}
    given: dict[int, str] = {}
    for each in names or []:
        if pair := re.fullmatch(r"(\d{1,9}(?:, *\d{1,9})*)=(.*)", each, re.DOTALL):
            given |= dict.fromkeys(map(int, pair[1].split(",")), pair[2])
        elif Path(each).suffix:
            given |= read_names(Path(each))
        else:
            raise DataError(f"{each!r} is neither a table nor a naming such as 3=rear or 3,7='rear up'.")
    with progress(quiet) as advance:
        lines = summary(report.name_syllables(run, given, **choices, progress=advance))
    changed = {key: lines[key] for key in ("Syllables", "Names", "Excluded", "Labels") if key in lines}
    show(changed | {"Report": run / "report.html"})


def movies(
    run: Run,
    videos: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VIDEOS...]", help="Videos, folders or globs.  [default: those beside the pose files]"
        ),
    ] = None,
    output: Annotated[Path | None, _folder_option("RUN/movies")] = None,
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
    with progress(quiet) as advance:
        page = report.movies(run, videos, output, examples=examples, overlay=overlay, progress=advance)
    typer.echo(f"Open {page}")


def compare(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run, or a folder or a file of labels from any tool.")
    ],
    groups: Annotated[
        Path,
        typer.Option(metavar="TABLE", help="A CSV or .xlsx table of recording, group and optionally animal."),
    ],
    output: Annotated[Path | None, _folder_option("RUN/compare")] = None,
    control: Annotated[
        str | None, _name_option("Set each group against this one, instead of every pair.")
    ] = None,
    order: Annotated[
        str,
        typer.Option(metavar="A,B,...", help="Groups from the lowest dose to the highest, for a trend test."),
    ] = "",
    fps: Annotated[float | None, fps_option("from the time column")] = None,
    pixels_per_cm: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="The scale, to compare lengths in centimetres.  [default: body lengths]"
        ),
    ] = None,
    label_column: Annotated[str | None, _name_option("The label files' column of labels.")] = None,
    recording_column: Annotated[str | None, _name_option("The column that names the recordings.")] = None,
    group_column: Annotated[
        str, typer.Option(metavar="NAME,...", help="The table's column of groups. Several are combined.")
    ] = "",
    animal_column: Annotated[str | None, _name_option("The table's column of animals.")] = None,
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
    from conjugax.report.compare.folder import default_folder
    from conjugax.report.compare.page import summary

    output = output or default_folder(run)
    with progress(quiet) as advance:
        comparison = report.compare_into(
            output,
            run,
            groups,
            label_column=label_column,
            fps=fps,
            pixels_per_cm=pixels_per_cm,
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
            overwrite=overwrite,
            progress=advance,
        )
    show(summary(comparison) | {"Report": output / "report.html"})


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
    output: Annotated[Path | None, _folder_option("RUN/export")] = None,
    quiet: Quiet = False,
) -> None:
    """Write a run's syllables, bouts and cleaned poses for other tools."""
    with progress(quiet) as advance:
        written = report.export(run, output, formats=",".join(formats or []), progress=advance)
    show(written)
