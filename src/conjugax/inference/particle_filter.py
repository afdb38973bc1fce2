"""The particle filter, for models whose latent path has no closed-form posterior."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

LogWeights = Float[Array, "particles batch"]


class ParticleRun(NamedTuple):
    """The particles after each sequence's last frame, each step's log weights, and its outputs (batch, time, ...)."""

    particles: PyTree
    log_weights: Float[Array, "particles batch time"]
    outputs: PyTree


def particle_filter(
    step: Callable[[PyTree, Int[Array, ""], PyTree, PRNGKeyArray], tuple[PyTree, LogWeights, PyTree]],
    particles: PyTree,
    frames: PyTree,
    lengths: Int[Array, " batch"],
    key: PRNGKeyArray,
    resample: bool = True,
) -> ParticleRun:
    """Sequential importance sampling of a batch of sequences, with systematic resampling after each frame.

    Args:
        step: from (particles, time, frame, key) to the moved particles, their log weights, and any outputs.
        particles: before the first frame. Each array is (particles, batch, size), or (batch, size) if all share it.
        frames: arrays (batch, time, ...), of which `step` gets one time.
        lengths: of the sequences, after which their particles stay as they are.
        key: for the draws.
        resample: False keeps the particles independent, as plain importance sampling needs.
    """

    def advance(before: PyTree, given: tuple[Array, PyTree]) -> tuple[PyTree, tuple[LogWeights, PyTree]]:
        time, frame = given
        step_key, resample_key = jax.random.split(jax.random.fold_in(key, time))
        after, log_weights, outputs = step(before, time, frame, step_key)
        if resample:
            parents = systematic_resample(log_weights, resample_key)
            sequences = jnp.arange(len(lengths))
            after = jax.tree.map(lambda part: part[parents, sequences] if part.ndim == 3 else part, after)
        live = (time < lengths)[:, None]
        after = jax.tree.map(lambda new, old: jnp.where(live, new, old), after, before)
        return after, (log_weights, outputs)

    by_time = jax.tree.map(lambda part: part.swapaxes(0, 1), frames)
    times = jnp.arange(len(jax.tree.leaves(by_time)[0]))
    last, steps = jax.lax.scan(advance, particles, (times, by_time))
    log_weights, outputs = steps
    outputs = jax.tree.map(lambda part: part.swapaxes(0, 1), outputs)
    return ParticleRun(last, jnp.moveaxis(log_weights, 0, -1), outputs)


def systematic_resample(log_weights: LogWeights, key: PRNGKeyArray) -> Int[Array, "particles batch"]:
    """Each new particle's parent. One with the share w of the weight has ⌊Nw⌋ or ⌈Nw⌉ of the N children."""
    count, sequences = log_weights.shape
    edges = jnp.cumsum(jax.nn.softmax(log_weights, 0), 0)
    points = (jnp.arange(count)[:, None] + jax.random.uniform(key, (sequences,))) / count
    return jnp.minimum(jax.vmap(jnp.searchsorted, 1, 1)(edges, points), count - 1)
