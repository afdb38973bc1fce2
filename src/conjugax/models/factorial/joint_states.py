"""Inference over all the chains of a `ChainSum` at once, where mean field takes them one at a time.

Mean field sticks wherever two chains would have to change together, and it cannot filter. So it sets out from
these probabilities, and predictions come from them. They are exact if the chains have few joint states.
"""

import dataclasses
import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from conjugax.chains import DiscreteChain
from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors.base import AbstractEvidence, KnownLabels
from conjugax.models.factorial.chain_sum import Quadratic
from conjugax.runtime.linalg import cholesky, solve_lower

_MOST_EXACT, _MOST_IN_GROUP = 256, 64  # joint states
_DOUBTS = np.geomspace(1, 0.01, 12)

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
) -> tuple[Marginals, Marginals]:
    """Each chain's state probabilities given all the frames, twice; or, if `causal`, filtered and predicted.

    Chains are updated in groups, each as one chain of joint states. The chains outside the group count as Gaussian
    noise about their means, which shrinks from round to round. The first three arguments are log potentials of
    each chain alone.
    """
    (count, size), (_, linear, precision) = initial.shape, quadratic
    doubts, groups = _turns(count, size)
    digits = np.indices((size,) * groups.shape[1]).reshape(groups.shape[1], -1).T
    codes = np.eye(size)[digits].reshape(len(digits), -1)
    centering = np.kron(np.eye(count), np.eye(size) - 1 / size) / np.sqrt(
        size
    )  # a root of Cov[z], if uniform

    def evidence(states: Marginals, doubt: Array, group: Array) -> Float[Array, "batch time joint"]:
        own = (group[:, None] * size + np.arange(size)).ravel()
        others = states.at[:, :, group].set(0).reshape(linear.shape)
        residual = linear - jnp.einsum("...ij,...j->...i", precision, others)
        # With G the precision, noise of covariance FF' multiplies both terms by I − GF (I + F'GF)⁻¹ F'.
        root = (centering * jnp.sqrt(doubt)).at[own].set(0)
        spread = solve_lower(cholesky(np.eye(count * size) + root.T @ precision @ root), root.T)
        rows = jnp.eye(count * size)[own] - precision[..., own, :] @ spread.mT @ spread
        squares = jnp.tensordot(rows @ precision[..., own], codes.T[:, None] * codes.T)
        terms = jnp.einsum("...ki,...i->...k", rows, residual) @ codes.T - squares / 2
        terms = (terms - terms.max(-1, keepdims=True)) * batch.observed.any(-1, keepdims=True)
        return terms + allowed[:, :, group, digits].sum(-1)

    def update(found: tuple[Marginals, ...], turn: tuple[Array, Array]) -> tuple[tuple[Marginals, ...], None]:
        """`found` is what the other chains may use of a chain, and what is returned of it."""
        group = turn[1]
        chains = jax.vmap(DiscreteChain, (None, None, 0, 0))(
            initial[group, digits].sum(-1),
            transition[group, digits[:, None], digits].sum(-1),
            evidence(found[0], *turn),
            batch.lengths,
        )
        if causal:
            joint = jax.vmap(DiscreteChain.filter)(chains)[:2]
        else:
            joint = (jax.vmap(DiscreteChain.moments)(chains).marginals,) * 2
        parts = ((part @ codes).reshape(*batch.shape, -1, size) for part in joint)
        return tuple(whole.at[:, :, group].set(part) for whole, part in zip(found, parts, strict=True)), None

    start: tuple[Marginals, ...] = (jnp.full(allowed.shape, 1 / size, linear.dtype),) * 2
    (usable, returned), _ = jax.lax.scan(update, start, (jnp.asarray(doubts), jnp.asarray(groups)))
    return usable, returned


def _turns(count: int, size: int) -> tuple[Float[np.ndarray, " turns"], Int[np.ndarray, "turns members"]]:
    """For each turn, the share of their prior variance that the other chains are given, and the group."""
    if size**count <= _MOST_EXACT:
        return np.zeros(1), np.arange(count)[None]
    members = max(1, int(math.log(_MOST_IN_GROUP + 0.5, size)))
    rng, shape = np.random.default_rng(0), (math.ceil(count / members), members)
    return np.repeat(_DOUBTS, shape[0]), np.concatenate(
        [np.resize(rng.permutation(count), shape) for _ in _DOUBTS]
    )
