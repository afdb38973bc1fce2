"""Crops of mice whose build, lighting and noise differ from one study to the next.

The movements are those of `mice` or of `depth_recording`. Lengths are in body lengths, and places are complex numbers.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.runtime.settings import check_choice, check_count, check_positive, check_seed
from conjugax.simulate import arena, depth, mouse
from conjugax.simulate.dots import bouts

_FPS = 30
_SIDE = 32  # pixels
_PIXELS_PER_LENGTH = 18
_BRIGHTNESS = 110  # of the back, at rest and in even light
_ARENA = 4.0  # half its width
_MILLIMETRES = 85  # in a body length


class _Motion(NamedTuple):
    """The syllable, place and heading (T,); and the rump, trunk and head (T, 3) as the animal itself faces."""

    syllables: np.ndarray
    path: np.ndarray
    heading: np.ndarray
    parts: np.ndarray
    heights: np.ndarray


class _Build(NamedTuple):
    """The half width, half length and height of each part (3,), and how square its shoulders are."""

    widths: np.ndarray
    lengths: np.ndarray
    heights: np.ndarray
    squareness: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FilmedMouse:
    """One simulated recording of T frames at 30 a second, as `conjugax extract` would crop it, and its truth.

    Attributes:
        pictures: uint8 (T, 32, 32), with the animal centred and facing right.
        centroid: (T, 2) x and y, in pixels.
        heading: (T,) radians.
        length: (T,) of the ellipse with the body's moments, in pixels, like `width`.
        syllables: (T,) indices into `syllable_names`.
    """

    pictures: np.ndarray
    centroid: np.ndarray
    heading: np.ndarray
    length: np.ndarray
    width: np.ndarray
    syllables: np.ndarray
    syllable_names: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<FilmedMouse of {len(self.syllables)} frames>"


def filmed_mice(
    animals: int = 4,
    seconds: float = 60,
    *,
    repertoire: str = "exploring",
    variety: float = 0.05,
    lighting: float = 0.1,
    noise: float = 0.04,
    seed: int = 0,
) -> list[FilmedMouse]:
    """Simulates a study of height maps. Each seed has its own build of mouse, from slim and domed to broad and flat.

    Args:
        animals: How many recordings.
        seconds: The length of each.
        repertoire: "exploring" has the eight syllables of `mice`, in bouts of 0.4 s. "rhythmic" has the six of
            `depth_video`, which differ more in rhythm than in posture, in bouts of 0.7 s.
        variety: The deviation of the logarithm of each animal's size, and of each of its proportions.
        lighting: That of the brightness, which differs between recordings, drifts, and slopes across the arena.
        noise: The deviation of each pixel, as a share of the height of the back. The crop's aim shakes with it.
    """
    check_count("animals", animals)
    check_positive("seconds", seconds)
    check_choice("repertoire", repertoire, _REPERTOIRES)
    for name, value in {"variety": variety, "lighting": lighting, "noise": noise}.items():
        check_positive(name, value, or_zero=True)
    check_seed(seed)
    names, move = _REPERTOIRES[repertoire]
    strain, *each = np.random.default_rng(seed).spawn(1 + animals)
    usual = _Build(
        widths=np.array([0.2, 0.18, 0.11]) * strain.uniform(0.8, 1.25, 3),
        lengths=np.array([0.24, 0.25, 0.18]) * strain.uniform(0.9, 1.15, 3),
        heights=strain.uniform(0.8, 1.2, 3),
        squareness=strain.uniform(2, 4),
    )
    recordings = []
    for random in each:
        motion = move(max(1, round(seconds * _FPS)), random)
        size = random.lognormal(0, variety)
        widths, lengths, heights = (size * part * random.lognormal(0, variety, 3) for part in usual[:3])
        own = _Build(widths, lengths, heights, usual.squareness)
        motion = motion._replace(path=size * motion.path, parts=size * motion.parts)
        recordings.append(_film(motion, own, lighting, noise, names, random))
    return recordings


def _exploring(frames: int, random: np.random.Generator) -> _Motion:
    def choose(now: mouse.Moment) -> tuple[int, float]:
        is_free = (np.abs(now.reach()) <= max(_ARENA, abs(now.place))) | (mouse.TURNS != 0)
        is_free[now.syllable] = False
        return random.choice(np.flatnonzero(is_free)), mouse.MEDIAN_BOUT

    ticks = mouse.frame_ticks(frames / _FPS, _FPS)
    syllables, points = (each[ticks] for each in mouse.wander(random, choose, frames / _FPS))
    nose, _, _, neck, _, _, tail = points.T
    path = (neck + tail) / 2
    heading = np.angle(neck - tail)
    parts = np.stack([0.75 * tail + 0.25 * neck, 0.25 * tail + 0.75 * neck, 0.55 * nose + 0.45 * neck], 1)
    is_rearing = syllables == list(mouse.REPERTOIRE).index("rear")
    rear = ndimage.gaussian_filter1d(is_rearing.astype(float), 1.5)
    heights = np.array([1, 0.95, 0.7]) + rear[:, None] * [0, 0.45, 0.9]
    return _Motion(
        syllables, path, heading, (parts - path[:, None]) * np.exp(-1j * heading)[:, None], heights
    )


def _rhythmic(frames: int, random: np.random.Generator) -> _Motion:
    syllables = bouts(frames, len(depth.SYLLABLES), arena.BOUT, random)
    path, heading = arena.travel(syllables, random)
    parts, heights = depth.parts_of(depth.poses_of(syllables, random))
    return _Motion(syllables, path / _MILLIMETRES, heading, 0.7 * parts, 1.25 * heights)


_REPERTOIRES = {"exploring": (tuple(mouse.REPERTOIRE), _exploring), "rhythmic": (depth.SYLLABLES, _rhythmic)}


def _film(
    motion: _Motion,
    build: _Build,
    lighting: float,
    noise: float,
    names: tuple[str, ...],
    random: np.random.Generator,
) -> FilmedMouse:
    frames = len(motion.syllables)
    axis = (np.arange(_SIDE, dtype=np.float32) - (_SIDE - 1) / 2) / _PIXELS_PER_LENGTH
    grid = axis + 1j * axis[:, None]

    # A crop is centred on the outline and turned to its long axis, so a swing of the head moves all of the picture.
    outline = _heights(motion, build, np.broadcast_to(grid, (frames, *grid.shape))).clip(0, 0.5)
    outline /= outline.sum((1, 2), keepdims=True)
    middle = np.sum(outline * grid, (1, 2))
    lever = grid - middle[:, None, None]
    spread = np.sum(outline * np.abs(lever) ** 2, (1, 2))
    stretch = np.sum(outline * lever**2, (1, 2))
    middle = middle + noise / 8 * (random.standard_normal((frames, 2)) @ [1, 1j])
    angle = np.angle(stretch) / 2 + noise / 2 * random.standard_normal(frames)
    places = middle[:, None, None] + grid * np.exp(1j * angle)[:, None, None]
    heights = _heights(motion, build, places.astype(np.complex64))

    facing = np.exp(1j * motion.heading)
    in_arena = motion.path[:, None, None] + places * facing[:, None, None]
    slope = (in_arena * np.exp(2j * np.pi * random.random())).real / (_ARENA / 2)
    drift = np.sin(np.arange(frames) / (10 * _FPS) + 2 * np.pi * random.random())
    light = np.exp(lighting * (random.standard_normal() + drift[:, None, None] + slope))
    seen = (light * heights + noise * random.standard_normal(heights.shape, np.float32)) * (heights > 0.1)

    centroid = _PIXELS_PER_LENGTH * (motion.path + middle * facing)
    length, width = (
        _PIXELS_PER_LENGTH
        * np.sqrt(8 * (spread + sign * np.abs(stretch)))
        * random.lognormal(0, noise / 4, frames)
        for sign in (1, -1)
    )
    return FilmedMouse(
        pictures=np.round(_BRIGHTNESS * seen).clip(0, 255).astype(np.uint8),
        centroid=np.stack([centroid.real, centroid.imag], 1),
        heading=np.angle(facing * np.exp(1j * angle)),
        length=length,
        width=width,
        syllables=motion.syllables,
        syllable_names=names,
    )


def _heights(motion: _Motion, build: _Build, places: np.ndarray) -> np.ndarray:
    """The highest of the three parts at each of these places (T, h, w). Each part lies along the spine."""
    along = np.gradient(motion.parts, axis=1)
    highest = np.zeros(places.shape, np.float32)
    for part, (width, length, height) in enumerate(zip(*build[:3], strict=True)):
        centre = motion.parts[:, part, None, None].astype(np.complex64)
        turn = np.exp(-1j * np.angle(along[:, part, None, None])).astype(np.complex64)
        own = (places - centre) * turn
        distance = (own.real / np.float32(length)) ** 2 + (own.imag / np.float32(width)) ** 2
        top = np.float32(height * motion.heights[:, part, None, None])
        highest = np.maximum(highest, top * np.exp(-0.7 * distance ** np.float32(build.squareness / 2)))
    return highest
