"""Correcting an encoder's potentials by the decoder itself.

The best Gaussian potential for a count depends on where its neighbours put the latent, which an encoder of single
frames cannot know. So the decoder is linearised about q, and each potential moves towards the one that this gives:
a natural-gradient step on the bound (Khan and Lin 2017). A step that would lower the bound is shortened.
"""

import dataclasses
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.energy import Energy
from conjugax.energy.factors.recognition import LATENT, Latents, PerFrame, Recognition, unseen
from conjugax.inference.svae.structured import Statistics, with_potentials

_TOLERANCE = 1e-3  # nats a frame
# The steps at which the states are guessed afresh. Mean field would keep those that the roughest potentials gave.
_FRESH = 3, 6
_FRESH_LOSS = 0.05  # nats a frame that such a guess may lose, since mean field has yet to settle from it


class Linearizable(Protocol):
    @property
    def longest_step(self) -> float:
        """The share of the way to the new potentials that a step may go."""

    def linearized(
        self, mean: Latents, covariance: Float[Array, "batch time M M"], batch: Batch
    ) -> tuple[PerFrame, Recognition]:
        """Each frame's expected log likelihood under a Gaussian latent, and the potential that stands for it there."""


class Refined(NamedTuple):
    potentials: Recognition
    statistics: Statistics  # of the local blocks, under those
    before: PyTree  # the latent's statistics under the encoder's own


class _Point(NamedTuple):
    bound: Float[Array, "batch *time"]  # of each sequence or, where rows are independent, of each row
    potentials: Recognition
    statistics: Statistics
    target: Recognition


def refine(
    prior: Energy,
    beliefs: Beliefs,
    potentials: Recognition,
    decoder: Linearizable,
    batch: Batch,
    steps: int,
    independent: bool,
) -> Refined:
    """Better potentials, after at most so many steps. No gradient passes through them."""
    blind = unseen(batch, potentials.linear.shape[-1])

    def guess(potentials: Recognition) -> Statistics:
        return with_potentials(prior, potentials).local_start(beliefs, blind)

    def assess(potentials: Recognition, start: Statistics) -> _Point:
        energy = with_potentials(prior, potentials)

        def total(weights: PerFrame) -> tuple[Array, Beliefs]:
            found, surrogate = energy.sweep(beliefs, dataclasses.replace(blind, weights=weights), start, None)
            return surrogate, found

        # The engine gives a weighted sum of terms, whose gradient in the weights is the terms.
        terms, found = jax.grad(total, has_aux=True)(batch.mask.astype(float))
        expected, target = decoder.linearized(*_moments(prior, found[LATENT], blind), batch)
        if potentials.lower is not None:
            target = dataclasses.replace(target, lower=jnp.zeros_like(potentials.lower))
        terms = jnp.where(batch.mask, terms + expected - potentials.log_density(found, blind), 0)
        statistics = {name: belief.statistics for name, belief in found.items()}
        return _Point(terms if independent else terms.sum(1), potentials, statistics, target)

    def attempt(loop: tuple) -> tuple:
        count, best, step, before = loop
        moved = jax.tree.map(lambda a, b: a + _along(step, a) * (b - a), best.potentials, best.target)
        afresh = jnp.isin(count, jnp.array(_FRESH)) & (count < steps) & (not prior.exact)
        point = assess(moved, jax.lax.cond((count == 0) | afresh, guess, lambda _: best.statistics, moved))
        gain = point.bound - best.bound
        kept = (count == 0) | (gain > -_FRESH_LOSS * frames * afresh)
        best = jax.tree.map(lambda new, old: jnp.where(_along(kept, new), new, old), point, best)
        step = jnp.where(kept, jnp.minimum(2 * step, decoder.longest_step), step / 4)
        step = jnp.where(jnp.abs(gain) <= _TOLERANCE * frames, 0, step)
        before = jax.tree.map(lambda new, old: jnp.where(count, old, new), point.statistics[LATENT], before)
        return count + 1, best, jnp.where(count, step, decoder.longest_step), before

    def unsettled(loop: tuple) -> Array:
        count, _, step, _ = loop
        return (count == 0) | ((count <= steps) & step.any())

    # The first attempt is a step of zero, so that the loop holds the only copy of `guess` and `assess`.
    frames = batch.mask if independent else batch.lengths
    start = jax.tree.map(jnp.zeros_like, jax.eval_shape(guess, potentials))
    first = _Point(jnp.zeros(frames.shape, float), potentials, start, potentials)
    _, best, _, before = jax.lax.while_loop(unsettled, attempt, (0, first, first.bound, start[LATENT]))
    return Refined(best.potentials, best.statistics, before)


def imitation(potentials: Recognition, refined: Refined, batch: Batch) -> Float[Array, ""]:
    """A sum whose gradient in the encoder's potentials is that of E[log q(x)], with x drawn under the refined ones.

    The bound has no slope at refined potentials, so the encoder learns from this, as in wake-sleep.
    """
    after, before = (
        potentials.log_density({LATENT: Belief(statistics)}, batch)
        for statistics in (refined.statistics[LATENT], refined.before)
    )
    return batch.total(after - before)


def _moments(prior: Energy, belief: Belief, batch: Batch) -> tuple[Latents, Float[Array, "batch time M M"]]:
    block = prior.locals[LATENT]
    mean, second = belief.statistics[:2]
    if isinstance(block, LatentChain):
        covariance = second - mean[..., None] * mean[..., None, :]
    else:  # whose statistics may be float32, in which that difference cancels
        covariance = block.summary(belief, batch)["covariance"]
    return mean, jnp.where(batch.mask[..., None, None], covariance, jnp.eye(mean.shape[-1]))


def _along(items: Array, like: Array) -> Array:
    return jnp.expand_dims(items, range(items.ndim, like.ndim))
