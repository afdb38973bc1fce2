"""Joins the states of a switching model that are only phases of one movement.

Linear dynamics spend several states on one curved orbit, and pass through them in every turn. Gradients never merge
them, though a decoder could bend one state's orbit to fit. They show as a set that is left far more rarely than its
states are.
"""

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from conjugax.data.dataset import Dataset
from conjugax.models.emissions import Autoregressive
from conjugax.models.search import search_labels
from conjugax.models.starts import filled_forward, numpy_rng
from conjugax.models.svae.pretraining import labelled

_RARELY = 0.3  # of the share of its switches that would leave a set by chance
_FEWEST_SWITCHES = 30
_SPARE = 4  # states to trace the phases with, beyond those allowed
_COVERED = 0.9  # the share of the frames that the allowed states must hold


def with_cycles_labelled(codes: Dataset, num_states: int, key: PRNGKeyArray) -> Dataset:
    """The codes with a label on every frame, if they hold such sets and `num_states` suffice; or else as they are."""
    if num_states == 1 or "labels" in codes.covariates or max(codes.sequences.lengths) < _FEWEST_SWITCHES:
        return codes
    # One frame does not show which way it is moving, so the states are traced with two lags.
    paths = search_labels(Autoregressive(2), num_states + _SPARE, codes, 1.0, numpy_rng(key))
    groups = cycles(paths)
    sizes = np.bincount(groups[np.concatenate(paths)], minlength=len(groups))
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    if len(set(groups)) == len(groups) or sizes[ranks < num_states].sum() < _COVERED * sizes.sum():
        return codes
    names = np.where(ranks < num_states, ranks, np.nan)[groups]
    return labelled(codes, codes.pieces, [filled_forward(names[path, None])[:, 0] for path in paths])


def cycles(paths: list[Int[np.ndarray, " time"]]) -> Int[np.ndarray, " K"]:
    """For each state, the first of the set that it alternates within."""
    frames = np.bincount(np.concatenate(paths)).astype(float)
    switches, groups = np.zeros((len(frames),) * 2), np.arange(len(frames))
    for path in paths:
        np.add.at(switches, (path[:-1], path[1:]), 1)
    while True:
        members = groups == np.unique(groups)[:, None]
        between = members @ switches @ members.T * (1 - np.eye(len(members)))
        leaving, chosen = _most_closed(between + between.T, members @ frames / frames.sum())
        if leaving >= _RARELY:
            return groups
        joined = members[chosen].any(0)
        groups[joined] = groups[joined].min()


def _most_closed(flux: Float[np.ndarray, "K K"], shares: Float[np.ndarray, " K"]) -> tuple[float, list[int]]:
    """The set that is left most rarely, relative to chance. One is grown from each state, along the greatest flux."""
    best: tuple[float, list[int]] = np.inf, []
    for first in np.flatnonzero(flux.any(1)):
        inside = np.arange(len(flux)) == first
        while (outward := flux[inside].sum(0) * ~inside).any():
            inside[np.argmax(outward / np.maximum(flux.sum(0), 1))] = True
            total, outside = flux[inside].sum(), shares[~inside].sum()
            if total >= _FEWEST_SWITCHES and outside > 0.1:
                best = min(
                    best, (flux[inside][:, ~inside].sum() / total / outside, np.flatnonzero(inside).tolist())
                )
    return best
