"""One pass over an energy's blocks. Every method is this sweep, with its own way to update a global block."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.data.batching import SpilledList
from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief, Beliefs, add
from conjugax.energy.blocks.parameters import AbstractConjugate
from conjugax.energy.energy import LOCAL_SWEEPS, Energy, split
from conjugax.inference.conjugate.batching import linked
from conjugax.inference.conjugate.optimize import optimize
from conjugax.inference.devices import Batches, is_shared, over_rows, own_key, summed
from conjugax.runtime import keys
from conjugax.runtime.compiling import jit

Update = Literal["expect", "maximize", "sample"]
Statistics = Mapping[str, PyTree]

_WARM_SWEEPS = 2
_BURN_IN = 9  # draws of the local blocks, before the first that the global ones see

points = jit(Energy.points)
estimates = jit(Energy.estimates)
global_bound = jit(Energy.global_bound)


class State(NamedTuple):
    """Where a fit stands.

    Attributes:
        beliefs: about the global blocks.
        locals: the local blocks' statistics for each batch, if the next sweep needs them.
        messages: what each conjugate block last received from the data.
        trail: what an accelerated ascent remembers of the way here.
    """

    beliefs: Beliefs
    locals: Sequence[Statistics] | None = None
    messages: Statistics | None = None
    trail: Any = None


class Blend(NamedTuple):
    """A stochastic step: message ← (1 − step) × the last message + step × scale × this minibatch's."""

    step: Any  # NumPy's numbers, since Python's would be compiled into the program
    scale: Any


def sweep(
    energy: Energy,
    state: State,
    batches: Batches,
    update: Update,
    key: PRNGKeyArray | None = None,
    blend: Blend | None = None,
    keep_locals: bool = False,
) -> tuple[State, Array]:
    """Updates the local blocks, then the global ones. Also returns the objective between the two."""
    # Where one program can hold the whole sweep, its stages share the sums that they take over the frames.
    if (
        len(energy.stages) > 1
        and energy.exact
        and not energy.optimized
        and blend is None
        and len(batches) == 1
        and not is_shared(batches)
    ):
        return _whole_sweep(energy, State(state.beliefs), list(batches), update, key, None, True)
    return _sweep(energy, state, batches, update, key, blend, keep_locals)


def _sweep(
    energy: Energy,
    state: State,
    batches: Batches,
    update: Update,
    key: PRNGKeyArray | None,
    blend: Blend | None,
    keep_locals: bool,
) -> tuple[State, Array]:
    first, *later = energy.stages
    carried = not energy.exact
    keep = keep_locals or carried or bool(later or energy.optimized)
    found, bound, messages = update_locals(energy, state, batches, first, keep, key)
    state, prior = receive(energy, state._replace(locals=None), messages, update, _fold(key, 1), blend)
    state = update_globals(energy, state, batches, found, update, later, key, blend)
    return state._replace(locals=found if keep_locals or carried else None), _sum(bound, prior)


_whole_sweep = jit(_sweep)


def update_locals(
    energy: Energy,
    state: State,
    batches: Batches,
    names: tuple[str, ...],
    keep: bool,
    key: PRNGKeyArray | None = None,
) -> tuple[Sequence[Statistics], Array, Statistics]:
    """Each batch's local statistics, if they are to be kept; the bound; and the messages to these global blocks."""
    carried = not energy.exact
    # Mean field's number of sweeps is an array, so that the first iteration compiles like the rest.
    sweeps = np.int32(LOCAL_SWEEPS if state.locals is None else _WARM_SWEEPS) if key is None else 1
    burn_in = _BURN_IN if carried and key is not None and state.locals is None else 0

    found = SpilledList(batches.plan.statistics_bytes) if isinstance(batches, Dataset) else list[Statistics]()
    own = own_key(key, batches)

    def sums_of(index: int, batch: Batch) -> tuple[Array, Statistics]:
        start = None
        if carried:
            start = state.locals[index] if state.locals else _start(energy, state.beliefs, batch)
        infer = functools.partial(_infer, energy, state.beliefs, batch)
        for number in range(burn_in):
            start, _ = infer(start, sweeps, names, keep, _fold(own, 0, index, number))
        statistics, sums = infer(start, sweeps, names, keep, _fold(own, 0, index))
        found.append(statistics)
        return sums

    served = linked(energy, state.beliefs, batches, "moments" if key is None else "sample", _fold(own, 2**20))
    bound, messages = summed(itertools.starmap(sums_of, enumerate(served)), batches)
    return found, bound, messages


def update_globals(
    energy: Energy,
    state: State,
    batches: Batches,
    found: Sequence[Statistics],
    update: Update,
    stages: Sequence[tuple[str, ...]],
    key: PRNGKeyArray | None = None,
    blend: Blend | None = None,
) -> State:
    """Updates some stages of conjugate blocks, then the optimised ones, with the local blocks held fixed."""
    own = own_key(key, batches)
    for number, names in enumerate(stages, 1):
        messages = gather(energy, state.beliefs, batches, found, names, _fold(own, 2 * number))
        state, _ = receive(energy, state, messages, update, _fold(key, 2 * number + 1), blend)
    for name in energy.optimized:
        belief = optimize(energy, name, state.beliefs, batches, found, *(blend or (1.0, 1.0)))
        state = state._replace(beliefs={**state.beliefs, name: belief})
    return state


