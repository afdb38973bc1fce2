"""Depth video, in which the animal stands above the floor. Heights are in millimetres."""

import dataclasses
from typing import ClassVar

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.scene import (
    AbstractScene,
    AbstractView,
)
from conjugax.behavior.video.shapes import Window, dilated, patched

THIN = 6  # the radius of a tail or a cable
_RIDGE = 15  # how far a cable stands above the back beneath it
_BEDDING = 8  # how far a floor's litter may rise as it is pushed about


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


class _DepthView(AbstractView):
    def __init__(self, scene: DepthScene, frame: np.ndarray) -> None:
        self._scene, self._frame = scene, frame

    def glance(self, grid: Window) -> tuple[np.ndarray, np.ndarray]:
        scene, depth = self._scene, readings(self._frame[grid])
        # A hole counts as raised, since a hand that is too near the camera gives no reading.
        rise = scene.background[grid] - depth
        raised = rise > scene.outline
        animal = raised & (rise < scene.reach) & scene.arena[grid]
        holes = raised & (depth == 0) & dilated(animal, 1)
        return np.where(holes, 0.1, np.minimum(rise / scene.back, 1) * animal), raised

    def study(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        scene, depth = self._scene, readings(self._frame[window])
        rise = (scene.background[window] - depth) * scene.arena[window]
        heights = np.where(rise > scene.outline, rise + scene.standing[window], np.maximum(rise, 0))
        holes = (depth == 0) | (rise > scene.reach)
        # A cable is a ridge too narrow to be part of the body. What it hides is filled in like any other hole.
        heights[holes] = scene.reach
        lowered = np.where(holes, ndimage.minimum_filter(heights, 5), heights)
        side = 2 * round(0.7 * THIN / scene.millimetres) + 1
        ridge = lowered - ndimage.grey_opening(lowered, side) > _RIDGE
        heights = patched(heights, holes | ridge)
        return heights, heights > scene.outline


def readings(depth: np.ndarray) -> np.ndarray:
    """The depths, with 0 also where a camera writes −1 or 65535 for no reading."""
    return depth * ((depth > 0) & (depth < 2**16 - 1))
