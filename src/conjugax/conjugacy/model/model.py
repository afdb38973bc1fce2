"""A model that is nothing but a log-joint."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.conjugacy.analysis import Summary, summarize
from conjugax.conjugacy.log_joint import Supports
from conjugax.conjugacy.model.engine import Compiled
from conjugax.conjugacy.model.start import start
from conjugax.conjugacy.model.statement import Statement
from conjugax.conjugacy.supports import outcomes
from conjugax.data.dataset import Dataset
from conjugax.data.schema import Needs, Schema
from conjugax.energy.energy import Energy
from conjugax.models.base import Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.parameters import Domain, Parameter, Params

_DOMAINS: dict[Any, Domain] = {
    "positive": "positive",
    "unit_interval": "probability",
    "simplex": "simplex",
    "positive_definite": "covariance",
}


@final
class LogJointModel(AbstractEnergyModel):
    """The model of a log-joint of one sequence, or of independent rows. Every conjugate method can fit it.

    Its params are the global variables, under the names of their arguments.

    Args:
        log_joint: takes any number of frames, and gives the pair of the log prior and the rest. For independent
            rows, their sum will do.
        supports: that of each latent argument, by name or position. Global blocks are updated in argument order.
        example_args: one for every argument. Any that has no other role is a constant, and keeps this value.
        data: the argument that receives the frames, (T, ...). Leave it out for the prior of an SVAE.
        local: the latent arguments whose first axis is time.
        inputs: the argument that receives known covariates, (T, ...).
        observed: the argument that is false in the missing cells of the data, which then hold zero.

    Raises:
        ConjugacyError: if a variable is not conjugate, or the terms cannot be given to frames.
    """

    _compiled_for: Callable[[Any], Compiled] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        log_joint: Callable[..., Any],
        supports: Supports,
        *,
        example_args: Sequence[Any],
        data: str | int | None = None,
        local: Sequence[str | int] = (),
        inputs: str | int | None = None,
        observed: str | int | None = None,
    ) -> None:
        known = {"data": data, "observed": observed, "inputs": inputs}
        local = [local] if isinstance(local, str | int) else local

        @functools.cache
        def compiled_for(dtype: Any) -> Compiled:
            with jax.enable_x64(dtype == np.float64):
                return Compiled(Statement(log_joint, supports, example_args, local, known))

        self._compiled_for = compiled_for
        compiled_for(np.dtype(np.float64))  # as `fit` will want it, and so that a refusal comes now

    def __repr__(self) -> str:
        return f"<LogJointModel of {', '.join(self._compiled.energy.globals)}>"

    @property
    def _compiled(self) -> Compiled:
        return self._compiled_for(np.dtype(np.float64))

    @property
    def summary(self) -> Summary:
        """Each block's family, structure and statistics."""
        frames = self._compiled.frames
        return summarize([*frames.globals, *self._compiled.reference.blocks], frames.monomials)

    @property
    def needs(self) -> Needs:
        compiled = self._compiled
        statement = self._compiled.statement
        data = statement.named("data")
        inputs = () if statement.named("inputs") is None else ("inputs",)
        kind = "f" if data is None else np.dtype(statement.examples[data].dtype).kind
        return Needs(
            "real" if kind == "f" else "binary" if kind == "b" else "count",
            independent=compiled.independent,
            accepts=inputs,
            requires=inputs,
            num_labels=0 if compiled.states is None else outcomes(statement.supports[compiled.states]),
        )

    def energy(self, schema: Schema) -> Energy:
        return self._compiled_for(jnp.result_type(float)).energy

    def initialize(self, data: Dataset, key: PRNGKeyArray) -> Values:
        as_prior = self._compiled.statement.named("data") is None
        return start(self.energy(data.schema), data, key, self._compiled.states, as_prior)

    def parameters(self) -> Mapping[str, Parameter]:
        return {
            name: Parameter(_axes(name, variable.ndim), _DOMAINS.get(variable.support, "real"))
            for name, variable in self._compiled.statement.globals.items()
        }

    def sizes(self) -> Mapping[str, int]:
        statement = self._compiled.statement
        sizes = {
            axis: size
            for name, variable in statement.globals.items()
            for axis, size in zip(_axes(name, variable.ndim), variable.shape, strict=True)
        }
        for axis, role in (("features", "data"), ("inputs", "inputs")):
            if (name := statement.named(role)) is not None:
                sizes[axis] = math.prod(statement.frame_shape(name))
        return sizes

    def to_params(self, values: Values, schema: Schema) -> Params:
        return {
            variable.name: np.asarray(value)
            for block in self._compiled.frames.globals
            for variable, value in zip(block.variables, block.from_member(values[block.name]), strict=True)
        }

    def from_params(self, params: Params, schema: Schema) -> Values:
        return {
            block.name: block.to_member(*(params[variable.name] for variable in block.variables))
            for block in self._compiled.frames.globals
        }


def _axes(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name} {axis}" for axis in range(count))
