"""Counts of words, each from a topic of its own, at a cost that follows the non-zero counts."""

from typing import ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Cells
from conjugax.energy.belief import Beliefs
from conjugax.energy.chunks import flatten
from conjugax.energy.factors import AbstractFactor

_DRAWN_AT_ONCE = 4096


class _Shares(NamedTuple):
    """θ[document, k] β[k, word] = exp(log_scale) × topics[k] for each cell: its responsibilities, unnormalised."""

    topics: Float[Array, "cells K"]
    log_scale: Float[Array, " cells"]

    @property
    def probability(self) -> Float[Array, " cells"]:
        return self.topics.sum(-1) * jnp.exp(self.log_scale)


@final
class Admixture(AbstractFactor):
    """counts ~ Multinomial(their total, θβ). The blocks are Dirichlet: θ for each document, and β, (K, words).

    Each word's topic is summed out, which is the same as giving it its best responsibilities. They are never
    stored, and the gradient of `log_density` is the expected count of each topic.

    A document that lacks cells is multinomial over the rest, as in `MultinomialEvidence`.
    """

    affine: ClassVar[bool] = False
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("proportions", "topics"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        cells = _cells(batch)
        shares, counts = self._shares(beliefs, cells), cells.values.astype(float)
        mass = shares.topics.sum(-1)
        logs = jnp.where(mass > 0, jnp.log(jnp.where(mass > 0, mass, 1)) + shares.log_scale, -jnp.inf)
        totals = _by_document(counts, batch)
        terms = _by_document(counts * jnp.where(counts > 0, logs, 0) - gammaln(counts + 1), batch)
        if batch.gaps.partial:
            terms -= totals * jnp.log(_observed_mass(shares.probability, batch))
        return (terms + gammaln(totals + 1)).reshape(batch.shape)

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        if key is None:
            return super().message(name, beliefs, batch)
        cells, (unseen_key, key) = _cells(batch), jax.random.split(key)
        shares, counts = self._shares(beliefs, cells), cells.values
        if batch.gaps.partial:
            counts += _draw_unseen(shares, batch, unseen_key)
        drawn = draw_counts(shares.topics, counts, key) * flatten(batch.weights)[cells.frames, None]
        if name == self.blocks[0]:
            return (_by_document(drawn, batch).reshape(*batch.shape, -1),)
        return (jax.ops.segment_sum(drawn, cells.columns, beliefs[name].statistics[0].shape[1]).T,)

    def _shares(self, beliefs: Beliefs, cells: Cells) -> _Shares:
        (log_proportions,), (log_topics,) = (beliefs[name].statistics for name in self.blocks)
        documents, document_scale = _scaled_rows(flatten(log_proportions), cells.frames)
        words, word_scale = _scaled_rows(log_topics.T.astype(cells.values.dtype), cells.columns)
        return _Shares(documents * words, document_scale + word_scale)


def draw_counts(weights: Float[Array, "rows K"], totals: Array, key: PRNGKeyArray) -> Float[Array, "rows K"]:
    """Multinomial draws, token by token: where most counts are zero, that beats a binomial for each outcome."""
    ends, cumulative = jnp.cumsum(totals.astype(int)), jnp.cumsum(weights, -1)
    size = min(_DRAWN_AT_ONCE, 64 * len(weights))

    def draw(part: Array, drawn: Array) -> Array:
        rows = jnp.searchsorted(ends, part * size + jnp.arange(size), side="right")  # at last, out of range
        levels = (1 - jax.random.uniform(jax.random.fold_in(key, part), (size,), weights.dtype)) * cumulative[
            rows, -1
        ]
        return drawn.at[rows, jnp.sum(cumulative[rows] < levels[:, None], -1)].add(1, mode="drop")

    return jax.lax.fori_loop(0, -(-ends[-1] // size), draw, jnp.zeros_like(weights))


def full_lengths(
    words: Float[Array, "batch time words"], batch: Batch, typical: Float[Array, ""]
) -> Float[Array, "batch time"]:
    """Each document's total with its missing cells, given its words' probabilities; `typical` if it lacks all."""
    cells = _cells(batch)
    seen = _observed_mass(flatten(words)[cells.frames, cells.columns], batch)
    blank = _by_document(cells.missing.astype(int), batch) == words.shape[-1]
    return jnp.where(blank, typical, _by_document(cells.values, batch) / seen).reshape(batch.shape)


def _scaled_rows(logs: Float[Array, "rows K"], chosen: Array) -> tuple[Array, Array]:
    """exp `logs[chosen]`, divided by each row's largest, and the log of that. It exponentiates the fewer rows."""
    early = len(chosen) < len(logs)
    logs = logs[chosen] if early else logs
    largest = jax.lax.stop_gradient(jnp.nan_to_num(logs.max(-1), neginf=0))
    rows = jnp.exp(logs - largest[:, None])
    return (rows, largest) if early else (rows[chosen], largest[chosen])


def _cells(batch: Batch) -> Cells:
    assert batch.cells is not None, "the model's Needs must ask for sparse data"
    return batch.cells


def _by_document(terms: Array, batch: Batch) -> Array:
    return jax.ops.segment_sum(terms, _cells(batch).frames, batch.weights.size)


def _observed_mass(probabilities: Float[Array, " cells"], batch: Batch) -> Float[Array, " documents"]:
    return jnp.maximum(1 - _by_document(probabilities.astype(float) * _cells(batch).missing, batch), 1e-15)


def _draw_unseen(shares: _Shares, batch: Batch, key: PRNGKeyArray) -> Float[Array, " cells"]:
    """The counts of the missing cells, which are negative multinomial: Poisson, given a gamma exposure."""
    cells, (exposure_key, count_key) = _cells(batch), jax.random.split(key)
    totals = _by_document(cells.values, batch)
    exposure = (totals > 0) * jax.random.gamma(exposure_key, jnp.maximum(totals, 1))
    rates = (
        (exposure / _observed_mass(shares.probability, batch))[cells.frames]
        * shares.probability
        * cells.missing
    )
    return jax.random.poisson(count_key, rates).astype(cells.values.dtype)
