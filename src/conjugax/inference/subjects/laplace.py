"""What one subject's data say about a block that is not conjugate: a quadratic, and Newton's step."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.energy import Energy
from conjugax.energy.spreads.base import LogSpread
from conjugax.energy.spreads.gaussian import LaplaceSpread, shape_of
from conjugax.inference.conjugate.sweep import Statistics
from conjugax.inference.devices import summed
from conjugax.runtime.compiling import jit

_HALVINGS = 8  # of a step that does not climb, before it is given up
_ROUNDING = 8  # units in the last place of an expected energy, within which no loss can be told


class Subject(NamedTuple):
    """One subject's data, its beliefs about the global blocks, and the local statistics of each of its batches."""

    data: Dataset
    beliefs: Beliefs
    found: Sequence[Statistics]


class Quadratic(NamedTuple):
    """The expected energy at a subject's value of a block, and the message that approximates it there."""

    energy: float
    message: PyTree


def with_groups(law: LaplaceSpread, energy: Energy, name: str, subject: Subject) -> LaplaceSpread:
    """The law with the smallest groups between which the energy has no curvature, such as each state's weights.

    It tries each run of trailing axes: a move in the even groups must leave the gradient in the odd ones as it is.
    """
    shape = shape_of(subject.beliefs[name].value)
    rng = np.random.default_rng(0)
    for size in itertools.accumulate(shape[:0:-1], operator.mul):
        moves = rng.normal(size=(shape[-1], math.prod(shape) // size, size))
        moves[:, 1::2] = 0
        *_, changes = _derivatives(energy, name, subject, moves.reshape(shape[-1], -1))
        if not changes.reshape(moves.shape)[:, 1::2].any():
            return dataclasses.replace(law, size=size)
    return dataclasses.replace(law, size=math.prod(shape))


def quadratic(law: LaplaceSpread, energy: Energy, name: str, subject: Subject) -> Quadratic:
    """One pass moves the same entry of every group at once. Directions of upward curvature count as flat."""
    own = subject.beliefs[name].value
    assert law.size is not None
    moves = np.tile(np.eye(law.size), math.prod(shape_of(own)) // law.size)
    total, gradient, changes = _derivatives(energy, name, subject, moves)
    curvature = -changes.reshape(law.size, -1, law.size).swapaxes(0, 1)
    # Entries may be in very different units, so each is measured by its own curvature.
    scales = np.sqrt(np.abs(np.diagonal(curvature, axis1=1, axis2=2)))
    scales = np.where(scales > 0, scales, 1)
    scales = scales[:, None] * scales[..., None]
    sizes, axes = np.linalg.eigh(np.nan_to_num(curvature / scales))
    curvature = scales * (axes * np.maximum(sizes, 0)[:, None] @ axes.mT)
    return Quadratic(float(total), _message(law, own, gradient.reshape(-1, law.size), curvature))


def newton_step(
    law: LaplaceSpread,
    energy: Energy,
    name: str,
    subject: Subject,
    local: Quadratic,
    value: PyTree,
    spread: LogSpread,
) -> Belief:
    """Moves the subject's value towards the mode of its quadratic, under the prior around the shared `value`."""
    own = subject.beliefs[name].value
    stay = _part_way(law, value, spread, local.message, own, np.float64(0))
    slack = _ROUNDING * np.finfo(subject.data.dtype).eps * abs(local.energy)
    for share in 0.5 ** np.arange(_HALVINGS):
        belief = _part_way(law, value, spread, local.message, own, share)
        pairs = zip(subject.data, subject.found, strict=True)
        beliefs = {**subject.beliefs, name: Belief(belief.statistics, belief.value)}
        total = sum(float(_expected_energy(energy, name, beliefs, *pair)) for pair in pairs)
        if total + float(belief.bound) >= local.energy + float(stay.bound) - slack:
            return belief
    return stay


def _derivatives(
    energy: Energy, name: str, subject: Subject, moves: Float[np.ndarray, "moves entries"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The expected energy, its gradient, and the change in that along each move."""
    pairs = zip(subject.data, subject.found, strict=True)
    parts = (_batch_derivatives(energy, name, subject.beliefs, *pair, moves) for pair in pairs)
    return jax.device_get(summed(parts, subject.data))


@jit
def _batch_derivatives(
    energy: Energy, name: str, beliefs: Beliefs, batch: Batch, found: Statistics, moves: Array
) -> tuple[Array, Array, Array]:
    start, unravel = ravel_pytree(beliefs[name].value)

    def term(entries: Array) -> Array:
        point = energy.globals[name].point(unravel(entries))
        return _expected_energy(energy, name, {**beliefs, name: point}, batch, found)

    def gradient(entries: Array) -> tuple[Array, Array]:
        total, slope = jax.value_and_grad(term)(entries)
        return slope, total

    slope, change, total = jax.vjp(gradient, start, has_aux=True)
    return total, slope, jax.lax.map(lambda move: change(move)[0], moves)


@jit
def _expected_energy(energy: Energy, name: str, shared: Beliefs, batch: Batch, found: Statistics) -> Array:
    """Of the factors that name the block."""
    beliefs = {**shared, **{local: Belief(statistics) for local, statistics in found.items()}}
    factors = [factor for factor in energy.factors if name in factor.blocks]
    return sum((batch.total(factor.log_density(beliefs, batch)) for factor in factors), jnp.zeros(()))


_message = jit(LaplaceSpread.message)


@jit
def _part_way(
    law: LaplaceSpread, value: PyTree, spread: LogSpread, message: PyTree, own: PyTree, share: Array
) -> Belief:
    mode = law.belief(value, spread, message).value
    moved = jax.tree.map(lambda start, end: start + share * (end - start), own, mode)
    return law.belief_at(value, spread, message, moved)
