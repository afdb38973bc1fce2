"""Finding the animal in each frame, and cutting it out along its axis.

A glance at a sparse grid of pixels finds the animal and anything else that has come into view. Only a window
around the animal is then studied in full.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.behavior._video._scene import AbstractScene
from conjugax.behavior._video._shapes import Ellipse, around, border_of, closed, dilated, heaviest, opened

CROP = 64  # pixels a side

_GLANCES_ACROSS = 5  # grid points in the animal's width
_SMALLEST, _LARGEST = 0.3, 2.2  # of the usual area
_ROUND = 0.25  # an elongation below which the axis is unsure


class Sighting(NamedTuple):
    """The animal in one frame. Which of its ends is the head is not yet known.

    Attributes:
        shape: In the scene's pixels.
        axis: The direction, in radians, that points right in the crops.
        level: The mean of the crop's values over the body.
        crop: uint8 (CROP, CROP) of the body alone.
        surroundings: The same view with nothing masked, and so with the tail.
    """

    shape: Ellipse
    axis: float
    level: float
    crop: np.ndarray
    surroundings: np.ndarray


class Tracker:
    """Follows the animal through frames that are given in order."""

    def __init__(self, scene: AbstractScene) -> None:
        self._scene = scene
        self._stride = max(1, round(scene.body.width / _GLANCES_ACROSS))
        self._grid = (slice(None, None, self._stride),) * 2
        self._place: complex | None = None
        self._axis = 0j

    def see(self, frame: np.ndarray) -> tuple[Sighting | None, float]:
        """The animal, if it is there; and how much else is in view, where 1 or more is a hand."""
        body, view = self._scene.body, self._scene.look(frame)
        likeness, changed = view.glance(self._grid)
        rough = self._choose(likeness)
        if rough is None:
            return None, self._intrusion(changed)
        window = around(rough, round(0.25 * self._scene.span), self._stride)
        picture, mask = view.study(window)
        corner = complex(window[1].start, window[0].start)
        chosen = np.zeros(mask.shape, bool)
        rows, columns = np.nonzero(rough)
        chosen[rows * self._stride - window[0].start, columns * self._stride - window[1].start] = True
        # Closing first mends a body that a mark or a cable has split.
        mask = heaviest(opened(closed(mask, 1), round(0.17 * body.width)), chosen * picture)
        area = np.count_nonzero(mask) / body.area
        if area < _SMALLEST:
            return None, self._intrusion(changed)

        own = np.zeros_like(rough)
        own[rows, columns] = mask[chosen]
        intrusion = max(self._intrusion(changed * ~dilated(own, 2)), area / _LARGEST * (area > 1.5))
        shape = Ellipse.of(mask)
        self._place = shape.centre + corner
        # A rearing or huddled animal is round, and keeps the axis that it had.
        self._axis = shape.elongation + 0.9 * max(0, 1 - abs(shape.elongation) / _ROUND) * self._axis
        axis = cmath.phase(self._axis) / 2
        whole, alone = (
            self._cut(each, shape.centre, axis)
            for each in (picture, picture * dilated(mask, 1 + round(0.08 * body.width)))
        )
        shape = Ellipse(self._place, shape.elongation, shape.length, shape.width, shape.area)
        crop = np.clip(alone + 0.5, 0, 255).astype(np.uint8)
        return Sighting(shape, axis, float(picture[mask].mean()), crop, whole), intrusion

    def _choose(self, likeness: np.ndarray) -> np.ndarray | None:
        """The patch of the grid that is most like the animal, with a bias towards where it last was."""
        mask = opened(likeness > 0, 1)
        if not mask.any():
            return None
        weights = np.zeros_like(likeness)
        rows, columns = np.nonzero(mask)
        weights[mask] = likeness[mask] ** 3  # A reflection is as large as the animal, but fainter.
        if self._place is not None:
            distances = np.abs(self._stride * (columns + 1j * rows) - self._place) / self._scene.body.length
            weights[mask] *= 1 + 1 / (1 + distances**2)
        return heaviest(mask, weights)

    def _intrusion(self, changed: np.ndarray) -> float:
        """The area over the arena of the largest thick patch, doubled if it comes in from the edge like an arm."""
        thick = opened(changed > 0, 1)
        if not (counted := thick & self._scene.arena[self._grid]).any():
            return 0
        labels, count = ndimage.label(thick)
        areas = np.bincount(labels[counted], changed[counted], count + 1)
        areas[np.unique(border_of(labels))] *= 2
        return areas.max() * self._stride**2 / (self._scene.body.area * self._scene.tolerance)

    def _cut(self, picture: np.ndarray, centre: complex, axis: float) -> np.ndarray:
        cos, sin = math.cos(axis), math.sin(axis)
        matrix = np.array([[cos, sin], [-sin, cos]]) * self._scene.span / CROP
        offset = np.array([centre.imag, centre.real]) - matrix.sum(1) * (CROP - 1) / 2
        return ndimage.affine_transform(picture, matrix, offset, (CROP, CROP), order=1)
