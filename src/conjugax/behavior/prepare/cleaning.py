"""Finding the points that the tracker got wrong."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from conjugax.behavior.prepare.body import rotate
from conjugax.behavior.prepare.series import interpolate, is_seen, quantile
from conjugax.io import Recording

_LOWEST_CONFIDENCE = 0.1
_SPIKE_SECONDS = 0.1
_SPIKE_BODY_LENGTHS = 0.3
_STRAY_BODY_LENGTHS = 0.5
_STRAY_DEVIATIONS = 6
_UNSEEN_SPEED = 5  # Body lengths a second.


def confident_points(
    recording: Recording, keypoints: Sequence[str], min_confidence: float | None
) -> np.ndarray:
    """The positions (T, P, D) of `keypoints`, with NaN where the tracker doubted them.

    Trackers score on different scales, so the default threshold is half of what this recording's good points
    score, unless its tracker has a threshold of its own. For DeepLabCut that is the customary 0.5.
    """
    columns = [recording.keypoints.index(name) for name in keypoints]
    points = np.asarray(recording.positions, float)[:, columns]
    points[~np.isfinite(points).all(-1)] = np.nan
    # A body that loses all its size is a tracker's code for no animal, such as -1 in every cell.
    collapsed = (points == points[:, :1]).all((1, 2))
    if is_seen(points[~collapsed]).any():
        points[collapsed] = np.nan
    if recording.confidence is not None:
        confidence = recording.confidence[:, columns]
        if min_confidence is None:
            min_confidence = recording.min_confidence
        if min_confidence is None:
            good = quantile(confidence[is_seen(points)], 0.9)
            min_confidence = float(np.fmax(good / 2, _LOWEST_CONFIDENCE))
        points[confidence < min_confidence] = np.nan
    return points


def relative_confidence(recording: Recording, keypoints: Sequence[str], points: np.ndarray) -> np.ndarray:
    """The scores (T, P) of `points`, from 0 for no position to 1 for this recording's good ones."""
    seen = is_seen(points)
    if recording.confidence is None:
        return seen.astype(float)
    confidence = recording.confidence[:, [recording.keypoints.index(name) for name in keypoints]]
    good = np.fmax(quantile(confidence[seen], 0.9), _LOWEST_CONFIDENCE)
    return seen * np.nan_to_num(confidence / good, nan=1).clip(0, 1)


def outliers(points: np.ndarray, fps: float) -> np.ndarray:
    """Which of the points (T, P, D), in body lengths, are far from the body or from their own path."""
    # Medians are taken axis by axis. Along the recording's own principal axes, the camera's angle drops out.
    seen = points[is_seen(points)]
    planar = seen[:, 0] + 1j * seen[:, 1]
    if len(planar):
        points = rotate(points, -np.angle(np.sum((planar - planar.mean()) ** 2)) / 2)
    strays = _strays(points, fps)
    return strays | _spikes(np.where(strays[..., None], np.nan, points), fps)


def _strays(points: np.ndarray, fps: float) -> np.ndarray:
    # The rule of Weinreb et al. (2024), with a floor: alone, it rejects real postures of well-tracked points.
    reach = _reach(points)
    usual = quantile(reach)
    limit = usual + np.maximum(_STRAY_DEVIATIONS * quantile(np.abs(reach - usual)), _STRAY_BODY_LENGTHS)

    # Where half the points are wrong their median is too, so the sound frames on either side place the body.
    sound = np.flatnonzero(~(reach > limit).any(1) & (is_seen(points).mean(1) > 0.5))
    if len(sound) == 0:
        return reach > limit
    frames = np.arange(len(points))
    path = interpolate(quantile(points[sound], axis=1), sound, frames)
    nearest = sound[np.interp(frames, sound, np.arange(len(sound))).round().astype(int)]
    leeway = _UNSEEN_SPEED * np.abs(frames - nearest)[:, None] / fps
    far = np.linalg.norm(points - path[:, None], axis=-1) > limit + leeway
    return far | (_reach(np.where(far[..., None], np.nan, points)) > limit)


def _reach(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - quantile(points, axis=1)[:, None], axis=-1)


def _spikes(points: np.ndarray, fps: float) -> np.ndarray:
    # A running median leaves steady movement alone, however fast it is, and removes brief excursions.
    window = 2 * round(_SPIKE_SECONDS * fps) + 1
    spikes = np.zeros(points.shape[:2], bool)
    for keypoint, seen in enumerate(is_seen(points).T):
        path = points[seen, keypoint]
        if len(path) >= window:
            steady = np.stack([ndimage.median_filter(axis, window, mode="nearest") for axis in path.T], -1)
            spikes[seen, keypoint] = np.linalg.norm(path - steady, axis=-1) > _SPIKE_BODY_LENGTHS
    return spikes
