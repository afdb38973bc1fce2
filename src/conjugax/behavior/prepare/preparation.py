"""From recordings as trackers write them to tracks that can be compared."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from conjugax.behavior.prepare.appearance import OUTLINE, Appearance, learn_appearance
from conjugax.behavior.prepare.body import Body, learn_body, vertical_axis
from conjugax.behavior.prepare.cleaning import (
    choose_keypoints,
    confident_points,
    outliers,
    relative_confidence,
)
from conjugax.behavior.prepare.study import origin
from conjugax.behavior.prepare.track import Track, complete, follow, with_dropped_frames
from conjugax.behavior.series import is_seen, quantile, typical
from conjugax.errors import DataError
from conjugax.io import Recording, Timeline
from conjugax.io.video.crops import Crops
from conjugax.models.keypoints.placement import frozen
from conjugax.runtime.messages import called, note
from conjugax.runtime.storage import loaded

_SAME_UNITS = 3  # An animal that ranges this many times further than the others may be in other units.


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

    def track(self, recording: Recording | Crops, timeline: Timeline, measurements: bool = False) -> Track:
        """Cleans one recording, and fills its gaps and dropped frames.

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
        if absent := [name for name in self.keypoints if name not in recording.keypoints]:
            raise DataError(
                f"{origin(recording)}: the run uses the keypoints {', '.join(absent)}, but this recording "
                f"has only {', '.join(recording.keypoints)}. Rename them "
                f"(with {called('keypoints')}, if the file has no header), or segment it in a new run."
            )
        _require_dimensions(recording, len(self.axes), "the run's recordings")
        recording = _on_timeline(recording, timeline)
        fps = timeline.fps
        points = confident_points(recording, self.keypoints, self.min_confidence)[..., self.axes]
        missing = ~is_seen(points)
        length = self._length(recording, points)
        if (held := frozen(points / length)).any():  # Those stretch the body.
            points[held] = np.nan
            length = self._length(recording, points)
        points /= length
        outlying = held | outliers(points, fps)
        points[outlying] = np.nan
        points = complete(points, self.body, fps)
        track = Track(timeline, length, points, *follow(points, self.body, fps), missing, outlying)
        return self._with_measurements(track, recording) if measurements else track

    def _with_measurements(self, track: Track, recording: Recording) -> Track:
        """Adds the points that the tracker doubted or that were rejected, unless the user set a threshold."""
        least = -np.inf if self.min_confidence is None else self.min_confidence
        points = confident_points(recording, self.keypoints, least)[..., self.axes] / track.body_length
        points[frozen(points)] = np.nan
        confidence = relative_confidence(recording, self.keypoints, points)
        return dataclasses.replace(track, measured=points, confidence=confidence)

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
    sample = typical([len(each.present) for each in videos])
    appearance, body = learn_appearance([loaded(videos[index]) for index in sample])
    return Preparation(OUTLINE, {}, None, (0, 1), body, True, None, appearance=appearance)


def learn_preparation(
    recordings: Sequence[Recording],
    rates: Sequence[float],
    ignore: Sequence[str] = (),
    min_confidence: float | None = None,
) -> Preparation:
    """Learns which keypoints to use, and the animal's body, from the recordings that stand for the study.

    Args:
        recordings: All the study's poses.
        rates: The frames per second of each.
        ignore: The keypoints that the user leaves out.
        min_confidence: The user's threshold, or None for each recording's own.
    """
    dimensions = recordings[0].positions.shape[-1]
    for recording in recordings:
        _require_dimensions(recording, dimensions, origin(recordings[0]))
    indices = typical([len(each.positions) for each in recordings]) or [0]
    sample = [recordings[index] for index in indices]
    keypoints, ignored = choose_keypoints(recordings, sample, ignore, min_confidence)

    def points(axes: tuple[int, ...] = (0, 1, 2)) -> Iterator[np.ndarray]:
        return (confident_points(each, keypoints, min_confidence)[..., axes] for each in sample)

    axes: tuple[int, ...] = (0, 1)
    if dimensions == 3:  # A cyclic order keeps left and right as they are.
        vertical = vertical_axis(points())
        axes = ((vertical + 1) % 3, (vertical + 2) % 3, vertical)
    if len(keypoints) > 1:
        body, front_is_known = learn_body(lambda: points(axes), [rates[index] for index in indices])
        return Preparation(keypoints, ignored, min_confidence, axes, body, front_is_known, None)
    length = float(quantile(np.array([_roaming_length(each) for each in points(axes)])))
    if not length > 0:
        raise DataError(f"{origin(recordings[0])}: the only keypoint, {keypoints[0]}, never moves.")
    point = Body(np.zeros((1, dimensions)), np.ones(1), np.zeros((1, 1)))
    return Preparation(keypoints, ignored, min_confidence, axes, point, False, length)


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
    return float(quantile(np.linalg.norm(points - quantile(points), axis=-1).ravel(), 0.9)) / 3
