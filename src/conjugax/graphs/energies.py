"""Finding the energy in whatever a user holds."""

from typing import Any

from conjugax.data.schema import Schema
from conjugax.energy.energy import Energy
from conjugax.energy.terms import AbstractFactor, Prior
from conjugax.errors import ModelError
from conjugax.fitting import Fitted
from conjugax.models.energy_model import AbstractEnergyModel

# Sizes do not change which blocks a factor joins, so a model that has seen no data is given these.
_ANY_SIZE = 64


def as_energy(source: Any) -> Energy:
    """An energy itself, or that of a model or a fitted model."""
    if isinstance(source, Energy):
        return source
    model = source.model if isinstance(source, Fitted) else source
    if not isinstance(model, AbstractEnergyModel):
        raise ModelError(f"A {type(model).__name__} is not a graph, an energy or a model that has one.")
    return model.energy(source.schema if isinstance(source, Fitted) else Schema.unscaled(_ANY_SIZE, 1, 2))


def terms(energy: Energy) -> tuple[AbstractFactor | Prior, ...]:
    return (*energy.priors, *energy.factors)
