"""Merging states, the most alike first, by the marginal likelihood of their pooled statistics."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.special import xlogy

from conjugax.energy.belief import add
from conjugax.families import MNIW, AbstractFamily
from conjugax.runtime.compiling import jit
from conjugax.runtime.linalg import log_det

_Statistics = tuple[Any, ...]


def merge_states(
    prior: AbstractFamily, statistics: _Statistics, counts: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Two maps from states to merged ones: to `most` of them, and on for as long as merging is a gain.

    Args:
        prior: of the emission, with one copy for each state.
        statistics: what each state's frames add to it.
        counts: expected transitions (K, K), or frames (K,) for a mixture.
        most: the number of states that the first map leaves.
    """
    parts = [np.array(part) for part in statistics]
    counts = np.array(counts)
    pooled = [*parts, counts, counts.T] if counts.ndim == 2 else [*parts, counts]
    size = len(counts)
    groups = np.arange(size)
    alive = np.ones(size, bool)

    def pooling_gains(state: int) -> np.ndarray:
        return np.asarray(_pooling_gains(prior, tuple(parts), tuple(part[state] for part in parts)))

    pooling = np.stack(list(map(pooling_gains, range(size))))
    forced = groups.copy()
    while alive.sum() > 1:
        gains = np.nan_to_num(pooling + _label_cost(counts), nan=-1e300)
        gains[~np.triu(alive & alive[:, None], 1)] = -np.inf
        kept, merged = np.unravel_index(gains.argmax(), gains.shape)
        if alive.sum() <= most and gains[kept, merged] <= 0:
            break
        for array in pooled:
            array[kept] += array[merged]
            array[merged] = 0
        alive[merged] = False
        groups[groups == merged] = kept
        pooling[kept] = pooling[:, kept] = pooling_gains(int(kept))
        if alive.sum() >= most:
            forced = groups.copy()
    return np.unique(forced, return_inverse=True)[1], np.unique(groups, return_inverse=True)[1]


@jit
def _pooling_gains(prior: AbstractFamily, each: _Statistics, one: _Statistics) -> Float[Array, " K"]:
    """For each state, the log Bayes factor for its frames and those of one state having the same parameters."""

    def posterior(*statistics: _Statistics) -> AbstractFamily:
        return prior.with_natural(add([prior.natural, *statistics]))

    def evidence(family: AbstractFamily, correction: ArrayLike = 0) -> Array:
        terms = family.log_normalizer() - prior.log_normalizer() + correction
        return terms.sum(range(1, terms.ndim))

    other = posterior(one)
    apart = evidence(posterior(each)) + evidence(other)
    if isinstance(prior, MNIW) and isinstance(other, MNIW):
        # In many dimensions a second covariance costs more than even a clear difference in means earns. So
        # the states also stay apart if their own weights, with one covariance, explain the frames better.
        residuals = 0, 0, other.scatter - prior.scatter, one[3]
        volumes = log_det(other.column_precision) - log_det(prior.column_precision)
        apart = jnp.maximum(apart, evidence(posterior(each, residuals), -one[2].shape[-1] / 2 * volumes))
    return evidence(posterior(each, one)) - apart


def _label_cost(counts: np.ndarray) -> np.ndarray:
    """For each pair of states, the nats that the labels spend on telling the two apart."""

    def choice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return xlogy(first + second, first + second) - xlogy(first, first) - xlogy(second, second)

    if counts.ndim == 1:
        return choice(counts[:, None], counts)
    stays = np.diag(counts)[:, None]
    entries = np.maximum(counts.sum(0)[:, None] - stays - counts.T, 0)  # [i, j]: into i from neither
    within = choice(stays, counts)
    return within + within.T + choice(entries, entries.T)
