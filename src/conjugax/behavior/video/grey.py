"""Ordinary video, in which the animal is darker or lighter than the floor."""

import dataclasses
import math
from typing import ClassVar

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.lighting import Lighting
from conjugax.behavior.video.scene import (
    AbstractScene,
    AbstractView,
)
from conjugax.behavior.video.shapes import (
    Window,
    shrunk,
)

_COAT = 200  # the animal's usual value in a crop
# As shares of the animal's contrast with the floor. The outline is past halfway, to leave out most shadows.
OUTLINE, FAINT, _CHANGED = 0.55, 0.3, 0.2


@dataclasses.dataclass(eq=False)
class GreyScene(AbstractScene):
    """A scene whose greys have all been multiplied by `sign`.

    Attributes:
        sign: 1 for a light animal, and −1 for a dark one.
        coat: The animal's usual grey.
        contrast: How far that usually is from the floor's.
        noise: The change in a pixel that may be mere noise.
    """

    # More than for depth, because a wall can hold a reflection and the floor a shadow.
    tolerance: ClassVar[float] = 3

    sign: int
    coat: float
    contrast: float
    noise: float

    def __post_init__(self) -> None:
        self.lighting = Lighting(self.background)

    def look(self, frame: np.ndarray) -> "_GreyView":
        return _GreyView(self, self.sign * shrunk(frame, self.shrink))


class _GreyView(AbstractView):
    def __init__(self, scene: GreyScene, frame: np.ndarray) -> None:
        self._scene, self._frame, self._light = scene, frame, scene.lighting.fit(frame)

    def glance(self, grid: Window) -> tuple[np.ndarray, np.ndarray]:
        cover, change = self._compare(grid)
        limit = max(_CHANGED * self._scene.contrast, self._scene.noise)
        change = np.abs(change)
        # Reflections and shadows are faint, and so count for less.
        novelty = np.minimum(change / (OUTLINE * self._scene.contrast), 1) * (change > limit)
        return np.minimum(cover, 1.2) * (cover > FAINT), novelty

    def study(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        cover, _ = self._compare(window)
        if self._scene.noise > FAINT * self._scene.contrast:
            cover = ndimage.uniform_filter(cover, 3)
        # Measured against the animal as it is now, which may be in a dim corner.
        inside = min(cover.size, math.ceil(0.4 * self._scene.body.area))
        cover /= max(np.partition(cover, -inside, axis=None)[-inside], FAINT / OUTLINE)
        return _COAT * cover, cover > OUTLINE

    def _compare(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """How far each pixel has gone from the background towards the coat: as a share, and in greys."""
        scene = self._scene
        background = scene.lighting.background(self._light, window)
        change = self._frame[window] - background
        return scene.arena[window] * change / np.maximum(
            scene.coat - background, 0.6 * scene.contrast
        ), change
