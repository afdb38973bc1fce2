"""The training loop that every method shares."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from conjugax.data.batching import SpilledList
from conjugax.data.dataset import Dataset
from conjugax.energy.energy import Energy
from conjugax.errors import FitError
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.conjugate.sweep import State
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


class _Position(NamedTuple):
    """Everything that the rest of a run depends on, at the end of an iteration."""

    state: State
    history: list[float]
    scores: list[float]
    draws: list[Values]
    best: list[Values]  # the one that validated best, if any has


def run(
    method: AbstractMethod,
    energy: Energy,
    data: Dataset,
    values: Values,
    key: PRNGKeyArray,
    validate: Callable[[Values], float] | None = None,
    progress: Callable[[int], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Run:
    """Iterates until the method is done. An ascent also stops once `validate` has not risen for ten iterations.

    Iteration i depends only on `key`, i and the state before it, so a resumed run equals an uninterrupted one.
    """
    position, kept, done = _Position(method.init(energy, values), [], [], [], []), set(method.kept()), False
    if checkpoint is not None:
        position = _recall(checkpoint, energy, data, position.state, values) or position
    state, history, scores, draws, best = position
    for iteration in range(len(history), method.iterations):
        state, objective = method.step(energy, state, data, iteration, jax.random.fold_in(key, iteration))
        history.append(data.agreed(float(objective)))
        _check(history)
        if iteration in kept:
            draws.append(jax.device_get({name: belief.value for name, belief in state.beliefs.items()}))
        done = method.finished(history, data.total_weight)
        if validate is not None:
            scores.append(data.agreed(validate(values := estimates(energy, state.beliefs))))
            if isinstance(method, AbstractAscent):
                best = [values] if scores[-1] >= max(scores) else best
                done = done or len(scores) - scores.index(max(scores)) > _PATIENCE
        if checkpoint is not None and not done and checkpoint.due():
            _write(checkpoint, energy, _Position(state, history, scores, draws, best))
        if progress is not None:
            progress(iteration + 1)
        if done:
            break
    return Run(best[0] if best else estimates(energy, state.beliefs), history, scores, done, draws)


def _write(checkpoint: Checkpoint, energy: Energy, position: _Position) -> None:
    state, history, scores, draws, best = position
    checkpoint.keep("position/state", [(state.beliefs, state.messages, np.array(history), np.array(scores))])
    checkpoint.keep("position/draws", draws)
    checkpoint.keep("position/best", best)
    checkpoint.write(None if energy.exact else state.locals)


def _recall(
    checkpoint: Checkpoint, energy: Energy, data: Dataset, first: State, values: Values
) -> _Position | None:
    sent = {name: first.beliefs[name].statistics for stage in energy.stages for name in stage}
    if not (kept := checkpoint.recall("position/state", (first.beliefs, sent, 0, 0))):
        return None
    ((beliefs, messages, history, scores),), found = kept, None
    if checkpoint.has_statistics:
        like = eqx.filter_eval_shape(Energy.local_start, energy, first.beliefs, data.batch(0))
        found = SpilledList(data.plan.statistics_bytes, checkpoint.statistics(like, len(data)))
    draws, best = (checkpoint.recall(f"position/{name}", values) for name in ("draws", "best"))
    return _Position(State(beliefs, found, messages), history.tolist(), scores.tolist(), draws, best)


def _check(history: list[float]) -> None:
    if history[-1] == -math.inf and len(history) == 1:
        raise FitError("The data are impossible under the starting parameters or labels; start from others.")
    if not math.isfinite(history[-1]):
        raise FitError(
            f"The objective became {history[-1]} in iteration {len(history)}. Pass the data as float64, "
            "leave out columns that repeat others, or use a smaller model."
        )
