"""Learning the skeleton: the animal's size, its usual shape, and the principal components of its poses."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.errors import DataError
from conjugax.models.init.arrays import fill_forward, principal_axes, with_fixed_signs
from conjugax.models.keypoints.factors import Skeleton
from conjugax.models.keypoints.frozen import frozen
from conjugax.models.keypoints.placement import place

_PASSES, _FILLINGS = 3, 40
_PAIRED_FRAMES = 1024
# A point is a mistake if it is this many times further than usual from its place, or from its own path.
_FENCE = 6
_LEAST_STRAY, _LEAST_VARIANCE = 0.5, 1e-8  # in body lengths, and their squares


class Principal(NamedTuple):
    """A skeleton, each frame's pose (T, M) under it, and the variance (P,) that the poses leave to noise."""

    skeleton: Skeleton
    poses: np.ndarray
    variances: np.ndarray


def learn_skeleton(points: np.ndarray, size: int) -> Principal:
    """From points (T, P, D), with NaN for a missing one. The poses come out white."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A median may be of nothing.
        (length, typical), origin = _measure(points), np.nanmedian(points, (0, 1))
        points = np.where(frozen(points / length)[..., None], np.nan, points)
        aligned, gaps = _repaired(*_aligned((points - origin) / length, (typical - origin) / length))
    # A long gap that stayed as it was first filled would pass for a posture, so the components fill it in turn.
    for _ in range(_FILLINGS if gaps.any() else 1):
        shape, axes, scores, left = _components(aligned, size)
        aligned = aligned - gaps * left

    scales = np.sqrt(np.maximum(scores.var(0), _LEAST_VARIANCE))
    skeleton = Skeleton._make((shape, (axes * scales).reshape(*shape.shape, size), origin, length))
    return Principal(skeleton, scores / scales, np.mean(left**2, (0, 2)) + _LEAST_VARIANCE)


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


def _aligned(points: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Generalised Procrustes analysis with medians: the aligned points, and the shape that they vary about."""
    for _ in range(_PASSES):
        shape, seen = _facing_forward(shape), ~np.isnan(points[..., 0])
        weights = 1.0 * (seen & ~np.isnan(shape[:, 0]))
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


def _repaired(aligned: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
