"""The start of a chain that never goes back: cut each sequence into stages, and number them in turn.

Clustering cannot find such states, since two stages may look alike and differ only in when they come.
"""

import heapq

import numpy as np
import scipy

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.base import Values
from conjugax.models.init.guesses import by_piece, state_from_guess
from conjugax.models.switching.components import AbstractEmission
from conjugax.models.switching.views import views_of

_SAMPLE_FRAMES = 2**17  # so many that most data are taken whole, and not in windows
_SPARE_CUTS = 3  # for each stage


def order_of_stages(transition: np.ndarray) -> np.ndarray | None:
    """The states from first to last, or None if the zeros of this matrix let the chain return to one."""
    reaches = np.isfinite(scipy.sparse.csgraph.shortest_path(transition != 0))
    if np.any(np.triu(reaches & reaches.T, 1)):
        return None
    return np.argsort(-reaches.sum(1), kind="stable")


def staged_starts(
    energy: Energy, emission: AbstractEmission, order: np.ndarray, data: Dataset
) -> list[Values]:
    """Values for stages of equal length, and for those that each view of the frames suggests."""
    rng = np.random.default_rng(0)
    sample = subsample(data, _SAMPLE_FRAMES, rng)
    guesses = [[np.arange(piece.size) * len(order) // piece.size for piece in sample.pieces]]
    for view in views_of(sample, emission, rng):
        guesses.append([stages_of(piece, len(order)) for piece in by_piece(sample, view)])
    states = (state_from_guess(energy, sample, {"states": order[np.concatenate(guess)]}) for guess in guesses)
    return [estimates(energy, state.beliefs) for state in states]


def stages_of(features: np.ndarray, count: int) -> np.ndarray:
    """Each row's stage, of at most `count` whose means differ most: binary segmentation, less its weakest cuts."""
    sums = np.pad(np.cumsum(features - features.mean(0), 0), ((1, 0), (0, 0)))

    def gains(start: int | np.ndarray, cut: np.ndarray, stop: int | np.ndarray) -> np.ndarray:
        before = (sums[cut] - sums[start]) / (cut - start)[:, None]
        after = (sums[stop] - sums[cut]) / (stop - cut)[:, None]
        return np.sum((before - after) ** 2, 1) * (cut - start) * (stop - cut) / (stop - start)

    options: list[tuple[float, int, int, int]] = []

    def consider(start: int, stop: int) -> None:
        if stop - start > 1:
            found = gains(start, np.arange(start + 1, stop), stop)
            heapq.heappush(options, (-found.max(), start, start + 1 + int(found.argmax()), stop))

    cuts = [0, len(features)]
    consider(*cuts)
    while options and len(cuts) <= _SPARE_CUTS * count:
        _, start, cut, stop = heapq.heappop(options)
        cuts.append(cut)
        consider(start, cut)
        consider(cut, stop)
    edges = np.sort(cuts)
    while len(edges) > count + 1:
        edges = np.delete(edges, 1 + gains(edges[:-2], edges[1:-1], edges[2:]).argmin())
    return np.repeat(np.arange(len(edges) - 1), np.diff(edges))
