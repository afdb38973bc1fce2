"""Transitions that depend on a continuous latent.

From state j, every other state k in turn takes over with probability σ(ψ[j, k]), where ψ = w[j, k]'x + b[j, k].
If none does, j stays. This is stick breaking (Linderman et al. 2017) with staying last, so each state is kept
within a polytope of latents, and the order of the states matters only where two would take over at once.
"""

from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors.base import AbstractFactor


class StickBreaking(NamedTuple):
    """w and b, as [from, to]. The diagonals have no effect."""

    weights: Float[Array, "K K M"]
    biases: Float[Array, "K K"]

    def log_transitions(
        self, mean: Float[Array, "*batch M"], second: Float[Array, "*batch M M"] | None = None
    ) -> Float[Array, "*batch K K"]:
        """log p(next state | state, x) at x = `mean` or, given E[xx'] too, a lower bound on its expectation.

        The bound is Jaakkola and Jordan's at its best point: E[log σ(±ψ)] ≥ ±E[ψ]/2 − log 2cosh(√E[ψ²]/2).
        """
        slopes = jnp.einsum("...i,jki->...jk", mean, self.weights)
        size = logits = slopes + self.biases
        if second is not None:
            products = self.weights[..., :, None] * self.weights[..., None, :]
            square = jnp.einsum("...mn,jkmn->...jk", second, products) + self.biases * (slopes + logits)
            # The root has no slope at zero.
            size = jnp.sqrt(jnp.maximum(square, 0) + jnp.finfo(square.dtype).eps)
        shared = jnp.logaddexp(size / 2, -size / 2)
        others = ~np.eye(len(self.biases), dtype=bool)
        takes = others * (logits / 2 - shared)
        passes = others * (-logits / 2 - shared)
        return jnp.where(
            others, takes + passes @ np.triu(others).astype(passes.dtype), passes.sum(-1, keepdims=True)
        )


@final
class Recurrence(AbstractFactor):
    """Σ_t log p(state[t + 1] | state[t], x[t]).

    The blocks are varying `MarkovStates`, the latent and a `StickBreaking`.

    Its bound is a maximum over quadratics in x, so it is convex in the latent's statistics, and the message is
    a Gaussian potential with which the bound cannot fall.
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "latent", "gate"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        states, latent, gate = (beliefs[name].statistics for name in self.blocks)
        terms = states.transitions * gate.log_transitions(latent.mean[:, :-1], latent.second[:, :-1])
        return jnp.pad(terms.sum((-2, -1)), ((0, 0), (1, 0)))  # a step belongs to its end

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        return jnp.zeros(batch.shape[0]) if name == self.blocks[0] else super().offset(name, beliefs, batch)
