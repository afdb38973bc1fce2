"""A filter for switching linear dynamics: interacting multiple models (Blom and Bar-Shalom 1988).

The exact filter is a mixture that grows K-fold a step. This one keeps a Gaussian for each current state, matched
in mean and covariance to the mixture that enters that state. It is exact when the states are known or alike.
After a frame of counts or bits, each state keeps the Gaussian that gives that frame the highest bound.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief, Beliefs, add, filled
from conjugax.energy.blocks.states import MarkovStatistics
from conjugax.energy.energy import Energy
from conjugax.energy.factors.counts import CountReadout
from conjugax.energy.factors.readout import KNOWN, Potentials, Readout
from conjugax.energy.factors.recognition import Recognition
from conjugax.energy.nonconjugate import Approximation, conjugate_computation
from conjugax.energy.terms import KnownLabels
from conjugax.models.base import Streaming
from conjugax.runtime.linalg import cholesky, inverse, log_det_from_factor, solve_lower

# From each state's mean and covariance before a frame, and that frame, to its evidence and the moments after it.
Condition = Callable[[Array, Array, PyTree], tuple[Array, Array, Array]]

_NEVER = -1e30  # for −inf, so that a state with no way into it still holds a Gaussian
_TOLERANCE = 1e-3  # nats, in fitting a Gaussian to a frame of counts, which loses far more by being Gaussian


class SwitchingFilter(NamedTuple):
    """`evidence` and `transitions` are the potentials of a discrete chain that has the same filter."""

    predicted: Float[Array, "time M"]  # E[x[t] | the frames before t]
    evidence: Float[Array, "time K"]  # log p(frame t | state t, the frames before t)
    transitions: Float[Array, "time K K"]  # log p(state t + 1 | state t, the frames up to t)
    predicted_covariance: Float[Array, "time M M"]
    probabilities: Float[Array, "time K"]  # this and the moments below are given the frames up to t
    mean: Float[Array, "time M"]
    covariance: Float[Array, "time M M"]


class _Modes(NamedTuple):
    """The log probability of each state, and a Gaussian for the latent in it."""

    log_states: Float[Array, " K"]
    means: Float[Array, "K M"]
    covariances: Float[Array, "K M M"]


def _first_modes(beliefs: Beliefs) -> _Modes:
    """The prior of the first frame."""
    mean, covariance = _regression(beliefs["start"].statistics)
    log_initial = beliefs["initial"].statistics[0] if "initial" in beliefs else jnp.zeros(1)
    return _Modes(
        jnp.maximum(log_initial, _NEVER).astype(mean.dtype),
        jnp.tile(mean[:, 0], (len(log_initial), 1)),
        jnp.tile(covariance, (len(log_initial), 1, 1)),
    )


def _observe(condition: Condition, prior: _Modes, frame: PyTree, allowed: Array) -> tuple[_Modes, Array]:
    """The modes after a frame, and its evidence. `allowed` is −inf for any state that it cannot have, and else 0."""
    evidence, means, covariances = condition(prior.means, prior.covariances, frame)
    log_states = jax.nn.log_softmax(prior.log_states + jnp.maximum(evidence + allowed, _NEVER))
    return _Modes(log_states, means, covariances), evidence


def _log_transitions(beliefs: Beliefs, means: Float[Array, "K M"]) -> Float[Array, "K K"]:
    """From each state's filtered latent to the log probabilities of the next state."""
    if "gate" in beliefs:
        return jnp.einsum("jjk->jk", beliefs["gate"].statistics.log_transitions(means))
    return beliefs["transition"].statistics[0] if "transition" in beliefs else jnp.zeros((1, 1))


def _advance(dynamics: tuple[Array, Array], modes: _Modes, log_transitions: Array, known: Array) -> _Modes:
    """The prior of the next frame, whose inputs and 1 are `known`."""
    weights, noise = dynamics
    slopes, drives = jnp.split(weights, [modes.means.shape[-1]], -1)
    pairs = modes.log_states[:, None] + jnp.maximum(log_transitions, _NEVER)
    shares = jax.nn.softmax(pairs, 0)
    mixed = shares.T @ modes.means
    apart = modes.means[:, None] - mixed
    spreads = modes.covariances[:, None] + apart[..., :, None] * apart[..., None, :]
    covariances = jnp.sum(shares[..., None, None] * spreads, 0)
    means = jnp.matvec(slopes, mixed) + drives @ known.astype(noise.dtype)
    return _Modes(jax.nn.logsumexp(pairs, 0), means, slopes @ covariances @ slopes.mT + noise)


def _mixture_moments(log_states: Array, means: Array, covariances: Array) -> tuple[Array, Array]:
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
    return _multiply(means, cholesky(covariances), potential)


def _multiply(means: Array, root: Array, potential: Potentials) -> tuple[Array, Array, Array]:
    """`_condition`, given the covariances' Cholesky factors. Each state may have a potential of its own."""
    constant, linear, precision = potential
    factor = cholesky(jnp.eye(means.shape[-1], dtype=root.dtype) + root.mT @ precision @ root)
    spread = solve_lower(factor, root.mT)  # spread' spread is the new covariance
    slope = linear - jnp.vecmat(means, precision)
    whitened = jnp.matvec(spread, slope)
    twice = jnp.sum(means * (linear + slope) + whitened**2, -1) - log_det_from_factor(factor)
    return constant + twice / 2, means + jnp.vecmat(whitened, spread), spread.mT @ spread


