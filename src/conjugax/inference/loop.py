"""The training loop that every method shares: validation, early stopping, progress and checkpoints."""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from conjugax.data.dataset import Dataset
from conjugax.errors import FitError
from conjugax.inference.checkpoint import Checkpoint
from conjugax.runtime import hosts
from conjugax.runtime.progress import Progress, no_progress

Values = Mapping[str, PyTree]
STAGE = "Fitting"


class Run(NamedTuple):
    """The outcome of one method from one start. `values` and `draws` are of the model's parameters."""

    values: Values
    history: list[float]
    validation_history: list[float]
    converged: bool
    draws: list[Values]
    diagnostics: Mapping[str, float]


class AbstractTrainer(abc.ABC):
    """A method at work on one model, with its data and its random key.

    Attributes:
        data: the training data.
        iterations: the most to run.
        patience: stop after this many validations with no gain, and keep the values that scored best. With None, the
            scores are only recorded.
        batching: how the batches fall, if the result depends on that.
        advice: what to do about an objective that is not finite.
    """

    data: Dataset
    iterations: int
    patience: int | None
    batching: Any = None
    advice: str

    @abc.abstractmethod
    def init(self, values: Values) -> PyTree:
        """The state before the first iteration."""

    @abc.abstractmethod
    def step(self, state: PyTree, done: int) -> tuple[PyTree, Sequence[float]]:
        """One or more iterations after the first `done`, and the objective of each. They depend on nothing else."""

    @abc.abstractmethod
    def estimate(self, state: PyTree) -> Values:
        """The model's values."""

    @abc.abstractmethod
    def validate(self, state: PyTree, done: int) -> float | None:
        """The score a frame of the validation data, if there are any and it is time to score them."""

    def converged(self, history: Sequence[float], scores: Sequence[float]) -> bool:
        """Whether a run that ends here has converged."""
        return self.finished(history, scores)

    def finished(self, history: Sequence[float], scores: Sequence[float]) -> bool:
        """Whether to stop before `iterations`."""
        return (
            self.patience is not None
            and bool(scores)
            and len(scores) - int(np.argmax(scores)) > self.patience
        )

    def draws(self, state: PyTree, done: int) -> list[Values]:
        """The draws of the parameters to keep from this step."""
        return []

    def diagnostics(self, state: PyTree) -> Mapping[str, float]:
        return {}

    def conclude(self, run: Run, state: PyTree, start: Values) -> Run:
        """The outcome of a run from `start` that has ended in this state."""
        return run

    def write(self, state: PyTree, checkpoint: Checkpoint) -> None:
        """Stores the state as `position/state`, and writes the checkpoint."""
        checkpoint.store("position/state", state)
        checkpoint.write()

    def restore(self, first: PyTree, checkpoint: Checkpoint) -> PyTree:
        """The state that `write` stored, given the one from `init`."""
        return checkpoint.restore("position/state", first)


def run(
    trainer: AbstractTrainer,
    values: Values,
    progress: Progress = no_progress,
    checkpoint: Checkpoint | None = None,
) -> Run:
    """Trains from `values` or, if the checkpoint's current run has begun, from there, to the same result."""
    checkpoint = checkpoint or Checkpoint()
    if finished := _restore_run(checkpoint, "result", values):
        return finished
    checkpoint.check_batching(trainer.batching)
    state = trainer.init(values)
    if unfinished := _restore_run(checkpoint, "position/run", values):
        state = trainer.restore(state, checkpoint)
    best, history, scores, _, draws, _ = unfinished or Run(values, [], [], False, [], {})

    while len(history) < trainer.iterations and not trainer.finished(history, scores):
        with hosts.exchanging():
            state, objectives = trainer.step(state, len(history))
        # Processes may round differently, and must all stop together.
        for objective in trainer.data.agreed(objectives):
            history.append(objective)
            _check_objective(history, trainer.advice)
        draws += trainer.draws(state, len(history))
        if (score := trainer.validate(state, len(history))) is not None:
            scores.append(trainer.data.agreed(score))
            if math.isnan(scores[-1]):
                raise FitError(f"The objective of the validation data is not a number. {trainer.advice}")
            if trainer.patience is not None and scores[-1] >= max(scores):
                best = trainer.estimate(state)
        if checkpoint.due():
            _store_run(checkpoint, "position/run", Run(best, history, scores, False, draws, {}))
            trainer.write(state, checkpoint)
        progress(STAGE, len(history), trainer.iterations)

    if trainer.patience is None or not scores:
        best = trainer.estimate(state)
    finished = Run(
        best, history, scores, trainer.converged(history, scores), draws, trainer.diagnostics(state)
    )
    finished = trainer.conclude(finished, state, values)
    checkpoint.store("position", [])
    _store_run(checkpoint, "result", finished)
    checkpoint.write()
    return finished


def _check_objective(history: Sequence[float], advice: str) -> None:
    if history[-1] == -math.inf and len(history) == 1:
        raise FitError("The data are impossible under the starting parameters or labels; start from others.")
    if not math.isfinite(history[-1]):
        raise FitError(f"The objective became {history[-1]} in iteration {len(history)}. {advice}")


def _store_run(checkpoint: Checkpoint, name: str, run: Run) -> None:
    course = np.array(run.history), np.array(run.validation_history), run.converged, len(run.draws)
    checkpoint.store(f"{name}/course", course)
    checkpoint.store(f"{name}/values", [run.values, *run.draws])
    checkpoint.store(f"{name}/diagnostics", run.diagnostics)


def _restore_run(checkpoint: Checkpoint, name: str, like: Values) -> Run | None:
    if not checkpoint.restore(f"{name}/course"):
        return None
    history, scores, converged, count = checkpoint.restore(f"{name}/course", (0, 0, 0, 0))
    values, *draws = checkpoint.restore(f"{name}/values", [like] * (1 + int(count)))
    diagnostics = {key: float(each) for key, each in checkpoint.restore(f"{name}/diagnostics").items()}
    return Run(values, history.tolist(), scores.tolist(), bool(converged), draws, diagnostics)
