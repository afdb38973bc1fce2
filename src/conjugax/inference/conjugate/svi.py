"""Stochastic variational inference with natural gradients (Hoffman, Blei, Wang and Paisley 2013)."""

from collections.abc import Sequence
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import minibatches, pooled, rows_of
from conjugax.energy.energy import Energy
from conjugax.errors import ModelError
from conjugax.inference.conjugate.batching import without_buffers
from conjugax.inference.conjugate.method import AbstractAscent
from conjugax.inference.conjugate.sweep import (
    Blend,
    State,
    evaluate,
    global_bound,
    sharp_distributions,
    sweep,
)
from conjugax.inference.devices import Batches, is_shared
from conjugax.inference.loop import Values
from conjugax.registry import register
from conjugax.runtime.compiling import jit
from conjugax.runtime.settings import check_count

_WINDOW = 256


@final
@register("svi")
class SVI(AbstractAscent):
    """Mean field on minibatches, for data so large that one update a pass is too slow.

    A natural-gradient step is a running average of the minibatches' messages, so it never leaves the domain.
    Long sequences are cut into windows, whose buffers give context but no statistics (Foti, Xu, Laird and Fox
    2014). The objective is the mean-field bound on all the data, computed once an iteration.

    Args:
        iterations: the most passes over the data.
        tolerance: stop when a pass changes the bound by less than this, in nats a frame.
        batch_size: the frames in a minibatch.
        window: the frames in a window. By default 256, or whole sequences for a model that needs them.
        buffer: the frames of context on each side of a window. It should exceed the model's memory.
        step_size: a constant step, at most 1. By default step i is (i + 1) ** -forgetting.
        forgetting: above 0.5 and at most 1.
    """

    iterations: int = 30
    tolerance: float = 1e-4
    batch_size: int = 4096
    window: int | None = None
    buffer: int = 32
    step_size: float | None = None
    forgetting: float = 0.6

    def __check_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        if self.window is not None:
            check_count("window", self.window)
        check_count("buffer", self.buffer, least=0)
        if not (0.5 < self.forgetting <= 1 and (self.step_size is None or 0 < self.step_size <= 1)):
            raise ModelError("SVI needs 0.5 < forgetting <= 1, and 0 < step_size <= 1 if that is given.")

    def objection(self, energy: Energy) -> str | None:
        if self.window is not None and not _cuttable(energy):
            return "its sequences cannot be cut into windows (leave `window` out)"
        return None

    def init(self, energy: Energy, values: Values) -> State:
        return State(sharp_distributions(energy, values))

    def step(
        self, energy: Energy, state: State, data: Dataset, iteration: int, key: PRNGKeyArray
    ) -> tuple[State, Array | float]:
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        if iteration == 0:  # a first minibatch alone would forget the states that it happens to lack
            state, _ = sweep(energy, state, data, "expect")
        if self.batch_size >= data.num_frames and self.window is None:
            return sweep(
                energy, state, data, "expect", blend=Blend(self._step_size(iteration + 1), np.float64(1))
            )

        bound = float(evaluate(energy, state.beliefs, data)) + float(global_bound(energy, state.beliefs))
        window = (self.window or min(_WINDOW, self.batch_size)) if _cuttable(energy) else None
        parts = [part for part, _ in minibatches(data, self.batch_size, window, self.buffer, rng)]
        steps = np.array([self._step_size(iteration * len(parts) + done + 1) for done in range(len(parts))])
        return _epoch(energy, state._replace(locals=None), parts, steps, self.buffer), bound

    def has_levelled(self, history: Sequence[float], frames: float) -> bool:
        return len(history) > 2 and abs(history[-1] - history[-2]) < self.tolerance * frames

    def _step_size(self, step: float) -> np.float64:
        return np.float64(self.step_size or (step + 1) ** -self.forgetting)


def _epoch(energy: Energy, state: State, parts: Sequence[Dataset], steps: np.ndarray, buffer: int) -> State:
    scale = np.float64(len(parts))
    data = parts[0]
    needs_host = data.sparse or is_shared(data) or data.plan.mesh or energy.optimized
    if needs_host:
        for part, step in zip(parts, steps, strict=True):
            state = _step(energy, state, part, Blend(step, scale))
        return state
    for pool, rows, count in pooled(parts):
        state = _steps(
            energy, state, pool, rows, np.int32(count), Blend(np.resize(steps, len(rows)), scale), buffer
        )
        steps = steps[count:]
    return state


def _step(energy: Energy, state: State, minibatch: Batches, blend: Blend) -> State:
    return sweep(energy, state, minibatch, "expect", blend=blend)[0]._replace(locals=None)


@jit
def _steps(
    energy: Energy, state: State, pool: Batch, rows: Array, count: Array, blends: Blend, buffer: int
) -> State:
    """Many steps in one call, whose overhead is more than the work on a minibatch."""

    def step(index: Array, state: State) -> State:
        blend = Blend(jnp.asarray(blends.step)[index], blends.scale)
        minibatch = without_buffers(energy, state.beliefs, rows_of(pool, rows[index]), buffer)
        return _step(energy, state, [minibatch], blend)

    return jax.lax.fori_loop(0, count, step, state)


def _cuttable(energy: Energy) -> bool:
    return all(block.supports_windows for block in energy.locals.values())