def _condition_on_counts(
    readout: CountReadout, weights: Array, means: Array, covariances: Array, frame: tuple[Array, ...]
) -> tuple[Float[Array, " K"], Float[Array, "K M"], Float[Array, "K M M"]]:
    """As `_condition`, with a bound for the log integral. Each state is a row of conjugate computation."""
    root = cholesky(covariances)

    def expect(message: tuple[Array, Array]) -> Belief:
        linear, quadratic = message
        log_normalizer, mean, covariance = _multiply(
            means, root, Potentials(jnp.zeros(()), linear, -2 * quadratic)
        )
        second = covariance + mean[:, :, None] * mean[:, None]
        bound = log_normalizer - jnp.sum(linear * mean, -1) - jnp.sum(quadratic * second, (1, 2))
        return Belief((mean, second), covariance, bound=bound)

    term = functools.partial(readout.term, weights, frames=frame)
    nothing = jnp.zeros_like(means), jnp.zeros_like(covariances)
    first = Approximation.first(add([nothing, readout.rough_message(weights, frame)]))
    belief, _ = conjugate_computation(expect, term, nothing, nothing, first, 1, _TOLERANCE)
    evidence = belief.bound + term(belief.statistics) + readout.link.log_base_measure(frame[0]).sum()
    return evidence, belief.statistics[0], belief.value


def frame_update(energy: Energy, beliefs: Beliefs, batch: Batch) -> tuple[Condition, PyTree]:
    """The filter's update for one frame, and what that takes of each frame, with the leading axes (batch, time)."""
    (readout,) = (
        factor for factor in energy.factors if isinstance(factor, Readout | Recognition | CountReadout)
    )
    if isinstance(readout, CountReadout):
        weights = beliefs[readout.blocks[1]].statistics
        return functools.partial(_condition_on_counts, readout, weights), readout.frames(batch)
    potentials = readout.potentials(beliefs, batch)
    precision = jnp.broadcast_to(potentials.precision, batch.shape + potentials.precision.shape[2:])
    return _condition, potentials._replace(precision=precision)


def filter_batch(energy: Energy, beliefs: Beliefs, batch: Batch) -> SwitchingFilter:
    """Filters every sequence, given only the global blocks. Known labels count as evidence.

    An energy with no states is filtered as if it had one, which is the Kalman filter.
    """
    condition, frames = frame_update(energy, beliefs, batch)
    dynamics = _regression(beliefs["dynamics"].statistics)
    allowed = jnp.zeros((*batch.shape, 1))
    if "states" in energy.locals:
        allowed = KnownLabels().evidence({"states": Belief(energy.locals["states"].start(batch))}, batch)

    def step(prior: _Modes, given: PyTree) -> tuple[_Modes, SwitchingFilter]:
        frame, allowed, next_known = given
        predicted, spread = _mixture_moments(*prior)
        modes, evidence = _observe(condition, prior, frame, allowed)
        filtered = jnp.exp(modes.log_states), *_mixture_moments(*modes)
        transitions = _log_transitions(beliefs, modes.means)
        found = SwitchingFilter(predicted, evidence, transitions, spread, *filtered)
        return _advance(dynamics, modes, transitions, next_known), found

    first = _first_modes(beliefs)
    given = frames, allowed, jnp.roll(KNOWN.regressors(batch), -1, 1)
    return jax.vmap(lambda sequence: jax.lax.scan(step, first, sequence)[1])(given)


def stream_filter(energy: Energy, beliefs: Beliefs) -> Streaming:
    """`filter_batch`, a frame at a time."""
    first, dynamics = jax.jit(lambda: (_first_modes(beliefs), _regression(beliefs["dynamics"].statistics)))()

    def step(carry: PyTree, batch: Batch) -> tuple[PyTree, Mapping[str, Array]]:
        modes, started = carry
        moved = _advance(
            dynamics, modes, _log_transitions(beliefs, modes.means), KNOWN.regressors(batch)[0, 0]
        )
        prior = jax.tree.map(functools.partial(jnp.where, started), moved, first)
        condition, frames = frame_update(energy, beliefs, batch)
        modes, _ = _observe(condition, prior, jax.tree.map(lambda part: part[0, 0], frames), jnp.zeros(1))
        mean, covariance = _mixture_moments(*modes)
        states = {"probabilities": jnp.exp(modes.log_states)} if "states" in energy.locals else {}
        return (modes, jnp.array(True)), {"mean": mean, "covariance": covariance, **states}

    return Streaming((first, jnp.array(False)), step)


def guess_states(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """State probabilities from smoothing the filter's evidence.

    Mean field cannot move a switch far, because the latent adapts to the states that it was given. The filter
    weighs each state with the latent integrated out, so it puts the switches about right to begin with.
    """
    block = energy.locals["states"]
    filtered = filter_batch(energy, beliefs, batch)
    neutral = block.start(batch)
    varying = neutral.transitions.ndim == 4
    transitions = filtered.transitions[:, :-1] if varying else filtered.transitions[:, 0]
    message = MarkovStatistics(beliefs["initial"].statistics[0], transitions, filtered.evidence)
    # Unstable dynamics can overflow the filter in a long gap. It then has no advice, and mean field is on its own.
    message = jax.tree.map(lambda part: jnp.where(jnp.isnan(part), 0, part), message)
    allowed = KnownLabels().evidence({"states": Belief(neutral)}, batch)
    message = filled(message._replace(states=message.states + allowed), neutral)
    return {"states": block.expect(message, batch).statistics}
