"""Joins the states of a switching model that are only phases of one movement.

Linear dynamics spend several states on one curved orbit, and pass through them in every turn. Gradients never merge
them, though a decoder could bend one state's orbit to fit. They show as a set that is left far more rarely than its
states are.
"""

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.models.init.arrays import fill_forward, match_states, rank_by_size
from conjugax.models.init.guesses import by_piece, numpy_rng
from conjugax.models.switching.emissions import Autoregressive
from conjugax.models.switching.start import StateSearch, search_labels
from conjugax.models.switching.transitions.markov import Sticky

_RARELY = 0.3  # of the share of its switches that would leave a set by chance
_FEWEST_SWITCHES = 30
_SPARE, _FEWEST_STATES = 4, 8  # to trace the phases with: beyond those allowed, and in all
_TRACINGS = 3
_RELUCTANT = Sticky(1e9)  # a switch costs 15 to 20 nats
_BRIEF = 0.2  # of the typical stay; the frames of a state with shorter ones go to the next
_COVERED = 0.85  # the share of the frames that the allowed states must hold


def label_cycles(codes: Dataset, num_states: int, key: PRNGKeyArray) -> list[np.ndarray] | None:
    """Each piece's states with every such set joined, if there is one and `num_states` then suffice."""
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
    emission, width = Autoregressive(2), max(num_states + _SPARE, _FEWEST_STATES)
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
    switches, groups = np.zeros((len(frames),) * 2), np.arange(len(frames))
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
            total, outside = flux[inside].sum(), shares[~inside].sum()
            closed = flux[inside][:, ~inside].sum() < _RARELY * total * outside
            if closed and total >= _FEWEST_SWITCHES and outside > 0.1:
                best = min(best, (shares[inside].sum(), np.flatnonzero(inside).tolist()))
    return best[1]
