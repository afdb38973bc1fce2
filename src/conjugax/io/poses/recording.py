"""One animal's keypoints over time."""

import dataclasses
from pathlib import Path

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """One animal's keypoints, with one row for every frame of the input.

    Attributes:
        name: Unique among the recordings read together, and safe as a relative path (`day1/mouse3`).
        keypoints: The names of the P points.
        positions: (T, P, 2) or (T, P, 3) float64. A missing point is NaN in every coordinate.
        confidence: (T, P) tracker scores, higher is better and 0 at missing points; None if there are none.
        fps: Frames per second, if the file states it or has timestamps.
        source: The file that it was read from.
        times: (T,) each frame's timestamp in seconds, on the recording's own clock; None if there are none.
            It is NaN in a frame that only a jump in the timestamps shows to be dropped.
        min_confidence: The score below which the tracker itself rejects a point, if its scores are not on the
            usual scale from 0 to 1.
        sha256: The hash of `source`, as it was when it was read.
    """

    name: str
    keypoints: tuple[str, ...]
    positions: np.ndarray
    confidence: np.ndarray | None = None
    fps: float | None = None
    source: Path | None = None
    times: np.ndarray | None = None
    min_confidence: float | None = None
    sha256: str | None = None

    def __repr__(self) -> str:
        return f"<Recording {self.name}: positions {np.shape(self.positions)}, fps {self.fps}>"
