"""A track is one animal's recording made whole: in body lengths, without its outliers, and with its gaps filled."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.behavior.prepare.body import Body, egocentric, rotate
from conjugax.behavior.series import bridge_gaps, interpolate, is_seen, runs, spans
from conjugax.errors import DataError
from conjugax.io.timeline import LONGEST_BRIDGE, Timeline
from conjugax.runtime.messages import called

_TRAVEL_SECONDS = 0.1  # A single point's direction is averaged over this, or jitter would decide it.


class Partner(NamedTuple):
    """The nearest other animal in each frame, (T,) each.

    Attributes:
        distance: Between the two centres, in this animal's body lengths.
        gap: Between their two nearest keypoints, likewise.
        facing: The cosine of the angle between this animal's heading and the way to the other.
        faced: The same, from the other's side.
        size: The other's body length, in this animal's.
    """

    distance: np.ndarray
    gap: np.ndarray
    facing: np.ndarray
    faced: np.ndarray
    size: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Corrections:
    """What was put right in one recording, because it came from the rig and not from the animal.

    Attributes:
        mirrored: Whether the camera exchanges the run's left and right.
        inverted: Whether its vertical points down.
        absent: The number of frames in which the tracker gave points, but no animal was there.
        head_tail: The number in which it had exchanged the two ends of the body.
        left_right: The number in which it had exchanged the sides.
        identity: The number in which it had taken this animal for another.
        offsets: (P, D) how far each keypoint was moved to sit where the run's does, in body lengths: forwards,
            sideways and up. None if the recording has too little straight travel to tell.
    """

    mirrored: bool = False
    inverted: bool = False
    absent: int = 0
    head_tail: int = 0
    left_right: int = 0
    identity: int = 0
    offsets: np.ndarray | None = None


class Coverage(NamedTuple):
    """How much of a track was seen.

    Attributes:
        present: The number of frames that have an animal.
        missing: (P,) in how many of those each keypoint was missing.
        outlying: (P,) likewise, rejected.
        noise: As in `Track`, like `corrections`.
    """

    timeline: Timeline
    body_length: float
    present: int
    missing: np.ndarray
    outlying: np.ndarray
    noise: np.ndarray | None = None
    corrections: Corrections | None = None

    @property
    def fps(self) -> float:
        return self.timeline.fps

    @property
    def frames(self) -> int:
        return self.timeline.length


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """One prepared recording.

    Attributes:
        timeline: When each of the T frames was taken.
        body_length: In the recording's units; NaN if the animal is never seen.
        points: (T, P, D) in body lengths, with the vertical last. A frame is complete, or NaN for no animal.
            Left, right and up are the camera's; see `reflected`.
        centre: (T, D) in body lengths.
        heading: (T,) in radians anticlockwise from +x.
        missing: (T, P) where the tracker gave no position, or doubted it.
        outlying: (T, P) where its position was rejected.
        measured: (T, P, D) the tracker's own positions in body lengths, however doubtful; NaN where it gave
            none. Only a kind that denoises has them.
        confidence: (T, P) in those, from 0 for no position to 1 for this recording's good points.
        scalars: Other measures (T,) of each frame, in the recording's units.
        appearance: (T, N) for video, the amounts of the run's component pictures.
        partner: For a social run.
        noise: (P,) the deviation of the tracker's jitter in each coordinate, in body lengths, if it was measured.
        corrections: What was put right. Video and runs of format 1 have none.
        swapped: (T, 3) the frames in which each swap that `corrections` counts was undone: of head and tail, of left
            and right, and of identity.
    """

    timeline: Timeline
    body_length: float
    points: np.ndarray
    centre: np.ndarray
    heading: np.ndarray
    missing: np.ndarray
    outlying: np.ndarray
    measured: np.ndarray | None = None
    confidence: np.ndarray | None = None
    scalars: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    appearance: np.ndarray | None = None
    partner: Partner | None = None
    noise: np.ndarray | None = None
    corrections: Corrections | None = None
    swapped: np.ndarray | None = None

    @property
    def fps(self) -> float:
        return self.timeline.fps

    @property
    def present(self) -> np.ndarray:
        """The frames (T,) that have an animal."""
        return is_seen(self.points[:, 0])

    @property
    def filled(self) -> np.ndarray:
        """The points (T, P) that were not measured."""
        return self.missing | self.outlying

    def lost(self, span: slice) -> np.ndarray:
        """Which points (frames, P) of a span are unknown: those filled in over a gap too long to bridge."""
        lost = self.missing[span] | self.outlying[span]
        for column in lost.T:
            if column.any():
                column &= _in_long_run(column, self.fps) | column.all()
        return lost

    def coverage(self) -> Coverage:
        present = self.present
        missing = self.missing[present].sum(0)
        outlying = self.outlying[present].sum(0)
        count = int(present.sum())
        return Coverage(
            self.timeline, self.body_length, count, missing, outlying, self.noise, self.corrections
        )

    def reflected(self) -> "Track":
        """Takes a track from its camera's axes to the run's, or back again: they may be mirrored or upside down."""
        if self.corrections is None or not (self.corrections.mirrored or self.corrections.inverted):
            return self
        signs = np.where([False, self.corrections.mirrored, self.corrections.inverted], -1.0, 1.0)
        signs = signs[: self.points.shape[2]]
        return dataclasses.replace(
            self,
            points=self.points * signs,
            centre=self.centre * signs,
            heading=self.heading * signs[1],
            measured=None if self.measured is None else self.measured * signs,
        )


def _in_long_run(flags: np.ndarray, fps: float) -> np.ndarray:
    """Which frames are in a run of equal `flags` that is too long to bridge."""
    _, lengths = runs(flags)
    return np.repeat(lengths > LONGEST_BRIDGE * fps, lengths)


def with_dropped_frames(track: Track, timeline: Timeline) -> Track:
    """Spreads a video's track over `timeline`. Short gaps are bridged, and longer ones have no animal."""
    if timeline.dropped is None:
        return dataclasses.replace(track, timeline=timeline)
    is_lost = timeline.dropped & _in_long_run(timeline.dropped, timeline.fps)

    def spread(values: np.ndarray) -> np.ndarray:
        whole = interpolate(values, timeline.recorded, np.arange(timeline.length)).astype(values.dtype)
        whole[timeline.recorded] = values
        whole[is_lost] = np.nan
        return whole

    missing = timeline.spread(track.missing, True)
    return Track(
        timeline,
        track.body_length,
        spread(track.points),
        spread(track.centre),
        spread(track.heading),
        missing,
        np.zeros_like(missing),
        scalars={name: spread(values) for name, values in track.scalars.items()},
        appearance=None if track.appearance is None else spread(track.appearance),
    )


