"""What a fitted model remembers about the shape and the units of its data."""

import dataclasses
from typing import NamedTuple

import numpy as np


class Scaling(NamedTuple):
    """The user's units: `value = center + scale * standardised`, column by column."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def identity(cls, width: int) -> "Scaling":
        return cls(np.zeros(width), np.ones(width))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.center) / self.scale

    def undo(self, standardised: np.ndarray) -> np.ndarray:
        return self.center + self.scale * standardised

    def inverse(self) -> "Scaling":
        return Scaling(-self.center / self.scale, 1 / self.scale)


@dataclasses.dataclass(frozen=True)
class Schema:
    """Everything about the data that a model may use to lay out its energy.

    Attributes:
        local_variance: the typical variance between neighbouring frames, as a share of each column's
            variance. It estimates the noise within a state, and so sets the scale of priors on that.
        mean_count: each column's mean, kept above zero, for counts and for values from 0 to 1.
        categories: one more than the largest value, for data that are categories.
        trials: the typical sum of a frame, for data that are counts.
        flat: whether the frames were bare numbers, shape (T,).
        image: the shape of a frame, if it was a picture.
        grey: whether values from 0 to 1 included any between the two.
        gaps: whether any cell is missing from the data at hand.
        noise: whether the data at hand come with known variances.
    """

    scaling: Scaling
    input_scaling: Scaling
    local_variance: np.ndarray
    mean_count: np.ndarray
    categories: int = 0
    trials: int = 0
    columns: tuple[str, ...] | None = None
    input_columns: tuple[str, ...] | None = None
    flat: bool = False
    gaps: bool = False
    noise: bool = False
    grey: bool = False
    image: tuple[int, ...] = ()

    @classmethod
    def unscaled(cls, features: int, inputs: int = 0, categories: int = 0) -> "Schema":
        return cls(
            Scaling.identity(features),
            Scaling.identity(inputs),
            np.ones(features),
            np.ones(features),
            categories,
        )

    @property
    def features(self) -> int:
        return len(self.scaling.center)

    @property
    def inputs(self) -> int:
        return len(self.input_scaling.center)

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes of the parameters' axes that the data fix."""
        return {"features": self.features, "inputs": self.inputs, "categories": self.categories}
