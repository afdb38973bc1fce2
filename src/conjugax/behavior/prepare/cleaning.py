"""Finding the single points that the tracker doubted, or got wrong."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from conjugax.behavior.prepare.body import Body, planar, rotate, usual_distances
from conjugax.behavior.series import interpolate, is_seen, quantile, take_frames
from conjugax.io import Recording
from conjugax.models.keypoints.placement import frozen

GOOD_SCORE = 0.99  # A quantile. It is high, as the animal may be out of sight for most of a recording.
_LOWEST_CONFIDENCE = 0.1  # A floor, for a recording in which even the best scores are poor.
# A spike leaves a point's path by more, and returns sooner, than a body part can.
_SPIKE_SECONDS = 0.1
_SPIKE_BODY_LENGTHS = 0.3
# A stray is further from the body than usual by both of these. Deviations alone would reject real postures.
_STRAY_BODY_LENGTHS = 0.5
_STRAY_DEVIATIONS = 6
_UNSEEN_SPEED = 5  # Body lengths a second: how far the animal may have gone since it was last seen well.


def confident_points(
    recording: Recording, keypoints: Sequence[str], min_confidence: float | None, good: float = 0.9
) -> np.ndarray:
    """The positions (T, P, D) of `keypoints`, with NaN where the tracker doubted them or the recording lacks them.

    Trackers score on different scales, so the default threshold is half of the `good` quantile of this recording's
    scores, unless its tracker has a threshold of its own. For DeepLabCut that is the customary 0.5.
    """
    points = _columns(recording, np.asarray(recording.positions, float), keypoints)
    points[~np.isfinite(points).all(-1)] = np.nan
    # A body that loses all its size is a tracker's code for no animal, such as -1 in every cell.
    own = points[:, np.isin(keypoints, recording.keypoints)]
    collapsed = (own == own[:, :1]).all((1, 2))
    if (is_seen(points).any(1) & ~collapsed).any():
        points[collapsed] = np.nan
    if recording.confidence is not None:
        confidence = scores_of(recording, keypoints)
        if min_confidence is None:
            min_confidence = recording.min_confidence
        if min_confidence is None:
            min_confidence = usual_threshold(confidence[is_seen(points)], good)
        points[confidence < min_confidence] = np.nan
    return points


def usual_threshold(scores: np.ndarray, good: float) -> float:
    """Half of the `good` quantile of the `scores` (N,)."""
    return float(np.fmax(quantile(scores, good) / 2, _LOWEST_CONFIDENCE))


def scores_of(recording: Recording, keypoints: Sequence[str]) -> np.ndarray:
    """The tracker's scores (T, P) of `keypoints`; NaN where it gives none."""
    if recording.confidence is None:
        return np.full((len(recording.positions), len(keypoints)), np.nan)
    return _columns(recording, np.asarray(recording.confidence), keypoints)


def measurements_of(
    recording: Recording, keypoints: Sequence[str], min_confidence: float | None, length: float
) -> tuple[np.ndarray, np.ndarray]:
    """The tracker's own points (T, P, D) in body lengths, however doubtful, unless the user set a threshold.

    With them come their scores (T, P), from 0 for no position to 1 for this recording's good ones.
    """
    points = confident_points(recording, keypoints, -np.inf if min_confidence is None else min_confidence)
    points /= length
    points[frozen(points)] = np.nan
    seen = is_seen(points)
    confidence = scores_of(recording, keypoints)
    good = np.fmax(quantile(confidence[seen], 0.9), _LOWEST_CONFIDENCE)
    return points, np.where(seen, np.nan_to_num(confidence / good, nan=1).clip(0, 1), 0)


def _columns(recording: Recording, values: np.ndarray, keypoints: Sequence[str]) -> np.ndarray:
    """A copy of the `values` (T, the recording's keypoints, ...) for these `keypoints`; NaN for any that it lacks."""
    known = np.isin(keypoints, recording.keypoints)
    columns = [recording.keypoints.index(name) if name in recording.keypoints else 0 for name in keypoints]
    taken = np.asfortranarray(values[:, columns])
    return taken if known.all() else np.where(known.reshape(-1, *[1] * (values.ndim - 2)), taken, np.nan)


