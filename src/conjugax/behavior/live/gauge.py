"""The frames that a stream remembers, and what it measures of the rig from them."""

import dataclasses
import math
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from conjugax.behavior.decoding import bouts_of
from conjugax.behavior.prepare.preparation import Preparation
from conjugax.behavior.prepare.rig import Rig
from conjugax.io import Recording

# The rig is measured on the last so many seconds, but on no more frames than one compiled chain of presence takes.
_RIG_SECONDS = 600
_RIG_FRAMES = 16_000
_WAITING_SECONDS = 10  # which are searched for an animal, until one has been seen
# In seconds: the least and the most time between two measurements, and the most that one may take.
_SOONEST = 0.25
_LATEST = 20
_MEASURING = 2


class Gauge:
    """Holds the latest frames in a ring, and keeps `rig` up to date. That is None until an animal has been seen.

    A measurement takes longer than a frame, so it runs on another thread. Its result comes into use at a set frame,
    and not when it is ready, so that the same frames always get the same labels.
    """

    def __init__(self, preparation: Preparation, earlier: Recording, fps: float, least: int) -> None:
        """It starts from an `earlier` recording, which may have no frames, and holds at `least` so many."""
        self._preparation = preparation
        self._earlier = dataclasses.replace(earlier, positions=earlier.positions[:0].copy(), confidence=None)
        self._fps = fps
        size = max(least, min(round(_RIG_SECONDS * fps), _RIG_FRAMES))
        self._positions = np.full((size, *earlier.positions.shape[1:]), np.nan)
        self._scores = np.full(self._positions.shape[:2], np.nan)
        self._count = min(size, len(earlier.positions))  # of all the frames that it has been given
        self._positions[: self._count] = earlier.positions[-size:]
        if earlier.confidence is not None:
            self._scores[: self._count] = earlier.confidence[-size:]

        bouts_of(np.ones(1), 1)  # This compiles the chain of presence, so that no frame waits for that.
        self.rig = Rig.of(preparation, self.latest(size), fps) if self._count else None
        self._worker = ThreadPoolExecutor(1)
        self._measurement: Future[Rig | None] | None = None
        self._arrival = 0  # the frame by which an animal had come
        self._schedule()

    def append(self, positions: np.ndarray, scores: np.ndarray) -> None:
        place = self._count % len(self._positions)
        self._positions[place] = positions
        self._scores[place] = scores
        self._count += 1

        if self._measurement is not None and self._count >= self._finish:
            self._adopt(self._measurement.result())
            self._measurement = None
        if self._count >= self._start:
            frames = self._count if self.rig else math.ceil(_WAITING_SECONDS * self._fps)
            self._measurement = self._worker.submit(Rig.of, self._preparation, self.latest(frames), self._fps)
            self._schedule()

    def latest(self, frames: int) -> Recording:
        """A copy of the last `frames`, or of as many as it holds."""
        size = len(self._positions)
        places = np.arange(self._count - min(frames, self._count, size), self._count) % size
        scores = self._scores[places]
        confidence = None if np.isnan(scores).all() else scores
        return dataclasses.replace(self._earlier, positions=self._positions[places], confidence=confidence)

    def _adopt(self, rig: Rig | None) -> None:
        if self.rig is None:
            self.rig = rig
            self._arrival = self._count
        elif rig is not None and (rig.calibration or not self.rig.calibration):
            self.rig = rig  # but an animal that has slept for minutes shows less than it did while it walked

    def _schedule(self) -> None:
        """Sets the frames at which this measurement finishes and the next starts. They grow rarer as it learns."""
        watched = (self._count - self._arrival) / self._fps if self.rig else 0
        seconds = min(max(watched / 2, _SOONEST), _LATEST)
        self._finish = self._count + math.ceil(min(seconds, _MEASURING) * self._fps)
        self._start = self._count + math.ceil(seconds * self._fps)
