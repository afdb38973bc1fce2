"""The error that `conjugax evaluate` reports."""

import numpy as np

from conjugax.cli._data import Data
from conjugax.errors import ModelError
from conjugax.fitting import Fitted


def prediction_error(fitted: Fitted, data: Data) -> float | None:
    """Each column's mean squared error one step ahead, summed; for categories, its share of wrong guesses.

    Missing cells do not count, nor does the first frame of a sequence, which has no past. It is None if that
    leaves nothing, if the model does not predict, or for sparse counts, whose predictions might not fit in memory.
    """
    if (needs := fitted.model.needs).sparse:
        return None
    try:
        predictions = fitted.predict(**data.arguments())
    except ModelError:
        return None
    sums, counts = np.zeros((2, fitted.schema.features))
    for values, predicted in zip(data.dense(), predictions, strict=True):
        errors = (values - predicted)[0 if needs.independent else 1 :]
        sums += np.nansum((np.sign(errors) if needs.support == "category" else errors) ** 2, axis=0)
        counts += np.sum(~np.isnan(errors), axis=0)
    return float(np.sum(sums / np.maximum(counts, 1))) if counts.any() else None
