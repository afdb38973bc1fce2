"""Each syllable's typical movement, and its drawing as the coordinates of SVG shapes."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from conjugax.behavior import Segmentation
from conjugax.behavior.prepare.body import Body, rotate
from conjugax.behavior.prepare.track import Track
from conjugax.behavior.series import interpolate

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
    syllables = []
    poses = []
    speeds = []
    turns = []
    for name, own, first, count in segmentation.bout_counts.sample(segmentation.syllables, MOST_BOUTS):
        track = segmentation.tracks[name]
        last = first + count - 1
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
    bout = segmentation.segmenter.clock.bout
    syllables = []
    poses = []
    sample = segmentation.bout_counts.sample(segmentation.syllables, MOST_BOUTS // 2, bout / 4 - 1e-9)
    for name, own, first, _ in sample:
        track = segmentation.tracks[name]
        times = track.timeline.time_at(first)[:, None] + AROUND_ONSET * bout
        poses.append(_seen_from(track, first, track.timeline.frame_at(times)))
        if track.points.shape[-1] == 3:
            floor = np.median(track.points[track.present, :, 2].min(1))
            poses[-1][..., 2] += track.centre[first, 2, None, None] - floor
        syllables.append(own)
    syllable = np.concatenate(syllables)
    pose = np.concatenate(poses)
    return {int(number): np.median(pose[syllable == number], 0) for number in np.unique(syllable)}


def _seen_from(track: Track, onsets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The points (N, S, P, D) at `times` (N, S) in frames, from the animal's place and heading at `onsets` (N,)."""
    present = np.flatnonzero(track.present)
    points = interpolate(track.points[present], present, times.ravel())
    points = points.reshape(*times.shape, *track.points.shape[1:])
    return rotate(points - track.centre[onsets, None, None], -track.heading[onsets])


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """SVG path data for one pose."""

    bones: str
    joints: str
    opacity: float


@dataclasses.dataclass(frozen=True)
class View:
    """One movement from one side."""

    caption: str
    box: str
    snapshots: list[Snapshot]
    front: str


def views(movements: Mapping[int, Movement], body: Body, common: np.ndarray) -> dict[int, list[View]]:
    """Draws every syllable from above, and in 3-D from the side too, at a scale that fits the `common` ones."""
    bones = bones_of(body)
    front = body.shape[:, 0].argmax()
    in_space = next(iter(movements.values())).poses.shape[-1] == 3
    # In SVG, as in a video, y points down. In space, y and height point up.
    sides = {"from above": (1, -1), "from the side": (2, -1)} if in_space else {"from above": (1, 1)}
    width = 1.15 * max(np.ptp(each.poses[..., 0]) for key, each in movements.items() if common[key]) or 1.0
    drawn: dict[int, list[View]] = {syllable: [] for syllable in movements}
    for caption, (axis, sign) in sides.items():
        flat = {
            key: each.poses[..., [0, axis]] * [100 / width, 100 * sign / width]
            for key, each in movements.items()
        }
        heights = [np.ptp(poses[..., 1]) + 12 for key, poses in flat.items() if common[key]]
        size = np.array([100, max(30, *heights)])
        for syllable, poses in flat.items():
            corner = (poses.min((0, 1)) + poses.max((0, 1)) - size) / 2
            opacities = np.r_[np.linspace(0.15, 0.4, len(poses) - 1), 1]
            snapshots = [_snapshot(*each, bones) for each in zip(poses - corner, opacities, strict=True)]
            head = _snapshot(poses[-1, [front]] - corner, 1, []).joints
            drawn[syllable].append(View(caption, f"0 0 {size[0]:.0f} {size[1]:.0f}", snapshots, head))
    return drawn


def bones_of(body: Body) -> list[tuple[int, int]]:
    """Joins two keypoints unless a third is clearly nearer to both. That connects them all, symmetrically."""
    apart = np.linalg.norm(body.shape[:, None] - body.shape, axis=-1)
    detour = np.maximum(apart[:, None], apart).min(-1)
    return list(zip(*np.nonzero(np.triu(detour >= 0.9 * apart, 1)), strict=True))


def _snapshot(pose: np.ndarray, opacity: float, bones: Sequence[tuple[int, int]]) -> Snapshot:
    places = [f"{x:.1f} {y:.1f}" for x, y in pose]
    lines = "".join(f"M{places[one]}L{places[other]}" for one, other in bones)
    return Snapshot(lines, "".join(f"M{place}h0" for place in places), round(opacity, 2))
