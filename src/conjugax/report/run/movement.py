"""Each syllable's typical movement."""

import dataclasses

import numpy as np

from conjugax.behavior import Segmentation
from conjugax.behavior.prepare.body import rotate
from conjugax.behavior.prepare.series import interpolate
from conjugax.behavior.prepare.track import Track

_SNAPSHOTS = 5
# Times from a bout's onset, in median bouts: for 0.4 s at 30 frames a second, from frame -5 to frame 15.
AROUND_ONSET = np.arange(-5, 16) / 12
MOST_BOUTS = 2000  # Of each syllable.


@dataclasses.dataclass(frozen=True, eq=False)
class Movement:
    """Medians over a syllable's bouts.

    Attributes:
        poses: (snapshots, P, D) from a bout's first frame to its last, as seen from where the bout began.
        speed: From its start to its end, in body lengths a second.
        turning: Likewise, in degrees a second either way.
    """

    poses: np.ndarray
    speed: float
    turning: float


def typical_movements(segmentation: Segmentation) -> dict[int, Movement]:
    """The movement of every syllable that occurs."""
    syllables, poses, speeds, turns = [], [], [], []
    for name, own, first, count in segmentation.census.sample(segmentation.syllables, MOST_BOUTS):
        track, last = segmentation.tracks[name], first + count - 1
        poses.append(_seen_from(track, first, np.linspace(first, last, _SNAPSHOTS, axis=1)))
        elapsed = track.timeline.seconds(first, np.maximum(count - 1, 1))
        speeds.append(np.linalg.norm((track.centre[last] - track.centre[first])[:, :2], axis=1) / elapsed)
        turns.append(np.degrees(np.abs(track.heading[last] - track.heading[first])) / elapsed)
        syllables.append(own)
    syllable, pose, speed, turn = map(np.concatenate, (syllables, poses, speeds, turns))
    chosen = {int(number): syllable == number for number in np.unique(syllable)}
    return {
        number: Movement(np.median(pose[own], 0), float(np.median(speed[own])), float(np.median(turn[own])))
        for number, own in chosen.items()
    }


def trajectories(segmentation: Segmentation) -> dict[int, np.ndarray]:
    """The median poses (times, P, D) of each syllable that occurs, at the times `AROUND_ONSET`.

    They are seen from where each bout began, except that height is from the floor. Bouts shorter than a quarter
    of the median are left out, unless the syllable has no others.
    """
    bout, syllables, poses = segmentation.segmenter.clock.bout, [], []
    for name, own, first, _ in segmentation.census.sample(
        segmentation.syllables, MOST_BOUTS // 2, bout / 4 - 1e-9
    ):
        track = segmentation.tracks[name]
        times = track.timeline.time_at(first)[:, None] + AROUND_ONSET * bout
        poses.append(_seen_from(track, first, track.timeline.frame_at(times)))
        if track.points.shape[-1] == 3:
            floor = np.median(track.points[track.present, :, 2].min(1))
            poses[-1][..., 2] += track.centre[first, 2, None, None] - floor
        syllables.append(own)
    syllable, pose = np.concatenate(syllables), np.concatenate(poses)
    return {int(number): np.median(pose[syllable == number], 0) for number in np.unique(syllable)}


def _seen_from(track: Track, onsets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The points (N, S, P, D) at `times` (N, S) in frames, from the animal's place and heading at `onsets` (N,)."""
    present = np.flatnonzero(track.present)
    points = interpolate(track.points[present], present, times.ravel())
    points = points.reshape(*times.shape, *track.points.shape[1:])
    return rotate(points - track.centre[onsets, None, None], -track.heading[onsets])
