"""The flags that mean the same in every command that has them."""

import re
from collections.abc import Collection
from typing import Annotated, Any

import typer

from conjugax.errors import ModelError
from conjugax.runtime.settings import MAX_SEED, check_shape

Seed = Annotated[
    int, typer.Option(min=0, max=MAX_SEED, metavar="N", help="The same seed gives the same result.")
]
Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", help="Show no progress. Notes, errors and results are still printed.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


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


def whole_numbers(text: str | None, flag: str) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r"\s*\d{1,18}\s*(,\s*\d{1,18}\s*)*", text):
        raise ModelError(f"{flag} takes whole numbers joined by commas, such as 20,30, and not {text!r}.")
    return None if text is None else tuple(map(int, text.split(",")))


def picture_shape(text: str | None) -> tuple[int, ...] | None:
    check_shape(shape := whole_numbers(text, "--shape"))
    return shape
