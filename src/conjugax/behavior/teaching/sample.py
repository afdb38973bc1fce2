"""The recordings that stand for a run, and their features."""

import functools

import numpy as np

from conjugax.behavior.segmentation import Segmentation
from conjugax.behavior.series import thinned, typical
from conjugax.behavior.taught.features import Description, describe
from conjugax.behavior.taught.network import Standard
from conjugax.runtime.threads import cores, in_threads

_SAMPLED_STEPS = 6000
_MOST_THREADS = 2  # Each holds a whole recording, and no budget says how many would fit.


def is_paired(run: Segmentation) -> bool:
    """Whether every animal has a partner, whether or not the syllables describe it."""
    _, sizes = np.unique(list(map(str, run.arenas.values())), return_counts=True)
    return len(sizes) > 0 and bool((sizes > 1).all())


def description_of(run: Segmentation, recording: str) -> Description:
    """The features of one of the run's recordings."""
    return describe(run.animal(recording), len(run.names), is_paired(run))


def typical_recordings(run: Segmentation) -> list[str]:
    """All that show an animal, unless there are very many."""
    names = list(run.coverage)
    return [names[index] for index in typical([run.coverage[name].present for name in names])]


def sample_of(run: Segmentation) -> tuple[Standard, np.ndarray]:
    """The standard of the run's features, and the sample (N, F) of its typical recordings that gave it."""
    names = typical_recordings(run)
    rows = []
    work = functools.partial(describe, num_syllables=len(run.names), paired=is_paired(run))
    for description in in_threads(work, map(run.animal, names), min(cores(), _MOST_THREADS)):
        steps = thinned(np.flatnonzero(description.present), max(1, _SAMPLED_STEPS // len(names)))
        rows.append(description.values[steps])
    sample = np.vstack(rows)
    return Standard.of(sample, description.weights), sample
