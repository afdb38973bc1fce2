"""Factors for frames of bits, categories and counts. The blocks are the states and each state's parameters."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch
from conjugax.energy.belief import Beliefs
from conjugax.energy.factors.base import AbstractEvidence


@final
class BernoulliEvidence(AbstractEvidence):
    """Independent bits, with a beta block (K, D)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        log_on, log_off = beliefs[self.blocks[1]].statistics
        return _score(batch.values, log_on) + _score(batch.observed - batch.values, log_off)


@final
class PoissonEvidence(AbstractEvidence):
    """Independent counts, with a gamma block (K, D)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        log_rates, rates = beliefs[self.blocks[1]].statistics
        counts = batch.values.astype(float)  # large counts cancel against their factorials
        evidence = (
            _score(counts, log_rates) - batch.observed @ rates.T - gammaln(counts + 1).sum(-1, keepdims=True)
        )
        return evidence.astype(batch.dtype)


@final
class CategoricalEvidence(AbstractEvidence):
    """Independent categories, with a Dirichlet block (K, D, C)."""

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        (log_probabilities,) = beliefs[self.blocks[1]].statistics
        table = log_probabilities.transpose(1, 2, 0)
        terms = table[jnp.arange(len(table)), batch.values.astype(jnp.int32)]
        return jnp.where(batch.observed[..., None], terms, 0).sum(-2).astype(batch.dtype)


@final
class MultinomialEvidence(AbstractEvidence):
    """Counts given their total, with a Dirichlet block (K, D).

    A frame that lacks cells is multinomial over the rest. That is what summing out negative-multinomial counts
    in the missing cells gives, so those counts complete the statistics.
    """

    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("states", "emission"))

    def evidence(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time K"]:
        (log_probabilities,) = beliefs[self.blocks[1]].statistics
        counts = batch.values.astype(float)
        totals = counts.sum(-1, keepdims=True)
        evidence = (
            _score(counts, log_probabilities)
            + gammaln(totals + 1)
            - gammaln(counts + 1).sum(-1, keepdims=True)
        )
        if batch.gaps.partial:
            evidence -= totals * jnp.log(_observed_mass(log_probabilities, batch))
        return evidence.astype(batch.dtype)

    def parameter_message(
        self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None
    ) -> PyTree:
        (log_probabilities,) = beliefs[name].statistics
        shares = self.responsibilities(beliefs, batch).astype(float)
        counts = jnp.einsum("btk,btd->kd", shares, batch.values)
        if batch.gaps.partial:
            exposure = batch.values.sum(-1, dtype=float)
            if key is not None:
                exposure_key, count_key = jax.random.split(key)
                exposure = jnp.where(
                    exposure > 0, jax.random.gamma(exposure_key, jnp.maximum(exposure, 1)), 0
                )
            exposure = shares * exposure[..., None] / _observed_mass(log_probabilities, batch)
            unseen = jnp.einsum("btk,btd->kd", exposure, ~batch.observed) * jnp.exp(log_probabilities)
            counts += unseen if key is None else jax.random.poisson(count_key, unseen)
        return (counts,)

    def fill(self, beliefs: Beliefs, batch: Batch, means: Array) -> Float[Array, "batch time D"]:
        """`means`, with the frames that have some counts filled in proportion to them."""
        (log_probabilities,) = beliefs[self.blocks[1]].statistics
        totals = batch.values.sum(-1, keepdims=True)
        exposure = (
            beliefs[self.blocks[0]].statistics.states * totals / _observed_mass(log_probabilities, batch)
        )
        return jnp.where(batch.observed.any(-1, keepdims=True), exposure @ jnp.exp(log_probabilities), means)


def _observed_mass(log_probabilities: Float[Array, "K D"], batch: Batch) -> Float[Array, "batch time K"]:
    return jnp.maximum(1 - ~batch.observed @ jnp.exp(log_probabilities).T, 1e-15)


def _score(counts: Float[Array, "batch time D"], logs: Float[Array, "K D"]) -> Float[Array, "batch time K"]:
    """`counts @ logs.T`, in which an impossible outcome counts only where it happened."""
    logs = logs.astype(counts.dtype)
    impossible = jnp.isneginf(logs)
    return jnp.where(counts @ impossible.T > 0, -jnp.inf, counts @ jnp.where(impossible, 0, logs).T)
