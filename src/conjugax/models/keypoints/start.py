"""Where a fit starts: the skeleton from principal components, and an AR-HMM of the poses that it gives."""

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from conjugax.data.batching import Piece
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.base import KnownLabels
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.inference.conjugate.em import run_em
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import kmeans
from conjugax.models.init.guesses import by_piece, known_labels, numpy_rng, state_from_guess
from conjugax.models.keypoints.dynamics import LaggedDynamics, as_frames
from conjugax.models.keypoints.skeleton import learn_skeleton

_SAMPLE_FRAMES = 2**16
_SWEEPS = 2  # More would give the states to levels of noise, which the poses still hold.
_LEAST_STEP = 1e-3  # in body lengths

_as_frames = eqx.filter_jit(as_frames)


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
    arhmm = Energy({**blocks, "states": states}, factors)

    labels = kmeans(poses, states.num_states, rng)
    if (known := known_labels(data)) is not None:
        labels = np.where(known < 0, labels, known)
    batches = list(map(_as_frames, data.pad(by_piece(data, poses)), data))
    state = state_from_guess(arhmm, data, {"states": labels}, batches=batches)
    return estimates(arhmm, run_em(arhmm, state, batches, _SWEEPS).state.beliefs)
