"""The sets over which a latent variable may range."""

import dataclasses
import math
from typing import Literal, get_args

import numpy as np

from conjugax.errors import ModelError
from conjugax.runtime.settings import check_count


@dataclasses.dataclass(frozen=True)
class Categories:
    """The integers 0 to `count` − 1."""

    count: int

    def __post_init__(self) -> None:
        check_count("The number of categories", self.count)


Named = Literal["real", "positive", "unit_interval", "simplex", "binary", "positive_definite", "angle"]
Support = Named | Categories

INTERVALS: dict[Support, tuple[float, float]] = {
    "positive": (0, math.inf),
    "unit_interval": (0, 1),
    "simplex": (0, 1),
}


def check_support(name: str, support: Support, shape: tuple[int, ...]) -> None:
    if not isinstance(support, Categories) and support not in get_args(Named):
        known = ", ".join(map(repr, get_args(Named)))
        raise ModelError(
            f"The support of {name!r} is {support!r}, but must be Categories(K) or one of {known}."
        )
    if 0 in shape:
        raise ModelError(f"{name!r} is empty: its example has shape {shape}.")
    if support == "simplex" and (not shape or shape[-1] < 2):
        raise ModelError(f"A simplex lies along a last axis of two or more, but {name!r} has shape {shape}.")
    if support == "positive_definite" and (len(shape) < 2 or shape[-1] != shape[-2]):
        raise ModelError(f"A positive definite {name!r} must end in two equal axes, but has shape {shape}.")


def outcomes(support: Support | None) -> int:
    """How many values each element can take, or zero if it is not discrete."""
    if isinstance(support, Categories):
        return support.count
    return 2 if support == "binary" else 0


def random_point(support: Support, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    match support:
        case "real" | "angle":
            return rng.normal(size=shape)
        case "positive":
            return rng.uniform(0.3, 3, shape)
        case "unit_interval":
            return rng.uniform(0.05, 0.95, shape)
        case "simplex":
            return rng.dirichlet(np.full(shape[-1], 5), shape[:-1])
        case "positive_definite":
            root = rng.normal(size=shape)
            return root @ root.mT / shape[-1] + np.eye(shape[-1])
    return rng.integers(outcomes(support), size=shape)
