"""The runs of a fit, one for each restart or chain, and their place in its checkpoint."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.fitting.runners import Runner
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.loop import Run
from conjugax.models.base import AbstractModel, Values


def runs_of(
    model: AbstractModel,
    runner: Runner,
    given: Values | None,
    key: PRNGKeyArray,
    count: int,
    checkpoint: Checkpoint | None,
    progress: Callable[[int, int], None] | None,
) -> list[Run]:
    """Neither a finished run nor a finished initialisation is repeated after an interruption."""
    like = given or (checkpoint and _recall_structure(checkpoint, model, runner.data))
    runs = _recall_runs(checkpoint, like) if checkpoint and like else []
    total = count * runner.iterations
    for index in range(len(runs), count):
        start_key, run_key = jax.random.split(jax.random.fold_in(key, index))
        start = given or next(iter(checkpoint.recall("start", like) if checkpoint and like else ()), None)
        if start is None:
            start = _initial(model, runner.data, start_key)
            if checkpoint is not None:
                _keep_structure(checkpoint, model, start, runner.data)
                checkpoint.keep("start", [start])
                checkpoint.write()
                checkpoint.hasten()
        report = None if progress is None else _offset(progress, index * runner.iterations, total)
        runs.append(runner.run(start, run_key, report, checkpoint))
        if checkpoint is not None:
            _keep_run(checkpoint, index, runs[-1])
    if progress is not None:
        progress(total, total)
    return runs


def _initial(model: AbstractModel, data: Dataset, key: PRNGKeyArray) -> Values:
    leaves, structure = jax.tree.flatten(model.initialize(data, key))
    return jax.tree.unflatten(structure, data.agreed(leaves))  # hosts may round differently


def _offset(progress: Callable[[int, int], None], before: int, total: int) -> Callable[[int], None]:
    return lambda done: progress(before + done, total)


def _keep_structure(checkpoint: Checkpoint, model: AbstractModel, values: Values, data: Dataset) -> None:
    """A file holds only arrays. The structure of values comes back through params, which have names."""
    _keep_named(checkpoint, "structure", model.to_params(jax.device_get(values), data.schema))


def _recall_structure(checkpoint: Checkpoint, model: AbstractModel, data: Dataset) -> Values | None:
    params = _recall_named(checkpoint, "structure")
    return model.from_params(params, data.schema) if params else None


def _keep_run(checkpoint: Checkpoint, index: int, run: Run) -> None:
    checkpoint.keep("start", [])
    checkpoint.keep("position", [])
    checkpoint.keep(f"run{index}/values", [run.values, *run.draws])
    checkpoint.keep(
        f"run{index}/course", [(np.array(run.history), np.array(run.validation_history), run.converged)]
    )
    _keep_named(checkpoint, f"run{index}/diagnostics", run.diagnostics)
    checkpoint.write()


def _recall_runs(checkpoint: Checkpoint, like: Values) -> list[Run]:
    runs: list[Run] = []
    while kept := checkpoint.recall(f"run{len(runs)}/values", like):
        ((history, scores, converged),) = checkpoint.recall(f"run{len(runs)}/course", (0, 0, 0))
        figures = _recall_named(checkpoint, f"run{len(runs)}/diagnostics")
        diagnostics = {name: float(figure) for name, figure in figures.items()}
        runs.append(Run(kept[0], history.tolist(), scores.tolist(), bool(converged), kept[1:], diagnostics))
    return runs


def _keep_named(checkpoint: Checkpoint, name: str, arrays: Mapping[str, Any]) -> None:
    checkpoint.keep(name, [np.frombuffer(json.dumps(list(arrays)).encode(), np.uint8), *arrays.values()])


def _recall_named(checkpoint: Checkpoint, name: str) -> dict[str, np.ndarray]:
    kept = checkpoint.recall(name, 0)
    return dict(zip(json.loads(kept[0].tobytes()), kept[1:], strict=True)) if kept else {}
