"""A MkDocs hook that writes the list of flags from the command line's own help."""

import html
import re

import typer
from mkdocs.structure.files import File

from conjugax.cli.app import app


def on_files(files, config):
    parts = ["# Flags", "`conjugax COMMAND --help` prints the same."]
    parts += sections("conjugax", typer.main.get_command(app))
    files.append(File.generated(config, "reference/flags.md", content="\n\n".join(parts)))


def sections(name, command):
    """A section for the command, and one for each command beneath it."""
    yield f"## {name}"
    yield command.help
    if command.params:
        yield "\n".join(
            ["| Argument or flag | Meaning | Default |", "|---|---|---|", *map(row, command.params)]
        )
    if command.epilog:
        yield "```text\n{}\n```".format(command.epilog.replace("\b", "").strip())
    for word, each in getattr(command, "commands", {}).items():
        yield from sections(f"{name} {word}", each)


def row(parameter):
    if parameter.param_type_name == "argument":
        usage = f"`{parameter.metavar or parameter.name.upper()}`"
    else:
        value = f" {parameter.metavar}" if parameter.metavar else ""
        usage = ", ".join(f"`{flag}{value}`" for flag in [*parameter.opts, *parameter.secondary_opts])
    # A default that is worked out when the command runs is described at the end of the help.
    meaning, described = re.fullmatch(r"(.*?)(?:\s*\[default: (.*)\])?", parameter.help, re.DOTALL).groups()
    return f"| {usage} | {html.escape(meaning, quote=False)} | {described or default(parameter)} |"


def default(parameter):
    if parameter.required:
        return "required"
    if parameter.default is True:
        return f"`{parameter.opts[0]}`"
    return "" if parameter.default is None or parameter.default is False else parameter.default
