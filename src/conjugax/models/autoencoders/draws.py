"""Draws of an SVAE's latent that go beyond mean field: for importance sampling, and for filling gaps."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from conjugax.energy.belief import Belief
from conjugax.energy.blocks.latent_chain import LatentChain
from conjugax.energy.blocks.parameters import Fixed
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.quadratic import delayed
from conjugax.energy.factors.recognition import LATENT, Latents, PerFrame, Recognition, latent_message
from conjugax.models.autoencoders.guesses import message_without_latent
from conjugax.models.priors import Blocks

_GIBBS_SWEEPS = 3


def weighed(inferred: Inferred, key: PRNGKeyArray) -> tuple[Latents, PerFrame]:
    """A draw x of q, and the terms of log p(x) − log q(x).

    The other local blocks are summed out given x: exactly if there is one, and by their bound if there are more.
    """
    energy, beliefs, batch, _ = inferred
    block = energy.locals[LATENT]
    message = latent_message(inferred)
    drawn = block.sample(message, batch, key)
    # The block's own prior, if it has one, is in both p and q.
    products = (eta * t for eta, t in zip(message, drawn.statistics, strict=True))
    log_q = (
        sum(part.sum(range(drawn.log_normalizer.ndim, part.ndim)) for part in products) - drawn.log_normalizer
    )

    own: Blocks = {**energy.globals, **energy.locals, LATENT: Fixed(None)}
    blocks = {name: own[name] for name in energy.order}
    clamped = Energy(blocks, [factor for factor in energy.factors if not isinstance(factor, Recognition)])
    given = {**beliefs, LATENT: Belief(drawn.statistics)}
    local = {name: beliefs[name].statistics for name in clamped.locals}
    if not clamped.exact:
        local = clamped.infer(given, batch, local).statistics

    def total(weights: PerFrame) -> Array:
        weighted = dataclasses.replace(batch, weights=weights)
        return clamped.sweep(given, weighted, local, None)[1] - weighted.total(log_q)

    # The engine gives a weighted sum of terms, whose gradient in the weights is the terms.
    return drawn.value, jax.grad(total)(batch.mask.astype(float))


def in_gaps(inferred: Inferred, seen: Bool[Array, "batch time"], key: PRNGKeyArray) -> Latents:
    """A draw whose states, where frames are missing, are one of the ways that the gap could have gone.

    Mean field settles on one way, and becomes sure of it. Here the states are drawn given the frames that were
    seen alone, and then a few sweeps of Gibbs sampling fit them and the latent to each other.
    """
    energy, beliefs, batch, _ = inferred
    if isinstance(energy.locals[LATENT], LatentChain):  # a state is judged by the step that it made
        seen &= ~delayed(~seen, 1)
    start, (key, *keys) = inferred.statistics, jax.random.split(key, 1 + len(energy.locals))
    for (name, block), own_key in zip(energy.locals.items(), keys, strict=True):
        if isinstance(block, AbstractStates):
            natural, blind = beliefs[name].natural, message_without_latent(name, energy, beliefs, batch)
            natural = natural._replace(states=jnp.where(seen[..., None], natural.states, blind.states))
            start[name] = block.sample(natural, batch, own_key).statistics
    return energy.infer(beliefs, batch, start, _GIBBS_SWEEPS, key).beliefs[LATENT].value
