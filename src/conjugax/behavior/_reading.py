"""How a run reads its inputs, so that later inputs are read alike."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

from conjugax.errors import DataError
from conjugax.io import Recording
from conjugax.io._crops import Crops
from conjugax.runtime.messages import note
from conjugax.runtime.settings import check_fps


@dataclasses.dataclass(frozen=True)
class Reading:
    """What the user said about files that do not describe themselves.

    Attributes:
        keypoints: The names for tables with no header.
        fps: The frame rate of files that state none.
        overrules: Whether `fps` also replaces the rate that a file states.
    """

    keypoints: Sequence[str] | None
    fps: float | None
    overrules: bool

    def __post_init__(self) -> None:
        check_fps(self.fps)

    def rate(self, recording: Recording | Crops) -> float:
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
        return not math.isclose(recording.fps, self.fps, rel_tol=0.01)


def names(given: str | Iterable[str]) -> list[str]:
    """Keypoints' names, from a list or from one string that joins them by commas."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]


def origin(recording: Recording | Crops) -> str:
    """What to call a recording in a message."""
    return str(recording.source or recording.name)
