"""The factor through which a network joins an energy."""

import dataclasses
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.energy.belief import Beliefs
from conjugax.energy.blocks.local import Local
from conjugax.energy.energy import Energy, Inferred
from conjugax.energy.factors.readout import Potentials
from conjugax.energy.terms import AbstractFactor

LATENT = "latent"
Latents = Float[Array, "batch time M"]
PerFrame = Float[Array, "batch time"]


@final
class Recognition(AbstractFactor):
    """constant + linear'x[t] − x[t]' precision x[t] / 2 − x[t]' lower x[t − 1], for each frame.

    The block is a Gaussian `Local` or a `LatentChain`. With `lower`, it must be a chain that keeps its steps apart.
    """

    constant: PerFrame
    linear: Latents
    precision: Float[Array, "batch time M M"]
    lower: Float[Array, "batch time-1 M M"] | None = None
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=(LATENT,))

    def at(self, x: Latents) -> PerFrame:
        """The term at a point. It has first derivatives alone, which then take no second product."""
        still = jax.lax.stop_gradient(x)
        terms = self.constant + jnp.sum(x * self.linear - (x - still / 2) * _times(self.precision, still), -1)
        if self.lower is None:
            return terms
        return terms.at[:, 1:].add(-jnp.sum(x[:, 1:] * _times(self.lower, x[:, :-1]), -1))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> PerFrame:
        mean, second, *cross = beliefs[LATENT].statistics
        terms = self.constant + jnp.sum(self.linear * mean, -1) - jnp.sum(self.precision * second, (2, 3)) / 2
        return terms if self.lower is None else terms.at[:, 1:].add(-jnp.sum(self.lower * cross[0], (2, 3)))

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        own, structure = jax.tree.flatten(beliefs[LATENT].statistics)
        parts = self.linear, -self.precision / 2, None if self.lower is None else -self.lower
        return jax.tree.unflatten(structure, parts[: len(own)])

    def offset(self, name: str, beliefs: Beliefs, batch: Batch) -> PerFrame:
        return self.constant

    def potentials(self, beliefs: Beliefs, batch: Batch) -> Potentials:
        """The terms of single frames, as a filter takes them."""
        return Potentials(self.constant, self.linear, self.precision)


def recognition_of(energy: Energy) -> Recognition:
    (potentials,) = (factor for factor in energy.factors if isinstance(factor, Recognition))
    return potentials


def latent_message(inferred: Inferred) -> PyTree:
    """The last message to the latent: its natural parameters, less those of any prior of its own."""
    block = inferred.energy.locals[LATENT]
    natural = inferred.beliefs[LATENT].natural
    if not isinstance(block, Local) or block.flat:
        return natural
    return tuple(
        part - own.astype(part.dtype) for part, own in zip(natural, block.prior.natural, strict=True)
    )


def unseen(batch: Batch, size: int) -> Batch:
    """The batch with `size` columns, all missing. A prior over the latent needs only its other fields."""
    shape = (*batch.shape, size)
    return dataclasses.replace(
        batch,
        values=jnp.zeros(shape, batch.dtype),
        observed=jnp.zeros(shape, bool),
        gaps=Gaps(batch.shape[1]),
    )


def _times(matrices: Array, vectors: Array) -> Array:
    return jnp.sum(matrices * vectors[..., None, :], -1)  # XLA's batched product is slower at these sizes
