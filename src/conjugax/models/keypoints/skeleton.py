"""Learning the skeleton: the animal's size, its usual shape, and the principal components of its poses."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.energy.keypoints import Skeleton
from conjugax.errors import DataError
from conjugax.models.keypoints.placement import place
from conjugax.models.starts import filled_forward

_PASSES = 3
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
        aligned = _repaired(*_aligned((points - origin) / length, (typical - origin) / length))
    flat = (aligned - aligned.mean(1, keepdims=True)).reshape(len(points), -1)
    mean = flat.mean(0)

    variances, axes = np.linalg.eigh(np.cov(flat, rowvar=False, ddof=0))
    scales, axes = np.sqrt(np.maximum(variances[::-1][:size], _LEAST_VARIANCE)), axes[:, ::-1][:, :size]
    # An eigenvector's sign is arbitrary, and could otherwise turn on the last bit of the input.
    axes = axes * np.where(np.sqrt(np.arange(1, len(axes) + 1)) @ axes < 0, -1, 1)
    scores = (flat - mean) @ axes
    left = np.mean((flat - mean - scores @ axes.T).reshape(points.shape) ** 2, (0, 2))

    shape, loadings = mean.reshape(points.shape[1:]), (axes * scales).reshape(*points.shape[1:], size)
    return Principal(
        Skeleton._make((shape, loadings, origin, length)), scores / scales, left + _LEAST_VARIANCE
    )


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


def _repaired(aligned: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The points with their gaps and mistakes filled, or else the mistakes would earn components."""
    change = aligned - shape
    reach = np.linalg.norm(change, axis=-1, keepdims=True)
    change = np.where(reach > np.fmax(_FENCE * np.nanmedian(reach, 0), _LEAST_STRAY), np.nan, change)
    change = filled_forward(change.reshape(len(change), -1)).reshape(change.shape)
    steady = ndimage.median_filter(change, (5, 1, 1), mode="nearest")
    leap = np.linalg.norm(change - steady, axis=-1, keepdims=True)
    step = np.median(np.linalg.norm(change - np.roll(change, 1, 0), axis=-1, keepdims=True), 0)
    return shape + np.where(leap > _FENCE * step, steady, change)
