"""The loop that every minibatch method shares: validation, early stopping, progress and checkpoints."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import Stream, cut, hold_out, rows_of
from conjugax.errors import FitError
from conjugax.inference.checkpoint import Checkpoint
from conjugax.inference.devices import divided, mesh_of, replicated, summed, undivided
from conjugax.inference.gradient.stochastic import AbstractStochastic, Scalar, Trainable, Values
from conjugax.inference.loop import Run
from conjugax.runtime import hosts
from conjugax.runtime.messages import called

_ROUNDS = 25  # each ends in a validation
_SHORTEST_ROUND = 10


class _Position(NamedTuple):
    """Everything that the rest of a fit depends on, between two updates."""

    state: PyTree
    best: Values
    history: np.ndarray
    scores: np.ndarray


class _Course(NamedTuple):
    """The updates of one compiled call: `updates` of them, after `done`, on these rows of the pool."""

    key_data: Array
    done: Int[ArrayLike, ""]
    updates: Int[ArrayLike, ""]
    pool: Batch
    chosen: Int[ArrayLike, "capacity rows"]


def train(
    method: AbstractStochastic,
    model: Trainable,
    data: Dataset,
    values: Values,
    key: PRNGKeyArray,
    validation: Dataset | None = None,
    progress: Callable[[int], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Run:
    """Runs a `planned` method, and returns the values that validated best or, with no validation, the last.

    Update i depends only on `key`, i and the state before it, so a resumed fit equals an uninterrupted one.
    Nor does it depend on the devices: XLA divides each minibatch's rows among those of every process that has data.
    """
    assert method.iterations and method.batch_size and method.window
    iterations, everything = method.iterations, data.total_weight
    data = cut(data, method.window, *model.context)
    if validation is None:
        # The same frames in every restart, so that their scores can be compared.
        data, validation = hold_out(data, method.holdout, np.random.default_rng(0))
    start_key, update_key, validation_key = jax.random.split(key, 3)
    stream = Stream(data, min(method.batch_size, len(data.pieces)), jax.random.key_data(key).tolist())
    to_everything = stream.scale * everything / data.total_weight

    state = method.init(model, values, start_key, data.schema.features)
    position = _Position(state, jax.device_get(values), np.zeros(0), np.zeros(0))
    (position,) = (checkpoint and checkpoint.recall("position", position)) or [position]
    state, best, history, scores = position
    mesh = mesh_of(jax.local_devices() if data.own is None else jax.devices())
    state = replicated(jax.tree.map(jnp.array, state), mesh)  # a copy, since updates reuse its memory

    length = max(math.ceil(iterations / _ROUNDS), _SHORTEST_ROUND)
    patience = math.ceil(method.patience * iterations / length)
    while (done := len(history)) < iterations and not _stalled(scores, patience):
        count = min(stream.capacity, length - done % length, iterations - done)
        course = _Course(
            jax.random.key_data(update_key), np.int32(done), np.int32(count), *stream.take(done, count)
        )
        given = method, model, stream.scale, mesh, replicated(course, mesh)
        with hosts.exchanging():
            state, objectives = _advance(given, state)
            history = np.append(history, np.asarray(objectives)[:count] * to_everything)
        _check(history)
        if len(history) % length == 0 or len(history) == iterations:
            values = jax.device_get(_estimate(method, model, state))
            if validation is not None:
                scores = np.append(scores, data.agreed(_score(model, values, validation, validation_key)))
            if validation is None or scores[-1] >= scores.max():
                best = jax.tree.map(np.array, values)
        if checkpoint is not None and checkpoint.due():
            checkpoint.keep("position", [_Position(state, best, history, scores)])
            checkpoint.write()
        if progress is not None:
            progress(len(history))

    trace = (
        scores if len(scores) else [part.mean() for part in np.array_split(history, len(history[::length]))]
    )
    return Run(
        best, history.tolist(), scores.tolist(), _levelled(np.asarray(trace)), [], method.diagnostics(state)
    )


@eqx.filter_jit(donate="all-except-first")
def _advance(
    given: tuple[AbstractStochastic, Trainable, float, Mesh | None, _Course],
    state: PyTree,
) -> tuple[PyTree, Float[Array, " capacity"]]:
    method, model, scale, mesh, (key_data, done, count, pool, chosen) = given
    rows, key = jnp.asarray(chosen), jax.random.wrap_key_data(key_data)

    def update(index: Array, carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        state, objectives = carry
        batch = divided(rows_of(pool, rows[index]), mesh)
        state, objective = method.step(model, state, batch, scale, jax.random.fold_in(key, done + index))
        return undivided((state, objectives.at[index].set(objective)), mesh)

    return undivided(jax.lax.fori_loop(0, count, update, (state, jnp.zeros(len(rows)))), mesh)


@eqx.filter_jit
def _estimate(method: AbstractStochastic, model: Trainable, state: PyTree) -> Values:
    return method.estimate(model, state)


@eqx.filter_jit
def _objective(model: Trainable, values: Values, batch: Batch, key: PRNGKeyArray) -> Scalar:
    return model.validation_score(values, batch, key).astype(float)


def _score(model: Trainable, values: Values, data: Dataset, key: PRNGKeyArray) -> float:
    """The objective a frame, in the user's units. Every round has the same noise, so that rounds compare well."""
    keys = jax.random.split(key, len(data))
    total = float(summed((_objective(model, values, *pair) for pair in zip(data, keys, strict=True)), data))
    if math.isnan(total):
        raise FitError(
            f"The objective of the validation data is not a number. Lower the {called('learning_rate')}."
        )
    return (total + data.log_jacobian) / data.total_weight


def _stalled(scores: np.ndarray, patience: int) -> bool:
    return len(scores) > 0 and len(scores) - 1 - int(np.argmax(scores)) >= patience


def _levelled(trace: np.ndarray) -> bool:
    """Whether the last fifth of the rounds brought under 2% of the gain since the first."""
    earlier = trace[: len(trace) * 4 // 5]
    return len(trace) >= 5 and bool(trace.max() - earlier.max() <= 0.02 * (trace.max() - trace[0]))


def _check(history: np.ndarray) -> None:
    if not (finite := np.isfinite(history)).all():
        at = int(np.argmin(finite))
        raise FitError(
            f"The objective became {history[at]} in update {at + 1}. Lower the {called('learning_rate')}."
        )
