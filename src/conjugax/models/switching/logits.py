"""The params of weights that act on the inputs and give a quantity with no units, such as a logit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from conjugax.data.schema import Scaling
from conjugax.models.parameters import Parameter, Params
from conjugax.models.units import rescale_weights


class Affine(NamedTuple):
    """The names under which users see the value W of x ↦ W (x, 1), and the names of its axes."""

    weights: str
    biases: str
    outputs: tuple[str, ...]
    inputs: str = "inputs"

    def parameters(self) -> Mapping[str, Parameter]:
        return {self.weights: Parameter((*self.outputs, self.inputs)), self.biases: Parameter(self.outputs)}

    def to_params(self, value: np.ndarray, inputs: Scaling) -> Params:
        value = self._rescaled(value, inputs)
        return {self.weights: value[..., :-1], self.biases: value[..., -1]}

    def from_params(self, params: Params, inputs: Scaling) -> np.ndarray:
        value = np.concatenate([params[self.weights], params[self.biases][..., None]], -1)
        return self._rescaled(value, inputs.inverse())

    def _rescaled(self, value: np.ndarray, inputs: Scaling) -> np.ndarray:
        """Only the model's own inputs have units; those of a later layer do not."""
        return rescale_weights(value, Scaling.identity(1), inputs) if self.inputs == "inputs" else value
