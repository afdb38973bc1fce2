"""What the methods that sweep over an energy share, and how the training loop runs them."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.batching import SpilledList
from conjugax.data.dataset import Dataset
from conjugax.energy.energy import Energy
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.conjugate.acceleration import Trail, accelerated_sweep
from conjugax.inference.conjugate.sweep import State, estimates, evaluate, points, sweep
from conjugax.inference.devices import mesh_of
from conjugax.inference.loop import AbstractTrainer, Values
from conjugax.inference.method import Method
from conjugax.runtime import keys
from conjugax.runtime.settings import check_count, check_positive

_PATIENCE = 10  # iterations
_PLAIN_ITERATIONS = 10  # before any leap, which an easy fit never needs
_MOST_LEVEL_ITERATIONS = 5
_FEW_FRAMES = 2**12


class AbstractConjugateMethod(Method):
    """An `init` and a `step` over a `State`."""

    iterations: eqx.AbstractVar[int]

    def __check_init__(self) -> None:
        check_count("iterations", self.iterations)

    def init(self, energy: Energy, values: Values) -> State:
        return State(points(energy, values))

    @abc.abstractmethod
    def step(
        self, energy: Energy, state: State, data: Dataset, iteration: int, key: PRNGKeyArray
    ) -> tuple[State, Array | float]:
        """One iteration, and the objective at the parameters that it started from."""


class AbstractAscent(AbstractConjugateMethod):
    """A method that climbs a bound, until an iteration changes it by less than `tolerance` nats a frame."""

    tolerance: eqx.AbstractVar[float]

    def __check_init__(self) -> None:
        check_positive("tolerance", self.tolerance, or_zero=True)

    def has_levelled(self, history: Sequence[float], frames: float) -> bool:
        """Whether these objectives, of data with this many frames, show that the climb is over."""
        least_gain = self.tolerance * frames
        if not has_levelled(history, least_gain):
            return False
        if frames > _FEW_FRAMES or len(history) >= 2 * _PLAIN_ITERATIONS:
            return True
        # Small gains that hardly shrink add up. Where sweeps cost little, leaps get their chance at them.
        before, last = np.abs(np.diff(history[-3:]))
        return bool(last <= before / 2 or last < least_gain / 100)


def has_levelled(history: Sequence[float], least_gain: float) -> bool:
    """Whether the last gains are all small. Leaps gain unevenly, so a longer climb must be level for longer."""
    count = min(1 + len(history) // _PLAIN_ITERATIONS, _MOST_LEVEL_ITERATIONS)
    return len(history) > 2 and bool(np.abs(np.diff(history[-count - 1 :])).max() < least_gain)


def climb(
    energy: Energy, state: State, data: Dataset, update: Literal["expect", "maximize"], iteration: int
) -> tuple[State, Array | float]:
    """An iteration of an ascent: a plain sweep at first, and later an accelerated one."""
    if iteration < _PLAIN_ITERATIONS:
        return sweep(energy, state, data, update)
    return accelerated_sweep(energy, state, data, update)


@dataclasses.dataclass
class SweepTrainer(AbstractTrainer):
    """Takes one iteration in a step, and validates after each. Only an ascent stops early."""

    method: AbstractConjugateMethod
    energy: Energy
    data: Dataset
    validation: Dataset | None
    key: PRNGKeyArray
    advice = "Pass the data as float64, leave out columns that repeat others, or use a smaller model."

    def __post_init__(self) -> None:
        if not self.data.sparse and (mesh := mesh_of(jax.local_devices())):
            self.data = self.data.planned(mesh=mesh)
        self.iterations = self.method.iterations
        self.draw_iterations = set(self.method.draw_iterations())
        ascends = isinstance(self.method, AbstractAscent)
        self.patience = _PATIENCE if ascends else None
        if not (self.energy.exact and ascends):  # local statistics and random numbers belong to batches
            shapes = [(spec.shape, len(spec.pieces)) for spec in self.data.specs]
            self.batching = shapes, self.data.plan.devices

    def init(self, values: Values) -> State:
        return self.method.init(self.energy, values)

    def step(self, state: State, done: int) -> tuple[State, list[float]]:
        key = keys.fold_in(self.key, done)
        state, objective = self.method.step(self.energy, state, self.data, done, key)
        return state, [float(objective)]

    def estimate(self, state: State) -> Values:
        return estimates(self.energy, state.beliefs)

    def validate(self, state: State, done: int) -> float | None:
        if self.validation is None:
            return None
        total = evaluate(self.energy, points(self.energy, self.estimate(state)), self.validation)
        return (float(total) + self.validation.log_jacobian) / self.validation.survey.frames

    def finished(self, history: Sequence[float], scores: Sequence[float]) -> bool:
        if not isinstance(self.method, AbstractAscent):
            return False
        return self.method.has_levelled(history, self.data.total_weight) or super().finished(history, scores)

    def draws(self, state: State, done: int) -> list[Values]:
        if done - 1 not in self.draw_iterations:
            return []
        return [jax.device_get({name: belief.value for name, belief in state.beliefs.items()})]

    def write(self, state: State, checkpoint: Checkpoint) -> None:
        checkpoint.store("position/state", (state.beliefs, state.messages))
        checkpoint.store("position/trail", state.trail and state.trail._asdict())
        checkpoint.write(None if self.energy.exact else state.locals)

    def restore(self, first: State, checkpoint: Checkpoint) -> State:
        messages = {name: first.beliefs[name].statistics for stage in self.energy.stages for name in stage}
        beliefs, messages = checkpoint.restore("position/state", (first.beliefs, messages))
        like = eqx.filter_eval_shape(Energy.local_start, self.energy, first.beliefs, self.data.batch(0))
        statistics = SpilledList(self.data.plan.statistics_bytes, checkpoint.statistics(like, len(self.data)))
        trail = checkpoint.restore("position/trail")
        return State(beliefs, statistics or None, messages, Trail(**trail) if trail else None)
