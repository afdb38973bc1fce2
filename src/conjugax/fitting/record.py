"""What a fit leaves behind: all that a model file holds."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from conjugax.data.schema import Schema
from conjugax.fitting.results import Section
from conjugax.inference.method import Method
from conjugax.models.model import AbstractModel
from conjugax.models.parameters import Params


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Record:
    """A model with its parameters, and how they came about.

    Attributes:
        params: named arrays in the user's units; each model lists its own.
        method: what fitted them, if anything did.
        history: the method's objective in each iteration, in nats, for all the training data.
        validation_history: the log likelihood a frame of the validation data, after each iteration or, for
            a method that takes minibatches, after each of about 25 rounds.
        converged: whether the method stopped before its limit; for Gibbs, whether the log likelihood's split
            R-hat is below 1.1.
        usage: each state's share of the training frames, if the model has states.
        draws: from Gibbs, each param and `log_likelihood` with the leading axes (chain, draw).
        diagnostics: what the method counted, by name; each method documents its own.
    """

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
