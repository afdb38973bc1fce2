"""`conjugax info`."""

import json

import typer

from conjugax.cli.options import Json, Quiet
from conjugax.cli.terminal import show


def info(as_json: Json = False, quiet: Quiet = False) -> None:
    """Show the versions, the devices, and whether the C++ kernels are in use."""
    from conjugax.report.run.record import environment

    facts = environment()
    if as_json:
        typer.echo(json.dumps(facts))
        return
    kernels = "C++" if facts["native"] else "JAX only, which is slower"
    show(facts["versions"] | {"devices": ", ".join(facts["devices"]), "kernels": kernels})
