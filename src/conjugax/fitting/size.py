"""The limits on a model's size that depend on its data. They are checked from shapes, before anything is allocated."""

import math

from conjugax.data.schema import Schema
from conjugax.models.base import AbstractModel
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.runtime.settings import check_columns, check_parameters


def check_size(model: AbstractModel, schema: Schema) -> None:
    check_columns(max(schema.features, schema.inputs))
    sizes, count = {**schema.sizes, **model.sizes()}, 0
    for parameter in (model.parameters() or {}).values():
        axes = list(parameter.axes)
        # A conjugate regression keeps the products of every pair of its regressors.
        if isinstance(model, AbstractEnergyModel) and "lags" in axes:
            axes.append("lags")
        count += math.prod(int(sizes.get(axis, 1)) for axis in axes)
    check_parameters(count)
