"""`conjugax info`."""

import json
from typing import Annotated

import typer


def info(as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False) -> None:
    """Show the versions, the devices, and whether the C++ kernels are in use."""
    from conjugax.report._environment import environment

    facts = environment()
    if as_json:
        typer.echo(json.dumps(facts))
        return
    for name, version in facts["versions"].items():
        typer.echo(f"{name:<10}{version}")
    typer.echo(f"{'devices':<10}{', '.join(facts['devices'])}")
    typer.echo(f"{'kernels':<10}{'C++' if facts['native'] else 'JAX only, which is slower'}")
