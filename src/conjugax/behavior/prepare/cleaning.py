"""Finding what the tracker got wrong: single points, and whole keypoints that do not describe the animal."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from conjugax.behavior.prepare.body import rotate
from conjugax.behavior.prepare.study import origin
from conjugax.behavior.series import interpolate, is_seen, quantile, thinned
from conjugax.errors import DataError
from conjugax.io import Recording
from conjugax.runtime.messages import called, note, some_of

ON_REQUEST = "ignored on request"
_FIXED = "fixed landmark"
_RARELY = 0.2  # A keypoint seen less often than this, beside the best one, would be mostly guessed.
_LOWEST_CONFIDENCE = 0.1  # A floor, for a recording in which even the best scores are poor.
# A spike leaves a point's path by more, and returns sooner, than a body part can.
_SPIKE_SECONDS = 0.1
_SPIKE_BODY_LENGTHS = 0.3
# A stray is further from the body than usual by both of these. Deviations alone would reject real postures.
_STRAY_BODY_LENGTHS = 0.5
_STRAY_DEVIATIONS = 6
_UNSEEN_SPEED = 5  # Body lengths a second: how far the animal may have gone since it was last seen well.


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
    return np.where(seen, np.nan_to_num(confidence / good, nan=1).clip(0, 1), 0)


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
    # The rule of Weinreb et al. (2024), with a floor.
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


def choose_keypoints(
    recordings: Sequence[Recording],
    sample: Sequence[Recording],
    ignore: Sequence[str],
    min_confidence: float | None,
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The keypoints to use, in the first recording's order, and why each of the others is left out.

    All the `recordings` must have them, and the `sample` shows how they are tracked.
    """
    names = list(dict.fromkeys(name for recording in recordings for name in recording.keypoints))
    if unknown := [name for name in ignore if name not in names]:
        raise DataError(
            f"Cannot ignore {', '.join(map(repr, unknown))}: the keypoints are {', '.join(names)}."
        )
    ignored = dict.fromkeys(ignore, ON_REQUEST)
    if set(names) <= set(ignored):
        raise DataError(f"{called('ignore')} names every keypoint. Leave at least one.")
    ignored |= _unshared(recordings, [name for name in names if name not in ignored])

    # The arena goes first: beside it, an animal that is mostly out of sight would seem rarely tracked.
    arena = functools.partial(_landmarks, arena=True)
    for reason, find in ((_FIXED, arena), ("rarely tracked", _rarely_seen), (_FIXED, _landmarks)):
        kept = [name for name in names if name not in ignored]
        samples = [thinned(confident_points(each, kept, min_confidence), 5000).copy() for each in sample]
        if not any(is_seen(each).any() for each in samples):
            raise DataError(
                f"{origin(recordings[0])}: no keypoint is tracked with confidence, here or "
                f"in any other recording. Check the tracking, or lower {called('min_confidence')}."
            )
        ignored |= {name: reason for name, found in zip(kept, find(samples), strict=True) if found}
    return tuple(name for name in names if name not in ignored), ignored


def _unshared(recordings: Sequence[Recording], names: list[str]) -> dict[str, str]:
    lacking = {
        name: list(dict.fromkeys(files))
        for name in names
        if (files := [origin(each) for each in recordings if name not in each.keypoints])
    }
    if not lacking:
        return {}
    if 2 * len(lacking) > len(names):
        odd = next(each for each in recordings if set(each.keypoints) != set(recordings[0].keypoints))
        raise DataError(
            f"The recordings share too few keypoints to be one kind of skeleton: {origin(recordings[0])} has "
            f"{', '.join(recordings[0].keypoints)}, but {origin(odd)} has {', '.join(odd.keypoints)}. "
            f"Segment them separately, or name the keypoints that differ in {called('ignore')}."
        )
    by_files: dict[str, list[str]] = {}
    for name, files in lacking.items():
        by_files.setdefault(some_of(files), []).append(name)
    absences = "; ".join(f"no {', '.join(absent)} in {files}" for files, absent in by_files.items())
    note(f"Using only the keypoints that all recordings have: there is {absences}.")
    return dict.fromkeys(lacking, "not in every recording")


def _rarely_seen(samples: list[np.ndarray]) -> np.ndarray:
    counts = is_seen(np.concatenate(samples)).sum(0)
    return counts < _RARELY * counts.max()


def _landmarks(samples: list[np.ndarray], *, arena: bool = False) -> np.ndarray:
    """The points that stay put, in most recordings, while the others travel a good part of their extent.

    With `arena`, only where they span the others' travels. That is stronger evidence, so they may then jitter
    more, and be mistaken for the animal in up to a quarter of the frames.
    """
    share = 0.75 if arena else 0.9
    stillness = 0.1 if arena else 0.05
    votes = np.zeros(samples[0].shape[1])
    for points in samples:
        ranges = _ranges(points, share)
        limit = stillness * np.nan_to_num(ranges).max()
        # Only frames that show the others count: a nose may be seen only when the animal leaves its nest.
        points = points[is_seen(points[:, ranges >= limit]).any(1)]
        ranges = _ranges(points, share)
        fixed = ranges < limit
        moving = ranges >= limit
        travel = quantile(ranges[moving], 0.25)
        extent = _extent(points[:, moving])
        # The still parts of a resting or head-fixed animal are no landmarks, so such a recording abstains.
        if (0 < extent < travel < 2 * _extent(points[:, fixed])) if arena else (travel > extent / 2):
            votes += (fixed.astype(int) - moving) * is_seen(points).sum(0)
    return votes > 0


def _ranges(points: np.ndarray, share: float) -> np.ndarray:
    """How near to its median each point stays, for a share of the frames."""
    return quantile(np.linalg.norm(points - quantile(points), axis=-1), share)


def _extent(points: np.ndarray) -> float:
    """How far the points of one frame commonly reach from their middle."""
    return float(quantile(np.linalg.norm(points - quantile(points, axis=1)[:, None], axis=-1).ravel(), 0.9))
