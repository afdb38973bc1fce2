"""Merging states, the most alike first, by the marginal likelihood of their pooled statistics."""

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import xlogy

from conjugax.families import AbstractFamily


def merge_states(
    prior: AbstractFamily, statistics: tuple[Array, ...], counts: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Two maps from states to merged ones: to `most` of them, and on for as long as merging is a gain.

    Args:
        prior: of the emission, with one copy for each state.
        statistics: what each state's frames add to it.
        counts: expected transitions (K, K), or frames (K,) for a mixture.
    """
    parts, counts = [np.array(part) for part in statistics], np.array(counts)
    size = len(counts)
    groups, alive = np.arange(size), np.ones(size, bool)

    def pooled(state: int) -> np.ndarray:
        return np.asarray(_evidence(prior, tuple(part + part[state] for part in parts)))

    alone, together = np.array(_evidence(prior, tuple(parts))), np.stack(list(map(pooled, range(size))))
    forced = groups.copy()
    while alive.sum() > 1:
        gains = np.nan_to_num(together - alone - alone[:, None] + _label_cost(counts), nan=-1e300)
        gains[~np.triu(alive & alive[:, None], 1)] = -np.inf
        kept, merged = np.unravel_index(gains.argmax(), gains.shape)
        if alive.sum() <= most and gains[kept, merged] <= 0:
            break
        for array in (*parts, counts, *[counts.T] * (counts.ndim == 2)):
            array[kept] += array[merged]
            array[merged] = 0
        alive[merged], groups[groups == merged], alone[kept] = False, kept, together[kept, merged]
        together[kept] = together[:, kept] = pooled(int(kept))
        forced = groups.copy() if alive.sum() >= most else forced
    return np.unique(forced, return_inverse=True)[1], np.unique(groups, return_inverse=True)[1]


@jax.jit
def _evidence(prior: AbstractFamily, statistics: tuple[Array, ...]) -> Float[Array, " K"]:
    posterior = prior.with_natural(tuple(eta + t for eta, t in zip(prior.natural, statistics, strict=True)))
    evidence = posterior.log_normalizer() - prior.log_normalizer()
    return evidence.sum(range(1, evidence.ndim))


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
