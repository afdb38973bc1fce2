"""A part of a track in which the animal is present throughout, at the model's own time steps."""

import dataclasses

import numpy as np

from conjugax.behavior._body import Body
from conjugax.behavior._clock import Clock
from conjugax.behavior._series import interpolate, spans
from conjugax.behavior._track import Track


@dataclasses.dataclass(frozen=True, eq=False)
class Stretch:
    """The frames `span` of a track, with the body and the clock that the whole run shares."""

    track: Track
    span: slice
    body: Body
    clock: Clock

    @property
    def step_of(self) -> np.ndarray:
        """The step in which each frame falls."""
        return self.clock.step_of(self.span.stop - self.span.start, self.track.fps)

    @property
    def steps(self) -> int:
        return int(self.step_of[-1]) + 1

    @property
    def frame_of(self) -> np.ndarray:
        """The track's frame that is nearest to the middle of each step."""
        middles = (np.arange(self.steps) + 0.5) * (self.track.fps / self.clock.rate)
        return np.minimum(self.span.start + middles.astype(int), self.span.stop - 1)

    def sample(self, values: np.ndarray, smoothing: float = 0) -> np.ndarray:
        """From every frame of the track (T, ...) to this stretch's steps, smoothed over so many bouts."""
        return self.clock.sample(values[self.span], self.track.fps, smoothing)

    def at_frames(self, values: np.ndarray) -> np.ndarray:
        """From values at the frames `frame_of` to every frame of this stretch, linearly."""
        frames, first = np.unique(self.frame_of, return_index=True)
        return interpolate(values[first], frames, np.arange(self.span.start, self.span.stop))


def stretches_of(track: Track, body: Body, clock: Clock, least: int) -> list[Stretch]:
    """Those that last at least `least` steps."""
    found = (Stretch(track, span, body, clock) for span in spans(track.present))
    return [stretch for stretch in found if stretch.steps >= least]
