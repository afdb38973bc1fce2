"""Checks on the settings of models and methods, and their limits. docs/reference/limits.md lists those."""

import math
import numbers
from collections.abc import Collection

from conjugax.errors import DataError, ModelError
from conjugax.runtime.messages import called

MAX_STATES = 2048
MAX_LATENTS = 1000
MAX_LAYERS = 100
MAX_COLUMNS = 2_000_000
MAX_CATEGORIES = 2**20
MAX_PARAMETERS = 2**28
MAX_VALUES = 2**30  # in one array that a file or a setting asks for: 8 GiB of float64
MAX_COUNT = 10**9  # of anything with no lower limit, so that it fits in 32 bits
MAX_SEED = 2**63 - 1
MAX_SIDE = 2**13  # pixels
_FPS = 1e-4, 1e5


def check_count(name: str, value: object, least: int = 1, most: int = MAX_COUNT) -> None:
    whole = int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else None
    if whole is None or not least <= whole <= most:
        unbounded = most >= MAX_COUNT and (whole is None or whole < least)
        bounds = f"of at least {least}" if unbounded else f"from {least} to {most}"
        raise ModelError(f"{called(name)} must be a whole number {bounds}, not {value!r}.")


def check_seed(seed: object) -> None:
    check_count("seed", seed, least=0, most=MAX_SEED)


def check_layers(name: str, widths: Collection[object], widest: int) -> None:
    check_count(f"The number of layers in {called(name)}", len(widths), least=0, most=MAX_LAYERS)
    for width in widths:
        check_count(f"Each size in {called(name)}", width, most=widest)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    if not isinstance(value, numbers.Real) or not (0 < float(value) < math.inf or (or_zero and value == 0)):
        wanted = "a positive number or zero" if or_zero else "a positive number"
        raise ModelError(f"{called(name)} must be {wanted}, not {value!r}.")


def check_between(name: str, value: object, least: float, most: float) -> None:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        raise ModelError(f"{called(name)} must be a number from {least:g} to {most:g}, not {value!r}.")


def check_fps(fps: float | None) -> None:
    if fps is not None:
        check_positive("fps", fps)
        check_between("fps", fps, *_FPS)


def check_shape(shape: Collection[object] | None) -> None:
    if shape is not None and len(shape) != 2:
        raise ModelError(f"{called('shape')} must be a height and a width, such as 480,640.")
    for side in shape or ():
        check_count(f"Each side of {called('shape')}", side, most=MAX_SIDE)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{called(name)} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_output(values: int, *settings: str) -> None:
    """Refuses to make an array of that many numbers, which those settings asked for."""
    if values > MAX_VALUES:
        raise ModelError(
            f"That would take {values:,} numbers, and the limit is {MAX_VALUES:,}. "
            f"Ask for fewer {' or '.join(map(called, settings))}."
        )


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"The data have {count:,} columns, and the limit is {MAX_COLUMNS:,}. If time runs along them, "
            "transpose the data."
        )


def check_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise ModelError(
            f"On these data the model would hold {count:,} numbers, and the limit is {MAX_PARAMETERS:,}. "
            "Use fewer columns, states, lags or units."
        )
