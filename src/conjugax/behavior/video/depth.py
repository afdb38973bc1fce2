"""Depth video, in which the animal stands above the floor, and how its scene is learned. Heights are in mm."""

import dataclasses
import math
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.scene import (
    LEAST_AREA,
    AbstractScene,
    AbstractView,
    BodySize,
    NoAnimalError,
    resident,
)
from conjugax.behavior.video.shapes import Window, border_of, closed, dilated, heaviest, opened, patched
from conjugax.runtime.messages import note

_THIN = 6  # the radius of a tail or a cable
_RIDGE = 15  # how far a cable stands above the back beneath it
_BEDDING = 8  # how far a floor's litter may rise as it is pushed about
_LOWEST = 10  # the lowest back of an animal
_TALLEST = 150  # and the highest
_FLAT = 12  # how far a floor may be from a plane
_OVERHANG = 40  # how far an animal may lean beyond the floor's edge
_TRIALS = 200  # planes that are tried for the floor
_POINTS = 2000  # pixels on which each is judged


@dataclasses.dataclass(eq=False)
class DepthScene(AbstractScene):
    """A scene whose background is the distance from the camera, or 0 where that is unknown.

    Attributes:
        standing: The height of the background itself, at walls and objects.
        back: The animal's usual height.
        millimetres: The width of a pixel on the floor.
    """

    tolerance: ClassVar[float] = 1

    standing: np.ndarray
    back: float
    millimetres: float

    @property
    def outline(self) -> float:
        """The height at which the animal begins."""
        return max(0.3 * self.back, _BEDDING)

    @property
    def reach(self) -> float:
        """The height beyond which it cannot rear."""
        return max(1.5 * self.body.length * self.millimetres, 3 * self.back)

    def look(self, frame: np.ndarray) -> "_DepthView":
        return _DepthView(self, frame)


