"""Each syllable's typical movement."""

import dataclasses

import numpy as np

from conjugax.behavior import Segmentation
from conjugax.behavior._body import rotate
from conjugax.behavior._series import interpolate

_SNAPSHOTS = 5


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
    for name, bouts in segmentation.bouts().groupby("recording", sort=False):
        track = segmentation.tracks[name]
        first, count = bouts["frame"].to_numpy(), bouts["frames"].to_numpy()
        last = first + count - 1
        present = np.flatnonzero(track.present)
        times = np.linspace(first, last, _SNAPSHOTS, axis=1)
        points = interpolate(track.points[present], present, times.ravel()).reshape(
            *times.shape, *track.points.shape[1:]
        )
        poses.append(rotate(points - track.centre[first, None, None], -track.heading[first]))
        elapsed = np.maximum(count - 1, 1) / track.fps
        speeds.append(np.linalg.norm((track.centre[last] - track.centre[first])[:, :2], axis=1) / elapsed)
        turns.append(np.degrees(np.abs(track.heading[last] - track.heading[first])) / elapsed)
        syllables.append(bouts["syllable"].to_numpy())
    syllable, pose, speed, turn = map(np.concatenate, (syllables, poses, speeds, turns))
    chosen = {int(number): syllable == number for number in np.unique(syllable)}
    return {
        number: Movement(np.median(pose[own], 0), float(np.median(speed[own])), float(np.median(turn[own])))
        for number, own in chosen.items()
    }
