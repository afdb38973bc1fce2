"""Checks on the settings of models and methods."""

import math
import numbers
from collections.abc import Collection

from conjugax.errors import ModelError

MAX_STATES = 2048
MAX_SEED = 2**63 - 1


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ModelError(f"{name} must be a whole number {bounds}, not {value!r}.")


def check_positive(name: str, value: object, *, or_zero: bool = False) -> None:
    if not isinstance(value, numbers.Real) or not (0 < float(value) < math.inf or (or_zero and value == 0)):
        raise ModelError(f"{name} must be a positive number{' or zero' * or_zero}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
