"""The start of the keypoint model.

The skeleton is the animal's size, its usual shape, and the principal components of its poses. The states and
their dynamics come from an AR-HMM of those poses.
"""

import warnings

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy import ndimage

from conjugax.data.batching import Piece
from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.energy.blocks.states import AbstractStates
from conjugax.energy.energy import Energy
from conjugax.energy.factors.markov import InitialState, Transitions
from conjugax.energy.terms import KnownLabels
from conjugax.errors import DataError
from conjugax.inference.conjugate.em import run_em
from conjugax.inference.conjugate.sweep import estimates
from conjugax.models.base import Values
from conjugax.models.init.arrays import fill_forward, kmeans, principal_axes, with_fixed_signs
from conjugax.models.init.guesses import by_piece, known_labels, numpy_rng, state_from_guess
from conjugax.models.keypoints.dynamics import LaggedDynamics, as_frames
from conjugax.models.keypoints.factors import Skeleton
from conjugax.models.keypoints.placement import frozen, place
from conjugax.runtime.compiling import jit

_SAMPLE_FRAMES = 2**16
_SWEEPS = 2  # More would give the states to levels of noise, which the poses still hold.
_LEAST_STEP = 1e-3  # in body lengths

_as_frames = jit(as_frames)

_PROCRUSTES_PASSES = 3
_FILLINGS = 40
_PAIRED_FRAMES = 1024
# A point is a mistake if it is this many times further than usual from its place, or from its own path.
_FENCE = 6
_LEAST_STRAY = 0.5  # in body lengths
_LEAST_VARIANCE = 1e-8


def keypoint_start(
    energy: Energy, size: int, lags: int, switching_travel: bool, data: Dataset, key: PRNGKeyArray
) -> Values:
    rng = numpy_rng(key)
    sample = subsample(data, _SAMPLE_FRAMES, rng)
    points = np.concatenate([_points(sample, piece) for piece in sample.pieces])
    skeleton, poses, variances = _learn_skeleton(points, size)

    states = energy.locals["states"]
    assert isinstance(states, AbstractStates)
    steps = np.diff(points, axis=0, prepend=np.nan) / skeleton.length
    features = poses
    if switching_travel:
        spreads = np.linalg.norm(skeleton.loadings, axis=(0, 1))
        features = np.column_stack([poses * spreads / spreads[0], _log_speeds(steps)])
    labels = kmeans(features, states.num_states, rng)
    if (known := known_labels(sample)) is not None:
        labels = np.where(known < 0, labels, known)

    step = np.asarray(_typical_step(steps))
    if switching_travel:
        step = np.array([_typical_step(steps[labels == state]) for state in range(states.num_states)])
    dynamics = _autoregressions(energy, lags, sample, poses, labels)
    return {**dynamics, "skeleton": skeleton, "precision": 1 / variances, "travel": np.asarray(step**-2)}


def _typical_step(steps: np.ndarray) -> float:
    """Of the points, in each coordinate."""
    steps = steps[~np.isnan(steps)]
    return _LEAST_STEP + (np.quantile(np.abs(steps), 0.75) if len(steps) else 0)


def _log_speeds(steps: np.ndarray) -> np.ndarray:
    """The body's standardised log speed (T,), from its points' steps (T, P, D). Medians leave the mistakes out."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A frame may have no point.
        velocity = fill_forward(np.nanmedian(steps, 1))
    velocity = ndimage.median_filter(velocity, (5, 1), mode="nearest")
    speeds = np.log(_LEAST_STEP + np.linalg.norm(velocity, axis=-1))
    return (speeds - speeds.mean()) / np.sqrt(speeds.var() + _LEAST_VARIANCE)


def _points(data: Dataset, piece: Piece) -> np.ndarray:
    """(S, P, D), with NaN throughout a point that the model ignores."""
    points = data.frames(piece).reshape(-1, *data.schema.image)
    seen = ~np.isnan(points).any(-1)
    if "confidence" in data.covariates:
        seen &= data.frames(piece, "confidence") > 0
    return np.where(seen[..., None], points, np.nan)


def _autoregressions(
    energy: Energy, lags: int, data: Dataset, poses: np.ndarray, labels: np.ndarray
) -> Values:
    """EM from these labels, with the poses taken as known."""
    blocks = {name: energy.globals[name] for name in ("initial", "transition", "dynamics")}
    factors = [InitialState(), Transitions(), LaggedDynamics(lags).regression, KnownLabels()]
    arhmm = Energy({**blocks, "states": energy.locals["states"]}, factors)
    batches = list(map(_as_frames, jax.device_put(data.pad(by_piece(data, poses))), data))
    state = state_from_guess(arhmm, data, {"states": labels}, batches=batches)
    return estimates(arhmm, run_em(arhmm, state, batches, _SWEEPS).state.beliefs)


def _learn_skeleton(points: np.ndarray, size: int) -> tuple[Skeleton, np.ndarray, np.ndarray]:
    """The skeleton of points (T, P, D), their white poses (T, M), and the variances (P,) that those leave."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A median may be of nothing.
        length, typical = _measure(points)
        origin = np.nanmedian(points, (0, 1))
        points = np.where(frozen(points / length)[..., None], np.nan, points)
        aligned, gaps = _repair(*_align((points - origin) / length, (typical - origin) / length))
    # A long gap that stayed as it was first filled would pass for a posture, so the components fill it in turn.
    for _ in range(_FILLINGS if gaps.any() else 1):
        shape, axes, scores, left = _components(aligned, size)
        aligned = np.where(gaps, aligned - left, aligned)

    scales = np.sqrt(np.maximum(scores.var(0), _LEAST_VARIANCE))
    skeleton = Skeleton._make((shape, (axes * scales).reshape(*shape.shape, size), origin, length))
    return skeleton, scores / scales, np.mean(left**2, (0, 2)) + _LEAST_VARIANCE


