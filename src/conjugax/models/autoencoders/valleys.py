"""Joins the components of a mixture that no valley of its density parts.

A plain mixture spends several components on one curved cluster, and gradients never merge them, though a decoder
could bend one component to fit. So an SVAE starts with one for each hill. Hills are told from bumps by their
prominence (Chazal et al. 2013), and the pass between two components lies on their ridgeline (Ray and Lindsay 2005).
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float, Int, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import rank_by_size
from conjugax.models.init.guesses import by_piece, numpy_rng, stack_frames, state_from_guess
from conjugax.models.switching.emissions import Gaussian
from conjugax.models.switching.mixtures import GMM
from conjugax.models.switching.start import search_labels

_STEPS = scipy.special.expit(np.linspace(-7, 7, 41))  # along a ridgeline
# A hill of n points rises at least _DEPTH + _CHANCE / √n above its pass, in log density.
_DEPTH = 0.7
_CHANCE = 8.0
_FEWEST = 3  # points on a hill, for each that its covariance needs
_SPARE = 2  # components to trace the density with, for each that is allowed
_STRAYS = 0.03  # the share of the points that may lie nearer another hill's component than their own
_EMPTY = 1e-30


class Components(NamedTuple):
    counts: Int[np.ndarray, " K"]
    means: Float[np.ndarray, "K M"]
    precisions: Float[np.ndarray, "K M M"]

    def log_densities(self, points: Float[np.ndarray, "N M"]) -> Float[np.ndarray, "K N"]:
        """Each one's part of the mixture's density, less a constant."""
        apart = points - self.means[:, None]
        heights = np.log(self.counts) + np.linalg.slogdet(self.precisions).logabsdet / 2
        return heights[:, None] - np.sum(apart @ self.precisions * apart, -1) / 2


def start_on_hills(model: GMM, codes: Dataset, key: PRNGKeyArray) -> tuple[Values, list[np.ndarray] | None]:
    """Values with one component on each of the largest hills, and any others empty.

    Where the hills are too curved for those components to tell them apart, also each piece's labels.
    """
    parts = search_labels(Gaussian(), _SPARE * model.num_states, codes, 1.0, numpy_rng(key))
    points = stack_frames(codes)
    seen = ~np.isnan(points).any(1)
    traced = _components(points[seen], parts[seen])
    summits = hills(traced)
    sizes = np.bincount(summits, traced.counts)
    ranks = rank_by_size(sizes)[summits]
    kept = np.clip(np.sum(sizes >= _FEWEST * (points.shape[1] + 1)), 1, model.num_states)
    renamed = np.full(parts.max() + 1, -1)
    renamed[np.unique(parts[seen])] = np.where(ranks < kept, ranks, -1)
    labels = renamed[parts]

    energy = model.energy(codes.schema)
    values = estimates(energy, state_from_guess(energy, codes, {"states": labels}).beliefs)
    # An empty component would otherwise gather the points between hills.
    shares = np.where(np.arange(model.num_states) < kept, values["proportions"], _EMPTY)
    values["proportions"] = shares / shares.sum()

    placed = seen & (labels >= 0)
    nearest = _components(points[placed], labels[placed]).log_densities(points[placed]).argmax(0)
    strays = np.mean(nearest != labels[placed])
    return values, by_piece(codes, labels) if strays > _STRAYS else None


def hills(mixture: Components) -> Int[np.ndarray, " K"]:
    """For each component, the highest one on its hill."""
    counts, means, precisions = mixture

    def log_density(points: np.ndarray) -> np.ndarray:
        return scipy.special.logsumexp(mixture.log_densities(points), 0)

    def lowest_between(pair: list[int]) -> float:
        shares = np.column_stack([_STEPS, 1 - _STEPS])
        pulls = shares @ np.einsum("kij,kj->ki", precisions[pair], means[pair])
        return log_density(
            np.linalg.solve(np.tensordot(shares, precisions[pair], 1), pulls[..., None])[..., 0]
        ).min()

    summits, peaks = np.arange(len(counts)), log_density(means)
    passes = [
        (lowest_between(list(pair)), list(pair)) for pair in itertools.combinations(range(len(counts)), 2)
    ]
    for height, pair in sorted(passes, reverse=True):
        lesser, greater = sorted(summits[pair], key=lambda summit: peaks[summit])
        if peaks[lesser] - height < _DEPTH + _CHANCE / np.sqrt(counts[summits == lesser].sum()):
            summits[summits == lesser] = greater
    return summits


def _components(points: np.ndarray, labels: np.ndarray) -> Components:
    """One for each label in use. A few points can lie in a line by chance, so each gains one of typical spread."""
    groups = [points[labels == label] for label in np.unique(labels)]
    counts = np.array(list(map(len, groups)))
    scatters = np.stack([(group - group.mean(0)).T @ (group - group.mean(0)) for group in groups])
    typical = scatters.sum(0) / len(points) + 1e-6 * np.eye(points.shape[1])
    precisions = np.linalg.inv((scatters + typical) / counts[:, None, None])
    return Components(counts, np.stack([group.mean(0) for group in groups]), precisions)