def without_runaways(points: np.ndarray, fps: float) -> np.ndarray:
    """The points (T, P, D), in any units, with NaN for those that stray by the animal's whole length.

    They would spoil any measure of the body, and swapped points never stray so far.
    """
    length = np.nan_to_num(usual_distances(points, 0.5)).max()
    if length == 0:
        return points
    runaways = outliers(points * (_STRAY_BODY_LENGTHS / length), fps, spikes=False)
    return np.where(runaways[..., None], np.nan, points)


def without_outliers(points: np.ndarray, body: Body, fps: float) -> np.ndarray:
    """The points (T, P, D), in body lengths, with NaN for those that are frozen or are `outliers`."""
    if body.is_fixed:  # A lick is as quick as a glitch, and a still point is no fault.
        return np.where(outliers(points, fps, spikes=False)[..., None], np.nan, points)
    points = np.where(frozen(points)[..., None], np.nan, points)
    rejected = np.zeros(points.shape[:2], bool, "F")
    if not body.trunk.all():  # The tail is judged by the whole length, and has no say about the trunk.
        rejected = outliers(points / np.nanmax(body.distances), fps)
    rejected[:, body.trunk] = outliers(points[:, body.trunk], fps)
    points[rejected] = np.nan
    # Where a point is often wrong, its mistakes pass for usual. But none can be further off than the animal is long.
    middle = quantile(points[:, body.trunk], axis=1)
    points[_reach(points, middle) > np.nanmax(body.distances) + _STRAY_BODY_LENGTHS] = np.nan
    return points


def outliers(points: np.ndarray, fps: float, *, spikes: bool = True) -> np.ndarray:
    """Which of the points (T, P, D), in body lengths, are far from the body or, with `spikes`, from their own path."""
    # Medians are taken axis by axis. Along the recording's own principal axes, the camera's angle drops out.
    points = np.asfortranarray(points)
    places = planar(points).T[is_seen(points).T]
    if len(places):
        points = rotate(points, -np.angle(np.sum((places - places.mean()) ** 2)) / 2)
    strays = _strays(points, fps)
    return strays | _spikes(np.where(strays[..., None], np.nan, points), fps) if spikes else strays


def _strays(points: np.ndarray, fps: float) -> np.ndarray:
    # The rule of Weinreb et al. (2024), with a floor.
    middle = quantile(points, axis=1)
    reach = _reach(points, middle)
    usual = quantile(reach)
    limit = usual + np.maximum(_STRAY_DEVIATIONS * quantile(np.abs(reach - usual)), _STRAY_BODY_LENGTHS)
    strays = reach > limit

    # Where half the points are wrong their median is too, so the sound frames on either side place the body.
    is_sound = ~strays.any(1) & (is_seen(points).mean(1) > 0.5)
    if is_sound.all() or not is_sound.any():
        return strays
    sound = np.flatnonzero(is_sound)
    frames = np.flatnonzero(~is_sound)
    doubted = take_frames(points, frames)
    path = interpolate(take_frames(middle, sound), sound, frames)
    nearest = sound[np.interp(frames, sound, np.arange(len(sound))).round().astype(int)]
    leeway = _UNSEEN_SPEED * np.abs(frames - nearest)[:, None] / fps
    far = _reach(doubted, path) > limit + leeway
    doubted[far] = np.nan
    strays[frames] = far | (_reach(doubted, quantile(doubted, axis=1)) > limit)
    return strays


def _reach(points: np.ndarray, middle: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - middle[:, None], axis=-1)


def _spikes(points: np.ndarray, fps: float) -> np.ndarray:
    # A running median leaves steady movement alone, however fast it is, and removes brief excursions.
    window = 2 * round(_SPIKE_SECONDS * fps) + 1
    spikes = np.zeros(points.shape[:2], bool, "F")
    for keypoint, seen in enumerate(is_seen(points).T):
        path = take_frames(points[:, keypoint], np.flatnonzero(seen))
        if len(path) >= window:
            steady = _running_median(path, window)
            spikes[seen, keypoint] = np.linalg.norm(path - steady, axis=-1) > _SPIKE_BODY_LENGTHS
    return spikes


def _running_median(path: np.ndarray, window: int) -> np.ndarray:
    """Of each axis of a `path` (T, D), held at its ends. SciPy is quick only in 1-D, so the axes go end to end."""
    reach = window // 2
    padded = path.T.take(np.arange(-reach, len(path) + reach), axis=1, mode="clip")
    medians = ndimage.median_filter(padded.ravel(), window).reshape(padded.shape)
    return medians[:, reach : reach + len(path)].T
