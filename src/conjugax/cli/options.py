"""The flags that mean the same in every command that has them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from conjugax.errors import FileError, ModelError
from conjugax.runtime.memory import budget
from conjugax.runtime.settings import MAX_SEED, check_shape

Seed = Annotated[
    int, typer.Option(min=0, max=MAX_SEED, metavar="N", help="The same seed gives the same result.")
]
Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", help="Show no progress. Notes, errors and results are still printed.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def flag(name: str) -> str:
    """The flag for an argument of this name."""
    return "--" + name.replace("_", "-")


def fps_option(default: str) -> Any:
    return typer.Option(metavar="F", help=f"Frames per second.  [default: {default}]")


def one_of(names: Collection[str], text: str) -> Any:
    """An option that takes one of these words, and that the shell completes."""

    def check(name: str | None) -> str | None:
        if name is not None and name not in names:
            raise typer.BadParameter(f"{name!r} is not one of {', '.join(names)}.")
        return name

    return typer.Option(
        metavar="NAME",
        callback=check,
        autocompletion=lambda: list(names),
        help=f"{text}: {', '.join(names)}.",
    )


def whole_numbers(text: str | None, name: str) -> tuple[int, ...] | None:
    """The numbers in the value of the option `name`, such as 20,30."""
    if text is not None and not re.fullmatch(r"\s*\d{1,18}\s*(,\s*\d{1,18}\s*)*", text):
        raise ModelError(
            f"{flag(name)} takes whole numbers joined by commas, such as 20,30, and not {text!r}."
        )
    return None if text is None else tuple(map(int, text.split(",")))


def picture_shape(text: str | None) -> tuple[int, ...] | None:
    check_shape(shape := whole_numbers(text, "shape"))
    return shape


def _checked_size(size: str | None) -> str | None:
    budget(size)
    return size


Memory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        callback=_checked_size,
        help="For data and work on them, such as 500M or 4G.  [default: 1G, or more for one long sequence]",
    ),
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="To run on several hosts without srun: where process 0 listens."),
]
NumProcesses = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many processes there are.")]
ProcessId = Annotated[int | None, typer.Option(min=0, metavar="I", help="Which one this is, from 0.")]


def ending_in(path: Path | None, endings: tuple[str, ...]) -> Path | None:
    """The path, if its name ends in one of `endings`."""
    if path is not None and not path.name.lower().endswith(endings):
        raise FileError(f"{path}: its name must give its format. End it in one of {', '.join(endings)}.")
    return path


def output_option(endings: tuple[str, ...], text: str) -> Any:
    return typer.Option(
        "--output", "-o", metavar="FILE", help=text, callback=lambda path: ending_in(path, endings)
    )
