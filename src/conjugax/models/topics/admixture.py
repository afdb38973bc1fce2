"""Counts of words, each from a topic of its own, at a cost that follows the non-zero counts."""

import math
from typing import ClassVar, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from conjugax.data.batch import Batch, Cells
from conjugax.energy.belief import Beliefs
from conjugax.energy.terms import AbstractFactor, flatten, map_chunks

_CHUNK = 1024  # cells whose responsibilities exist at one time
_FEWEST_DRAWS = 64


class _Table(NamedTuple):
    """θ for each document or β for each word, scaled by rows so that products of the two do not underflow."""

    rows: Float[Array, "rows K"]
    row_of: Int[Array, " cells"]
    log_scale: Float[Array, " cells"]

    @classmethod
    def of(cls, logs: Float[Array, "rows K"], index: Int[Array, " cells"]) -> Self:
        if len(index) < len(logs):  # a small minibatch must not pay for the whole vocabulary
            logs = logs[index]
            index = jnp.arange(len(index))
        largest = jax.lax.stop_gradient(jnp.nan_to_num(logs.max(-1), neginf=0))
        return cls(jnp.exp(logs - largest[:, None]), index, largest[index])


@final
class Admixture(AbstractFactor):
    """counts ~ Multinomial(their total, θβ). The blocks are Dirichlet: θ for each document, and β, (K, words).

    Each word's topic is summed out, which is the same as giving each distinct word of a document its best
    responsibilities. A document that lacks cells is multinomial over the rest, as in `MultinomialEvidence`.
    """

    affine: ClassVar[bool] = False
    blocks: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=("proportions", "topics"))

    def log_density(self, beliefs: Beliefs, batch: Batch) -> Float[Array, "batch time"]:
        logs = _log_probabilities(*self._tables(beliefs, batch))
        counts = _cells(batch).values.astype(float)
        totals = _by_document(counts, batch)
        terms = _by_document(counts * jnp.where(counts > 0, logs, 0) - gammaln(counts + 1), batch)
        if batch.gaps.partial:
            terms -= totals * jnp.log(_observed_mass(jnp.exp(logs), batch))
        return (terms + gammaln(totals + 1)).reshape(batch.shape)

    def message(self, name: str, beliefs: Beliefs, batch: Batch, key: PRNGKeyArray | None = None) -> PyTree:
        """How often each document, or each word, used each topic."""
        cells = _cells(batch)
        documents, words = self._tables(beliefs, batch)
        counts = cells.values
        (like,) = beliefs[name].statistics
        local = name == self.blocks[0]
        unseen_key, key = (None, None) if key is None else jax.random.split(key)
        if batch.gaps.partial:
            counts += _unseen(jnp.exp(_log_probabilities(documents, words)), batch, unseen_key)

        def add_chunk(total: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            document, word, target, counts, weights, numbers = chunk
            shares = documents.rows[document] * words.rows[word]
            if key is None:
                mass = shares.sum(-1)
                found = shares * jnp.where(mass > 0, counts / mass, 0)[:, None]
            else:
                found = draw_counts(shares, counts, jax.random.fold_in(key, numbers[0]))
            return total.at[target].add((found * weights[:, None]).astype(total.dtype)), None

        target = cells.frames if local else cells.columns
        weights = flatten(batch.weights)[cells.frames]
        parts = documents.row_of, words.row_of, target, counts, weights, jnp.arange(len(counts))
        chunks = tuple(part.reshape(-1, math.gcd(len(counts), _CHUNK)) for part in parts)
        total, _ = jax.lax.scan(add_chunk, jnp.zeros_like(flatten(like) if local else like.T), chunks)
        return (total.reshape(like.shape) if local else total.T,)

    def _tables(self, beliefs: Beliefs, batch: Batch) -> tuple[_Table, _Table]:
        (log_proportions,), (log_topics,) = (beliefs[name].statistics for name in self.blocks)
        documents = _Table.of(flatten(log_proportions), _cells(batch).frames)
        return documents, _Table.of(log_topics.T.astype(batch.dtype), _cells(batch).columns)


def draw_counts(weights: Float[Array, "rows K"], totals: Array, key: PRNGKeyArray) -> Float[Array, "rows K"]:
    """Multinomial draws, token by token: where most counts are zero, that beats a binomial for each outcome."""
    ends = jnp.cumsum(totals.astype(int))
    cumulative = jnp.cumsum(weights, -1)
    size = max(_FEWEST_DRAWS, len(weights) // 2)

    def draw(part: Array, drawn: Array) -> Array:
        rows = jnp.searchsorted(ends, part * size + jnp.arange(size), side="right")  # at last, out of range
        levels = 1 - jax.random.uniform(jax.random.fold_in(key, part), (size, 1), weights.dtype)
        outcomes = jnp.sum(cumulative[rows] < levels * cumulative[rows, -1:], -1)
        return drawn.at[rows, outcomes].add(1, mode="drop")

    return jax.lax.fori_loop(0, -(-ends[-1] // size), draw, jnp.zeros_like(weights))


def full_lengths(
    words: Float[Array, "batch time words"], batch: Batch, typical: Float[Array, ""]
) -> Float[Array, "batch time"]:
    """Each document's total with its missing cells, given its words' probabilities; `typical` if it lacks all."""
    cells = _cells(batch)
    seen = _observed_mass(flatten(words)[cells.frames, cells.columns], batch)
    blank = _by_document(cells.missing.astype(int), batch) == words.shape[-1]
    return jnp.where(blank, typical, _by_document(cells.values, batch) / seen).reshape(batch.shape)


def _cells(batch: Batch) -> Cells:
    assert batch.cells is not None, "the model's Needs must ask for sparse data"
    return batch.cells


def _by_document(terms: Array, batch: Batch) -> Float[Array, " documents"]:
    return jax.ops.segment_sum(terms, _cells(batch).frames, batch.weights.size)


def _log_probabilities(documents: _Table, words: _Table) -> Float[Array, " cells"]:
    """log Σ_k θ[document, k] β[k, word]."""
    mass = map_chunks(
        lambda document, word: jnp.sum(documents.rows[document] * words.rows[word], -1),
        documents.row_of,
        words.row_of,
        cells=_CHUNK,
    )
    return jnp.log(mass) + documents.log_scale + words.log_scale


def _observed_mass(probabilities: Float[Array, " cells"], batch: Batch) -> Float[Array, " documents"]:
    missing = jnp.where(_cells(batch).missing, probabilities.astype(float), 0)
    return jnp.maximum(1 - _by_document(missing, batch), 1e-15)


def _unseen(probabilities: Float[Array, " cells"], batch: Batch, key: PRNGKeyArray | None) -> Array:
    """The counts of the missing cells, expected or drawn. They are Poisson, given a gamma exposure."""
    cells = _cells(batch)
    exposure = _by_document(cells.values, batch)
    if key is not None:
        exposure_key, key = jax.random.split(key)
        exposure = jnp.where(exposure > 0, jax.random.gamma(exposure_key, jnp.maximum(exposure, 1)), 0)
    totals = (exposure / _observed_mass(probabilities, batch))[cells.frames]
    rates = jnp.where(cells.missing, totals * probabilities, 0)
    return (rates if key is None else jax.random.poisson(key, rates)).astype(batch.dtype)
