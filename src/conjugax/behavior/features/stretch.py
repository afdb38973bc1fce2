"""A part of a track in which the animal is present throughout, at the model's own time steps."""

import dataclasses

import numpy as np
from scipy import ndimage

from conjugax.behavior.features.clock import Clock
from conjugax.behavior.prepare.body import Body
from conjugax.behavior.prepare.series import interpolate, spans
from conjugax.behavior.prepare.track import Track


@dataclasses.dataclass(frozen=True, eq=False)
class Stretch:
    """The frames `span` of a track, with the body and the clock that the whole run shares.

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
        # Without some smoothing, the frames between steps would be ignored.
        deviation = max(smoothing * self.clock.bout * self.track.fps, (self.stride - 1) / 2)
        if deviation > 0.1:
            values = ndimage.gaussian_filter1d(values, deviation, axis=0, mode="nearest")
        return interpolate(values, self.middles - 0.5, (np.arange(self.steps) + 0.5) * self.stride - 0.5)

    def at_frames(self, values: np.ndarray) -> np.ndarray:
        """From values at the frames `frame_of` to every frame of this stretch, linearly."""
        frames, first = np.unique(self.frame_of, return_index=True)
        return interpolate(values[first], frames, np.arange(self.span.start, self.span.stop))


def stretches_of(track: Track, body: Body, clock: Clock, least: int) -> list[Stretch]:
    """Those that last at least `least` steps."""
    edges = track.timeline.pace()
    found = (
        Stretch(track, span, edges[span.start : span.stop + 1] - edges[span.start], body, clock)
        for span in spans(track.present)
    )
    return [stretch for stretch in found if stretch.steps >= least]
