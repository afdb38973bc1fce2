"""The list of commands, and their words for the library's arguments."""

import importlib.metadata
import json
from typing import Annotated

import typer

from conjugax.cli.models.fit import KINDS_HELP, fit
from conjugax.cli.models.generating import forecast, sample
from conjugax.cli.models.kinds import METHODS
from conjugax.cli.models.queries import (
    encode,
    evaluate,
    filters,
    impute,
    params,
    predict,
    reconstruct,
    states,
    topics,
)
from conjugax.cli.options import Json, Quiet, flag
from conjugax.cli.simulate import simulate
from conjugax.cli.syllables.aligning import align
from conjugax.cli.syllables.comparing import compare
from conjugax.cli.syllables.figures import figures
from conjugax.cli.syllables.finding import apply, demo, extract, segment
from conjugax.cli.syllables.measuring import measure
from conjugax.cli.syllables.streaming import stream
from conjugax.cli.syllables.structure import structure
from conjugax.cli.syllables.teaching import suggest, teach
from conjugax.cli.syllables.using import export, movies, name
from conjugax.cli.syllables.view import view
from conjugax.cli.terminal import show

_SAME_NAME = (
    *("events", "signal", "before", "after", "step", "offset", "rate", "detrend", "shifts", "states"),
    *("latent_dim", "lags", "split", "hidden", "observations", "within_frame", "neighbors", "inference"),
    *("seed", "iterations", "restarts", "folds", "learning_rate", "keep_outliers", "memory", "overwrite"),
    *("estimator", "samples", "steps", "draws", "videos", "frames", "size", "seconds", "bpm", "shape"),
    *("fps", "median_duration", "kind", "ignore", "keypoints", "min_confidence", "social", "label_shift"),
    *("port", "rename", "view", "scattered", "clips", "syllables", "colors", "delay", "like"),
    *("bins", "epochs", "start", "stop", "clock", "zones", "arena_cm", "arena_points"),
    *("factors", "covariates", "cluster", "ignore_columns", "subjects", "varying"),
    *("control", "order", "alpha", "permutations", "usage", "transitions", "examples", "overlay"),
    *(
        "label_column",
        "recording_column",
        "group_column",
        "animal_column",
        "span",
        "field_of_view",
        "variable",
        "columns",
        "steps_per_beat",
        "groups",
        "pixels_per_cm",
        "coordinator",
        "num_processes",
        "process_id",
    ),
)
# What messages call the library's arguments. See `runtime.messages.called`.
FLAGS = {
    **{name: flag(name) for name in _SAME_NAME},
    "folder": "-o",
    "depth=True": "--depth",
    "depth=False": "--grey",
    "behaviors=False": "--no-behaviors",
    "classifier=False": "--no-classifier",
    "labels": "--labels",
    "num_states": "--states",
    "num_topics": "--states",
    "num_chains": "--chains",
    "HMM(1)": "hmm --states 1",
    **{f"{title}()": f"--method {name}" for name, title in METHODS.items()},
}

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


def info(as_json: Json = False, quiet: Quiet = False) -> None:
    """Show the versions, the devices, and whether the C++ kernels are in use."""
    from conjugax.report.run.record import environment

    facts = environment()
    if as_json:
        typer.echo(json.dumps(facts))
        return
    kernels = "C++" if facts["native"] else "JAX only, which is slower"
    show(facts["versions"] | {"devices": ", ".join(facts["devices"]), "kernels": kernels})


for command in (
    demo,
    extract,
    segment,
    apply,
    stream,
    view,
    name,
    figures,
    movies,
    suggest,
    teach,
    measure,
    compare,
    export,
):
    app.command()(command)
app.command(context_settings={"allow_extra_args": True})(align)
app.command()(structure)
app.command(epilog=KINDS_HELP)(fit)
for query in (
    params,
    evaluate,
    states,
    predict,
    forecast,
    impute,
    sample,
    encode,
    reconstruct,
    topics,
    filters,
    info,
):
    app.command()(query)
app.add_typer(simulate, name="simulate")
