"""The start of a linear dynamical system: guess the latent path by linear algebra, then climb a little."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from conjugax.data.batch import Batch
from conjugax.data.dataset import Dataset
from conjugax.energy.blocks.latent_chain import LatentChain, Statistics
from conjugax.energy.energy import Energy
from conjugax.inference.conjugate.sweep import State, sweep
from conjugax.inference.method import estimates, points
from conjugax.models.init.starts import state_given

_SWEEPS = 15
_WINDOW_CELLS = 32  # in the past, and in the future, unless the latent needs more
_LEAST_NOISE = 0.25  # of the variance between neighbouring frames; EM is slow to raise a variance from zero


def subspace_start(energy: Energy, data: Dataset, rng: np.random.Generator) -> State:
    """The best of a few EM sweeps from each of two guesses, with the latent's statistics kept."""
    block = energy.locals["latent"]
    assert isinstance(block, LatentChain)
    edges = np.cumsum([piece.size for piece in data.pieces])[:-1]
    climbs = [
        _climb(energy, block, data, np.split(_spanning(guess, block.size, rng), edges))
        for guess in _guesses(data, block.size, edges)
    ]
    return max(climbs, key=lambda climb: np.nan_to_num(climb[1], nan=-np.inf))[0]


def _climb(
    energy: Energy, block: LatentChain, data: Dataset, paths: Sequence[np.ndarray]
) -> tuple[State, float]:
    found = [
        {"latent": _statistics(block, path, batch)} for path, batch in zip(data.pad(paths), data, strict=True)
    ]
    values = estimates(energy, state_given(energy, data, found).beliefs)
    if data.schema.noise:
        noise = np.concatenate([data.frames(piece, "noise") for piece in data.pieces])
        values["precision"] = 1 / np.ma.median(np.ma.masked_invalid(noise), 0).filled(1)
    else:
        values["precision"] = np.minimum(values["precision"], 1 / (_LEAST_NOISE * data.schema.local_variance))
    state = State(points(energy, values))
    for _ in range(_SWEEPS):
        state, objective = sweep(energy, state, data, "maximize", keep_locals=True)
    return state, float(objective)


@eqx.filter_jit
def _statistics(block: LatentChain, path: np.ndarray, batch: Batch) -> Statistics:
    return block.statistics(jnp.asarray(path), batch)


def _guesses(data: Dataset, size: int, edges: np.ndarray) -> list[np.ndarray]:
    """Features of all the frames, end to end, whose first columns may be the latent.

    The frames' principal components serve when each frame shows the whole latent. Otherwise it takes the
    directions of the past that best predict the future: canonical variate analysis (Larimore 1990).
    """
    frames = np.concatenate([_interpolated(data.frames(piece)) for piece in data.pieces])
    inputs = np.zeros((len(frames), 0))
    if "inputs" in data.covariates:
        inputs = np.concatenate([data.frames(piece, "inputs") for piece in data.pieces])
    components = _components(frames)[:, : 2 * size + 2]
    reach = np.arange(max(2, -(-max(_WINDOW_CELLS, 2 * size) // components.shape[1])))

    def window(features: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        padded = (np.pad(part, ((len(reach), len(reach)), (0, 0))) for part in np.split(features, edges))
        return np.concatenate(
            [
                np.hstack(part[np.arange(len(reach), len(part) - len(reach)) + offsets[:, None]])
                for part in padded
            ]
        )

    coming = window(inputs, reach + 1)
    past = np.hstack([window(components, -reach), window(inputs, -reach)])
    explained, future = _without(past, coming), _without(window(components, reach + 1), coming)
    whitener = _whitener(explained)
    directions = np.linalg.svd((explained @ whitener).T @ (future @ _whitener(future)), full_matrices=False)[
        0
    ]
    return [_components(_without(frames, inputs)), past @ (whitener @ directions)]


def _interpolated(frames: np.ndarray) -> np.ndarray:
    time, seen = np.arange(len(frames)), ~np.isnan(frames)
    columns = zip(frames.T, seen.T, strict=True)
    return np.stack(
        [np.interp(time, time[at], column[at]) if at.any() else 0.0 * time for column, at in columns], 1
    )


def _without(features: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    return features - regressors @ np.linalg.lstsq(regressors, features)[0]


def _components(features: np.ndarray) -> np.ndarray:
    """Principal components, largest first. Their signs follow the data, not the eigensolver's rounding."""
    scores = features @ np.linalg.eigh(features.T @ features)[1][:, ::-1]
    return scores * np.where(np.sum(scores**3, 0) < 0, -1, 1)


def _whitener(features: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    return axes / np.sqrt(variances + 1e-6 * variances.max() + 1e-30) @ axes.T


def _spanning(features: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """The first `size` columns with unit mean square. Noise stands in for any that are absent or empty."""
    path = 1e-6 * rng.standard_normal((len(features), size))
    path[:, : features.shape[1]] += features[:, :size]
    return path / np.sqrt(np.mean(path**2, 0))
