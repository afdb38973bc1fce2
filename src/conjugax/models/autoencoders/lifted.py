"""Factors that were written for observed frames, with a Gaussian latent in the frames' place."""

import dataclasses
import functools
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.data.batch import Batch, Gaps
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors.base import AbstractEvidence, AbstractFactor, flatten, map_chunks
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.energy.factors.readout import Potentials
from conjugax.energy.factors.recognition import LATENT, Latents
from conjugax.families import Gaussian


@final
class Lifted(AbstractFactor):
    """The expectation of any factor f that is quadratic in each frame on its own.

    E[f(x)] = f(0) + ∇f(0)'E[x] + Σ_i ∇²f[i]'E[x x_i]/2, and forward-mode autodiff gives each term.
    """

    factor: AbstractFactor
    blocks: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, factor: AbstractFactor) -> None:
        self.factor, self.blocks = factor, (*factor.blocks, LATENT)

    def at(self, beliefs: Beliefs, batch: Batch, x: Latents) -> Float[Array, "batch *time"]:
        """The factor itself, with `x` for the frames."""
        observed = jnp.broadcast_to(batch.mask[..., None], x.shape)
        return self.factor.log_density(
            beliefs, dataclasses.replace(batch, values=x, observed=observed, gaps=Gaps())
        )

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        mean, second = beliefs[LATENT].statistics
        term, zero = functools.partial(self.at, beliefs, batch), jnp.zeros_like(mean)

        def curvature(axis: Array, products: Latents) -> Array:
            return jax.jvp(lambda x: jax.jvp(term, (x,), (zero + axis,))[1], (zero,), (products,))[1]

        constant, linear = jax.jvp(term, (zero,), (mean,))
        axes = jnp.eye(mean.shape[-1], dtype=mean.dtype)
        return constant + linear + jax.vmap(curvature, (0, 2))(axes, second).sum(0) / 2


@final
class LatentEmission(AbstractEvidence):
    """`Lifted` by hand for x[t] ~ N(mean[state], covariance[state]), whose block is an MNIW, (K,), on a constant."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", LATENT, "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        (mean, second), (constant, linear, quadratic) = beliefs[LATENT].statistics, self._terms(beliefs)
        return constant + mean @ linear.T + jnp.einsum("btij,kij->btk", second, quadratic)

    def integrated(self, beliefs: Beliefs, potentials: Potentials) -> Float[Array, "batch time K"]:
        """Each state's evidence with x[t] integrated out against the potentials, exactly."""
        constant, _, quadratic = self._terms(beliefs)
        rows = flatten(potentials.linear), flatten(potentials.precision)
        logs = map_chunks(
            lambda *row: self._given(beliefs, *row).log_normalizer(), *rows, cells=quadratic.size
        )
        return potentials.constant[..., None] + constant + logs.reshape(*potentials.constant.shape, -1)

    def mixed(
        self, beliefs: Beliefs, potentials: Potentials, probabilities: Float[Array, "batch time K"]
    ) -> tuple[Latents, Float[Array, "batch time M M"]]:
        """The mean and covariance of x[t] given its potential, when the states have these probabilities."""

        def moments(linear: Array, precision: Array, shares: Array) -> Float[Array, "rows M+1 M"]:
            given = self._given(beliefs, linear, precision)
            mean = jnp.einsum("rk,rki->ri", shares, given.mean())[:, None]
            apart = given.mean() - mean
            spread = given.covariance + apart[..., None] * apart[..., None, :]
            return jnp.concatenate([mean, jnp.einsum("rk,rkij->rij", shares, spread)], 1)

        rows = map(flatten, (potentials.linear, potentials.precision, probabilities))
        found = map_chunks(moments, *rows, cells=self._terms(beliefs)[2].size)
        return found[:, 0].reshape(potentials.linear.shape), found[:, 1:].reshape(potentials.precision.shape)

    def _given(self, beliefs: Beliefs, linear: Array, precision: Array) -> Gaussian:
        """The law of x for each row and each state."""
        _, own, quadratic = self._terms(beliefs)
        return Gaussian((own + linear[:, None], quadratic - precision[:, None] / 2))

    def _terms(self, beliefs: Beliefs) -> tuple[Array, Array, Array]:
        """Each state's coefficients of 1, x and xx'."""
        square, cross, precision, log_scale = beliefs[self.blocks[2]].statistics
        constant = square[:, 0, 0] + log_scale - cross.shape[1] * LOG_TWO_PI / 2
        return constant, cross[..., 0], (precision + precision.mT) / 2
