"""The list of commands."""

import typer

from conjugax.cli._apply import apply
from conjugax.cli._demo import demo
from conjugax.cli._info import info
from conjugax.cli._segment import segment

app = typer.Typer(
    help="Find the states, segments and dynamics in sequences, such as behavioural syllables in recordings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(demo)
app.command()(segment)
app.command()(apply)
app.command()(info)
