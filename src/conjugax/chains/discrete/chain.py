"""The discrete chain as an exponential family."""

from typing import Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from conjugax.chains.discrete import kernels
from conjugax.chains.discrete.dispatch import Algorithm
from conjugax.chains.discrete.logspace import finite_or_zero
from conjugax.chains.discrete.recursions import Recursions
from conjugax.chains.discrete.results import DiscreteFilter, DiscreteMoments, as_path, centred
from conjugax.chains.recursion import FORMS
from conjugax.chains.steps import as_length, as_potentials, require_algorithm, require_shape, within

_REFERENCES = {"auto": Recursions("auto"), "native": Recursions("scan")} | {
    form: Recursions(form) for form in FORMS
}


@final
class DiscreteChain(eqx.Module):
    """p(x) ∝ exp(initial[x[0]] + Σ transition[x[t], x[t+1]] + Σ evidence[t, x[t]]).

    One object is one sequence; batch with `jax.vmap`. The potentials need not be normalised, and −inf
    forbids a state or a transition. If that leaves no path, the log normaliser is −inf, the moments are
    zero and the labels are −1.

    Args:
        initial: log potentials of the first state, (K,).
        transition: log potentials as [from, to], (K, K), or (T − 1, K, K) to vary with time.
        evidence: log potentials of each frame's state, (T, K).
        length: how many frames are real, from 0 to T. Later potentials are ignored, even NaN, and later
            probabilities and labels are zero.
        algorithm: "native" is the C++ kernels, and "scan" a JAX loop. "pieces" is √T such loops side by
            side, and "parallel" an associative scan of depth log T; both take K times the work. "auto" is
            "native" on a CPU, and elsewhere chooses among the others by size.
    """

    initial: Float[Array, " K"]
    transition: Float[Array, "*steps K K"]
    evidence: Float[Array, "T K"]
    length: Int[Array, ""]
    algorithm: str = eqx.field(static=True)

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        evidence: ArrayLike,
        length: ArrayLike | None = None,
        *,
        algorithm: Literal["auto", "native", "scan", "pieces", "parallel"] = "auto",
    ) -> None:
        self.evidence, self.initial, self.transition = as_potentials(
            "evidence", "states", evidence, initial, transition
        )
        frames, states = self.evidence.shape
        require_shape("initial", self.initial, (states,))
        require_shape("transition", self.transition, (states, states), (frames - 1, states, states))
        self.length = as_length(length, frames)
        require_algorithm(algorithm, _REFERENCES)
        self.algorithm = algorithm

    @property
    def natural(self) -> tuple[Array, Array, Array]:
        """The natural parameters: (initial, transition, evidence)."""
        return self.initial, self.transition, self.evidence

    @jax.jit
    def log_normalizer(self) -> Float[Array, ""]:
        """The log of the sum over all paths. For a hidden Markov model, the log likelihood."""
        return self._algorithm.log_normalizer(self.natural, self.length)

    @jax.jit
    def filter(self) -> DiscreteFilter:
        """Each frame's state probabilities given the frames up to it, and given those before it."""
        return self._algorithm.filter(self.natural, self.length)

    @jax.jit
    def moments(self) -> DiscreteMoments:
        """State probabilities, expected transition counts and the log normaliser, from one pass."""
        return self._algorithm.moments(self.natural, self.length)

    def expected_statistics(self) -> tuple[Array, Array, Array]:
        """The gradient of the log normaliser, shaped like `natural`."""
        return self.moments().statistics()

    @jax.jit
    def log_prob(self, x: Int[ArrayLike, " T"]) -> Float[Array, ""]:
        """The log probability of a path. It is −inf if a label is not one of the K states."""
        x, valid = as_path(x, self.evidence, self.length)
        frames = jnp.arange(len(x))
        steps = (frames[:-1],) if self.transition.ndim == 3 else ()
        initial, transition, evidence = potentials = self._centred()
        nodes = evidence[frames, x].at[0].add(initial[x[0]])
        pairs = transition[*steps, x[:-1], x[1:]]
        score = within(self.length, nodes).sum() + within(self.length - 1, pairs).sum()
        total = self._algorithm.log_normalizer(potentials, self.length)
        return jnp.where(valid, score - finite_or_zero(total), -jnp.inf)

    @jax.jit
    def entropy(self) -> Float[Array, ""]:
        """−E[log p(x)], in nats."""
        return self._algorithm.entropy(self._centred(), self.length)

    @jax.jit
    def mode(self) -> Int[Array, " T"]:
        """A most probable path (Viterbi)."""
        return self._algorithm.path("mode", self.natural, self.length)

    @jax.jit
    def sample(self, key: PRNGKeyArray) -> Int[Array, " T"]:
        """One path drawn from the chain."""
        uniforms = jax.random.uniform(key, self.evidence.shape[:1], self.evidence.dtype)
        return self._algorithm.path("sample", self.natural, self.length, uniforms)

    @property
    def _algorithm(self) -> Algorithm:
        return Algorithm(self.algorithm, kernels, _REFERENCES[self.algorithm])

    def _centred(self) -> tuple[Array, Array, Array]:
        return self.initial, self.transition, centred(self.length, self.evidence)
