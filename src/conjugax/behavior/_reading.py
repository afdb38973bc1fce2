"""How a run reads its inputs, so that later inputs are read alike."""

import collections
import dataclasses
import math
import os
from collections.abc import Iterable, Sequence

from conjugax.behavior._notes import note
from conjugax.errors import DataError
from conjugax.io import Recording, read_poses

Input = str | os.PathLike[str] | Recording
Inputs = Input | Iterable[Input]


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
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise DataError(f"--fps must be a positive number of frames per second, not {self.fps:g}.")

    def read(self, inputs: Inputs) -> list[Recording]:
        given = [inputs] if isinstance(inputs, str | os.PathLike | Recording) else list(inputs)
        paths = [each for each in given if not isinstance(each, Recording)]
        recordings = [each for each in given if isinstance(each, Recording)]
        recordings += read_poses(paths, keypoints=self.keypoints) if paths else []
        if not recordings:
            raise DataError("There are no recordings to segment.")
        for recording in recordings:
            _check_shapes(recording)
        name, count = collections.Counter(each.name for each in recordings).most_common(1)[0]
        if count > 1:
            raise DataError(f"{count} recordings are named {name!r}. Give each its own name.")
        return recordings

    def rate(self, recording: Recording) -> float:
        if self.fps is None and recording.fps is None:
            raise DataError(f"{origin(recording)} does not state its frame rate. Give it with --fps.")
        if self.fps is None or (self.contradicts(recording) and not self.overrules):
            return float(recording.fps or 0)
        if self.contradicts(recording):
            note(
                f"{origin(recording)} states {recording.fps:g} frames per second, but --fps says "
                f"{self.fps:g}. Using {self.fps:g}."
            )
        return float(self.fps)

    def contradicts(self, recording: Recording) -> bool:
        if self.fps is None or recording.fps is None:
            return False
        return not math.isclose(recording.fps, self.fps, rel_tol=0.01)


def names(given: str | Iterable[str]) -> list[str]:
    """Keypoints' names, from a list or from one string that joins them by commas."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]


def origin(recording: Recording) -> str:
    """What to call a recording in a message."""
    return str(recording.source or recording.name)


def _check_shapes(recording: Recording) -> None:
    shape, count = recording.positions.shape, len(recording.keypoints)
    if shape[1:] not in ((count, 2), (count, 3)) or len(set(recording.keypoints)) < count:
        raise DataError(
            f"{origin(recording)}: positions must be (frames, keypoints, 2 or 3), with a different name for "
            f"each keypoint. They are {shape}, with {len(set(recording.keypoints))} names."
        )
    if recording.confidence is not None and recording.confidence.shape != shape[:2]:
        raise DataError(
            f"{origin(recording)}: confidence must be {shape[:2]}, not {recording.confidence.shape}."
        )
