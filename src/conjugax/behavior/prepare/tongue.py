"""The tongue of a head-fixed animal. When the tracker does not see it, it is in the mouth, and not lost."""

from collections.abc import Sequence

import numpy as np

from conjugax.behavior.prepare.body import usual_distances
from conjugax.behavior.series import is_seen, quantile

FEWEST_SIGHTINGS = 15  # Fewer may all be the tracker's mistakes.
_DEPTH = 0.15  # How far inside the lips it rests, as a share of the longest distance between keypoints.


def is_tongue(keypoints: Sequence[str]) -> np.ndarray:
    """Which of the keypoints (P,) are on it. Only a name can tell it from a point that is badly tracked."""
    return np.array(["tongue" in name.casefold() for name in keypoints])


def resting_places(points: np.ndarray, keypoints: Sequence[str]) -> np.ndarray:
    """Where each point of the tongue lies inside the mouth, (P, D), from a recording's `points` (T, P, D).

    It is NaN for the other keypoints, and for a tongue that hardly ever shows: that gives no sign of the mouth.
    """
    rests = np.full(points.shape[1:], np.nan)
    tongue = is_tongue(keypoints)
    if tongue.all() or not tongue.any():
        return rests
    rare = tongue & (is_seen(points).sum(0) < FEWEST_SIGHTINGS)
    points = np.where(rare[:, None], np.nan, points)
    face = quantile(quantile(points[:, ~tongue]))
    depth = _DEPTH * np.nan_to_num(usual_distances(points)).max()
    for keypoint in np.flatnonzero(tongue & ~rare):
        usual = quantile(points[:, keypoint])
        outwards = (usual - face) / max(np.linalg.norm(usual - face), np.finfo(float).tiny)
        lips = quantile((points[:, keypoint] - usual) @ outwards, 0.1)
        rests[keypoint] = usual + (lips - depth) * outwards
    return rests


def with_tongue_at_rest(points: np.ndarray, keypoints: Sequence[str], rests: np.ndarray) -> np.ndarray:
    """The `points` (T, P, D) with the tongue at its `rests`, in the frames that show the face without it.

    A tongue that has no resting place is NaN throughout.
    """
    tongue = is_tongue(keypoints)
    if tongue.all() or not tongue.any():
        return points
    seen = is_seen(points)
    hidden = ~seen & seen[:, ~tongue].any(1, keepdims=True)
    return np.where((tongue & (hidden | ~is_seen(rests)))[..., None], rests, points)


def without_resting_tongue(
    missing: np.ndarray, keypoints: Sequence[str], tracked: Sequence[str]
) -> np.ndarray:
    """`missing` (T, P), less a `tracked` tongue. That of an animal that never licks rests where the others' do."""
    resting = is_tongue(keypoints) & np.isin(keypoints, tracked)
    return missing & ~(resting & ~missing.all(1, keepdims=True))
