"""A filter for switching linear dynamics: interacting multiple models (Blom and Bar-Shalom 1988).

The exact filter is a mixture that grows K-fold a step. This one keeps a Gaussian for each current state, matched
in mean and covariance to the mixture that enters that state. It is exact when the states are known or alike.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.energy.factors.readout import Potentials
from conjugax.runtime.linalg import cholesky, inverse, log_det_from_factor, solve_lower

_NEVER = -1e30  # for −inf, so that a state with no way into it still holds a Gaussian


class Filtered(NamedTuple):
    """`evidence` and `transitions` are the potentials of a discrete chain that has the same filter."""

    predicted: Float[Array, "time M"]  # E[x[t] | the frames before t]
    evidence: Float[Array, "time K"]  # log p(frame t | state t, the frames before t)
    transitions: Float[Array, "time K K"]  # log p(state t + 1 | state t, the frames up to t)
    predicted_covariance: Float[Array, "time M M"]
    probabilities: Float[Array, "time K"]  # this and the moments below are given the frames up to t
    mean: Float[Array, "time M"]
    covariance: Float[Array, "time M M"]


def switching_filter(
    start: tuple[Array, ...],
    dynamics: tuple[Array, ...],
    log_initial: Float[Array, " K"],
    log_transitions: Callable[[Float[Array, "K M"]], Float[Array, "K K"]],
    potentials: Potentials,
    allowed: Float[Array, "time K"],
    known: Float[Array, "time U+1"],
) -> Filtered:
    """Filters one sequence.

    Args:
        start: the statistics of the first latent's MNIW.
        dynamics: those of each state's MNIW.
        log_transitions: from each state's filtered latent to the log probabilities of the next state.
        potentials: what each frame says about its latent.
        allowed: 0 for the states that a frame may have, and −inf for the rest.
        known: each frame's inputs and 1.
    """
    (first, first_noise), (weights, noise) = _regression(start), _regression(dynamics)
    size = len(first)
    slopes = weights[..., :size]

    def step(prior: tuple[Array, Array, Array], frame: tuple) -> tuple[tuple[Array, Array, Array], Filtered]:
        (log_states, means, covariances), (potential, allowed, next_known) = prior, frame
        predicted, spread = _matched(log_states, means, covariances)
        evidence, means, covariances = _condition(means, covariances, potential)
        log_states = jax.nn.log_softmax(log_states + jnp.maximum(evidence + allowed, _NEVER))
        filtered = jnp.exp(log_states), *_matched(log_states, means, covariances)

        transitions = log_transitions(means)
        pairs = log_states[:, None] + jnp.maximum(transitions, _NEVER)
        shares = jax.nn.softmax(pairs, 0)
        mixed = shares.T @ means
        apart = means[:, None] - mixed
        covariances = jnp.sum(
            shares[..., None, None] * (covariances[:, None] + apart[..., :, None] * apart[..., None, :]), 0
        )
        means = jnp.matvec(slopes, mixed) + weights[..., size:] @ next_known
        prior = jax.nn.logsumexp(pairs, 0), means, slopes @ covariances @ slopes.mT + noise
        return prior, Filtered(predicted, evidence, transitions, spread, *filtered)

    prior = (
        jnp.maximum(log_initial, _NEVER).astype(noise.dtype),
        jnp.broadcast_to(first[:, 0], noise.shape[:2]),
        jnp.broadcast_to(first_noise, noise.shape),
    )
    return jax.lax.scan(step, prior, (potentials, allowed, jnp.roll(known, -1, 0).astype(noise.dtype)))[1]


def _matched(log_states: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean and covariance of a mixture."""
    shares = jax.nn.softmax(log_states)
    apart = means - shares @ means
    return shares @ means, jnp.tensordot(shares, covariances + apart[:, :, None] * apart[:, None], 1)


def _regression(statistics: tuple[Array, ...]) -> tuple[Array, Array]:
    """The weights and the noise covariance that an MNIW's statistics centre on."""
    covariance = inverse(-2 * statistics[2])
    return covariance @ statistics[1], covariance


def _condition(
    means: Float[Array, "K M"], covariances: Float[Array, "K M M"], potential: Potentials
) -> tuple[Float[Array, " K"], Float[Array, "K M"], Float[Array, "K M M"]]:
    """The log integral of each Gaussian times the potential, and the moments of that product."""
    constant, linear, precision = potential
    root = cholesky(covariances)
    factor = cholesky(jnp.eye(len(linear), dtype=root.dtype) + root.mT @ precision @ root)
    spread = solve_lower(factor, root.mT)  # spread' spread is the new covariance
    slope = linear - means @ precision
    whitened = jnp.matvec(spread, slope)
    twice = jnp.sum(means * (linear + slope) + whitened**2, -1) - log_det_from_factor(factor)
    return constant + twice / 2, means + jnp.vecmat(whitened, spread), spread.mT @ spread
