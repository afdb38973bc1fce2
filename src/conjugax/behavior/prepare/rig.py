"""Preparing a few seconds of a recording that is still being made.

`Preparation.track` measures the camera and the tracker on the very frames that it cleans. A few seconds are too few
for that, so here the same steps are taken apart: minutes of frames give a `Rig`, and it cleans the latest ones.
"""

import dataclasses
from typing import Self

import numpy as np

from conjugax.behavior.prepare.calibration import Calibration, calibrate, jitter, marker_shifts
from conjugax.behavior.prepare.cleaning import (
    GOOD_SCORE,
    confident_points,
    scores_of,
    usual_threshold,
    without_outliers,
)
from conjugax.behavior.prepare.format_1 import format_1_track
from conjugax.behavior.prepare.handedness import Orientation
from conjugax.behavior.prepare.preparation import Preparation, believed_points
from conjugax.behavior.prepare.tongue import resting_places, with_tongue_at_rest, without_resting_tongue
from conjugax.behavior.prepare.track import Track, complete, follow
from conjugax.behavior.series import is_seen
from conjugax.io import Recording, Timeline


@dataclasses.dataclass(frozen=True, eq=False)
class Rig:
    """What belongs to one camera, tracker and animal.

    Attributes:
        threshold: The score below which a point is missing.
        length: The body's, in the camera's units.
        rests: (P, D) where a hidden tongue lies.
        calibration: How it differs from the run's recordings, once the animal has walked enough to show that.
        noise: (P,) the tracker's jitter, in body lengths.
    """

    preparation: Preparation
    threshold: float
    length: float
    rests: np.ndarray
    orientation: Orientation = dataclasses.field(default_factory=Orientation)
    calibration: Calibration | None = None
    noise: np.ndarray | None = None

    @classmethod
    def of(cls, preparation: Preparation, recording: Recording, fps: float) -> Self | None:
        """What a recording shows of its rig; None if it shows no animal."""
        body = preparation.body
        keypoints = preparation.keypoints
        threshold = preparation.min_confidence
        points, _ = believed_points(recording, keypoints, threshold, fps, body.trunk, body.is_fixed)
        if threshold is None:
            threshold = usual_threshold(scores_of(recording, keypoints)[is_seen(points)], GOOD_SCORE)
        rests = resting_places(confident_points(recording, keypoints, threshold), keypoints)

        def length_in(points: np.ndarray) -> float:
            return preparation.fixed_length or body.length_in(points)

        points = points[..., preparation.axes]
        if not (is_seen(points).any() and length_in(points) > 0):
            return None
        if preparation.standard is None:
            return cls(preparation, threshold, length_in(points), rests)
        points, length, orientation, _, _ = preparation.cleaned(points, fps, length_in, undoes_swaps=False)
        if not length > 0:
            return None
        if calibration := calibrate(points, body, preparation.standard, fps):
            length *= calibration.scale
            points /= calibration.scale
        return cls(preparation, threshold, length, rests, orientation, calibration, jitter(points, body))

    def track(self, recording: Recording, fps: float) -> Track:
        """Cleans and calibrates some frames, and fills their gaps. The result is in the run's axes."""
        preparation = self.preparation
        body = preparation.body
        timeline = Timeline(len(recording.positions), fps)
        points = confident_points(recording, preparation.keypoints, self.threshold)
        if preparation.standard is None:
            return format_1_track(points[..., preparation.axes], body, timeline, lambda _: self.length)
        if body.is_fixed:
            points = with_tongue_at_rest(points, preparation.keypoints, self.rests)
        missing = ~is_seen(points)
        points = without_outliers(
            self.orientation.undo(points[..., preparation.axes]) / self.length, body, fps
        )
        outlying = ~missing & ~is_seen(points)
        if body.is_fixed:
            missing = without_resting_tongue(missing, preparation.keypoints, recording.keypoints)
        points = complete(points, body, fps)
        if self.calibration:
            points += marker_shifts(points, body, self.calibration)
        return Track(
            timeline, self.length, points, *follow(points, body, fps), missing, outlying, noise=self.noise
        )
