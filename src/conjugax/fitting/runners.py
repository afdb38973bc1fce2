"""Pairing a model with a method, and with the loop that runs it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.energy.affinity import check_affine
from conjugax.errors import ModelError
from conjugax.fitting.asking import likelihood
from conjugax.inference import loop
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.method import AbstractMethod, Method
from conjugax.inference.stochastic import AbstractStochastic
from conjugax.inference.training import train
from conjugax.models.energy_model import AbstractEnergyModel
from conjugax.models.model import AbstractModel, Values
from conjugax.models.neural_model import AbstractNeuralModel
from conjugax.registry import describe, registered

Progress = Callable[[int], None] | None


class Runner(NamedTuple):
    """The method as a fit records it, its most iterations, and one run of it from some values."""

    method: Method
    iterations: int
    run: Callable[[Values, PRNGKeyArray, Progress, Path | None], loop.Run]


def runner(model: AbstractModel, method: Any, data: Dataset, validation: Dataset | None) -> Runner:
    if isinstance(model, AbstractNeuralModel):
        _check_method(method, AbstractStochastic, model, model)
        return _on_minibatches(model, method.planned(model, data), data, validation)
    assert isinstance(model, AbstractEnergyModel)
    energy = model.energy(data.schema)
    _check_method(method, AbstractMethod, model, energy)
    check_affine(energy, data)
    validate = None if validation is None else lambda values: likelihood(model, values, validation).per_frame

    def run(values: Values, key: PRNGKeyArray, progress: Progress, file: Path | None) -> loop.Run:
        if file is not None:
            raise ModelError(
                f"Only models with networks keep a checkpoint, and {type(model).__name__} has none."
            )
        return loop.run(method, energy, data, values, key, validate, progress)

    return Runner(method, method.iterations, run)


def _on_minibatches(
    model: AbstractNeuralModel, method: AbstractStochastic, data: Dataset, validation: Dataset | None
) -> Runner:
    recorded = method.recorded()

    def run(values: Values, key: PRNGKeyArray, progress: Progress, file: Path | None) -> loop.Run:
        identity = {"model": describe(model), "method": describe(recorded), "data": data}
        identity |= {"validation": validation, "seed": jax.random.key_data(key), "start": values}
        checkpoint = None if file is None else Checkpoint.of(file, **identity)
        return train(method, model, data, values, key, validation, progress, checkpoint)

    assert method.iterations is not None
    return Runner(recorded, method.iterations, run)


def _check_method(method: Any, base: Any, model: AbstractModel, subject: Any) -> None:
    if isinstance(method, base):
        objection = method.objection(subject)
    elif isinstance(method, Method):
        objection = "it needs an energy" if base is AbstractStochastic else "it is for models with networks"
    else:
        objection = "it is not a method"
    if objection is not None:
        usable = sorted(
            f"{kind.__name__}()" for kind in registered(base) if kind().objection(subject) is None
        )
        name = type(method).__name__ if isinstance(method, Method) else repr(method)
        raise ModelError(
            f"{name} cannot fit this {type(model).__name__}: {objection}. These can: {', '.join(usable)}."
        )
