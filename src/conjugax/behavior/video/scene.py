"""Finding the animal in each frame, grey or depth, against a known scene, and cutting it out along its axis.

A glance at a sparse grid of pixels finds the animal and anything else that has come into view. Only a window
around the animal is then examined in full.
"""

import abc
import cmath
import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.shapes import (
    Ellipse,
    Window,
    around,
    border_of,
    closed,
    dilated,
    heaviest,
    opened,
    trunk,
)

LEAST_AREA = 12  # pixels
CROP = 64  # pixels a side

_GLANCES_ACROSS = 5  # grid points in the animal's width
# Of its usual area:
_SMALLEST = 0.3  # less is no animal
_LARGEST = 1.5  # more suggests that a hand touches it
_HELD = 2.2  # so much means that it is held
# Of its width:
_TAIL = 0.17  # the radius of a part to leave out
_FRINGE = 0.08  # the margin that a crop keeps
_ROUND = 0.25  # an elongation below which the axis is unsure


class NoAnimalError(Exception):
    """The sampled frames show nothing that could be an animal. The message says what was looked for."""


@dataclasses.dataclass(frozen=True)
class BodySize:
    """The animal's usual size in pixels, without its tail."""

    length: float
    width: float
    area: float

    @classmethod
    def of(cls, masks: Sequence[np.ndarray]) -> "BodySize":
        shapes = [Ellipse.of(trunk(ndimage.binary_fill_holes(mask[around(mask, 1)]))) for mask in masks]
        return cls(*np.median([(shape.length, shape.width, shape.area) for shape in shapes], axis=0))

    def shrunk(self, factor: int) -> "BodySize":
        return BodySize(self.length / factor, self.width / factor, self.area / factor**2)


@dataclasses.dataclass(eq=False)
class AbstractScene(abc.ABC):
    """Tells the animal from its surroundings. Sizes are in its own pixels, each `shrink` of the video's wide.

    Attributes:
        background: The picture with no animal.
        arena: Where to look for the animal.
        span: The side of a crop.
    """

    # The area, in bodies, at which something else that is in view counts as a hand.
    tolerance: ClassVar[float]

    shrink: int
    background: np.ndarray
    arena: np.ndarray
    body: BodySize
    span: float

    @abc.abstractmethod
    def look(self, frame: np.ndarray) -> "AbstractView":
        """Compares one of the video's frames with the background."""


class AbstractView(abc.ABC):
    """One frame, compared with the background only in the windows that are asked for."""

    @abc.abstractmethod
    def glance(self, grid: Window) -> tuple[np.ndarray, np.ndarray]:
        """How much each pixel is like the animal, and how much it has changed in any way, from 0 to about 1."""

    @abc.abstractmethod
    def examine(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """A window on the animal, in the units of a crop; and the pixels that stand out enough to be its own."""


def resident(spots: np.ndarray, movers: Sequence[np.ndarray]) -> np.ndarray | None:
    """The part of the background that is really an animal that never left its place, if there is one.

    There is only one animal. So a spot is part of it if most of what moves touches the spot, and nothing that
    could be the whole animal is ever seen elsewhere.

    Args:
        spots: Where the background looks like the animal.
        movers: The chief thing that differs from the background, in each frame that has one.
    """
    if not (spots.any() and movers):
        return None
    spot = heaviest(spots, np.sum([dilated(mover, 2) for mover in movers], 0))
    near = dilated(spot, 3)
    touching = np.array([near[mover].any() for mover in movers])
    areas = np.array([np.count_nonzero(mover) for mover in movers])
    if touching.mean() < 0.5:
        return None
    part = np.median(areas[touching])
    whole = part + spot.sum()
    elsewhere = ~touching & (areas > min(0.5 * whole, 0.7 * areas[touching].max())) & (areas < 3 * whole)
    return None if elsewhere.any() or spot.sum() < 0.05 * part else spot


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


class Follower:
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
        picture, mask = view.examine(window)
        mask = self._body(mask, points, likeness[rough])
        area = np.count_nonzero(mask) / self._scene.body.area
        if area < _SMALLEST:
            return None, self._intrusion(changed)
        rough[rows, columns] = mask[points]
        # A hand that touches the animal makes one large patch with it.
        intrusion = max(
            self._intrusion(np.where(dilated(rough, 2), 0, changed)), (area - _LARGEST) / (_HELD - _LARGEST)
        )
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
        alone = np.where(dilated(mask, 1 + round(_FRINGE * self._scene.body.width)), picture, 0)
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
        weights = likeness.copy()
        rows, columns = np.nonzero(mask)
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
        cos = math.cos(axis)
        sin = math.sin(axis)
        matrix = np.array([[cos, sin], [-sin, cos]]) * self._scene.span / CROP
        offset = np.array([centre.imag, centre.real]) - matrix.sum(1) * (CROP - 1) / 2
        return ndimage.affine_transform(picture, matrix, offset, (CROP, CROP), order=1)
