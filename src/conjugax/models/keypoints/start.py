"""Where a fit starts: the skeleton from principal components, and an AR-HMM of the poses that it gives."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.data.batch import Batch
from conjugax.data.batching import Piece
from conjugax.data.dataset import Dataset
from conjugax.data.windows import subsample
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.base import KnownLabels
from conjugax.energy.factors.lagged_dynamics import LaggedDynamics, as_frames
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.inference.conjugate.sweep import State, Statistics, sweep
from conjugax.inference.method import estimates
from conjugax.models.base import Values
from conjugax.models.init.kmeans import kmeans
from conjugax.models.init.starts import numpy_rng, state_given
from conjugax.models.keypoints.skeleton import learn_skeleton

_SAMPLE_FRAMES = 2**16
_ITERATIONS = 2  # More would give the states to levels of noise, which the poses still hold.
_LEAST_STEP = 1e-3  # in body lengths


def keypoint_start(energy: Energy, size: int, lags: int, data: Dataset, key: PRNGKeyArray) -> Values:
    rng = numpy_rng(key)
    sample = subsample(data, _SAMPLE_FRAMES, rng)
    points = np.concatenate([_points(sample, piece) for piece in sample.pieces])
    skeleton, poses, variances = learn_skeleton(points, size)

    steps = np.diff(points, axis=0)[~np.isnan(np.diff(points, axis=0))] / skeleton.length
    step = _LEAST_STEP + (np.quantile(np.abs(steps), 0.75) if len(steps) else 0)
    known = {"skeleton": skeleton, "precision": 1 / variances, "travel": np.asarray(step**-2)}
    return {**_autoregressions(energy, lags, sample, poses, rng), **known}


def _points(data: Dataset, piece: Piece) -> np.ndarray:
    """(S, P, D), with NaN throughout a point that the model ignores."""
    points = data.frames(piece).reshape(-1, *data.schema.image)
    seen = ~np.isnan(points).any(-1)
    if "confidence" in data.covariates:
        seen &= data.frames(piece, "confidence") > 0
    return np.where(seen[..., None], points, np.nan)


def _autoregressions(
    energy: Energy, lags: int, data: Dataset, poses: np.ndarray, rng: np.random.Generator
) -> Values:
    """EM from k-means, with the poses taken as known."""
    states = energy.locals["states"]
    assert isinstance(states, AbstractStates)
    blocks = {name: energy.globals[name] for name in ("initial", "transition", "dynamics")}
    factors = [InitialState(), Transitions(), LaggedDynamics(lags).regression, KnownLabels()]
    known = Energy({**blocks, "states": states}, factors)

    ends = np.cumsum([piece.size for piece in data.pieces])[:-1]
    paths, clusters = (
        data.pad(np.split(each, ends)) for each in (poses, kmeans(poses, states.num_states, rng))
    )
    batches, found = zip(*map(functools.partial(_observed, states), data, paths, clusters), strict=True)
    state = State(state_given(known, batches, found).beliefs)
    for _ in range(_ITERATIONS):
        state, _ = sweep(known, state, batches, "maximize")
    return estimates(known, state.beliefs)


@eqx.filter_jit
def _observed(
    states: AbstractStates, batch: Batch, path: np.ndarray, clusters: np.ndarray
) -> tuple[Batch, Statistics]:
    labels = clusters if batch.labels is None else jnp.where(batch.labels < 0, clusters, batch.labels)
    return as_frames(jnp.asarray(path), batch), {"states": states.statistics(jnp.asarray(labels), batch)}
