"""Choosing the keypoints that describe the animal, and seeing whether it is free to travel."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from conjugax.behavior.prepare.cleaning import GOOD_SCORE, confident_points
from conjugax.behavior.prepare.study import origin
from conjugax.behavior.prepare.tongue import FEWEST_SIGHTINGS, is_tongue
from conjugax.behavior.series import is_seen, quantile, take_frames, thinned
from conjugax.errors import DataError
from conjugax.io import Recording
from conjugax.runtime.messages import called, note, some_of

ON_REQUEST = "ignored on request"
FIXED = "fixed landmark"
_RARE = "rarely tracked"
_SAMPLE = 5000  # frames of each recording
_RARELY = 0.2  # A keypoint seen less often than this, beside the best one, would be mostly guessed.
# A point roams if it gets this many times as far in the last of these times, in seconds, as in the others.
# Two short ones are needed, as a lick may last just one of them.
_ROAMING = 2.5
_LAGS = (0.06, 0.1, 2)
_TETHER = 0.25  # How far, in body lengths, the middle of a head-fixed animal may seem to move.
_LONGEST_PAUSE = 5  # Seconds. An animal that stays put for less may only have paused.


class Selection(NamedTuple):
    """The keypoints to use, why each of the others is left out, and whether the animal is held in place."""

    keypoints: tuple[str, ...]
    ignored: dict[str, str]
    is_fixed: bool


class _Sample(NamedTuple):
    """Some frames (N, P, D) of a recording, and which keypoints (P,) roam: a jaw or a paw only goes to and fro."""

    points: np.ndarray
    roams: np.ndarray


def choose_keypoints(
    recordings: Sequence[Recording],
    sample: Sequence[tuple[Recording, float]],
    ignore: Sequence[str],
    min_confidence: float | None,
    is_fixed: bool | None = None,
) -> Selection:
    """Chooses among the keypoints, and keeps them in the first recording's order.

    Args:
        recordings: All the study's poses.
        sample: Those that show how the keypoints are tracked, each with its frames per second.
        ignore: The keypoints that the user leaves out.
        min_confidence: The user's threshold, or None for each recording's own.
        is_fixed: Whether the animal is held in place, if the user said.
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

    kept = [name for name in names if name not in ignored]
    samples = [_sample(confident_points(each, kept, min_confidence, GOOD_SCORE), fps) for each, fps in sample]
    # The arena goes first: beside it, an animal that is mostly out of sight would seem rarely tracked.
    rules: list[tuple[str, Callable[[Sequence[_Sample]], np.ndarray]]] = [
        (FIXED, functools.partial(_landmarks, arena=True)),
        (_RARE, _rarely_seen),
        (FIXED, _landmarks),
    ]
    for reason, find in rules[1:2] if is_fixed else rules:
        if not any(is_seen(each.points).any() for each in samples):
            raise DataError(
                f"{origin(recordings[0])}: no keypoint is tracked with confidence, here or "
                f"in any other recording. Check the tracking, or lower {called('min_confidence')}."
            )
        found = find(samples)
        ignored |= {name: reason for name, is_out in zip(kept, found, strict=True) if is_out}
        kept = [name for name in kept if name not in ignored]
        samples = [_Sample(each.points[:, ~found], each.roams[~found]) for each in samples]
    if is_fixed is None:
        held = [_is_held(each) for each in samples if is_seen(each.points).any()]
        seconds = sum(len(each.positions) / fps for each, fps in sample)
        is_fixed = bool(np.mean(held) > 0.75 and seconds >= _LONGEST_PAUSE)
    for name in itertools.compress(names, is_tongue(names)):
        if is_fixed and ignored.get(name) == _RARE and _is_ever_tracked(name, sample, min_confidence):
            del ignored[name]
    return Selection(tuple(name for name in names if name not in ignored), ignored, is_fixed)


def is_held(points: np.ndarray, fps: float) -> bool:
    """Whether the animal that these points (T, P, D) belong to stays in one place."""
    return _is_held(_sample(points, fps))


def _sample(points: np.ndarray, fps: float) -> _Sample:
    frames = thinned(np.arange(len(points)), _SAMPLE)
    starts = take_frames(points, frames)
    later = (
        take_frames(points, np.minimum(frames + max(1, round(lag * fps)), len(points) - 1)) for lag in _LAGS
    )
    *soon, late = (quantile(np.linalg.norm(each - starts, axis=-1), 0.95) for each in later)
    return _Sample(starts, late > _ROAMING * np.max(soon, 0))


