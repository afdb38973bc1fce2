"""The semi-Markov chain as an exponential family."""

from typing import Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from conjugax.chains.discrete.dispatch import Algorithm
from conjugax.chains.discrete.logspace import finite_or_zero, logsumexp
from conjugax.chains.discrete.results import DiscreteFilter, as_path, centred
from conjugax.chains.semi_markov import kernels, scan
from conjugax.chains.semi_markov.scan import SemiMarkovMoments
from conjugax.chains.steps import as_length, as_potentials, require_algorithm, require_shape, within
from conjugax.errors import DataError


@final
class SemiMarkovChain(eqx.Module):
    """A chain that visits a state for 1 to D frames and then moves to a different one.

    A path's log weight is the sum of `initial` for its first state, `transition` for each change of state,
    `duration` for each visit and `evidence` for each frame. The first visit starts at frame 0. The last is
    cut off by the end of the data, so its weight sums over every duration at least as long as that seen.
    The work is T K (D + K). Batches, padding and −inf are as in `DiscreteChain`.

    Args:
        initial: log potentials of the first state, (K,).
        transition: log potentials as [from, to], (K, K). The diagonal is ignored.
        duration: (K, D), where [k, d − 1] is the log potential of a visit to k that lasts d frames.
        evidence: log potentials of each frame's state, (T, K).
        length: how many frames are real, from 0 to T.
        algorithm: "native" is the C++ kernels and "scan" a JAX loop. "auto" chooses by device.
    """

    initial: Float[Array, " K"]
    transition: Float[Array, "K K"]
    duration: Float[Array, "K D"]
    evidence: Float[Array, "T K"]
    length: Int[Array, ""]
    algorithm: str = eqx.field(static=True)

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        duration: ArrayLike,
        evidence: ArrayLike,
        length: ArrayLike | None = None,
        *,
        algorithm: Literal["auto", "native", "scan"] = "auto",
    ) -> None:
        potentials = as_potentials("evidence", "states", evidence, initial, transition, duration)
        self.evidence, self.initial, self.transition, self.duration = potentials
        frames, states = self.evidence.shape
        require_shape("initial", self.initial, (states,))
        require_shape("transition", self.transition, (states, states))
        if self.duration.shape[:-1] != (states,) or self.duration.size == 0:
            raise DataError(
                f"`duration` has shape {self.duration.shape}, but must be ({states}, D): for each state, "
                "the log potentials of lasting 1 to D frames."
            )
        self.length = as_length(length, frames)
        require_algorithm(algorithm, ("auto", "native", "scan"))
        self.algorithm = algorithm

    @property
    def natural(self) -> tuple[Array, Array, Array, Array]:
        """The natural parameters: (initial, transition, duration, evidence)."""
        return self.initial, self.transition, self.duration, self.evidence

    @jax.jit
    def log_normalizer(self) -> Float[Array, ""]:
        """The log of the sum over all paths. For a hidden semi-Markov model, the log likelihood."""
        return self._algorithm.log_normalizer(self._potentials(self.evidence), self.length)

    @jax.jit
    def filter(self) -> DiscreteFilter:
        """Each frame's state probabilities given the frames up to it, and given those before it."""
        return self._algorithm.filter(self._potentials(self.evidence), self.length)

    @jax.jit
    def moments(self) -> SemiMarkovMoments:
        """State probabilities, expected counts of transitions and durations, and the log normaliser."""
        moments = self._algorithm.moments(self._potentials(self.evidence), self.length)
        (unfinished,) = jax.vjp(_survival, self.duration)[1](moments.censored)
        durations = moments.complete + unfinished
        return SemiMarkovMoments(moments.marginals, moments.transitions, durations, moments.log_normalizer)

    @jax.jit
    def last_visit(self) -> Float[Array, "K D"]:
        """[k, d − 1] is the probability that the last frame is the d-th of a visit to k."""
        return self._algorithm.moments(self._potentials(self.evidence), self.length).censored

    def expected_statistics(self) -> tuple[Array, Array, Array, Array]:
        """The gradient of the log normaliser, shaped like `natural`."""
        moments = self.moments()
        return moments.marginals[0], moments.transitions, moments.durations, moments.marginals

    @jax.jit
    def log_prob(self, x: Int[ArrayLike, " T"]) -> Float[Array, ""]:
        """The log probability of the path `x`. It is −inf if a label is no state or a visit is longer than D."""
        x, valid = as_path(x, self.evidence, self.length)
        potentials = self._potentials(centred(self.length, self.evidence))
        initial, transition, duration, survival, evidence = potentials
        frames = jnp.arange(len(x))
        changes = x[1:] != x[:-1]
        ages = within(self.length, frames - jax.lax.cummax(frames * jnp.append(True, changes)))
        endings = jnp.where(changes, duration[x[:-1], ages[:-1]] + transition[x[:-1], x[1:]], 0)
        last = self.length - 1
        nodes = evidence[frames, x].at[0].add(initial[x[0]] + survival[x[last], ages[last]])
        score = within(self.length, nodes).sum() + within(last, endings).sum()
        total = self._algorithm.log_normalizer(potentials, self.length)
        return jnp.where(valid & (ages.max() < duration.shape[1]), score - finite_or_zero(total), -jnp.inf)

    @jax.jit
    def entropy(self) -> Float[Array, ""]:
        """−E[log p(x)] of the labels, in nats. How long the last visit goes on is no part of x."""
        return self._algorithm.entropy(self._potentials(centred(self.length, self.evidence)), self.length)

    @jax.jit
    def mode(self) -> Int[Array, " T"]:
        """A most probable path."""
        return self._algorithm.path("mode", self._potentials(self.evidence), self.length)

    @jax.jit
    def sample(self, key: PRNGKeyArray) -> Int[Array, " T"]:
        """One path drawn from the chain."""
        uniforms = jax.random.uniform(key, (len(self.evidence), 2), self.evidence.dtype)
        return self._algorithm.path("sample", self._potentials(self.evidence), self.length, uniforms)

    @property
    def _algorithm(self) -> Algorithm:
        return Algorithm(self.algorithm, kernels, scan)

    def _potentials(self, evidence: Array) -> tuple[Array, ...]:
        transition = jnp.where(jnp.eye(len(self.initial), dtype=bool), -jnp.inf, self.transition)
        return self.initial, transition, self.duration, _survival(self.duration), evidence


def _survival(duration: Float[Array, "K D"]) -> Float[Array, "K D"]:
    """The log weight of lasting at least d frames."""

    def step(longer: Array, exactly: Array) -> tuple[Array, Array]:
        total = logsumexp(jnp.stack([longer, exactly]), axis=0)
        return total, total

    return jax.lax.scan(step, jnp.full_like(duration[:, 0], -jnp.inf), duration.T, reverse=True)[1].T
