"""What the recursions on a discrete chain return."""

from typing import NamedTuple

from jaxtyping import Array, Float


class DiscreteMoments(NamedTuple):
    """Posterior expectations given every frame."""

    marginals: Float[Array, "T K"]
    """p(x[t] = k)."""
    transitions: Float[Array, "*steps K K"]
    """Expected counts as [from, to]: summed over time if the transition is fixed, else one table a step."""
    log_normalizer: Float[Array, ""]

    def statistics(self) -> tuple[Array, Array, Array]:
        """The same expectations, shaped like the chain's natural parameters."""
        return self.marginals[0], self.transitions, self.marginals


class DiscreteFilter(NamedTuple):
    """State probabilities that use no later frame."""

    filtered: Float[Array, "T K"]
    """After frame t's evidence."""
    predicted: Float[Array, "T K"]
    """Before frame t's evidence."""
    log_normalizer: Float[Array, ""]
