"""Factors that were written for observed frames, with a Gaussian latent in the frames' place.

The guesses from which mean field sets out are here too. From uniform states the latent would be pulled towards every
state at once, the empty and narrow ones included.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from conjugax.data.batch import Batch, Gaps
from conjugax.data.dataset import Dataset
from conjugax.energy.belief import Belief, Beliefs, add, filled
from conjugax.energy.energy import Energy
from conjugax.energy.factors.quadratic import LOG_TWO_PI
from conjugax.energy.factors.readout import Potentials
from conjugax.energy.factors.recognition import LATENT, Latents, recognition_of, unseen
from conjugax.energy.terms import AbstractEvidence, AbstractFactor, flatten, map_chunks
from conjugax.errors import ModelError
from conjugax.families import Gaussian
from conjugax.models.init.guesses import batch_statistics
from conjugax.runtime.compiling import jit


@final
class Lifted(AbstractFactor):
    """The expectation of any factor f that is quadratic in each frame on its own.

    E[f(x)] = f(0) + ∇f(0)'E[x] + Σ_i ∇²f[i]'E[x x_i]/2, and forward-mode autodiff gives each term.
    """

    factor: AbstractFactor
    blocks: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, factor: AbstractFactor) -> None:
        self.factor = factor
        self.blocks = (*factor.blocks, LATENT)

    def at(self, beliefs: Beliefs, batch: Batch, x: Latents) -> Float[Array, "batch *time"]:
        """The factor itself, with `x` for the frames."""
        observed = jnp.broadcast_to(batch.mask[..., None], x.shape)
        batch = dataclasses.replace(batch, values=x, observed=observed, gaps=Gaps())
        return self.factor.log_density(beliefs, batch)

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch *time"]:
        mean, second = beliefs[LATENT].statistics
        term = functools.partial(self.at, beliefs, batch)
        zero = jnp.zeros_like(mean)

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
        mean, second = beliefs[LATENT].statistics
        constant, linear, quadratic = self._terms(beliefs)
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


def check_lifted(energy: Energy, codes: Dataset, name: str) -> None:
    """Refuses a model whose factors are not quadratic in each frame, since their expectations would be wrong."""
    lifted = [factor for factor in energy.factors if isinstance(factor, Lifted)]
    if lifted and not _agree(energy, lifted, unseen(next(iter(codes)), codes.schema.features)):
        raise ModelError(
            f"This {name} cannot be an SVAE's prior: given its other variables, its frames must be Gaussian and "
            "independent. For dynamics use an LDS or an SLDS, or give your own energy a block named 'latent'."
        )


@jit
def _agree(energy: Energy, lifted: list[Lifted], batch: Batch) -> Bool[Array, ""]:
    """Whether each factor's expectation under a random point equals its value there."""
    x = jnp.where(
        batch.mask[..., None], jax.random.normal(jax.random.key(0), batch.values.shape, batch.dtype), 0
    )
    local = batch_statistics(energy, batch, {LATENT: x}, 0.0)
    beliefs = energy.points(energy.start()) | {name: Belief(part) for name, part in local.items()}

    def agrees(factor: Lifted) -> Array:
        expected = factor.log_density(beliefs, batch)
        direct = factor.at(beliefs, batch, x)
        return batch.total(abs(expected - direct)) <= 1e-4 * batch.total(1 + abs(direct))

    return jnp.all(jnp.stack(list(map(agrees, lifted))))


def message_without_latent(name: str, energy: Energy, beliefs: Beliefs, batch: Batch) -> PyTree:
    """What a local block receives from the factors that the latent has no part in."""
    factors = [factor for factor in energy.factors if name in factor.blocks and LATENT not in factor.blocks]
    message = add(factor.message(name, beliefs, batch.unweighted()) for factor in factors)
    return filled(message, beliefs[name].statistics)


def guess_with_latent_integrated(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """The exact posterior of the states under the potentials, for a `LatentEmission`."""
    beliefs = _neutral(energy, beliefs, batch)
    evidence = LatentEmission().integrated(beliefs, recognition_of(energy).potentials(beliefs, batch))
    message = message_without_latent("states", energy, beliefs, batch)
    message = message._replace(states=message.states + evidence.astype(batch.dtype))
    return {"states": energy.locals["states"].expect(message, batch).statistics}


def guess_from_potentials(energy: Energy, beliefs: Beliefs, batch: Batch) -> Mapping[str, PyTree]:
    """Updates each other block from the latent that the encoder alone gives, under a standard normal prior."""
    beliefs = _neutral(energy, beliefs, batch)
    potentials = recognition_of(energy)
    precision = potentials.precision + jnp.eye(potentials.linear.shape[-1])
    unit = dataclasses.replace(potentials, precision=precision)
    for name in (LATENT, *(name for name in energy.order if name in energy.locals and name != LATENT)):
        source = unit if name == LATENT else energy
        message = filled(source.message(name, beliefs, batch.unweighted()), beliefs[name].statistics)
        beliefs[name] = energy.locals[name].expect(message, batch)
    return {name: beliefs[name].statistics for name in energy.locals}


def _neutral(energy: Energy, beliefs: Beliefs, batch: Batch) -> dict[str, Belief]:
    return {**beliefs, **{name: Belief(block.start(batch)) for name, block in energy.locals.items()}}
