"""Joins the states of an SVAE's start that a decoder could bend into one. Gradients never merge them.

A plain mixture spends several components on one curved cluster. So an SVAE starts with one for each hill of the
density. Hills are told from bumps by their prominence (Chazal et al. 2013), and the pass between two components lies
on their ridgeline (Ray and Lindsay 2005).

Linear dynamics spend several states on one curved orbit, and pass through them in every turn. Such a cycle shows as
a set of states that is left far more rarely than its members are.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float, Int, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import fill_forward, match_states, rank_by_size
from conjugax.models.init.guesses import by_piece, numpy_rng, stack_frames, state_from_guess
from conjugax.models.switching.emissions import Autoregressive, Gaussian
from conjugax.models.switching.mixtures import GMM
from conjugax.models.switching.start import StateSearch, search_labels
from conjugax.models.switching.transitions.markov import Sticky

_RIDGELINE = scipy.special.expit(np.linspace(-7, 7, 41))
# A hill of n points rises at least _DEPTH + _CHANCE / √n above its pass, in log density.
_DEPTH = 0.7
_CHANCE = 8.0
_FEWEST_POINTS = 3  # points on a hill, for each that its covariance needs
_COMPONENTS_PER_STATE = 2  # components to trace the density with, for each that is allowed
_STRAYS = 0.03  # the share of the points that may lie nearer another hill's component than their own
_EMPTY_SHARE = 1e-30

_RARELY = 0.3  # of the share of its switches that would leave a set by chance
_FEWEST_SWITCHES = 30
_SPARE_STATES = 4  # states to trace the phases with, beyond those allowed
_FEWEST_STATES = 8  # and in all
_TRACINGS = 3
_RELUCTANT = Sticky(1e9)  # a switch costs 15 to 20 nats
_BRIEF = 0.2  # of the typical stay; the frames of a state with shorter ones go to the next
_COVERED = 0.85  # the share of the frames that the allowed states must hold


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
    parts = search_labels(Gaussian(), _COMPONENTS_PER_STATE * model.num_states, codes, 1.0, numpy_rng(key))
    points = stack_frames(codes)
    seen = ~np.isnan(points).any(1)
    traced = _components(points[seen], parts[seen])
    summits = hills(traced)
    sizes = np.bincount(summits, traced.counts)
    ranks = rank_by_size(sizes)[summits]
    kept = np.clip(np.sum(sizes >= _FEWEST_POINTS * (points.shape[1] + 1)), 1, model.num_states)
    renamed = np.full(parts.max() + 1, -1)
    renamed[np.unique(parts[seen])] = np.where(ranks < kept, ranks, -1)
    labels = renamed[parts]

    energy = model.energy(codes.schema)
    values = estimates(energy, state_from_guess(energy, codes, {"states": labels}).beliefs)
    # An empty component would otherwise gather the points between hills.
    shares = np.where(np.arange(model.num_states) < kept, values["proportions"], _EMPTY_SHARE)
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
        shares = np.column_stack([_RIDGELINE, 1 - _RIDGELINE])
        pulls = shares @ np.einsum("kij,kj->ki", precisions[pair], means[pair])
        return log_density(
            np.linalg.solve(np.tensordot(shares, precisions[pair], 1), pulls[..., None])[..., 0]
        ).min()

    summits = np.arange(len(counts))
    peaks = log_density(means)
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


def label_cycles(codes: Dataset, num_states: int, key: PRNGKeyArray) -> list[np.ndarray] | None:
    """Each piece's states with every cycle joined, if there is one and `num_states` then suffice."""
    if num_states < 2 or "labels" in codes.covariates or max(codes.sequences.lengths) < _FEWEST_SWITCHES:
        return None
    rng = numpy_rng(key)
    if (first := _trace(codes, num_states, rng)) is None:
        return None
    # Now and then a tracing gives two movements the same phases. So the one that agrees most with the others is kept.
    found = [first, *filter(None, (_trace(codes, num_states, rng) for _ in range(_TRACINGS - 1)))]
    flat = list(map(np.concatenate, found))
    agreement = [
        sum(np.sum(match_states(own, other, num_states)[other] == own) for other in flat) for own in flat
    ]
    return found[np.argmax(agreement)]


def _trace(codes: Dataset, num_states: int, rng: np.random.Generator) -> list[np.ndarray] | None:
    # One frame does not show which way it is moving, so the states are traced with two lags.
    emission = Autoregressive(2)
    width = max(num_states + _SPARE_STATES, _FEWEST_STATES)
    phases = search_labels(emission, width, codes, 1.0, rng)
    groups = cycles(by_piece(codes, phases))
    if len(set(groups)) == len(groups):
        return None
    # A movement borrows another's state for a frame or two where they look alike, which would join the two.
    phases = StateSearch(codes, emission, _RELUCTANT, width).fit(phases).labels
    paths = by_piece(codes, phases)
    groups = cycles(paths)
    labels = groups[phases]
    sizes = np.bincount(labels, minlength=len(groups))
    stays = sizes / np.maximum(
        np.bincount(labels[np.diff(labels, prepend=-1) != 0], minlength=len(groups)), 1
    )
    # A state for the moments between movements has wide noise, and would take their phases back.
    sizes *= stays >= _BRIEF * np.median(stays[labels])
    ranks = rank_by_size(sizes)
    kept = (ranks < num_states) & (sizes > 0)
    if sizes[kept].sum() < _COVERED * len(labels):
        return None
    names = np.where(kept, ranks, np.nan)[groups]
    return [fill_forward(names[path[::-1], None])[::-1, 0].astype(int) for path in paths]


def cycles(paths: list[Int[np.ndarray, " time"]]) -> Int[np.ndarray, " K"]:
    """For each state, the first of the set that it alternates within."""
    frames = np.bincount(np.concatenate(paths)).astype(float)
    switches = np.zeros((len(frames),) * 2)
    groups = np.arange(len(frames))
    for path in paths:
        np.add.at(switches, (path[:-1], path[1:]), 1)
    while True:
        members = groups == np.unique(groups)[:, None]
        between = members @ switches @ members.T * (1 - np.eye(len(members)))
        chosen = _smallest_closed(between + between.T, members @ frames / frames.sum())
        if not chosen:
            return groups
        joined = members[chosen].any(0)
        groups[joined] = groups[joined].min()


def _smallest_closed(flux: Float[np.ndarray, "K K"], shares: Float[np.ndarray, " K"]) -> list[int]:
    """The smallest set that is rarely left, if any. One is grown from each state, along the greatest flux.

    A larger set can seem closed only because it holds a smaller one, whose many switches hide its own few.
    """
    best: tuple[float, list[int]] = np.inf, []
    for first in np.flatnonzero(flux.any(1)):
        inside = np.arange(len(flux)) == first
        while (outward := flux[inside].sum(0) * ~inside).any():
            inside[np.argmax(outward / np.maximum(flux.sum(0), 1))] = True
            total = flux[inside].sum()
            outside = shares[~inside].sum()
            closed = flux[inside][:, ~inside].sum() < _RARELY * total * outside
            if closed and total >= _FEWEST_SWITCHES and outside > 0.1:
                best = min(best, (shares[inside].sum(), np.flatnonzero(inside).tolist()))
    return best[1]
