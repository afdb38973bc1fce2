"""The list of commands."""

import typer

from conjugax.cli._info import info

app = typer.Typer(
    help="Find the states, segments and dynamics in sequences, such as behavioural syllables in recordings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(info)
