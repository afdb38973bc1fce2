"""From recordings as trackers write them to tracks that can be compared. See docs/reference/preparation.md."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from conjugax.behavior.prepare.anatomy import is_side_view, learn_anatomy
from conjugax.behavior.prepare.appearance import OUTLINE, Appearance, learn_appearance
from conjugax.behavior.prepare.body import Body, vertical_axis
from conjugax.behavior.prepare.calibration import Standard, calibrate, jitter, learn_standard, marker_shifts
from conjugax.behavior.prepare.cleaning import (
    GOOD_SCORE,
    confident_points,
    measurements_of,
    scores_of,
    without_outliers,
    without_runaways,
)
from conjugax.behavior.prepare.format_1 import format_1_track
from conjugax.behavior.prepare.handedness import Orientation, orientation_of
from conjugax.behavior.prepare.presence import infer_presence
from conjugax.behavior.prepare.selection import choose_keypoints
from conjugax.behavior.prepare.study import AnyRecording, origin, own_order
from conjugax.behavior.prepare.swaps import Swaps, undo_identity_swaps, undo_swaps
from conjugax.behavior.prepare.tongue import resting_places, with_tongue_at_rest, without_resting_tongue
from conjugax.behavior.prepare.track import Corrections, Track, complete, follow, with_dropped_frames
from conjugax.behavior.series import is_seen, quantile, thinned, typical
from conjugax.errors import DataError, ModelError
from conjugax.io import Recording, Timeline
from conjugax.io.video.crops import Crops
from conjugax.runtime.messages import called, note
from conjugax.runtime.storage import loaded

_VIEWS = ("above", "side", "head-fixed")
_SAME_UNITS = 3  # An animal that ranges this many times further than the others may be in other units.
# The body is learned from so many frames in all, but from at least so many of each recording, in pieces of seconds.
_LEARNING_FRAMES = 60_000
_LEAST_LEARNING_FRAMES = 4000
_PIECE_SECONDS = 10


class _Cleaned(NamedTuple):
    """A recording's points (T, P, D) in body lengths and the run's axes, NaN where lost, and how they got there."""

    points: np.ndarray
    length: float
    orientation: Orientation
    swaps: Swaps
    outlying: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Preparation:
    """What a set of recordings showed about the animal, kept so that later ones are prepared alike.

    Attributes:
        keypoints: The keypoints in use.
        ignored: Why each other keypoint is left out.
        min_confidence: The user's threshold, or None for each recording's own.
        axes: The order in which to take the coordinates, so that the vertical comes last.
        body: The usual shape.
        front_is_known: Whether the animal's travel showed which end is its front.
        fixed_length: The unit of length for a single keypoint, which has no size of its own; else None.
        social: Whether tracks describe each animal's partner too.
        appearance: For video, whose keypoints are the ends and the sides of the animal's outline.
        standard: What each recording is calibrated against. Video and runs of format 1 have none.
    """

    keypoints: tuple[str, ...]
    ignored: dict[str, str]
    min_confidence: float | None
    axes: tuple[int, ...]
    body: Body
    front_is_known: bool
    fixed_length: float | None
    social: bool = False
    appearance: Appearance | None = None
    standard: Standard | None = None

    @property
    def view(self) -> str:
        """How the animal is seen: "above", "side" or "head-fixed"."""
        if self.body.is_fixed:
            return "head-fixed"
        return "side" if self.body.is_side else "above"

    def tracks(
        self, arena: Sequence[AnyRecording], timelines: Sequence[Timeline], measurements: bool = False
    ) -> list[Track]:
        """The `track` of each animal in one arena, after undoing the tracker's confusions between them."""
        poses = [each for each in arena if isinstance(each, Recording)]
        if (
            self.standard is None
            or len(poses) < 2
            or len({(each.keypoints, each.positions.shape) for each in poses}) > 1
        ):
            return [self.track(*pair, measurements) for pair in zip(arena, timelines, strict=True)]
        trunk = [name for name, weight in zip(self.keypoints, self.body.weights, strict=True) if weight > 0]
        points = [confident_points(each, trunk, self.min_confidence) for each in poses]
        order = undo_identity_swaps(points, timelines[0].fps)
        tracks = []
        for number, timeline in enumerate(timelines):
            track = self.track(_gathered(poses, number, order[:, number]), timeline, measurements)
            assert track.corrections is not None and track.swapped is not None
            mistaken = order[:, number] != number
            track.swapped[timeline.recorded if len(mistaken) < timeline.length else slice(None), 2] = mistaken
            corrections = dataclasses.replace(track.corrections, identity=int(mistaken.sum()))
            tracks.append(dataclasses.replace(track, corrections=corrections))
        return tracks

    def track(self, recording: AnyRecording, timeline: Timeline, measurements: bool = False) -> Track:
        """Cleans and calibrates one recording, and fills its gaps and dropped frames.

        Args:
            recording: Poses or crops, like those that this was learned from.
            timeline: When its frames were taken.
            measurements: Whether to add the tracker's own points and scores, for a kind that denoises them.
        """
        if isinstance(recording, Crops) and self.appearance is not None:
            return with_dropped_frames(self.appearance.track(recording, timeline.fps), timeline)
        if isinstance(recording, Crops) or self.appearance is not None:
            own, usual = ("video", "poses") if self.appearance is None else ("poses", "video")
            raise DataError(
                f"{origin(recording)} holds {own}, but the run was fitted to {usual}. Give {usual}."
            )
        self.check(recording)
        recording = _on_timeline(recording, timeline)
        if self.standard is not None:
            return self._calibrated_track(recording, timeline, self.standard, measurements)
        points = confident_points(recording, self.keypoints, self.min_confidence)[..., self.axes]
        track = format_1_track(points, self.body, timeline, functools.partial(self._length, recording))
        if not measurements:
            return track
        measured, confidence = measurements_of(
            recording, self.keypoints, self.min_confidence, track.body_length
        )
        return dataclasses.replace(track, measured=measured[..., self.axes], confidence=confidence)

    def _calibrated_track(
        self, recording: Recording, timeline: Timeline, standard: Standard, measurements: bool
    ) -> Track:
        body = self.body
        fps = timeline.fps
        points, absent = believed_points(
            recording, self.keypoints, self.min_confidence, fps, body.trunk, body.is_fixed
        )
        points, length, orientation, swaps, outlying = self.cleaned(
            points[..., self.axes], fps, functools.partial(self._length, recording)
        )
        missing = ~is_seen(points) & ~outlying
        if body.is_fixed:
            missing = without_resting_tongue(missing, self.keypoints, recording.keypoints)
        if calibration := calibrate(points, body, standard, fps):
            length *= calibration.scale
            points /= calibration.scale
        noise = jitter(points, body)
        points = complete(points, body, fps)
        shifts = marker_shifts(points, body, calibration) if calibration else 0.0
        offsets = calibration.offsets if calibration else None
        points += shifts
        corrections = Corrections(
            *orientation, absent, int(swaps.head_tail.sum()), int(swaps.left_right.sum()), offsets=offsets
        )
        centre, heading = follow(points, body, fps)
        # In the order in which a store's file gives them back, so that the memory budget changes no rounding.
        points, centre, missing, outlying = map(np.ascontiguousarray, (points, centre, missing, outlying))
        track = Track(
            timeline,
            length,
            points,
            centre,
            heading,
            missing,
            outlying,
            noise=noise,
            corrections=corrections,
            swapped=np.column_stack([swaps.head_tail, swaps.left_right, np.zeros(len(points), bool)]),
        )
        if measurements:
            measured, confidence = measurements_of(recording, self.keypoints, self.min_confidence, length)
            columns = np.arange(len(points))[:, None], swaps.order
            doubted = orientation.undo(measured[..., self.axes])[columns] + shifts
            measured = np.where(track.filled[..., None], doubted, points)
            track = dataclasses.replace(track, measured=measured, confidence=confidence[columns])
        return track.reflected()

    def cleaned(
        self,
        points: np.ndarray,
        fps: float,
        length_in: Callable[[np.ndarray], float],
        undoes_swaps: bool = True,
    ) -> _Cleaned:
        """Undoes the camera's reflections and the tracker's swaps, and only then rejects the outliers."""
        body = self.body
        seen = is_seen(points)
        points = without_runaways(points, fps)
        length = length_in(points)
        points = points / length
        orientation = Orientation()
        columns = np.broadcast_to(np.arange(points.shape[1]), seen.shape)
        swaps = Swaps(points, columns, *np.zeros((2, len(points)), bool))
        if not (body.is_fixed or body.is_side or self.fixed_length):
            orientation = orientation_of(points[:, body.trunk], body.without_tail())
            swaps = swaps._replace(points=orientation.undo(points))
            if undoes_swaps:
                # A tracker may take the tip of the tail for the nose, so here the tail needs some weight.
                weights = np.maximum(body.weights, body.weights[body.trunk].min() / 4)
                swaps = undo_swaps(swaps.points, dataclasses.replace(body, weights=weights), fps)
        points = without_outliers(swaps.points, body, fps)
        outlying = np.take_along_axis(seen, swaps.order, 1) & ~is_seen(points)
        if self.fixed_length is None:  # The mistakes had stretched the body.
            stretch = body.length_in(points)
            points /= stretch
            length *= stretch
        return _Cleaned(points, length, orientation, swaps, outlying)

    def check(self, recording: Recording) -> None:
        """Refuses a recording that has too few of the run's keypoints, or other dimensions."""
        self._require_keypoints(recording)
        _require_dimensions(recording, len(self.axes), "the run's recordings")

    def _require_keypoints(self, recording: Recording) -> None:
        """A recording may lack some keypoints, if it has half of the trunk's, or those that it has span half of it."""
        has = np.isin(self.keypoints, recording.keypoints)
        shared = has & self.body.trunk
        span = np.nan_to_num(self.body.distances[np.ix_(shared, shared)]).max(initial=0)
        suffice = shared.sum() >= 2 and (2 * shared.sum() >= self.body.trunk.sum() or span >= 0.5)
        if not (has.all() or (suffice and self.standard is not None)):
            absent = [name for name in self.keypoints if name not in recording.keypoints]
            raise DataError(
                f"{origin(recording)}: the run uses the keypoints {', '.join(absent)}, but this recording "
                f"has only {', '.join(recording.keypoints)}. Match their names with {called('rename')} "
                f"(or {called('keypoints')}, if the file has no header), or segment it in a new run."
            )

    def _length(self, recording: Recording, points: np.ndarray) -> float:
        if self.fixed_length is None:
            return self.body.length_in(points)
        ratio = _roaming_length(points) / self.fixed_length
        if ratio > _SAME_UNITS or ratio < 1 / _SAME_UNITS:
            note(
                f"{origin(recording)}: the animal ranges {ratio:.3g} times as far as is usual in this run. "
                "One keypoint gives no body size to scale by, so check that all files are in the same units."
            )
        return self.fixed_length