def _unshared(recordings: Sequence[Recording], names: list[str]) -> dict[str, str]:
    """Leaves out the keypoints that half of the recordings lack. Another is only lost where it is lacking."""
    has = np.array([np.isin(names, each.keypoints) for each in recordings])
    common = has.mean(0) > 0.5
    shares = has[:, common].sum(1)
    if 2 * common.sum() < len(names) or shares.min() < max(min(2, common.sum()), common.sum() / 2):
        usual = recordings[int(shares.argmax())]
        odd = min(
            (each for each in recordings if set(each.keypoints) != set(usual.keypoints)),
            key=lambda each: len(set(each.keypoints) & set(usual.keypoints)),
        )
        raise DataError(
            f"The recordings share too few keypoints to be one kind of skeleton: {origin(usual)} has "
            f"{', '.join(usual.keypoints)}, but {origin(odd)} has {', '.join(odd.keypoints)}. Match their names "
            f"with {called('rename')}, name the keypoints that differ in {called('ignore')}, "
            "or segment them separately."
        )
    by_files: dict[str, list[str]] = {}
    for number in np.flatnonzero(~common):
        files = dict.fromkeys(origin(each) for each in recordings if names[number] not in each.keypoints)
        by_files.setdefault(some_of(list(files)), []).append(names[number])
    if by_files:
        absences = "; ".join(f"no {', '.join(absent)} in {files}" for files, absent in by_files.items())
        note(f"Using only the keypoints that most recordings have: there is {absences}.")
    return {name: "not in most recordings" for absent in by_files.values() for name in absent}


def _rarely_seen(samples: Sequence[_Sample]) -> np.ndarray:
    counts = sum(is_seen(each.points).sum(0) for each in samples)
    return counts < _RARELY * np.max(counts)


def _is_ever_tracked(
    name: str, sample: Sequence[tuple[Recording, float]], min_confidence: float | None
) -> bool:
    for each, _ in sample:
        if name in each.keypoints:
            points = confident_points(each, each.keypoints, min_confidence, GOOD_SCORE)
            if is_seen(points[:, each.keypoints.index(name)]).sum() >= FEWEST_SIGHTINGS:
                return True
    return False


def _landmarks(samples: Sequence[_Sample], *, arena: bool = False) -> np.ndarray:
    """The points that stay put, in most recordings, while the others roam over a good part of their extent.

    With `arena`, only where they span the others' travels. That is stronger evidence, so they may then jitter
    more, and be mistaken for the animal in up to a quarter of the frames.
    """
    share = 0.75 if arena else 0.9
    stillness = 0.1 if arena else 0.05
    votes = np.zeros(len(samples[0].roams))
    for points, roams in samples:
        ranges = _ranges(points, share)
        limit = stillness * np.nan_to_num(ranges).max()
        # Only frames that show the others count: a nose may be seen only when the animal leaves its nest.
        shown = take_frames(points, np.flatnonzero(is_seen(points[:, ranges >= limit]).any(1)))
        ranges = _ranges(shown, share)
        fixed = ranges < limit
        moving = ranges >= limit
        travel = quantile(ranges[moving], 0.25)
        extent = _extent(shown[:, moving])
        surroundings = _extent(shown[:, fixed])
        # The still parts of a resting or head-fixed animal are no landmarks, so such a recording abstains.
        # One or two points have no extent to go by: they may be an animal, or only its jaw.
        is_animal = roams[moving].any() and (moving.sum() > 2 or travel > surroundings / 3)
        if is_animal and (0 < extent < travel < 2 * surroundings if arena else travel > extent / 2):
            votes += (fixed.astype(int) - moving) * is_seen(shown).sum(0)
    return votes > 0


def _is_held(sample: _Sample) -> bool:
    """Whether the middle of the body stays put; or one part does, and the others only go to and fro."""
    points = sample.points
    usual = quantile(points)
    tether = _TETHER * np.nan_to_num(np.linalg.norm(usual[:, None] - usual, axis=-1)).max()
    drift = quantile(np.linalg.norm(quantile(points - usual, axis=1), axis=-1), 0.98)
    is_anchored = (_ranges(points, 0.98) < tether / 4).any() and not sample.roams.any()
    return bool(drift < tether or is_anchored)


def _ranges(points: np.ndarray, share: float) -> np.ndarray:
    """How near to its median each point stays, for a share of the frames."""
    return quantile(np.linalg.norm(points - quantile(points), axis=-1), share)


def _extent(points: np.ndarray) -> float:
    """How far the points of one frame commonly reach from their middle."""
    return float(quantile(np.linalg.norm(points - quantile(points, axis=1)[:, None], axis=-1).ravel(), 0.9))
