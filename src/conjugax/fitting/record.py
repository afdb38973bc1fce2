"""What a fit leaves behind: all that a model file holds."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from conjugax.data.schema import Schema
from conjugax.fitting.results import Section
from conjugax.inference.method import Method
from conjugax.models.base import AbstractModel
from conjugax.models.parameters import Params


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Record:
    """A model with its parameters, and how they came about. `Fitted` describes the fields."""

    model: AbstractModel
    params: Params
    schema: Schema
    method: Method | None = None
    history: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    validation_history: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    converged: bool = True
    usage: np.ndarray | None = None
    draws: Params = dataclasses.field(default_factory=dict)
    sections: Mapping[str, Section] = dataclasses.field(default_factory=dict)
    diagnostics: Mapping[str, float] = dataclasses.field(default_factory=dict)
