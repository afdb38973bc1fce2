"""Training that does not end below the linear model which an autoencoder contains."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.errors import ConvergenceWarning
from conjugax.inference.devices import summed
from conjugax.inference.gradient.stochastic import Trainable
from conjugax.inference.gradient.training import MinibatchTrainer
from conjugax.inference.loop import Run, Values
from conjugax.models.autoencoders.decoder import Gaussian
from conjugax.runtime import keys
from conjugax.runtime.compiling import jit
from conjugax.runtime.messages import note

_SCORED_FRAMES = 4096  # of the training data, where none are held out
_FEWEST_SEQUENCES = 10  # of which one can be spared
_MOST_HELD_OUT = 10_000  # frames
_GROUPS = 8  # of rows, whose scores give a standard error
_SURE = 2.365  # standard errors: the 97.5% point of Student's t for that many groups
_RESTRAINTS = [3.0, 10.0, 30.0]  # weight decay, of which Adam's steps can balance no weight above the inverse


class _Judged(NamedTuple):
    """A state's weights, the model's values that they give, and those values' score on the held-out frames."""

    weights: Values
    values: Values
    score: float


@dataclasses.dataclass
class FlooredTrainer(MinibatchTrainer):
    """Ends with the best of the trained weights, the start and the linear model, on the frames that were held out.

    Attributes:
        linear: from the start, some frames and the trained model's total score on them, to the linear model; or to
            None if that is the start, or cannot score so high. Without it, the start is one that the user gave.
    """

    linear: Callable[[Values, Dataset, float], Values | None] | None = None

    def set_aside(self, data: Dataset) -> tuple[Dataset, Dataset | None]:
        """Whole sequences if they can be spared. A network can learn a sequence by heart, which its windows hide."""
        lengths = np.array(data.sequences.lengths)
        typical = np.argsort(abs(lengths - np.median(lengths)), kind="stable")
        held = set(typical[: max(1, int(self.method.holdout * len(lengths)))].tolist())
        spared = self.method.holdout and len(lengths) >= _FEWEST_SEQUENCES and not data.independent
        if not spared or lengths[list(held)].sum() > _MOST_HELD_OUT:
            return super().set_aside(data)
        kept = data.select([piece for piece in data.pieces if piece.sequence not in held])
        left = data.select([piece for piece in data.pieces if piece.sequence in held]).replicated()
        if not (kept.total_weight and any(np.any(batch.observed.any(-1) * batch.weights) for batch in left)):
            return super().set_aside(data)
        return kept, left

    def init(self, values: Values) -> PyTree:
        self.first_noise = jax.device_get(values["decoder"].likelihood)
        self.judged: _Judged | None = None
        self.floor = -math.inf
        # An encoder of counts or bits needs its network even for a linear decoder, so it is never restrained.
        restrainable = isinstance(self.first_noise, Gaussian) and self.method.optimizer == "adam"
        if restrainable and self.validation is not None and values["decoder"].is_linear():
            self.floor = self.score(values, self.validation)
        return super().init(values)

    def step(self, state: PyTree, done: int) -> tuple[PyTree, list[float]]:
        """After a round that ends below a linear start, the networks decay faster towards it."""
        state, objectives = super().step(state, done)
        if self.is_due(done + len(objectives)) and self._judge(state).score < self.floor:
            before = float(optax.tree.get(state.optimizer, "restraint"))
            after = np.float32(min(_RESTRAINTS[-1:] + [each for each in _RESTRAINTS if each > before]))
            optimizer = optax.tree.set(state.optimizer, restraint=self._on_devices(after))
            state = state._replace(optimizer=optimizer)
        return state, objectives

    def validate(self, state: PyTree, done: int) -> float | None:
        """Collapsed weights are never scored, so they are never kept."""
        return self._judge(state).score if self.is_due(done) and not self.method.collapsed(state) else None

    def estimate(self, state: PyTree) -> Values:
        return super().estimate(state) if self.validation is None else self._judge(state).values

    def _judge(self, state: PyTree) -> _Judged:
        assert self.validation is not None
        if self.judged is None or self.judged.weights is not state.values:
            values = self._with_held_out_noise(super().estimate(state), self.validation)
            self.judged = _Judged(state.values, values, self.score(values, self.validation))
        return self.judged

    def _with_held_out_noise(self, values: Values, frames: Dataset) -> Values:
        """With noise that has shrunk from the start's only as far as the held-out frames bear out.

        A network fits its training frames more closely than new ones, so the noise that it learns is too small.
        """
        noise = values["decoder"].likelihood
        if not isinstance(noise, Gaussian):
            return values
        _, slopes, counts = self._sums(values, frames, frames)
        learned = np.exp(noise.log_deviation)
        deviation = learned + noise.least_deviation
        # By how much the mean squared error exceeds the variance, as a share of that
        excess = slopes * deviation / learned / np.maximum(counts, 1)
        wanted = deviation * np.sqrt(1 + np.maximum(excess, 0)) - noise.least_deviation
        raised = np.maximum(
            noise.log_deviation,
            np.minimum(np.log(np.maximum(wanted, learned)), self.first_noise.log_deviation),
        )
        return _with_noise(values, frames.agreed(raised.astype(np.float32)))

    def total(self, values: Values, batches: Iterable[Batch], data: Dataset) -> float:
        if not isinstance(values["decoder"].likelihood, Gaussian):
            return super().total(values, batches, data)
        return float(self._sums(values, batches, data)[0])

    def _sums(self, values: Values, batches: Iterable[Batch], data: Dataset) -> tuple[np.ndarray, ...]:
        pairs = zip(batches, keys.split(self.validation_key, len(data)), strict=True)
        return jax.device_get(
            summed((_score(self.model, jax.device_get(values), *pair) for pair in pairs), data)
        )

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


@jit
def _score(model: Trainable, values: Values, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
    """The batch's score, its slope in each log deviation of the noise, and the cells that have that deviation."""

    def score(log_deviation: Array) -> Array:
        return model.validation_score(_with_noise(values, log_deviation), batch, key).astype(float)

    total, slopes = jax.value_and_grad(score)(values["decoder"].likelihood.log_deviation)
    counts = jnp.einsum("bt,btd->d", batch.weights, batch.observed)
    return total, slopes, counts.reshape(len(slopes), -1).sum(1)


def _with_noise(values: Values, log_deviation: Array) -> Values:
    return eqx.tree_at(lambda values: values["decoder"].likelihood.log_deviation, dict(values), log_deviation)


def _groups(frames: Dataset) -> list[Sequence[Batch]]:
    """The batches several times over, each time with another share of their rows counted."""

    def counting(batch: Batch, group: int) -> Batch:
        chosen = np.arange(math.prod(batch.shape)).reshape(batch.shape) % _GROUPS == group
        return dataclasses.replace(batch, weights=jax.device_put(np.where(chosen, batch.weights, 0)))

    return [[counting(batch, group) for batch in frames] for group in range(_GROUPS)]
