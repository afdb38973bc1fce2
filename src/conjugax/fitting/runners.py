"""Pairing a model with a method, and with the loop that runs it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.energy.blocks.zeros import blocks_with_zeros, with_blocks
from conjugax.energy.energy import check_affine
from conjugax.errors import ModelError
from conjugax.fitting.asking import for_queries, likelihood
from conjugax.fitting.planning import planned
from conjugax.inference import Gibbs, loop
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.devices import mesh_of
from conjugax.inference.gradient.stochastic import AbstractStochastic
from conjugax.inference.method import AbstractMethod, Method
from conjugax.inference.training import train
from conjugax.models.base import AbstractModel, Values
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.neural_model import AbstractNeuralModel
from conjugax.registry import registered
from conjugax.runtime.messages import called

Progress = Callable[[int], None] | None


class Runner(NamedTuple):
    """One run of a method from some values.

    Attributes:
        method: as a fit records it.
        iterations: the most in a run.
        data: as they are served to initialise on.
        batching: what a checkpoint must share with this run, if its result depends on how the batches fall.
    """

    method: Method
    iterations: int
    run: Callable[[Values, PRNGKeyArray, Progress, Checkpoint | None], loop.Run]
    data: Dataset
    batching: Any = None


def runner(
    model: AbstractModel, method: Any, data: Dataset, validation: Dataset | None, given: Values | None
) -> Runner:
    if validation is not None:
        validation = for_queries(model, validation, "sums")
    if isinstance(model, AbstractNeuralModel):
        _check_method(method, AbstractStochastic, model, model)
        return _on_minibatches(model, method.planned(model, data), data, validation)
    assert isinstance(model, AbstractEnergyModel)
    energy, data = model.energy(data.schema), planned(model, data, "sums")
    _check_method(method, AbstractMethod, model, energy)
    mesh = None if data.sparse else mesh_of(jax.local_devices())
    served = data.planned(mesh=mesh) if mesh else data
    check_affine(energy, data)
    if given is not None:
        energy = with_blocks(energy, blocks_with_zeros(energy, given))
    validate = None if validation is None else lambda values: likelihood(model, values, validation).per_frame

    def run(values: Values, key: PRNGKeyArray, progress: Progress, checkpoint: Checkpoint | None) -> loop.Run:
        return loop.run(method, energy, served, values, key, validate, progress, checkpoint)

    shapes = [(layout.shape, len(layout.pieces)) for layout in served.layouts], served.plan.devices
    batching = None if energy.exact and not isinstance(method, Gibbs) else shapes
    return Runner(method, method.iterations, run, data, batching)


def _on_minibatches(
    model: AbstractNeuralModel, method: AbstractStochastic, data: Dataset, validation: Dataset | None
) -> Runner:
    def run(values: Values, key: PRNGKeyArray, progress: Progress, checkpoint: Checkpoint | None) -> loop.Run:
        return train(method, model, data, values, key, validation, progress, checkpoint)

    assert method.iterations is not None
    return Runner(method.recorded(), method.iterations, run, data)


def _check_method(method: Any, base: Any, model: AbstractModel, subject: Any) -> None:
    if isinstance(method, base):
        objection = method.objection(subject)
    elif isinstance(method, Method):
        objection = "it needs an energy" if base is AbstractStochastic else "it is for models with networks"
    else:
        objection = "it is not a method"
    if objection is not None:
        usable = sorted(
            called(f"{kind.__name__}()") for kind in registered(base) if kind().objection(subject) is None
        )
        name = (
            called(f"{type(method).__name__}()").removesuffix("()")
            if isinstance(method, Method)
            else repr(method)
        )
        raise ModelError(
            f"{name} cannot fit this {type(model).__name__}: {objection}. These can: {', '.join(usable)}."
        )
