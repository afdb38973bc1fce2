"""Choosing the keypoints that describe the animal."""

from collections.abc import Sequence

import numpy as np

from conjugax.behavior._cleaning import confident_points
from conjugax.behavior._notes import note
from conjugax.behavior._reading import origin
from conjugax.behavior._series import is_seen, quantile, thinned
from conjugax.errors import DataError
from conjugax.io import Recording

ON_REQUEST = "ignored on request"
_RARELY = 0.2
_LANDMARK_RANGE = 0.05


def choose_keypoints(
    recordings: Sequence[Recording], ignore: Sequence[str], min_confidence: float | None
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The keypoints to use, in the first recording's order, and why each of the others is left out."""
    names = list(dict.fromkeys(name for recording in recordings for name in recording.keypoints))
    if unknown := [name for name in ignore if name not in names]:
        raise DataError(
            f"Cannot ignore {', '.join(map(repr, unknown))}: the keypoints are {', '.join(names)}."
        )
    ignored = dict.fromkeys(ignore, ON_REQUEST)
    if set(names) <= set(ignored):
        raise DataError("--ignore names every keypoint. Leave at least one.")
    ignored |= _unshared(recordings, [name for name in names if name not in ignored])

    for reason, find in (("rarely tracked", _rarely_seen), ("fixed landmark", _landmarks)):
        kept = [name for name in names if name not in ignored]
        samples = [thinned(confident_points(each, kept, min_confidence), 5000) for each in recordings]
        if not any(is_seen(sample).any() for sample in samples):
            raise DataError(
                f"{origin(recordings[0])}: no keypoint is tracked with confidence, here or "
                "in any other recording. Check the tracking, or lower --min-confidence."
            )
        ignored |= {name: reason for name, found in zip(kept, find(samples), strict=True) if found}
    return tuple(name for name in names if name not in ignored), ignored


def _unshared(recordings: Sequence[Recording], names: list[str]) -> dict[str, str]:
    lacking = {name: each for each in reversed(recordings) for name in names if name not in each.keypoints}
    if not lacking:
        return {}
    odd = next(each for each in recordings if set(each.keypoints) != set(recordings[0].keypoints))
    difference = (
        f"{origin(recordings[0])} has {', '.join(recordings[0].keypoints)}, "
        f"but {origin(odd)} has {', '.join(odd.keypoints)}"
    )
    if 2 * len(lacking) > len(names):
        raise DataError(
            f"The recordings share too few keypoints to be one kind of skeleton: {difference}. "
            "Segment them separately, or name the keypoints that differ in --ignore."
        )
    note(f"Using only the keypoints that all recordings have: {difference}.")
    return {name: "not in every recording" for name in names if name in lacking}


def _rarely_seen(samples: list[np.ndarray]) -> np.ndarray:
    counts = is_seen(np.concatenate(samples)).sum(0)
    return counts < _RARELY * counts.max()


def _landmarks(samples: list[np.ndarray]) -> np.ndarray:
    """The points that stay put, in most recordings, while the others travel a good part of their extent."""
    votes = np.zeros(samples[0].shape[1])
    for points in samples:
        ranges = quantile(np.linalg.norm(points - quantile(points), axis=-1), 0.9)
        widest = np.nan_to_num(ranges).max()
        fixed, moving = ranges < _LANDMARK_RANGE * widest, ranges >= _LANDMARK_RANGE * widest
        others = points[:, moving]
        extent = np.linalg.norm(others - quantile(others, axis=1)[:, None], axis=-1)
        # The still parts of a resting or head-fixed animal are no landmarks, so such a recording abstains.
        if quantile(ranges[moving], 0.25) > quantile(extent.ravel(), 0.9) / 2:
            votes += (fixed.astype(int) - moving) * is_seen(points).sum(0)
    return votes > 0
