"""Choosing the keypoints that describe the animal."""

import functools
from collections.abc import Sequence

import numpy as np

from conjugax.behavior.prepare.cleaning import confident_points
from conjugax.behavior.prepare.reading import origin
from conjugax.behavior.prepare.series import is_seen, quantile, thinned
from conjugax.errors import DataError
from conjugax.io import Recording
from conjugax.runtime.messages import note, some_of

ON_REQUEST = "ignored on request"
_RARELY = 0.2
_FIXED = "fixed landmark"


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
        raise DataError("--ignore names every keypoint. Leave at least one.")
    ignored |= _unshared(recordings, [name for name in names if name not in ignored])

    # The arena goes first: beside it, an animal that is mostly out of sight would seem rarely tracked.
    arena = functools.partial(_landmarks, arena=True)
    for reason, find in ((_FIXED, arena), ("rarely tracked", _rarely_seen), (_FIXED, _landmarks)):
        kept = [name for name in names if name not in ignored]
        samples = [thinned(confident_points(each, kept, min_confidence), 5000).copy() for each in sample]
        if not any(is_seen(each).any() for each in samples):
            raise DataError(
                f"{origin(recordings[0])}: no keypoint is tracked with confidence, here or "
                "in any other recording. Check the tracking, or lower --min-confidence."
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
        difference = (
            f"{origin(recordings[0])} has {', '.join(recordings[0].keypoints)}, "
            f"but {origin(odd)} has {', '.join(odd.keypoints)}"
        )
        raise DataError(
            f"The recordings share too few keypoints to be one kind of skeleton: {difference}. "
            "Segment them separately, or name the keypoints that differ in --ignore."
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
    share, stillness = (0.75, 0.1) if arena else (0.9, 0.05)
    votes = np.zeros(samples[0].shape[1])
    for points in samples:
        ranges = _ranges(points, share)
        limit = stillness * np.nan_to_num(ranges).max()
        # Only frames that show the others count: a nose may be seen only when the animal leaves its nest.
        points = points[is_seen(points[:, ranges >= limit]).any(1)]
        ranges = _ranges(points, share)
        fixed, moving = ranges < limit, ranges >= limit
        travel, extent = quantile(ranges[moving], 0.25), _extent(points[:, moving])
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
