"""How the training loop runs a minibatch method: many updates to a compiled call, in rounds between validations."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import Stream, cut, hold_out, rows_of
from conjugax.energy.blocks.parameters import AbstractGlobal
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.devices import divided, mesh_of, replicated, summed, undivided
from conjugax.inference.gradient.stochastic import AbstractStochastic, Scalar, Trainable
from conjugax.inference.loop import AbstractTrainer, Run, Values, run
from conjugax.runtime import keys
from conjugax.runtime.compiling import jit
from conjugax.runtime.messages import called

_ROUNDS = 25
_SHORTEST_ROUND = 10


def train(
    method: AbstractStochastic, model: Trainable, data: Dataset, values: Values, key: PRNGKeyArray
) -> Run:
    """Runs a `planned` method from `values`, as a stage of a model's initialisation."""
    return run(MinibatchTrainer(method, model, data, None, key), values)


class HeldWeights(NamedTuple):
    """The numbers that are put back after every update."""

    mask: Values
    values: Values
    blocks: Mapping[str, AbstractGlobal] = {}  # that take the place of those of a conjugate prior

    def restore(self, values: Values) -> Values:
        def restore(held: Array, value: Array, moved: Array) -> Array:
            return jnp.where(held, value, moved).astype(moved.dtype)

        return jax.tree.map(restore, self.mask, self.values, dict(values))


@dataclasses.dataclass
class MinibatchTrainer(AbstractTrainer):
    """Runs a `planned` method. With no validation data, it holds some of the training data out.

    The result does not depend on the devices: XLA divides each minibatch's rows among those of every process.
    """

    method: AbstractStochastic
    model: Trainable
    data: Dataset
    validation: Dataset | None
    key: PRNGKeyArray
    held: HeldWeights | None = None

    def __post_init__(self) -> None:
        method = self.method
        assert method.iterations and method.batch_size and method.window
        all_frames = self.data.total_weight
        self.data = cut(self.data, method.window, *self.model.context)
        if self.validation is None:
            self.data, self.validation = self.set_aside(self.data)
        self.start_key, self.update_key, self.validation_key = keys.split(self.key, 3)
        rows = min(method.batch_size, len(self.data.pieces))
        self.stream = Stream(self.data, rows, jax.random.key_data(self.key).tolist())
        self.to_all_frames = self.stream.scale * all_frames / self.data.total_weight
        self.mesh = mesh_of(jax.local_devices() if self.data.own is None else jax.devices())
        self.iterations = method.iterations
        self.round = max(math.ceil(self.iterations / _ROUNDS), _SHORTEST_ROUND)
        self.patience = math.ceil(method.patience * self.iterations / self.round)
        self.advice = f"Lower the {called('learning_rate')}."

    def set_aside(self, data: Dataset) -> tuple[Dataset, Dataset | None]:
        """The windows to train on, and those to validate on: the same in every restart, so that scores compare."""
        return hold_out(data, self.method.holdout, np.random.default_rng(0))

    def init(self, values: Values) -> PyTree:
        blocks = {} if self.held is None else self.held.blocks
        state = self.method.init_with(self.model, values, self.start_key, self.data.schema.features, blocks)
        return self._on_devices(state)

    def step(self, state: PyTree, done: int) -> tuple[PyTree, list[float]]:
        most = min(self.stream.capacity, self.round, self.iterations)
        count = min(most, self.round - done % self.round, self.iterations - done)
        pool, chosen = self.stream.take(done, count)
        key_data = jax.random.key_data(self.update_key)
        scale = np.asarray(self.stream.scale)
        updates = _Updates(key_data, np.int32(done), np.int32(count), pool, chosen[:most], scale)
        updates = replicated(updates, self.mesh)
        state, objectives = _advance(self.method, self.model, state, updates, self.held, self.mesh)
        return state, (np.asarray(objectives, float)[:count] * self.to_all_frames).tolist()

    def estimate(self, state: PyTree) -> Values:
        return jax.device_get(jit(type(self.method).estimate)(self.method, self.model, state))

    def validate(self, state: PyTree, done: int) -> float | None:
        """The objective a frame, in the user's units. Every round has the same noise, so that rounds compare well."""
        if self.validation is None or not self.is_due(done):
            return None
        return self.score(self.estimate(state), self.validation)

    def is_due(self, done: int) -> bool:
        """Whether there are frames to validate on, and a round has ended."""
        return self.validation is not None and (done % self.round == 0 or done >= self.iterations)

    def score(self, values: Values, data: Dataset) -> float:
        """What `validate` gives, of any values and frames."""
        return data.agreed((self.total(values, data, data) + data.log_jacobian) / data.total_weight)

    def total(self, values: Values, batches: Iterable[Batch], data: Dataset) -> float:
        """The summed objective of the batches of these data, in standardised units."""
        pairs = zip(batches, keys.split(self.validation_key, len(data)), strict=True)
        score = functools.partial(_score, self.model, jax.device_get(values))
        return float(summed((score(*pair) for pair in pairs), data))

    def converged(self, history: Sequence[float], scores: Sequence[float]) -> bool:
        """Whether the last fifth of the rounds brought under 2% of the gain since the first."""
        rounds = np.array_split(history, math.ceil(len(history) / self.round))
        trace = np.array(scores or [objectives.mean() for objectives in rounds])
        earlier = trace[: len(trace) * 4 // 5]
        return len(trace) >= 5 and bool(trace.max() - earlier.max() <= 0.02 * (trace.max() - trace[0]))

    def diagnostics(self, state: PyTree) -> Mapping[str, float]:
        return self.method.diagnostics(state)

    def restore(self, first: PyTree, checkpoint: Checkpoint) -> PyTree:
        return self._on_devices(super().restore(first, checkpoint))

    def _on_devices(self, state: PyTree) -> PyTree:
        return replicated(jax.device_put(state), self.mesh)


class _Updates(NamedTuple):
    """The updates of one compiled call: `number` of them, after `done`, on the `chosen` rows of the pool."""

    key_data: Array
    done: Int[ArrayLike, ""]
    number: Int[ArrayLike, ""]
    pool: Batch
    chosen: Int[ArrayLike, "most rows"]
    scale: Float[ArrayLike, ""]


@jit
def _advance(
    method: AbstractStochastic,
    model: Trainable,
    state: PyTree,
    updates: _Updates,
    held: HeldWeights | None,
    mesh: Mesh | None,
) -> tuple[PyTree, Float[Array, " most"]]:
    """The loop has a fixed length, by which `jit` tells a short run from one that is worth optimising."""
    rows = jnp.asarray(updates.chosen)
    key = jax.random.wrap_key_data(updates.key_data)

    def update(state: PyTree, index: Array) -> tuple[PyTree, Scalar]:
        batch = divided(rows_of(updates.pool, rows[index]), mesh)
        own_key = jax.random.fold_in(key, updates.done + index)
        state, objective = method.step(model, state, batch, jnp.asarray(updates.scale), own_key)
        if held is not None:
            state = state._replace(values=held.restore(state.values))
        return undivided((state, objective.astype(float)), mesh)

    def update_if_due(state: PyTree, index: Array) -> tuple[PyTree, Scalar]:
        return jax.lax.cond(index < updates.number, update, lambda *_: (state, jnp.zeros(())), state, index)

    return undivided(jax.lax.scan(update_if_due, state, jnp.arange(len(rows))), mesh)


@jit
def _score(model: Trainable, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
    return model.validation_score(values, batch, key).astype(float)
