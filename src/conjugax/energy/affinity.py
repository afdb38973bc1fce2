"""A check that factors given as functions are affine. The methods would silently misfit one that is not."""

import itertools
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Belief
from conjugax.energy.blocks.parameters import AbstractConjugate
from conjugax.energy.energy import Energy
from conjugax.energy.factors.base import Factor, Prior
from conjugax.errors import ModelError


def check_affine(energy: Energy, batches: Iterable[Batch]) -> None:
    pairs = _pairs(energy)
    if pairs:
        for (factor, name), bent in zip(pairs, _bends(energy, next(iter(batches))), strict=True):
            if bent:
                raise ModelError(
                    f"The factor on {', '.join(factor.blocks)} is not finite and affine in the statistics of "
                    f"{name!r}. Write it in those statistics, or make {name!r} an Optimized block."
                )


def _pairs(energy: Energy) -> list[tuple[Factor | Prior, str]]:
    factors = [factor for factor in (*energy.factors, *energy.priors) if isinstance(factor, Factor | Prior)]
    return [
        (factor, name)
        for factor in factors
        for name in factor.blocks
        if name in energy.locals or isinstance(energy.globals[name], AbstractConjugate)
    ]


@eqx.filter_jit
def _bends(energy: Energy, batch: Batch) -> list[Bool[Array, ""]]:
    """For each pair, whether the factor's midpoint between two random points differs from their average."""
    keys = (jax.random.key(seed) for seed in itertools.count())

    def nudged(statistics: PyTree) -> PyTree:
        return jax.tree.map(lambda t: t + jax.random.uniform(next(keys), t.shape, t.dtype), statistics)

    beliefs = energy.points(energy.start())
    beliefs |= {name: Belief(block.start(batch)) for name, block in energy.locals.items()}

    def bends(factor: Factor | Prior, name: str) -> Array:
        ends = nudged(beliefs[name].statistics), nudged(beliefs[name].statistics)
        points = jax.tree.map(lambda a, b: jnp.stack([a, b, (a + b) / 2]), *ends)
        extra = () if isinstance(factor, Prior) else (batch,)
        terms = jax.vmap(lambda t: factor.log_density({**beliefs, name: Belief(t)}, *extra))(points)
        if terms.ndim == 3:
            terms = jnp.where(batch.mask, terms, 0)
        slack = jnp.sqrt(jnp.finfo(batch.dtype).eps) * (1 + jnp.abs(terms).max())
        return ~jnp.all(jnp.abs(terms[0] + terms[1] - 2 * terms[2]) <= slack)

    return [bends(*pair) for pair in _pairs(energy)]
