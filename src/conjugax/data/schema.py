"""What a model asks of its data, and what a fitted model remembers about their shape and units."""

import dataclasses
from typing import Literal, NamedTuple, get_args

import numpy as np

Support = Literal["real", "positive", "non-negative", "angle", "binary", "unit", "count", "category"]
SUPPORTS: tuple[Support, ...] = get_args(Support)


class Needs(NamedTuple):
    """What a model asks of its data.

    Attributes:
        support: the values that a cell may take: "real", "positive", "non-negative", "angle" (in radians),
            "binary", "unit" (from 0 to 1), "count" or "category". A tuple has one for each column, or one for them
            all, and its frames reach the model as they are.
        standardize: whether real values and inputs reach the model with zero mean and unit variance.
        independent: whether frames are independent rows rather than steps in time.
        accepts: which of `inputs`, `noise` and `confidence` it can use.
        requires: which of them it cannot do without.
        num_labels: how many states `labels` may name; zero if it takes none.
        categories: how many there are, if the model says so rather than the data.
        sparse: whether counts reach the model as their non-zero cells, in `Batch.cells`.
        one_scale: whether standardising divides all columns by one number, so that their mean variance is 1.
        compact: whether batches are float32 and small, as networks want them, whatever the data's type.
        images: whether a frame may be a picture, (height, width) or (height, width, channels). Pixels share one
            scale, and none is repaired, since a still background and a rare bright spot are both usual.
        conditional: whether the frames are given and the labels are modelled, so that the frames have no density.
        columns: the names of the columns to take from a table, if the model names them.
        num_columns: how many there are, if the model says so rather than the data.
    """

    support: Support | tuple[Support, ...] = "real"
    standardize: bool = False
    independent: bool = False
    accepts: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    num_labels: int = 0
    categories: int | None = None
    sparse: bool = False
    one_scale: bool = False
    compact: bool = False
    images: bool = False
    conditional: bool = False
    columns: tuple[str, ...] | None = None
    num_columns: int | None = None

    def has(self, *supports: Support) -> np.ndarray:
        """Whether each column, or all of them, has one of these supports."""
        if isinstance(self.support, str):
            return np.array(self.support in supports)
        return np.array([support in supports for support in self.support])

    @property
    def continuous(self) -> np.ndarray:
        """Whether each column, or all of them, has a density rather than a probability."""
        return self.has("real", "positive", "non-negative", "angle") | (
            self.has("unit") & (self.support != "unit")
        )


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
    """Everything about the data that a model may use to build its energy.

    Attributes:
        scaling: the units of the data's columns.
        input_scaling: those of the inputs.
        local_variance: the typical variance between neighbouring frames, as a share of each column's
            variance. It estimates the noise within a state, and so sets the scale of priors on that.
        mean_count: each column's mean, kept above zero, for counts and for values from 0 to 1.
        categories: one more than the largest value, for data that are categories.
        trials: the typical sum of a frame, for data that are counts.
        columns: the names of the data's columns, if they have any.
        input_columns: those of the inputs.
        flat: whether the frames were bare numbers, shape (T,).
        image: the shape of a frame, if it was a picture.
        grey: whether values from 0 to 1 included any between the two.
        gaps: whether any cell is missing from the data at hand.
        noise: whether the data at hand come with known variances.
        examples: during a fit, some of the frames, if they reach the model as they are.
        input_examples: during a fit, some rows of the inputs, in the user's units.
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
    examples: np.ndarray | None = None
    input_examples: np.ndarray | None = None

    @classmethod
    def unscaled(cls, features: int, inputs: int = 0, categories: int = 0) -> "Schema":
        """The schema of data with that many columns, inputs and categories, which are used as they are."""
        return cls(
            Scaling.identity(features),
            Scaling.identity(inputs),
            np.ones(features),
            np.ones(features),
            categories,
        )

    def after_fit(self) -> "Schema":
        """Without what describes the data at hand alone."""
        return dataclasses.replace(self, gaps=False, noise=False, examples=None, input_examples=None)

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
