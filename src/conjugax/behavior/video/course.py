"""The animal's course through a whole video: when it is there, which way it faces, and how it measures."""

import array
import dataclasses

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.heading import backwards, looks, taper
from conjugax.behavior.video.scene import AbstractScene, NoAnimalError
from conjugax.behavior.video.tracking import Sighting
from conjugax.io.timeline import Timeline

_GLIMPSE = 0.1  # of what counts as a hand
_APPROACH = 0.5  # the seconds that a hand takes to come or go


@dataclasses.dataclass(frozen=True, eq=False)
class Course:
    """Arrays with a row for each frame, in the video's pixels, as in `Crops`.

    Attributes:
        hand: Whether a hand is in view.
        turned: Whether the tracker's crop faces backwards.
        level: The mean of the crop's values over the body.
    """

    present: np.ndarray
    hand: np.ndarray
    turned: np.ndarray
    centroid: np.ndarray
    heading: np.ndarray
    level: np.ndarray
    scalars: dict[str, np.ndarray]


class Log:
    """What the tracker saw, in about 250 bytes a frame."""

    def __init__(self) -> None:
        self._intrusions, self._measures, self._looks = array.array("f"), array.array("d"), array.array("f")

    def __len__(self) -> int:
        return len(self._intrusions)

    def add(self, sighting: Sighting | None, intrusion: float) -> None:
        if sighting is not None:
            shape = sighting.shape
            self._measures.extend((len(self), shape.centre.real, shape.centre.imag, sighting.axis))
            self._measures.extend((abs(shape.elongation), shape.length, shape.width, shape.area))
            self._measures.extend((sighting.level, taper(sighting.crop)))
            self._looks.frombytes(looks(sighting.surroundings).tobytes())
        self._intrusions.append(intrusion)

    def course(self, scene: AbstractScene, fps: float, times: np.ndarray | None = None) -> Course:
        """Settles which frames have the animal, and which way it faces. `times` are the frames' own, if known."""
        intrusions, measures = np.asarray(self._intrusions), np.asarray(self._measures).reshape(-1, 10)
        hand = ndimage.binary_dilation(
            intrusions >= 1, iterations=max(1, round(_APPROACH * fps)), mask=intrusions > _GLIMPSE
        )
        seen = measures[:, 0].astype(int)
        # A lone frame has no speed, and is seldom the animal.
        present = ndimage.binary_opening(np.isin(np.arange(len(self)), seen) & ~hand, np.ones(2))
        if not present.any():
            raise NoAnimalError("it is never in view by itself for two frames running")
        kept, rows = present[seen], np.flatnonzero(present)
        moments = _moments(len(self), fps, times)[rows]
        _, x, y, axis, elongation, length, width, area, level, tapers = measures[kept].T
        appearance = np.asarray(self._looks).reshape(len(seen), -1)[kept]
        runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows) > 1) + 1)
        velocities = [np.gradient(x[run] + 1j * y[run], moments[run]) for run in runs]
        steps = np.concatenate(velocities)
        drift = np.concatenate([ndimage.gaussian_filter1d(each, 0.07 * fps) for each in velocities])
        turned = backwards(
            moments, drift * fps / scene.body.length, axis, elongation, tapers, appearance, fps
        )

        def spread(values: np.ndarray) -> np.ndarray:
            everywhere = np.full((len(self), *values.shape[1:]), np.nan, np.float32)
            everywhere[present] = values
            return everywhere

        scale = scene.shrink
        sizes = {"length": length, "width": width, "area": area * scale, "speed": np.abs(steps)}
        return Course(
            present=present,
            hand=hand,
            turned=spread(turned) == 1,
            centroid=spread((np.stack([x, y], -1) + 0.5) * scale - 0.5),
            heading=spread(np.angle(np.exp(1j * (axis + np.pi * turned)))),
            level=spread(level),
            scalars={name: spread(values * scale) for name, values in sizes.items()},
        )


def _moments(count: int, fps: float, times: np.ndarray | None) -> np.ndarray:
    """When each frame was taken, in units of 1 / fps: with its gaps and changes of rate, but without jitter."""
    if times is None:
        return np.arange(count)
    timeline = Timeline.of(times)
    pace = timeline.pace()
    return timeline.recorded if pace is None else pace[timeline.recorded]