def learn_video_preparation(videos: Sequence[Crops]) -> Preparation:
    """Learns how the animal looks, from the videos that stand for the study."""
    videos = [videos[index] for index in own_order(videos)]
    sample = typical([len(each.present) for each in videos])
    appearance, body = learn_appearance([loaded(videos[index]) for index in sample])
    return Preparation(OUTLINE, {}, None, (0, 1), body, True, None, appearance=appearance)


def learn_preparation(
    recordings: Sequence[Recording],
    rates: Sequence[float],
    ignore: Sequence[str] = (),
    min_confidence: float | None = None,
    view: str | None = None,
) -> Preparation:
    """Learns which keypoints to use, the animal's body and the standard, from the recordings that stand for the study.

    Args:
        recordings: All the study's poses.
        rates: The frames per second of each.
        ignore: The keypoints that the user leaves out.
        min_confidence: The user's threshold, or None for each recording's own.
        view: "above", "side" or "head-fixed". By default, whichever the recordings show.
    """
    dimensions = recordings[0].positions.shape[-1]
    for recording in recordings:
        _require_dimensions(recording, dimensions, origin(recordings[0]))
    if view is not None and view not in _VIEWS:
        raise ModelError(f"{called('view')} must be one of {', '.join(_VIEWS)}, not {view!r}.")
    if view == "side" and dimensions == 3:
        raise DataError(
            f"{origin(recordings[0])} is in 3-D, and {called('view')} side is for 2-D. Leave it out."
        )
    order = own_order(recordings)
    indices = [
        order[index] for index in typical([len(recordings[index].positions) for index in order]) or [0]
    ]
    sample = [(recordings[index], rates[index]) for index in indices]
    held = None if view is None else view == "head-fixed"
    keypoints, ignored, is_fixed = choose_keypoints(recordings, sample, ignore, min_confidence, held)

    most = max(_LEARNING_FRAMES // len(sample), _LEAST_LEARNING_FRAMES)
    judged = np.ones(len(keypoints), bool)
    excerpts = [
        _excerpt(believed_points(each, keypoints, min_confidence, fps, judged, is_fixed)[0], fps, most)
        for each, fps in sample
    ]
    excerpts = [without_runaways(points, fps) for points, (_, fps) in zip(excerpts, sample, strict=True)]
    axes: tuple[int, ...] = (0, 1)
    if dimensions == 3:  # A cyclic order keeps left and right as they are.
        vertical = 2 if is_fixed else vertical_axis(excerpts)
        axes = ((vertical + 1) % 3, (vertical + 2) % 3, vertical)
        excerpts = [points[..., axes] for points in excerpts]
    elif view is None and not is_fixed and is_side_view(excerpts):
        view = "side"
    if len(keypoints) > 1:
        body, front_is_known = learn_anatomy(
            excerpts, [fps for _, fps in sample], keypoints, is_fixed=is_fixed, is_side=view == "side"
        )
        preparation = Preparation(keypoints, ignored, min_confidence, axes, body, front_is_known, None)
    else:
        length = float(quantile(np.array([_roaming_length(points) for points in excerpts])))
        if not length > 0:
            raise DataError(f"{origin(recordings[0])}: the only keypoint, {keypoints[0]}, never moves.")
        body = Body(np.zeros((1, dimensions)), np.ones(1), np.zeros((1, 1)), is_fixed, is_handed=False)
        preparation = Preparation(keypoints, ignored, min_confidence, axes, body, False, length)
    cleaned = (
        (preparation.cleaned(points, fps, functools.partial(preparation._length, each)).points, fps)
        for (each, fps), points in zip(sample, excerpts, strict=True)
    )
    return dataclasses.replace(preparation, standard=learn_standard(cleaned, body))


def believed_points(
    recording: Recording,
    keypoints: Sequence[str],
    min_confidence: float | None,
    fps: float,
    judged: np.ndarray,
    is_fixed: bool,
) -> tuple[np.ndarray, int]:
    """The points (T, P, D) that can be believed, and the number of frames whose points belong to no animal.

    The `judged` keypoints (P,) decide whether an animal is there. A threshold decides instead if the user or the
    tracker has one, or if the animal cannot leave.
    """
    points = confident_points(recording, keypoints, min_confidence, GOOD_SCORE)
    if is_fixed:
        return with_tongue_at_rest(points, keypoints, resting_places(points, keypoints)), 0
    if recording.confidence is None or min_confidence is not None or recording.min_confidence is not None:
        return points, 0
    given = confident_points(recording, keypoints, -np.inf)[:, judged]
    presence = infer_presence(given, scores_of(recording, keypoints)[:, judged], fps)
    points[:, judged] = np.where(presence.lost[..., None], np.nan, given)
    points[presence.absent] = np.nan
    return points, int(np.count_nonzero(presence.absent & is_seen(given).any(1)))


def _excerpt(points: np.ndarray, fps: float, most: int) -> np.ndarray:
    """About `most` of the frames (T, P, D), in evenly spaced pieces that show the animal, with gaps between them."""
    size = math.ceil(_PIECE_SECONDS * fps)
    pieces = np.unique(np.flatnonzero(is_seen(points).any(1)) // size)
    if len(points) <= most or len(pieces) == 0:
        return points[:most]
    gap = np.full((math.ceil(fps / 2), *points.shape[1:]), np.nan)
    starts = size * thinned(pieces, math.ceil(most / size))
    parts = [part for start in starts for part in (points[start : start + size], gap)]
    return np.asfortranarray(np.concatenate(parts))


def _gathered(arena: Sequence[Recording], number: int, holders: np.ndarray) -> Recording:
    """One animal of an `arena`, with each frame taken from the recording that `holders` (T,) says holds it."""
    own = arena[number]
    positions = np.array(own.positions, float)
    confidence = None if own.confidence is None else np.array(own.confidence, float)
    for holder in set(np.unique(holders)) - {number}:
        frames = holders == holder
        positions[frames] = arena[holder].positions[frames]
        if confidence is not None:
            confidence[frames] = scores_of(arena[holder], own.keypoints)[frames]
    return dataclasses.replace(own, positions=positions, confidence=confidence)


def _on_timeline(recording: Recording, timeline: Timeline) -> Recording:
    """Adds the dropped frames, as missing ones, to a recording that has no rows for them."""
    if len(recording.positions) == timeline.length:
        return recording
    positions = timeline.spread(recording.positions.astype(float), np.nan)
    confidence = None if recording.confidence is None else timeline.spread(recording.confidence, 0)
    return dataclasses.replace(recording, positions=positions, confidence=confidence, times=timeline.times)


def _require_dimensions(recording: Recording, dimensions: int, others: str) -> None:
    if recording.positions.shape[-1] != dimensions:
        raise DataError(
            f"{origin(recording)} is in {recording.positions.shape[-1]}-D, unlike {others} ({dimensions}-D). "
            "Segment 2-D and 3-D recordings separately."
        )


def _roaming_length(points: np.ndarray) -> float:
    """Stands in for the length of a single point: an animal commonly strays about three lengths from home."""
    seen = points[is_seen(points)]
    return float(quantile(np.linalg.norm(seen - seen.sum(0) / max(len(seen), 1), axis=-1), 0.9)) / 3