@dataclasses.dataclass(eq=False)
class _DepthView(AbstractView):
    scene: DepthScene
    frame: np.ndarray

    def glance(self, grid: Window) -> tuple[np.ndarray, np.ndarray]:
        scene = self.scene
        depth = _readings(self.frame[grid])
        # A hole counts as raised, since a hand that is too near the camera gives no reading.
        rise = scene.background[grid] - depth
        raised = rise > scene.outline
        animal = raised & (rise < scene.reach) & scene.arena[grid]
        holes = raised & (depth == 0) & dilated(animal, 1)
        return np.where(holes, 0.1, np.where(animal, np.minimum(rise / scene.back, 1), 0)), raised

    def examine(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        scene = self.scene
        depth = _readings(self.frame[window])
        rise = np.where(scene.arena[window], scene.background[window] - depth, 0)
        heights = np.where(rise > scene.outline, rise + scene.standing[window], np.maximum(rise, 0))
        holes = (depth == 0) | (rise > scene.reach)
        # A cable is a ridge too narrow to be part of the body. What it hides is filled in like any other hole.
        heights[holes] = scene.reach
        lowered = np.where(holes, ndimage.minimum_filter(heights, 5), heights)
        side = 2 * round(0.7 * _THIN / scene.millimetres) + 1
        ridge = lowered - ndimage.grey_opening(lowered, side) > _RIDGE
        heights = patched(heights, holes | ridge)
        return heights, heights > scene.outline


def _readings(depth: np.ndarray) -> np.ndarray:
    """The depths, with 0 also where a camera writes −1 or 65535 for no reading."""
    return np.where((depth > 0) & (depth < 2**16 - 1), depth, 0)


def survey_depth(samples: Iterable[np.ndarray], field_of_view: float, span: float) -> DepthScene:
    """Learns the scene from frames that are spread over a video.

    Args:
        samples: Those frames.
        field_of_view: The camera's, across the picture, in degrees.
        span: The side of a crop, in millimetres.
    """
    frames = np.stack([_readings(frame) for frame in samples])
    background = _farthest(frames)
    if not background.any():
        raise NoAnimalError("it has no depth readings")
    per_depth = 2 * math.tan(math.radians(field_of_view) / 2) / background.shape[1]
    thin = max(1, round(_THIN / (per_depth * np.median(background[background > 0]))))
    plane, floor = _floor(background, _movers(frames, background, thin))
    millimetres = per_depth * float(np.median(plane[floor]))
    thin = max(1, round(_THIN / millimetres))

    filled = ndimage.binary_fill_holes(closed(floor, 2 * thin))
    background = np.where(filled & (background == 0), plane, background)
    arena = dilated(filled, round(_OVERHANG / millimetres))
    movers = _movers(frames, np.where(arena, background, 0), thin)
    spots = opened(arena & (plane - background > _LOWEST) & (plane - background < _TALLEST), thin)
    spot = resident(spots, list(movers.values()))
    if not movers and (spot := heaviest(spots & filled)).any():
        note(
            "Nothing moves in the video, so the largest thing that stands on the floor is taken for the animal."
        )
    if spot is not None and spot.any():
        uncovered = dilated(spot, 2 * thin) & (filled | spot)
        background = np.where(uncovered, plane, background)
        floor = floor | uncovered
        movers = _movers(frames, np.where(arena, background, 0), thin)
    if not movers:
        raise NoAnimalError(f"nothing that is {_LOWEST} to {_TALLEST} mm high moves on the floor")

    backs = [
        np.median((background - frames[number])[mask & (frames[number] > 0)])
        for number, mask in movers.items()
    ]
    return DepthScene(
        shrink=1,
        background=background,
        arena=arena,
        body=BodySize.of(list(movers.values())),
        span=span / millimetres,
        standing=np.where(floor | (background == 0), 0, np.maximum(plane - background, 0)),
        back=float(np.median(backs)),
        millimetres=millimetres,
    )


def _farthest(frames: np.ndarray) -> np.ndarray:
    """The mean of each pixel's far readings, since whatever comes and goes is nearer than the floor. 0 if none."""
    ordered = np.sort(frames, axis=0)
    far = ordered[-1 - len(frames) // 25].astype(np.float32)  # Not the very farthest, which may be a stray.
    changes = np.abs(np.diff(frames[:, ::7, ::7].astype(np.float32), axis=0))
    noise = 1.05 * np.median(changes) if len(frames) > 1 else 0
    tolerance = max(5, 4 * noise)
    total = np.zeros_like(far)
    count = np.zeros_like(far)
    for frame in frames:
        close = (np.abs(frame - far) <= tolerance) & (frame > 0)
        total += np.where(close, frame, 0)
        count += close
    # Where the floor gives no reading, the few that there are come from whatever passed over it.
    return np.where(ordered[len(frames) // 2] > 0, total / np.maximum(count, 1), 0)


def _movers(frames: np.ndarray, background: np.ndarray, thin: int) -> dict[int, np.ndarray]:
    """The largest thick thing that is raised, by the number of each frame in which it could be an animal."""
    movers = {}
    for number, frame in enumerate(frames):
        rise = np.where(frame > 0, background - frame, 0)
        raised = rise > _LOWEST
        mask = heaviest(opened(raised | ((frame == 0) & dilated(raised, 2)), thin), raised) & (background > 0)
        heights = rise[mask & raised]
        if len(heights) >= LEAST_AREA and np.quantile(heights, 0.75) < _TALLEST and not border_of(mask).any():
            movers[number] = mask
    return movers


def _floor(background: np.ndarray, movers: dict[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The plane of the floor, by random sample consensus, and the connected part of the picture that lies in it.

    The floor is what the animal moves on or, failing that, what is in the middle.
    """
    rows, columns = np.indices(background.shape) / np.array(background.shape)[:, None, None] - 0.5
    weights = np.exp(-20 * (rows**2 + columns**2))
    weights /= weights.sum()
    for mask in movers.values():
        weights[mask] += 2 / (mask.sum() * len(movers))
    weights[background <= 0] = 0

    random = np.random.default_rng(0)
    design = np.stack([rows, columns, np.ones_like(rows)], -1).reshape(-1, 3)
    depths = background.ravel()
    points = random.choice(weights.size, _POINTS, p=weights.ravel() / weights.sum())
    triples = random.choice(points, (_TRIALS, 3))
    planes = (np.linalg.pinv(design[triples]) @ depths[triples][..., None])[..., 0]
    slopes = planes[np.minimum(np.abs(planes @ design[points].T - depths[points]), _FLAT).sum(1).argmin()]
    for _ in range(3):
        flat = (np.abs(design @ slopes - depths) < _FLAT).reshape(background.shape)
        floor = heaviest(flat & (background > 0), weights)
        on = np.flatnonzero(floor)[::5]
        slopes = np.linalg.lstsq(design[on], depths[on])[0]
    return (design @ slopes).reshape(background.shape).astype(np.float32), floor
