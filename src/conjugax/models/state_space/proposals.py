"""Guesses at the states of a switching LDS, from the latent path of a single LDS."""

import numpy as np
import scipy.ndimage

from conjugax.data.dataset import Dataset
from conjugax.data.needs import Needs
from conjugax.data.prepare import for_training
from conjugax.models.init.kmeans import kmeans
from conjugax.models.init.search import respecting, search_labels
from conjugax.models.switching.emissions import Autoregressive

_WINDOWS = 15, 40  # frames in a running regression
_RIDGE = 0.02  # of the latent's variance, so that a window near the origin says little
_RANDOM, _BOUT = 3, 50  # guesses at random, and the most frames in each of their bouts


def propose_labels(
    paths: list[np.ndarray], sample: Dataset, num_states: int, share: float, rng: np.random.Generator
) -> list[list[np.ndarray]]:
    """Several labellings of `sample`, which is this `share` of the data: one array for each piece and path.

    An AR-HMM's search is the best guess where the path is clear. Under heavy noise the single LDS has smoothed
    the switches away, and k-means on running regressions, or a guess at random, often ends higher.
    """
    if "labels" in sample.covariates:
        given = [sample.frames(piece, "labels")[:, 0] for piece in sample.pieces]
        if all(np.all(labels >= 0) for labels in given):
            return [[labels.astype(int) for labels in given]]
    searched = search_labels(Autoregressive(1), num_states, _as_data(paths, sample, num_states), share, rng)
    if num_states == 1:
        return [searched]
    frames = sample.num_frames
    others = [
        kmeans(np.concatenate([_running_weights(path, width) for path in paths]), num_states, rng)
        for width in _WINDOWS
    ]
    bouts = np.arange(frames) // np.clip(frames // (5 * num_states), 1, _BOUT)
    others += [rng.permutation(bouts[-1] + 1)[bouts] % num_states for _ in range(_RANDOM)]
    if "labels" in sample.covariates:
        known = np.concatenate([sample.frames(piece, "labels")[:, 0] for piece in sample.pieces])
        others = [respecting(labels, known, num_states) for labels in others]
    return [searched, *(np.split(labels, np.cumsum(list(map(len, paths)))[:-1]) for labels in others)]


def _running_weights(path: np.ndarray, width: int) -> np.ndarray:
    """The regression of each step on (where it began, 1), within a window around each frame."""
    before = np.concatenate([path[:1], path[:-1]])
    regressors = np.column_stack([before, np.ones(len(path))])
    gram, cross = (
        scipy.ndimage.uniform_filter1d(regressors[:, :, None] * other[:, None], width, 0)
        for other in (regressors, path - before)
    )
    return np.linalg.solve(gram + _RIDGE * np.eye(gram.shape[-1]), cross).reshape(len(path), -1)


def _as_data(paths: list[np.ndarray], sample: Dataset, num_states: int) -> Dataset:
    """The paths, less the frames that show nothing: there the smoother's mean would look like a noiseless state."""
    blank = [np.isnan(sample.frames(piece)).all(1, keepdims=True) for piece in sample.pieces]
    covariates = {
        name: [sample.frames(piece, name) for piece in sample.pieces]
        for name in sample.covariates.keys() & {"inputs", "labels"}
    }
    return for_training(
        Needs(standardize=True, accepts=("inputs",), num_labels=num_states),
        [np.where(unseen, np.nan, path) for path, unseen in zip(paths, blank, strict=True)],
        covariates,
        keep_outliers=True,
    )
