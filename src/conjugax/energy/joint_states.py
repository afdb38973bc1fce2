"""Inference over all the chains of a `ChainSum` at once, where mean field takes them one at a time.

Mean field sticks wherever two chains would have to change together, and it cannot filter. So it sets out from
these probabilities, and predictions come from them. They are exact if the chains have few joint states.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from conjugax.chains import DiscreteChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.chain_sum import Quadratic
from conjugax.energy.factors import AbstractEvidence, KnownLabels
from conjugax.families._triangular import cholesky, solve_lower

MOST_EXACT = 256  # joint states
_DOUBTS = np.array([1, 0.3, 0.1, 0.03, 0.01, 0.001])

Marginals = Float[Array, "batch time M K"]


@final
class KnownDigit(AbstractEvidence):
    """`KnownLabels` for one chain, whose state is the digit of the joint label that is worth `place`."""

    place: int = eqx.field(static=True)
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True)

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        if batch.labels is not None:
            size = beliefs[self.blocks[0]].statistics.states.shape[-1]
            digits = jnp.where(batch.labels < 0, -1, batch.labels // self.place % size)
            batch = dataclasses.replace(batch, labels=digits)
        return KnownLabels(blocks=self.blocks).evidence(beliefs, batch)


def joint_marginals(
    initial: Float[Array, "M K"],
    transition: Float[Array, "M K K"],
    allowed: Marginals,
    quadratic: Quadratic,
    batch: Batch,
    causal: bool,
) -> Marginals:
    """Each chain's state probabilities given all the frames or, if `causal`, given only the earlier ones.

    The first three arguments are log potentials of each chain alone.
    """

    def run(initial: Array, transition: Array, evidence: Array, known: Array) -> tuple[Array, Array]:
        """What the other chains may use of this one, and what is returned of it."""
        evidence = (evidence - evidence.max(-1, keepdims=True)) * batch.observed.any(
            -1, keepdims=True
        ) + known
        chains = jax.vmap(DiscreteChain, (None, None, 0, 0))(initial, transition, evidence, batch.lengths)
        if causal:
            return jax.vmap(DiscreteChain.filter)(chains)[:2]
        return (jax.vmap(DiscreteChain.moments)(chains).marginals,) * 2

    count, size = initial.shape
    infer = _enumerated if size**count <= MOST_EXACT else _annealed
    return infer(run, initial, transition, allowed, quadratic)


def _enumerated(
    run: Callable, initial: Array, transition: Array, allowed: Array, quadratic: Quadratic
) -> Array:
    """From the one chain of joint states."""
    count, size = initial.shape
    chains, digits = np.arange(count), np.indices((size,) * count).reshape(count, -1).T
    codes = np.eye(size)[digits].reshape(len(digits), -1)
    squares = jnp.einsum("...ij,sij->...s", quadratic.precision, codes[:, :, None] * codes[:, None])
    _, joint = run(
        initial[chains, digits].sum(-1),
        transition[chains, digits[:, None], digits].sum(-1),
        quadratic.linear @ codes.T - squares / 2,
        functools.reduce(jnp.add, (allowed[:, :, chain, digits[:, chain]] for chain in chains)),
    )
    return (joint @ codes).reshape(allowed.shape)


def _annealed(
    run: Callable, initial: Array, transition: Array, allowed: Array, quadratic: Quadratic
) -> Array:
    """A chain at a time, with the others as Gaussian noise about their means that shrinks from round to round."""
    (count, size), (_, linear, precision) = initial.shape, quadratic
    centering = np.kron(np.eye(count), np.eye(size) - 1 / size) / np.sqrt(
        size
    )  # a root of Cov[z], if uniform

    def update(found: tuple[Array, Array], turn: tuple[Array, Int[Array, ""]]) -> tuple[tuple, None]:
        (states, results), (doubt, chain) = found, turn
        others = states.at[:, :, chain].set(0).reshape(linear.shape)
        residual = linear - jnp.einsum("...ij,...j->...i", precision, others)
        root = centering * jnp.sqrt(doubt) * (np.arange(count * size) // size != chain)
        # Integrating that noise out takes R'R of the quadratic, with R = (I + F'GF)^(-1/2) F' and G its precision.
        spread = solve_lower(cholesky(np.eye(count * size) + root.T @ precision @ root), root.T)
        own = chain * size + np.arange(size)
        rows = jnp.eye(count * size)[own] - precision[..., own, :] @ spread.mT @ spread
        evidence = (
            jnp.einsum("...ki,...i->...k", rows, residual) - jnp.vecdot(rows, precision[..., own, :]) / 2
        )
        shared, result = run(initial[chain], transition[chain], evidence, allowed[:, :, chain])
        return (states.at[:, :, chain].set(shared), results.at[:, :, chain].set(result)), None

    uniform = jnp.full(allowed.shape, 1 / size, linear.dtype)
    turns = np.repeat(_DOUBTS, count), np.tile(np.arange(count), len(_DOUBTS))
    return jax.lax.scan(update, (uniform, uniform), turns)[0][1]
