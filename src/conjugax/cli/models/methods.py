"""The methods that `conjugax fit` offers. They go by their names in `cx`, so that `--help` imports none."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import conjugax as cx
from conjugax.errors import ModelError

if TYPE_CHECKING:
    from conjugax.inference.method import Method
    from conjugax.models.base import AbstractModel

METHODS = {
    "em": "EM",
    "mean-field": "MeanField",
    "svi": "SVI",
    "gibbs": "Gibbs",
    "nvil": "NVIL",
    "straight-through": "StraightThrough",
    "leave-one-out": "LeaveOneOut",
    "vimco": "VIMCO",
    "wake-sleep": "WakeSleep",
    "backprop": "Backprop",
    "natural-gradient": "NaturalGradient",
}


def method_of(
    model: AbstractModel, name: str | None, iterations: int | None, learning_rate: float | None = None
) -> Method:
    method = model.default_method
    if name is not None and name != method_name(method):
        method = getattr(cx, METHODS[name])()
    if learning_rate is not None and not hasattr(method, "learning_rate"):
        raise ModelError(f"--learning-rate does not apply to --method {method_name(method)}. Leave it out.")
    settings: dict[str, Any] = {"iterations": iterations, "learning_rate": learning_rate}
    return dataclasses.replace(
        method, **{name: value for name, value in settings.items() if value is not None}
    )


def method_name(method: Method) -> str:
    return next(name for name, title in METHODS.items() if title == type(method).__name__)
