"""A model that is an energy, from which every conjugate method follows."""

import abc
from collections.abc import Mapping

from jaxtyping import Array, Int, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.data.schema import Schema
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy, Inferred
from conjugax.inference.conjugate.em import EM
from conjugax.inference.method import AbstractMethod
from conjugax.models.base import AbstractModel, Values
from conjugax.models.init.guesses import generic_start


class AbstractEnergyModel(AbstractModel[Inferred]):
    """Only `energy` has no default. The model's values are those of its global blocks, by name."""

    @property
    def default_method(self) -> AbstractMethod:
        return EM()

    @property
    def reach(self) -> int | None:
        """How many earlier frames a factor reads. If it is known, a long sequence can be cut with no loss."""
        return None

    @abc.abstractmethod
    def energy(self, schema: Schema) -> Energy:
        """The log joint density, for data of this shape."""

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        return generic_start(self.energy(data.schema), data, key)

    def blank(self, schema: Schema) -> Values:
        return self.energy(schema).start()

    def states(self, inferred: Inferred) -> Int[Array, "batch time"]:
        """The jointly most probable states of the last block of states."""
        for name in reversed(inferred.energy.order):
            if isinstance(block := inferred.energy.locals.get(name), AbstractStates):
                return block.mode(inferred.beliefs[name].natural, inferred.batch)
        return super().states(inferred)

    def posterior(self, inferred: Inferred) -> Mapping[str, Array]:
        """Any of `probabilities`, `mean` and `covariance`, each from the last local block that has it."""
        blocks = [(name, inferred.energy.locals.get(name)) for name in inferred.energy.order]
        parts = [
            block.summary(inferred.beliefs[name], inferred.batch)
            for name, block in blocks
            if block is not None
        ]
        return {name: array for part in parts for name, array in part.items()}
