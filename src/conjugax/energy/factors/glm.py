"""Generalised linear models that switch with the state."""

from collections.abc import Callable
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors.base import AbstractEvidence
from conjugax.energy.factors.gates import affine


@final
class GeneralizedLinear(AbstractEvidence):
    """Independent cells, each with natural parameters W[state, d] (u, 1). The blocks are the states and W.

    Args:
        log_prob: of cells (..., 1, D), given their natural parameters (..., K, D) or (..., K, D, C).
    """

    log_prob: Callable[[Array, Array], Array]
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        assert batch.inputs is not None
        natural = affine(beliefs[self.blocks[1]].statistics, batch.inputs)
        cells = self.log_prob(batch.values[:, :, None].astype(natural.dtype), natural)
        return jnp.where(batch.observed[:, :, None], cells, 0).sum(-1).astype(batch.dtype)
