"""How a run reads its inputs, so that later inputs are read alike."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from conjugax.errors import DataError
from conjugax.io import Recording, Timeline
from conjugax.io.stamps import SAME_RATE, check_rate
from conjugax.io.video.crops import Crops
from conjugax.runtime.messages import note
from conjugax.runtime.settings import check_fps


@dataclasses.dataclass(frozen=True)
class Reading:
    """What the user said about files that do not describe themselves.

    Attributes:
        keypoints: The names for tables with no header.
        fps: The frame rate of files that state none.
        overrules: Whether `fps` also replaces the rate that a file states. It never replaces timestamps.
    """

    keypoints: Sequence[str] | None
    fps: float | None
    overrules: bool

    def __post_init__(self) -> None:
        check_fps(self.fps)

    def timeline(self, recording: Recording | Crops, frames: int) -> Timeline:
        """When its `frames` frames were taken."""
        if recording.times is None:
            return Timeline(frames, self.rate(recording))
        times = np.asarray(recording.times, float)
        known = times[~np.isnan(times)]
        if times.shape != (frames,) or len(known) < 2 or np.isinf(known).any() or (np.diff(known) <= 0).any():
            raise DataError(
                f"{origin(recording)}: `times` must hold rising seconds, one for each of its {frames:,} frames."
            )
        timeline = Timeline.of(times)
        check_rate(origin(recording), timeline.fps, self.fps if self.overrules else None)
        return timeline

    def rate(self, recording: Recording | Crops) -> float:
        """For a recording with no timestamps."""
        if recording.fps is None:
            return self.assumed_rate(origin(recording))
        if self.fps is None or (self.contradicts(recording) and not self.overrules):
            return float(recording.fps)
        if self.contradicts(recording):
            note(
                f"{origin(recording)} states {recording.fps:g} frames per second, but --fps says "
                f"{self.fps:g}. Using {self.fps:g}."
            )
        return float(self.fps)

    def assumed_rate(self, place: str) -> float:
        """For a file that states none."""
        if self.fps is None:
            raise DataError(f"{place} does not state its frame rate. Give it with --fps.")
        return float(self.fps)

    def contradicts(self, recording: Recording | Crops) -> bool:
        if self.fps is None or recording.fps is None:
            return False
        return not math.isclose(recording.fps, self.fps, rel_tol=SAME_RATE)


def names(given: str | Iterable[str]) -> list[str]:
    """Keypoints' names, from a list or from one string that joins them by commas."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]


def origin(recording: Recording | Crops) -> str:
    """What to call a recording in a message."""
    return str(recording.source or recording.name)
