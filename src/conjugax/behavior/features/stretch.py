"""The model's own time steps, which let recordings at any frame rate share one model, and tracks at those steps."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from conjugax.behavior.prepare.body import Body
from conjugax.behavior.prepare.track import Track
from conjugax.behavior.series import gaussian_mean, interpolate, spans
from conjugax.errors import DataError
from conjugax.runtime.messages import called

_STEPS_PER_BOUT = 10  # More would only repeat the same evidence, and take longer.
_LONGEST_BOUT = 10_000  # Frames. Beyond it, a rate or a duration was given in the wrong unit.


@dataclasses.dataclass(frozen=True)
class Clock:
    """Steps per second, and the median bout in seconds, which is the features' unit of time."""

    rate: float
    bout: float

    @classmethod
    def suiting(cls, rates: Sequence[float], bout: float) -> "Clock":
        """Takes every nth frame of the slowest recording, so that a bout has about ten steps."""
        if min(rates) * bout < 2:
            raise DataError(
                f"At {min(rates):g} frames per second, a bout of {bout:g} s has fewer than two frames. "
                f"Check {called('fps')}, or give a longer {called('median_duration')}."
            )
        if max(rates) * bout > _LONGEST_BOUT:
            raise DataError(
                f"At {max(rates):g} frames per second, a bout of {bout:g} s has over {_LONGEST_BOUT:,} frames. "
                f"Check {called('fps')}, or give a shorter {called('median_duration')}."
            )
        return cls(min(rates) / max(1, round(min(rates) * bout / _STEPS_PER_BOUT)), bout)

    def change(self, values: np.ndarray) -> np.ndarray:
        """The rate of change, per bout, of values at each step."""
        return np.gradient(values, axis=0) * self.rate * self.bout

    def average(self, values: np.ndarray, bouts: float) -> np.ndarray:
        """A Gaussian running mean of values at each step, with a deviation of so many bouts."""
        return gaussian_mean(values, bouts * self.bout * self.rate)


@dataclasses.dataclass(frozen=True, eq=False)
class Stretch:
    """The frames `span` of a track, in all of which the animal is present, with the run's body and clock.

    Attributes:
        edges: When each of those frames starts and the last one ends, from 0, in units of 1 / fps. At a steady
            rate they are 0, 1, 2, ...
    """

    track: Track
    span: slice
    edges: np.ndarray
    body: Body
    clock: Clock

    @property
    def middles(self) -> np.ndarray:
        """The middle of each frame, in the units of `edges`."""
        return (self.edges[:-1] + self.edges[1:]) / 2

    @property
    def stride(self) -> float:
        """The length of a step, in the units of `edges`."""
        return self.track.fps / self.clock.rate

    @property
    def step_of(self) -> np.ndarray:
        """The step in which each frame falls."""
        return (self.middles * (self.clock.rate / self.track.fps)).astype(int)

    @property
    def steps(self) -> int:
        return int(self.step_of[-1]) + 1

    @property
    def frame_of(self) -> np.ndarray:
        """The track's frame that holds the middle of each step."""
        middles = (np.arange(self.steps) + 0.5) * self.stride
        return self.span.start + np.searchsorted(self.edges[1:-1], middles, side="right")

    def sample(self, values: np.ndarray, smoothing: float = 0) -> np.ndarray:
        """From every frame of the track (T, ...) to this stretch's steps, smoothed over so many bouts."""
        return self.sample_own(values[self.span], smoothing)

    def sample_own(self, values: np.ndarray, smoothing: float = 0) -> np.ndarray:
        """`sample`, of values at this stretch's frames alone."""
        deviation = self._deviation(smoothing)
        if deviation > 0.1:
            values = ndimage.gaussian_filter1d(values.T, deviation, mode="nearest").T
        frames = self.middles - 0.5
        steps = (np.arange(self.steps) + 0.5) * self.stride - 0.5
        if np.array_equal(frames, steps):
            return values.astype(float, "F")
        return interpolate(values, frames, steps)

    def noise_gain(self, smoothing: float) -> float:
        """The variance of the rate of change of a `sample` of white noise whose own variance is 1."""
        # The filter's autocovariance at lags of 0 and two steps. Interpolating between frames smooths a little more.
        between = ((np.arange(64) + 0.5) * self.stride - 0.5) % 1
        variance = max(self._deviation(smoothing) ** 2 + np.mean(between * (1 - between)), 1 / (4 * np.pi))
        difference = 2 * (1 - np.exp(-(self.stride**2) / variance)) / np.sqrt(4 * np.pi * variance)
        return float(difference * (self.clock.rate * self.clock.bout / 2) ** 2)

    def _deviation(self, smoothing: float) -> float:
        """In frames. Without some smoothing, the frames between steps would be ignored."""
        return max(smoothing * self.clock.bout * self.track.fps, (self.stride - 1) / 2)

    def at_frames(self, values: np.ndarray) -> np.ndarray:
        """From values at the frames `frame_of` to every frame of this stretch, linearly."""
        frames, first = np.unique(self.frame_of, return_index=True)
        return interpolate(values[first], frames, np.arange(self.span.start, self.span.stop))


def stretches_of(track: Track, body: Body, clock: Clock, least: int) -> list[Stretch]:
    """The track's stretches that last at least `least` steps."""
    edges = track.timeline.pace()
    found = (
        Stretch(track, span, edges[span.start : span.stop + 1] - edges[span.start], body, clock)
        for span in spans(track.present)
    )
    return [stretch for stretch in found if stretch.steps >= least]