def complete(points: np.ndarray, body: Body, fps: float) -> np.ndarray:
    """Fills the gaps in (T, P, D), and blanks the frames that have too few points to place the body."""
    points = bridge_gaps(points, longest=int(LONGEST_BRIDGE * fps))
    seen = is_seen(points)[:, body.trunk]
    least = 1 if body.is_fixed else max(min(seen.shape[1], 2), seen.any(0).sum() / 4)
    points[seen.sum(1) < least] = np.nan
    centre, heading = _steady_place(points, body, fps)
    points = carry_hidden(points, body, centre, heading)
    if body.is_fixed:
        return points
    # When the tracker leaps to something else, the points that are filled in are torn between the two places.
    astray = np.linalg.norm(points - centre[:, None], axis=-1) > np.nanmax(body.distances) + 0.5
    frames, keypoints = np.nonzero(astray)
    points[astray] = centre[frames] + rotate(body.shape[keypoints], heading[frames])
    return points


def carry_hidden(points: np.ndarray, body: Body, centre: np.ndarray, heading: np.ndarray) -> np.ndarray:
    """Carries each hidden point along with the body. Over a long gap, a straight line would leave the animal."""
    poses = bridge_gaps(egocentric(points, centre, heading))
    carried = rotate(np.where(np.isnan(poses), body.shape, poses), heading) + centre[:, None]
    hidden = ~is_seen(points) & is_seen(points).any(1, keepdims=True)
    return np.where(hidden[..., None], carried, points)