def _components(aligned: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """The mean (P, D) of the centred points, the leading axes (PD, M), their scores, and what those leave."""
    centred = aligned - aligned.mean(1, keepdims=True)
    shape = centred.mean(0)
    change = (centred - shape).reshape(len(aligned), -1)
    axes = with_fixed_signs(principal_axes(change.T @ change, size)[1])
    scores = change @ axes
    return shape, axes, scores, (change - scores @ axes.T).reshape(aligned.shape)


def _measure(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The longest median distance between two keypoints, and the frame that best keeps those distances."""
    points = points[np.sum(~np.isnan(points[..., 0]), 1) > 1]
    points = points[:: len(points) // _PAIRED_FRAMES + 1]
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
    usual = np.nanmedian(distances, 0)
    if not len(points) or not np.nanmax(usual) > 0:
        raise DataError("No two keypoints are usually seen apart in one frame, so there is no body to pose.")
    length = np.nanmax(usual)
    return length, points[np.argmin(np.fmin(np.abs(distances - usual), length).sum((1, 2)))]


def _align(points: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Generalised Procrustes analysis with medians: the aligned points, and the shape that they vary about."""
    for _ in range(_PROCRUSTES_PASSES):
        shape = _facing_forward(shape)
        seen = ~np.isnan(points[..., 0])
        weights = (seen & ~np.isnan(shape[:, 0])).astype(float)
        found = place(list(np.nan_to_num(points).T[:, :, None]), weights.T[:, None], np.nan_to_num(shape))
        aligned = np.asarray(found.aligned)[:, :, 0].T
        aligned = np.where((seen & (weights.sum(1, keepdims=True) > 1))[..., None], aligned, np.nan)
        shape = np.nanmedian(aligned, 0)
    return aligned, np.nan_to_num(shape)


def _facing_forward(shape: np.ndarray) -> np.ndarray:
    """Centred, with its long axis along the first coordinate and its first keypoint in front."""
    shape = shape - np.nanmean(shape, 0)
    outline = shape[:, 0] + 1j * shape[:, 1]
    outline *= np.exp(-0.5j * np.angle(np.nansum(outline**2)))
    outline *= np.copysign(1, outline.real[~np.isnan(outline)][0])
    return np.column_stack([outline.real, outline.imag, shape[:, 2:]])


def _repair(aligned: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points with their gaps and mistakes filled, lest those earn components, and where the gaps were."""
    change = aligned - shape
    reach = np.linalg.norm(change, axis=-1, keepdims=True)
    change = np.where(reach > np.fmax(_FENCE * np.nanmedian(reach, 0), _LEAST_STRAY), np.nan, change)
    gaps = np.isnan(change)
    change = fill_forward(change.reshape(len(change), -1)).reshape(change.shape)
    steady = ndimage.median_filter(change, (5, 1, 1), mode="nearest")
    leap = np.linalg.norm(change - steady, axis=-1, keepdims=True)
    step = np.median(np.linalg.norm(change - np.roll(change, 1, 0), axis=-1, keepdims=True), 0)
    return shape + np.where(leap > _FENCE * step, steady, change), gaps
