"""Where mean field sets out from if the local blocks are several blocks of states: the chain of their joint states.

From even probabilities, the first block to be updated takes all that it can explain, and the others adapt to it. They
never recover, since no one block can gain by moving alone.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from conjugax.chains import DiscreteChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.local import AbstractLocal
from conjugax.energy.blocks.states import IndependentStates, MarkovStates, MarkovStatistics

Message = Callable[[str, Mapping[str, PyTree]], PyTree]  # to one block, given the statistics of them all

_MOST_STATES = 64


def can_be_joined(blocks: Mapping[str, AbstractLocal]) -> bool:
    states = [block for block in blocks.values() if isinstance(block, MarkovStates | IndependentStates)]
    return len(blocks) == len(states) > 1 and math.prod(block.num_states for block in states) <= _MOST_STATES


def guess_jointly(energy: Any, shared: Beliefs, batch: Batch) -> dict[str, PyTree]:
    """Each block's state probabilities. They are exact if the factors join the blocks only within a frame."""
    batch = batch.unweighted()
    neutral = {name: block.start(batch) for name, block in energy.locals.items()}
    sizes = [block.num_states for block in energy.locals.values()]

    def message(name: str, statistics: Mapping[str, PyTree]) -> PyTree:
        return energy.message(
            name, {**shared, **{own: Belief(part) for own, part in statistics.items()}}, batch
        )

    initials, transitions = zip(*(_law(message(name, neutral), batch) for name in neutral), strict=True)
    initial = functools.reduce(jax.vmap(_outer_sum), initials)
    transition = functools.reduce(jax.vmap(_outer_sum), transitions)
    chains = jax.vmap(DiscreteChain)(initial, transition, _evidence(message, neutral, sizes), batch.lengths)
    joint = jax.vmap(DiscreteChain.moments)(chains).marginals
    digits = np.unravel_index(np.arange(math.prod(sizes)), sizes)
    return {
        name: neutral[name]._replace(states=joint @ np.eye(size, dtype=joint.dtype)[digit])
        for name, size, digit in zip(neutral, sizes, digits, strict=True)
    }


def _law(message: PyTree, batch: Batch) -> tuple[Float[Array, "batch K"], Float[Array, "batch K K"]]:
    """The potentials on a block's first state and on its steps, which are averaged if they vary."""
    rows, _, size = message.states.shape
    if not isinstance(message, MarkovStatistics):
        return jnp.zeros((rows, size), batch.dtype), jnp.zeros((rows, size, size), batch.dtype)
    if message.transitions.ndim == 3:
        return message.initial, message.transitions
    steps = batch.mask[:, 1:, None, None]
    total = jnp.where(steps, message.transitions, 0).sum(1)
    return message.initial, total / jnp.maximum(steps.sum(1), 1).astype(total.dtype)


def _outer_sum(first: Array, second: Array) -> Array:
    """The Kronecker product, of logarithms."""
    return jnp.kron(first, jnp.ones_like(second)) + jnp.kron(jnp.ones_like(first), second)


def _evidence(
    message: Message, neutral: Mapping[str, PyTree], sizes: list[int]
) -> Float[Array, "batch time J"]:
    """Each frame's log weight for each joint state.

    The factors are affine, so statistics of zero drop a block's terms. Each block in turn adds those that it has
    with the blocks before it.
    """
    nothing = jax.tree.map(jnp.zeros_like, dict(neutral))
    names = list(neutral)

    def given(labels: Array) -> Float[Array, "batch time K"]:
        statistics = dict(nothing)
        for name, size, label in zip(names, sizes, labels, strict=False):
            states = jnp.where(neutral[name].states > 0, jnp.arange(size) == label, nothing[name].states)
            statistics[name] = nothing[name]._replace(states=states)
        return message(names[len(labels)], statistics).states

    total = given(jnp.zeros(0, int))
    for count in range(1, len(names)):
        added = jax.lax.map(given, np.array(list(np.ndindex(*sizes[:count]))))
        total = (total[..., None] + jnp.moveaxis(added, 0, 2)).reshape(*total.shape[:2], -1)
    return total
