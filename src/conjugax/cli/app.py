"""The list of commands."""

import importlib.metadata
from typing import Annotated

import typer

from conjugax.cli.info import info
from conjugax.cli.models.evaluate import evaluate
from conjugax.cli.models.filters import filters
from conjugax.cli.models.fit import KINDS_HELP, fit
from conjugax.cli.models.forecast import forecast
from conjugax.cli.models.frame_queries import encode, predict, reconstruct
from conjugax.cli.models.impute import impute
from conjugax.cli.models.sample import sample
from conjugax.cli.models.states import states
from conjugax.cli.models.topics import topics
from conjugax.cli.simulate import simulate
from conjugax.cli.syllables.finding import apply, demo, extract, segment
from conjugax.cli.syllables.using import compare, export, movies, name

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"conjugax {importlib.metadata.version('conjugax')}")
        raise typer.Exit


@app.callback()
def _before_a_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """Find the states, segments and dynamics in sequences, such as behavioural syllables in recordings."""


app.command()(demo)
app.command()(extract)
app.command()(segment)
app.command()(apply)
app.command()(name)
app.command()(movies)
app.command()(compare)
app.command()(export)
app.command(epilog=KINDS_HELP)(fit)
app.command()(evaluate)
app.command()(states)
app.command()(predict)
app.command()(forecast)
app.command()(impute)
app.command()(sample)
app.command()(encode)
app.command()(reconstruct)
app.command()(topics)
app.command()(filters)
app.command()(info)
app.add_typer(simulate, name="simulate")