def _steady_place(points: np.ndarray, body: Body, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """`Body.place`, with the jump spread out that it makes whenever a point is lost or found.

    The jump is the step that it takes, less the step of the points that are seen both before and after.
    """
    place = np.column_stack(body.place(points))
    seen = is_seen(points)[:, body.trunk]
    before = np.flatnonzero((seen[1:] != seen[:-1]).any(1) & (np.sum(seen[1:] & seen[:-1], 1) >= 2))
    if len(before) and not body.is_fixed:
        shared = (is_seen(points[before]) & is_seen(points[before + 1]))[..., None]
        start, end = (
            np.column_stack(body.place(np.where(shared, points[at], np.nan))) for at in (before, before + 1)
        )
        jumps = np.zeros_like(place)
        jumps[before + 1] = place[before + 1] - place[before] - (end - start)
        jumps[:, -1] = np.angle(np.exp(1j * jumps[:, -1]))
        total = np.cumsum(jumps, 0)
        place += ndimage.gaussian_filter1d(total, LONGEST_BRIDGE * fps, axis=0, mode="nearest") - total
    return place[:, :-1], place[:, -1]


def follow(points: np.ndarray, body: Body, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the continuous heading of completed points. A single point faces the way it travels."""
    centre = np.full_like(points[:, 0], np.nan)
    heading = np.full(len(points), np.nan)
    for span in spans(is_seen(points[:, 0])):
        centre[span], angle = body.place(points[span])
        if points.shape[1] == 1 and not body.is_fixed:
            steps = np.diff(centre[span], axis=0, prepend=centre[span][:1])
            travel = ndimage.gaussian_filter1d(steps, _TRAVEL_SECONDS * fps, axis=0, mode="nearest")
            angle = np.arctan2(travel[:, 1], travel[:, 0])
        heading[span] = np.unwrap(angle)
    return centre, heading


def with_partners(tracks: Mapping[str, Track]) -> tuple[dict[str, Track], list[str]]:
    """Adds `partner` to the tracks of one arena, and names those whose partner is mostly out of sight."""
    found = dict(tracks)
    guessed = []
    for name, track in tracks.items():
        if not track.present.any():
            continue
        others = [tracks[other] for other in tracks if other != name]
        if not all(np.array_equal(other.timeline.times, track.timeline.times) for other in others):
            raise DataError(
                f"{name} and the other animals in its arena differ in their frames or their rate."
            )
        together = np.flatnonzero(track.present & np.any([other.present for other in others], 0))
        if len(together) == 0:
            raise DataError(
                f"{called('social')} needs two or more animals in each file, but {name} is never tracked "
                f"beside another. Give multi-animal files, or leave out {called('social')}."
            )
        if len(together) < 0.5 * track.present.sum():
            guessed.append(name)
        to_each = np.stack([_relative(track, other)[together] for other in others])
        nearest = to_each[np.nanargmin(to_each[..., 0], 0), np.arange(len(together))]
        # Trackers often lose an animal just when two touch, so a gap says nothing about how far apart they are.
        partner = Partner(*interpolate(nearest, together, np.arange(len(track.points))).T)
        distance = {"partner_distance": np.where(track.present, partner.distance * track.body_length, np.nan)}
        found[name] = dataclasses.replace(track, partner=partner, scalars=track.scalars | distance)
    return found, guessed


def _relative(track: Track, other: Track) -> np.ndarray:
    """The fields of `Partner`, (T, fields); NaN where either animal is absent."""
    scale = other.body_length / track.body_length
    offset = other.centre * scale - track.centre
    bearing = np.arctan2(offset[:, 1], offset[:, 0])
    gaps = [
        np.linalg.norm(point[:, None] - other.points * scale, axis=-1)
        for point in track.points.swapaxes(0, 1)
    ]
    gap = np.min([each.min(1) for each in gaps], 0)
    facing = np.cos(bearing - track.heading)
    faced = -np.cos(bearing - other.heading)
    distance = np.linalg.norm(offset, axis=1)
    return np.stack(Partner(distance, gap, facing, faced, np.where(np.isnan(distance), np.nan, scale)), 1)
