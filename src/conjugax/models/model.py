"""What a model is: an energy, a way to start, and the meaning of the queries."""

import abc
from collections.abc import Mapping
from typing import ClassVar, NoReturn

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.data.prepare import Needs
from conjugax.data.schema import Schema
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.states import AbstractStates
from conjugax.errors import ModelError
from conjugax.inference.em import EM
from conjugax.inference.method import AbstractMethod
from conjugax.models.parameters import Parameter, Params
from conjugax.models.starts import generic_start

Values = Mapping[str, PyTree]
Frames = Float[Array, "batch time features"]


class AbstractModel(eqx.Module):
    """An immutable description: structure and priors. Only `energy` has no default.

    Below `fit`, data are in standardised units, and *values* are the global blocks' values in those units.
    *Params* are the same numbers under stable names, in the user's units. The query methods are pure and are
    compiled; each takes what was inferred from one batch.
    """

    warns_of_unused_states: ClassVar[bool] = True

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def default_method(self) -> AbstractMethod:
        return EM()

    @abc.abstractmethod
    def energy(self, schema: Schema) -> Energy:
        """The log joint density, for data of this shape."""

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        """Values to start a fit from."""
        return generic_start(self.energy(data.schema), data, key)

    # Parameters

    def parameters(self) -> Mapping[str, Parameter] | None:
        """The names, shapes and domains of the params. Without them, `Fitted.from_params` is not offered."""
        return None

    def sizes(self) -> Mapping[str, int]:
        """The sizes of the axes in `parameters` that the model itself fixes."""
        return {}

    def to_params(self, values: Values, schema: Schema) -> Params:
        """By default a block's value goes by the block's name, and part i of a value by `name.i`."""
        return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(dict(values))}

    def from_params(self, params: Params, schema: Schema) -> Values:
        def fetch(path: tuple, like: Array) -> np.ndarray:
            if (name := _name(path)) not in params or np.shape(params[name]) != np.shape(like):
                raise ModelError(f"The model needs a parameter {name!r} of shape {np.shape(like)}.")
            return np.asarray(params[name])

        return jax.tree.map_with_path(fetch, self.energy(schema).start())

    # Queries

    def states(self, inferred: Inferred) -> Int[Array, "batch time"]:
        """The jointly most probable states of the last block of states."""
        for name in reversed(inferred.energy.order):
            if isinstance(block := inferred.energy.locals.get(name), AbstractStates):
                return block.mode(inferred.beliefs[name].natural, inferred.batch)
        raise ModelError(f"{type(self).__name__} has no discrete states; see `posterior` for what it has.")

    def posterior(self, inferred: Inferred) -> Mapping[str, Array]:
        """Any of `probabilities`, `mean` and `covariance`, each from the last local block that has it."""
        blocks = [(name, inferred.energy.locals.get(name)) for name in inferred.energy.order]
        parts = [
            block.summary(inferred.beliefs[name], inferred.batch)
            for name, block in blocks
            if block is not None
        ]
        return {name: array for part in parts for name, array in part.items()}

    def predict(self, inferred: Inferred) -> Frames:
        """E[y[t] | y[:t]]."""
        self._lacks("predict")

    def impute(self, inferred: Inferred) -> Frames:
        """E[y[t] | every observed cell]. Only the missing cells are used."""
        self._lacks("impute")

    def begin(self, values: Values, key: PRNGKeyArray) -> PyTree:
        """What `step` carries, before the first frame of a new sequence."""
        self._lacks("sample")

    def resume(self, inferred: Inferred, key: PRNGKeyArray) -> PyTree:
        """A draw of what `step` carries after the last frame of each sequence, with a leading batch axis."""
        self._lacks("forecast")

    def step(
        self,
        values: Values,
        carry: PyTree,
        inputs: Float[Array, " inputs"],
        state: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[PyTree, Float[Array, " features"], Int[Array, "..."] | None]:
        """Draws one frame, in `state` unless that is −1. Returns the new carry, the frame and its state."""
        self._lacks("sample")

    def forecast_moments(
        self, inferred: Inferred, inputs: Float[Array, "batch steps inputs"]
    ) -> tuple[Frames, Frames] | None:
        """The mean and variance of the coming frames in closed form, or None to have them taken from draws."""
        return None

    def _lacks(self, query: str) -> NoReturn:
        raise ModelError(f"{type(self).__name__} does not define `{query}`.")


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
