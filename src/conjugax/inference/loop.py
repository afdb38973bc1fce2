"""The training loop that every method shares."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.dataset import Dataset
from conjugax.energy.energy import Energy
from conjugax.errors import FitError
from conjugax.inference.method import AbstractAscent, AbstractMethod, estimates

Values = Mapping[str, PyTree]
_PATIENCE = 10


class Run(NamedTuple):
    """The outcome of one method from one start. `values` and `draws` are of the global blocks."""

    values: Values
    history: list[float]
    validation_history: list[float]
    converged: bool
    draws: list[Values]
    diagnostics: Mapping[str, float] = {}


def run(
    method: AbstractMethod,
    energy: Energy,
    data: Dataset,
    values: Values,
    key: PRNGKeyArray,
    validate: Callable[[Values], float] | None = None,
    progress: Callable[[int], None] | None = None,
) -> Run:
    """Iterates until the method is done. An ascent also stops once `validate` has not risen for ten iterations."""
    state, kept = method.init(energy, values), set(method.kept())
    history: list[float] = []
    scores: list[float] = []
    draws, best, done = [], None, False
    for iteration in range(method.iterations):
        state, objective = method.step(energy, state, data, iteration, jax.random.fold_in(key, iteration))
        history.append(float(objective))
        _check(history)
        if iteration in kept:
            draws.append(jax.device_get({name: belief.value for name, belief in state.beliefs.items()}))
        done = method.finished(history, data.total_weight)
        if validate is not None:
            scores.append(validate(values := estimates(energy, state.beliefs)))
            if isinstance(method, AbstractAscent):
                best = values if scores[-1] >= max(scores) else best
                done = done or len(scores) - scores.index(max(scores)) > _PATIENCE
        if progress is not None:
            progress(iteration + 1)
        if done:
            break
    return Run(best or estimates(energy, state.beliefs), history, scores, done, draws)


def _check(history: list[float]) -> None:
    if history[-1] == -math.inf and len(history) == 1:
        raise FitError("The data are impossible under the starting parameters or labels; start from others.")
    if not math.isfinite(history[-1]):
        raise FitError(
            f"The objective became {history[-1]} in iteration {len(history)}. Pass the data as float64, "
            "leave out columns that repeat others, or use a smaller model."
        )
