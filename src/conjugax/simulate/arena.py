"""What a depth camera sees of a mouse in a bucket, with the faults of a real recording.

The mouse performs the syllables of `depth_video`, and travels as it walks and runs. Lengths are in millimetres,
and a place on the floor is a complex number, x + iy, from the middle of the picture.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from scipy import ndimage

from conjugax.runtime.settings import check_between, check_positive, check_seed
from conjugax.simulate.depth import SYLLABLES, poses_of, render
from conjugax.simulate.dots import bouts

_FPS = 30
BOUT = 20  # frames
_SPEEDS = {"walk": 3.0, "run": 8.0}  # a frame
_FLOOR = 670
_TILT = 0.02 + 0.01j
_PIXEL = 1.85
_RADIUS = 215
_WALL = 45
_RIM = 300
_ROOM = 900
_SPRITE, _REACH, _TALLNESS = 71, 65, 45  # its side in pixels; and what 1 is in `render`, across and up
_HEAD = 25
_EMPTY, _HAND = 0.04, (0.6, 0.66)  # as shares of the recording
_HOLES = 0.003


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DepthRecording:
    """A simulated depth video of T frames, which are rendered only when asked for, and its truth.

    Attributes:
        syllables: (T,) indices into `syllable_names`.
        present: (T,) false before the mouse arrives, and while a hand is over the floor.
        centroid: (T, 2) x and y in pixels: the middle of the mouse's spine.
        heading: (T,) radians, as atan2(dy, dx).
    """

    syllable_names: ClassVar[tuple[str, ...]] = SYLLABLES
    fps: ClassVar[int] = _FPS
    size: ClassVar[tuple[int, int]] = (512, 424)

    syllables: np.ndarray
    present: np.ndarray
    centroid: np.ndarray
    heading: np.ndarray
    _poses: np.ndarray
    _hand: np.ndarray  # how far it has reached in, from 0 to 1
    _arrival: int
    _cable: bool
    _noise: float
    _seed: int

    def __repr__(self) -> str:
        return f"<DepthRecording of {len(self.syllables)} frames>"

    def frames(self) -> Iterator[np.ndarray]:
        """Yields uint16 (424, 512) distances from the camera in millimetres, with 0 for no reading."""
        random = np.random.default_rng([self._seed, 1])
        rows, columns = np.indices(self.size[::-1], np.float32)
        places = _PIXEL * (columns + 1j * rows - _middle())
        floor = _FLOOR + (places * _TILT.conjugate()).real
        rise = (np.abs(places) - _RADIUS) / _WALL
        empty = np.where(rise < 1.1, floor - _RIM * np.clip(rise, 0, 1), _ROOM)
        blind = (np.abs(rise - 1.1) < 0.08) | (np.abs(places - 60j) < 8)  # the rim's shadow, and a glint
        # Each frame takes a random stretch of these, which is much quicker than drawing its own.
        noise = self._noise * random.standard_normal(4 * floor.size, np.float32) + 0.5
        seen = random.random(4 * floor.size) > _HOLES
        for frame, start in enumerate(random.integers(3 * floor.size, size=len(self.syllables))):
            heights = np.zeros_like(floor)
            if frame >= self._arrival:
                self._draw_mouse(heights, frame, random)
            if self._hand[frame]:
                _draw_hand(heights, places, self._hand[frame])
            depth = np.where(heights == 0, empty, np.minimum(empty, floor - heights))
            stretch = slice(start, start + floor.size)
            valid = seen[stretch].reshape(floor.shape) & ~(blind & (heights < 5)) & ~np.isnan(heights)
            yield np.where(valid, depth + noise[stretch].reshape(floor.shape), 0).astype(np.uint16)

    def _draw_mouse(self, heights: np.ndarray, frame: int, random: np.random.Generator) -> None:
        """Adds the mouse and its cable, with NaN where the camera gets no reading."""
        centre = complex(*self.centroid[frame])
        facing = np.exp(1j * self.heading[frame])
        half = _SPRITE * 3 // 4
        rows, columns = np.mgrid[-half:half, -half:half] + np.round([centre.imag, centre.real])[:, None, None]
        own = (columns + 1j * rows - centre) / facing * _PIXEL
        sprite = _TALLNESS * render(self._poses[:, [frame]], _SPRITE)[0]
        at = (np.stack([own.imag, own.real]) / _REACH + 1) * (_SPRITE - 1) / 2
        mouse = ndimage.map_coordinates(sprite, at, order=1)
        swish = 0.003 * np.sin(frame / 9) * (own.real + 30) ** 2
        mouse = np.maximum(mouse, 9 * ((np.abs(own.imag - swish) < 2.5) & (np.abs(own.real + 60) < 32)))
        # Steep sides return little light, and so now and then does a patch of fur.
        steep = np.hypot(*np.gradient(mouse)) > 4
        patch = np.abs(own - complex(*random.normal(0, 20, 2))) < random.uniform(-6, 6)
        mouse[patch | (steep & (random.random(mouse.shape) < 0.15))] = np.nan
        heights[rows.astype(int), columns.astype(int)] = mouse
        if self._cable:
            _draw_cable(heights, centre + facing * _HEAD / _PIXEL, frame)


def depth_recording(
    seconds: float = 60, *, noise: float = 1.5, cable: bool = True, interruptions: bool = True, seed: int = 0
) -> DepthRecording:
    """Simulates a mouse in a bucket, 670 mm below a depth camera of 512 × 424 pixels at 30 frames per second.

    Args:
        seconds: The length of the recording.
        noise: The deviation of each reading, in millimetres.
        cable: Whether a cable rises from the mouse's head.
        interruptions: Whether the bucket is empty at first, and a hand reaches in later.
    """
    check_positive("seconds", seconds)
    check_between("seconds", seconds, 0, 24 * 3600)
    check_positive("noise", noise, or_zero=True)
    check_seed(seed)
    frames = max(1, round(seconds * _FPS))
    random = np.random.default_rng([seed, 0])
    syllables = bouts(frames, len(SYLLABLES), BOUT, random)
    path, heading = travel(syllables, random)
    pixels = path / _PIXEL + _middle()
    share = (np.arange(frames) + 0.5) / frames
    arrival = round(_EMPTY * frames) * interruptions
    hand = np.interp(share, np.linspace(*_HAND, 4), [0, 1, 1, 0]) * interruptions
    return DepthRecording(
        syllables=syllables,
        present=(np.arange(frames) >= arrival) & (hand == 0),
        centroid=np.stack([pixels.real, pixels.imag], -1),
        heading=np.angle(np.exp(1j * heading)),
        _poses=poses_of(syllables, random),
        _hand=hand,
        _arrival=arrival,
        _cable=cable,
        _noise=noise,
        _seed=seed,
    )


def _middle() -> complex:
    return complex(*DepthRecording.size) / 2


def travel(syllables: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The place and heading in each frame. A mouse meanders, and turns inwards as it nears the wall."""
    speeds = ndimage.gaussian_filter1d(np.array([_SPEEDS.get(name, 0.0) for name in SYLLABLES])[syllables], 1)
    whims = ndimage.gaussian_filter1d(random.normal(0, 0.04, len(speeds)), 5)
    place = 0j
    angle = random.uniform(-np.pi, np.pi)
    path, heading = np.empty(len(speeds), complex), np.empty(len(speeds))
    for frame, (speed, whim) in enumerate(zip(speeds, whims, strict=True)):
        inwards = np.angle(-place * np.exp(-1j * angle))
        angle += speed * (whim + 0.012 * inwards * (abs(place) / (0.7 * _RADIUS)) ** 4)
        place += speed * np.exp(1j * angle)
        path[frame], heading[frame] = place, angle
    return path, heading


def _draw_cable(heights: np.ndarray, head: complex, frame: int) -> None:
    """A swaying line, three pixels wide, from the head up to the picture's edge. It leaves a shadow of holes."""
    along = np.linspace(0, 1, 900)
    line = (
        head + along * (0.4 * DepthRecording.size[0] - head) + 25 * np.sin(np.pi * along) * np.sin(frame / 13)
    )
    rows = np.maximum(line.imag.round().astype(int), 1)
    columns = line.real.round().astype(int)
    heights[rows + 2, columns + 2] = np.nan
    for down, across in itertools.product((-1, 0, 1), repeat=2):
        heights[rows + down, columns + across] = 40 + 450 * along


def _draw_hand(heights: np.ndarray, places: np.ndarray, reach: float) -> None:
    """A palm and a forearm, from the right."""
    own = places - (_RADIUS * (0.85 - 0.7 * reach) + 30j)
    covered = (np.abs(own) < 48) | ((own.real > 0) & (np.abs(own.imag) < 30))
    heights[covered] = np.fmax(heights, 180 - 110 * reach + 0.9 * np.maximum(own.real, 0))[covered]
