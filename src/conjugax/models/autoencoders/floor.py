"""Training that does not end below the linear model which an autoencoder contains."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.errors import ConvergenceWarning
from conjugax.inference.gradient.training import MinibatchTrainer
from conjugax.inference.loop import Run, Values
from conjugax.runtime.messages import note

_SCORED_FRAMES = 4096  # of the training data, where none are held out
_GROUPS = 8  # of rows, whose scores give a standard error
_SURE = 2.365  # standard errors: the 97.5% point of Student's t for that many groups


@dataclasses.dataclass
class FlooredTrainer(MinibatchTrainer):
    """Ends with the best of the trained weights, the start and the linear model, on the frames that were held out.

    Attributes:
        linear: from the start, some frames and the trained model's total score on them, to the linear model; or to
            None if that is the start, or cannot score so high. Without it, the start is one that the user gave.
    """

    linear: Callable[[Values, Dataset, float], Values | None] | None = None

    def validate(self, state: PyTree, done: int) -> float | None:
        """Collapsed weights are never scored, so they are never kept."""
        return None if self.method.collapsed(state) else super().validate(state, done)

    def conclude(self, run: Run, state: PyTree, start: Values) -> Run:
        collapsed = self.method.collapsed(state)
        if self.validation is None and self.linear is None and not collapsed:
            return run
        frames = self.validation or self._some_training_frames()
        score = functools.partial(self.score, data=frames)
        reached = max(run.validation_history, default=None)
        if reached is None:
            reached = -math.inf if collapsed else score(run.values)

        kept = run.values
        best = reached
        if (first := score(start)) > best:
            kept = start
            best = first
        total = best * frames.total_weight - frames.log_jacobian
        linear = None if self.linear is None else self.linear(start, frames, total)
        if linear is not None and (own := score(linear)) > best + self._margin(linear, frames):
            kept = linear
            best = own

        diagnostics = {
            **run.diagnostics,
            "gain": best - first,
            "repaired": float(collapsed or best > reached),
        }
        if not diagnostics["repaired"]:
            return run._replace(diagnostics=diagnostics)
        problem = "One state took over nearly all the frames" if collapsed else "Training scored lower"
        if kept is run.values:
            note(f"{problem}, so the fit keeps the best weights from before that.", ConvergenceWarning)
        else:
            rival = "the linear model" if kept is linear else "its start"
            note(
                f"{problem}, so the fit returns {rival}. The networks may have nothing to add, or may need more data "
                "or iterations, or a lower learning rate.",
                ConvergenceWarning,
            )
        scores = run.validation_history if self.validation is None else [*run.validation_history, best]
        return Run(kept, run.history, scores, False, run.draws, diagnostics)

    def _some_training_frames(self) -> Dataset:
        pieces = self.data.pieces
        step = math.ceil(self.data.num_frames / _SCORED_FRAMES)
        return self.data.select([pieces[index] for index in range(0, len(pieces), step)]).replicated()

    def _margin(self, linear: Values, frames: Dataset) -> float:
        """What chance could add to the linear model's score of independent rows.

        Many Gaussians tile a curved cluster about as well as one bent one fits it, so a tie goes to the bent one.
        """
        if not frames.independent:
            return 0.0
        totals = [self.total(linear, group, frames) for group in _groups(frames)]
        return frames.agreed(_SURE * np.std(totals, ddof=1) * math.sqrt(_GROUPS) / frames.total_weight)


def _groups(frames: Dataset) -> list[Sequence[Batch]]:
    """The batches several times over, each time with another share of their rows counted."""

    def counting(batch: Batch, group: int) -> Batch:
        chosen = np.arange(math.prod(batch.shape)).reshape(batch.shape) % _GROUPS == group
        return dataclasses.replace(batch, weights=jax.device_put(np.where(chosen, batch.weights, 0)))

    return [[counting(batch, group) for batch in frames] for group in range(_GROUPS)]
