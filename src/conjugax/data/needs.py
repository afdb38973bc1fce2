"""What a model asks of its data."""

from typing import NamedTuple

from conjugax.data.survey import Support


class Needs(NamedTuple):
    """What a model asks of its data.

    Attributes:
        support: the values that a cell may take.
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
    """

    support: Support = "real"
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
