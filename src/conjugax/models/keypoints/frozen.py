"""Finding keypoints that a tracker, or the filling of its gaps, has held in place while the animal went on."""

import warnings

import numpy as np
from scipy import ndimage

_LEAST_FRAMES = 10
_LEAST_TRAVEL = 0.15  # of the body from its mean place meanwhile, in body lengths
_ALONG_TIME = [[0, 1, 0]] * 3


def frozen(points: np.ndarray) -> np.ndarray:
    """Which of the points (T, P, D), in body lengths, repeat their last position exactly while the body moves.

    Such a point stays near the body for long, so no test of its distance tells it from a posture.
    """
    repeats = np.zeros(points.shape[:2], bool)
    repeats[1:] = np.all(points[1:] == points[:-1], -1)
    found = np.zeros_like(repeats)
    if not repeats.any():
        return found
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A keypoint may never be seen.
        for span, keypoint in ndimage.find_objects(ndimage.label(repeats, _ALONG_TIME)[0]):
            if span.stop - span.start >= _LEAST_FRAMES:
                away = np.linalg.norm(points[span] - np.nanmean(points[span], 0), axis=-1)
                found[span, keypoint] = np.nanmedian(away, 1).max() > _LEAST_TRAVEL
    return found