def gather(
    energy: Energy,
    beliefs: Beliefs,
    batches: Batches,
    found: Sequence[Statistics],
    names: tuple[str, ...],
    key: PRNGKeyArray | None = None,
) -> Statistics:
    """The messages to these global blocks, given the local statistics of each batch."""
    parts = (
        _messages(energy, beliefs, batch, statistics, names, _fold(key, index))
        for index, (batch, statistics) in enumerate(zip(batches, found, strict=True))
    )
    return summed(parts, batches)


def evaluate(energy: Energy, beliefs: Beliefs, batches: Batches) -> Array:
    """The log likelihood of the batches given the global blocks, or the mean-field bound on it."""

    def bound(batch: Batch) -> Array:
        if batch.link is not None:
            return batch.link.bound
        if energy.exact or batch.mesh:
            return _bound(energy, beliefs, batch)
        return settle(energy, beliefs, batch)[1]

    return summed(map(bound, linked(energy, beliefs, batches, None)), batches)


@jit
def sharp_distributions(energy: Energy, values: Mapping[str, PyTree]) -> dict[str, Belief]:
    """Points in the form of distributions, so that the first variational sweep compiles like the rest."""
    return {
        name: Belief(belief.statistics, None, belief.natural, belief.bound)
        if isinstance(energy.globals[name], AbstractConjugate)
        else belief
        for name, belief in energy.points(values).items()
    }


@jit
def settle(energy: Energy, beliefs: Beliefs, batch: Batch) -> tuple[Beliefs, Array]:
    """`Energy.infer` as a program of its own. Mean field is slow to compile, so all its queries share this one."""
    inferred = energy.infer(beliefs, batch)
    return inferred.beliefs, inferred.bound


@jit
def _bound(energy: Energy, beliefs: Beliefs, batch: Batch) -> Array:
    return over_rows(lambda batch, *_: (None, energy.infer(beliefs, batch).bound), batch, None, None)[1]


@jit
def _start(energy: Energy, beliefs: Beliefs, batch: Batch) -> Statistics:
    return over_rows(lambda batch, *_: (energy.local_start(beliefs, batch), None), batch, None, None)[0]


@jit
def _infer(
    energy: Energy,
    beliefs: Beliefs,
    batch: Batch,
    start: Statistics | None,
    sweeps: ArrayLike,
    names: tuple[str, ...],
    keep: bool,
    key: PRNGKeyArray | None,
) -> tuple[Any, tuple[Array, Statistics]]:
    def infer(batch: Batch, start: Statistics | None, key: PRNGKeyArray | None) -> tuple[Any, tuple]:
        local_key, *own = split(key, 1 + len(names))
        inferred = energy.infer(beliefs, batch, start, sweeps, local_key)
        messages = {
            name: energy.message(name, inferred.beliefs, batch, key)
            for name, key in zip(names, own, strict=True)
        }
        return inferred.statistics if keep else None, (inferred.bound, messages)

    return over_rows(infer, batch, start, key)


@jit
def _messages(
    energy: Energy,
    shared: Beliefs,
    batch: Batch,
    found: Statistics,
    names: tuple[str, ...],
    key: PRNGKeyArray | None,
) -> Statistics:
    def messages(batch: Batch, found: Statistics, key: PRNGKeyArray | None) -> tuple[None, Statistics]:
        beliefs = {**shared, **{name: Belief(statistics) for name, statistics in found.items()}}
        pairs = zip(names, split(key, len(names)), strict=True)
        return None, {name: energy.message(name, beliefs, batch, key) for name, key in pairs}

    return over_rows(messages, batch, found, key)[1]


def receive(
    energy: Energy,
    state: State,
    messages: Statistics,
    update: Update,
    key: PRNGKeyArray | None,
    blend: Blend | None,
) -> tuple[State, Array]:
    """Updates the conjugate blocks that these messages are for. Also returns the global bound before that."""
    if blend is not None and state.messages is not None:
        messages = _blend({name: state.messages[name] for name in messages}, messages, *blend)
    beliefs, prior = _apply(energy, state.beliefs, messages, update, key)
    return state._replace(beliefs=beliefs, messages={**(state.messages or {}), **messages}), prior


@jit
def _apply(
    energy: Energy, beliefs: Beliefs, messages: Statistics, update: Update, key: PRNGKeyArray | None
) -> tuple[Beliefs, Array]:
    updated = dict(beliefs)
    for (name, message), own in zip(messages.items(), split(key, len(messages)), strict=True):
        arguments = add([message, energy.prior_message(name, beliefs)]), beliefs[name]
        updated[name] = getattr(energy.globals[name], update)(*arguments, *([] if key is None else [own]))
    # A draw's prior density says little and swings widely, so Gibbs reports the likelihood alone.
    return updated, energy.global_bound(beliefs) if key is None else jnp.zeros(())


@jit
def _sum(first: Array, second: Array) -> Array:
    return first + second


@jit
def _blend(old: PyTree, new: PyTree, step: Array, scale: Array) -> PyTree:
    return jax.tree.map(lambda old, new: ((1 - step) * old + step * scale * new).astype(new.dtype), old, new)


def _fold(key: PRNGKeyArray | None, *numbers: int) -> PRNGKeyArray | None:
    return None if key is None else functools.reduce(keys.fold_in, numbers, key)
