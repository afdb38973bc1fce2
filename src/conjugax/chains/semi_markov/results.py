"""What the recursions on a semi-Markov chain return."""

from typing import NamedTuple

from jaxtyping import Array, Float


class SemiMarkovMoments(NamedTuple):
    """Posterior expectations given every frame."""

    marginals: Float[Array, "T K"]
    """p(x[t] = k)."""
    transitions: Float[Array, "K K"]
    """Expected counts as [from, to], with a zero diagonal."""
    durations: Float[Array, "K D"]
    """Expected counts of visits by state and duration. The last visit counts at the durations it may reach."""
    log_normalizer: Float[Array, ""]


class SegmentMoments(NamedTuple):
    """The same, with the last visit kept apart and counted at the duration seen."""

    marginals: Float[Array, "T K"]
    transitions: Float[Array, "K K"]
    complete: Float[Array, "K D"]
    censored: Float[Array, "K D"]
    log_normalizer: Float[Array, ""]

    def statistics(self) -> tuple[Array, ...]:
        return self.marginals[0], self.transitions, self.complete, self.censored, self.marginals
