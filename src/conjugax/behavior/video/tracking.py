"""Finding the animal in each frame, and cutting it out along its axis.

A glance at a sparse grid of pixels finds the animal and anything else that has come into view. Only a window
around the animal is then studied in full.
"""

import cmath
import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.scene import AbstractScene
from conjugax.behavior.video.shapes import Ellipse, around, border_of, closed, dilated, heaviest, opened

CROP = 64  # pixels a side

_GLANCES_ACROSS = 5  # grid points in the animal's width
# Of its usual area: less is no animal; more suggests that a hand touches it; and so much means that it is held.
_SMALLEST, _LARGEST, _HELD = 0.3, 1.5, 2.2
_TAIL, _FRINGE = (
    0.17,
    0.08,
)  # of its width: the radius of a part to leave out, and the margin that a crop keeps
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
        view = self._scene.look(frame)
        likeness, changed = view.glance(self._grid)
        likeness *= likeness**2  # A reflection is as large as the animal, but fainter.
        rough = self._choose(likeness)
        if not rough.any():
            return None, self._intrusion(changed)
        window = around(rough, round(0.25 * self._scene.span), self._stride)
        rows, columns = np.nonzero(rough)
        points = rows * self._stride - window[0].start, columns * self._stride - window[1].start
        picture, mask = view.study(window)
        mask = self._body(mask, points, likeness[rough])
        area = np.count_nonzero(mask) / self._scene.body.area
        if area < _SMALLEST:
            return None, self._intrusion(changed)
        rough[rows, columns] = mask[points]
        # A hand that touches the animal makes one large patch with it.
        intrusion = max(self._intrusion(changed * ~dilated(rough, 2)), (area - _LARGEST) / (_HELD - _LARGEST))
        return self._sighting(picture, mask, complex(window[1].start, window[0].start)), intrusion

    def _body(
        self, mask: np.ndarray, points: tuple[np.ndarray, np.ndarray], weights: np.ndarray
    ) -> np.ndarray:
        """The thick part of a mask that has the most weight of points. Closing mends it if a mark has split it."""
        chosen = np.zeros(mask.shape)
        chosen[points] = weights
        return heaviest(opened(closed(mask, 1), round(_TAIL * self._scene.body.width)), chosen)

    def _sighting(self, picture: np.ndarray, mask: np.ndarray, corner: complex) -> Sighting:
        shape = Ellipse.of(mask)
        self._place = shape.centre + corner
        # A rearing or huddled animal is round, and keeps the axis that it had.
        self._axis = shape.elongation + 0.9 * max(0, 1 - abs(shape.elongation) / _ROUND) * self._axis
        axis = cmath.phase(self._axis) / 2
        alone = picture * dilated(mask, 1 + round(_FRINGE * self._scene.body.width))
        return Sighting(
            shape=dataclasses.replace(shape, centre=self._place),
            axis=axis,
            level=float(picture[mask].mean()),
            crop=np.clip(self._cut(alone, shape.centre, axis) + 0.5, 0, 255).astype(np.uint8),
            surroundings=self._cut(picture, shape.centre, axis),
        )

    def _choose(self, likeness: np.ndarray) -> np.ndarray:
        """The patch of the grid that is most like the animal, with a bias towards where it last was."""
        mask = opened(likeness > 0, 1)
        weights, (rows, columns) = likeness.copy(), np.nonzero(mask)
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
