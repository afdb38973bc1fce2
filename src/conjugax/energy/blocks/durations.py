"""How long a visit to a state lasts, and the block that holds each state's mean and spread of that."""

import itertools
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from conjugax.energy.belief import Belief
from conjugax.energy.blocks.parameters import AbstractConjugate

_MEMORYLESS = 1e-3  # the share of visits that are geometric, so that one odd visit cannot overrule the frames
_EXCESS = np.unique(np.geomspace(1, 1e7, 256).round())  # nodes for sums over the frames beyond the cap
_PRIOR_CENTER, _PRIOR_WIDTH = np.array([3.0, 0.0]), np.array([3.0, 1.0])
_STENCIL = np.array(list(itertools.product((0, -1, 1), repeat=2)), float)  # the centre first, so it wins ties
_STEPS = 40


class DurationLaw(NamedTuple):
    """Log probabilities, or counts of the same events. Entry d − 1 is for d frames, and the last for more than D."""

    durations: Float[Array, "*batch D+1"]  # of a whole visit
    first: Float[Array, "*batch D+1"]  # of what is left of the visit under way when a sequence starts
    tail: Float[Array, "*batch 2"]  # after each frame beyond D: the visit goes on; it ends


def duration_law(value: Float[Array, "*batch 2"], cap: int) -> DurationLaw:
    """p(d) ∝ the gamma density at d with this (log mean, log of deviation over mean).

    The durations beyond `cap` keep their total probability and their mean, but are spread geometrically.
    """
    mean, shape = jnp.exp(value[..., :1]), jnp.exp(-2 * value[..., 1:])
    frames = np.concatenate([np.arange(1, cap + 1), cap + _EXCESS])
    log_widths = np.log(np.gradient(frames))
    gamma = jax.nn.log_softmax((shape - 1) * np.log(frames) - shape * frames / mean + log_widths)
    geometric = jax.nn.log_softmax(log_widths - frames / mean)
    within, beyond = jnp.split(
        jnp.logaddexp(gamma + np.log1p(-_MEMORYLESS), geometric + np.log(_MEMORYLESS)), [cap], -1
    )
    durations = jnp.concatenate([within, jax.nn.logsumexp(beyond, -1, keepdims=True)], -1)
    extra = jax.nn.softmax(beyond) @ (_EXCESS - 1)  # the mean number of frames after the first beyond the cap

    # A sequence starts at a random moment, so d frames are left in proportion to P(duration ≥ d).
    left = (
        jax.lax.cumsum(jnp.exp(durations), durations.ndim - 1, reverse=True).at[..., -1].multiply(1 + extra)
    )
    tail = jnp.stack([extra, jnp.ones_like(extra)], -1)
    return DurationLaw(durations, _log_shares(left), _log_shares(tail))


@final
class Durations(AbstractConjugate):
    """The value of `duration_law` for each state, (K, 2), under a broad Gaussian prior.

    The statistics are the law and a message is the counts, but no prior is conjugate to them. So the block stays
    a point: a pattern search maximises it, and Gibbs moves it by Metropolis steps. Neither passes over the data.
    """

    num_states: int = eqx.field(static=True)
    cap: int = eqx.field(static=True)

    def start(self) -> Float[Array, "K 2"]:
        return jnp.tile(_PRIOR_CENTER, (self.num_states, 1))

    def point(self, value: Float[Array, "K 2"]) -> Belief:
        return Belief(duration_law(value, self.cap), value, value, _log_prior(value).sum())

    def estimate(self, belief: Belief) -> Float[Array, "K 2"]:
        return belief.natural

    def expect(self, message: DurationLaw, previous: Belief) -> Belief:
        best = self.maximize(message, previous)
        return Belief(best.statistics, None, best.natural, best.bound)

    def maximize(self, message: DurationLaw, previous: Belief) -> Belief:
        def search(_: Array, loop: tuple[Array, Array]) -> tuple[Array, Array]:
            value, step = loop
            best = self._log_posterior(value + step * _STENCIL[:, None], message).argmax(0)
            return value + step * jnp.asarray(_STENCIL)[best], jnp.where(best[:, None] == 0, step / 2, step)

        steps = jnp.full((self.num_states, 1), 0.25)
        return self.point(jax.lax.fori_loop(0, _STEPS, search, (previous.natural, steps))[0])

    def sample(self, message: DurationLaw, previous: Belief, key: PRNGKeyArray) -> Belief:
        def metropolis(value: Array, noise: tuple[Array, Array]) -> tuple[Array, None]:
            move, slack = noise
            now, proposed = self._log_posterior(jnp.stack([value, value + move]), message)
            return jnp.where((proposed + slack > now)[:, None], value + move, value), None

        # The posterior's width depends on the data, so the moves come in every size.
        move_key, slack_key = jax.random.split(key)
        sizes = jnp.asarray(np.geomspace(3, 0.003, _STEPS))[:, None, None]
        moves = sizes * jax.random.normal(move_key, (_STEPS, self.num_states, 2))
        slacks = jax.random.exponential(slack_key, (_STEPS, self.num_states))
        value = jax.lax.scan(metropolis, previous.natural, (moves, slacks))[0]
        return Belief(duration_law(value, self.cap), value, value, jnp.zeros(()))

    def _log_posterior(
        self, values: Float[Array, "*tried K 2"], counts: DurationLaw
    ) -> Float[Array, "*tried K"]:
        return _log_prior(values) + log_probability(duration_law(values, self.cap), counts)


def log_probability(law: DurationLaw, counts: DurationLaw) -> Float[Array, "..."]:
    return sum(((logs * count).sum(-1) for logs, count in zip(law, counts, strict=True)), jnp.zeros(()))


def _log_prior(value: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    return jax.scipy.stats.norm.logpdf(value, _PRIOR_CENTER, _PRIOR_WIDTH).sum(-1)


def _log_shares(weights: Array) -> Array:
    """The floor keeps a share that underflows finite, because it will be multiplied by a count of zero."""
    return jnp.log(jnp.maximum(weights / weights.sum(-1, keepdims=True), jnp.finfo(weights.dtype).tiny))
