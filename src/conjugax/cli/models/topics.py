"""`conjugax topics`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from conjugax.cli.models.options import TABLE_ENDINGS, Columns, Files, Model, Plot, Variable
from conjugax.cli.options import Quiet, Seed
from conjugax.cli.outputs import ending_in, output_option, writing


def topics(
    model: Model,
    files: Files,
    output: Annotated[
        Path | None,
        output_option(TABLE_ENDINGS, "A .csv or .tsv file of words.  [default: CSV on standard output]"),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Words to list for each topic.")] = 10,
    course: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also write each topic's strength in each row, as .csv or .tsv.",
            callback=lambda path: ending_in(path, TABLE_ENDINGS),
        ),
    ] = None,
    plot: Plot = None,
    variable: Variable = None,
    columns: Columns = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """List each topic's top words, and follow it through the rows, for a model of word counts."""
    from conjugax import report
    from conjugax.cli.models.fields import course_table
    from conjugax.cli.models.saved import Saved
    from conjugax.io.tables.write import write_csv, write_table

    saved = Saved.load(model)
    data = saved.read(files, variable, columns, None, None)
    with writing([output, course, plot], [model, *data.files]):
        with data.naming_files():
            found = report.topics(
                saved.fitted, data.arguments()["data"], top=top, words=data.headings, seed=seed
            )
        if plot is not None:
            from conjugax.cli.models.figures import draw_topics

            draw_topics(plot, data, found)
        if course is not None:
            write_table(course, course_table(data, found.course))
        if output is None:
            write_csv(sys.stdout, found.words)
        else:
            write_table(output, found.words)
