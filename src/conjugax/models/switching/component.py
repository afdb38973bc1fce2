"""What transitions and emissions have in common: each is part of an energy, with parameters of its own."""

import abc
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import equinox as eqx

from conjugax.data.schema import Schema
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.blocks.parameters import AbstractGlobal
from conjugax.energy.factors.base import AbstractFactor, Prior
from conjugax.models.base import Values
from conjugax.models.parameters import Parameter, Params

Blocks = Mapping[str, AbstractGlobal | AbstractLocal]
Factors = Sequence[AbstractFactor | Prior]


class AbstractComponent(eqx.Module):
    """The methods mean what they do in `AbstractEnergyModel`, for this part's blocks."""

    inputs: ClassVar[Literal["unused", "optional", "required"]] = "unused"

    @abc.abstractmethod
    def blocks(self, num_states: int, schema: Schema) -> Blocks: ...

    @abc.abstractmethod
    def factors(self, schema: Schema) -> Factors: ...

    @abc.abstractmethod
    def parameters(self) -> Mapping[str, Parameter]: ...

    def sizes(self) -> Mapping[str, int]:
        return {}

    @abc.abstractmethod
    def to_params(self, values: Values, schema: Schema) -> Params: ...

    @abc.abstractmethod
    def from_params(self, params: Params, schema: Schema) -> Values: ...
