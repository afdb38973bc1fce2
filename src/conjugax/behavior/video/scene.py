"""What grey and depth video have in common: a background, an arena, and an animal of a known size."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.shapes import Ellipse, Window, around, dilated, heaviest, trunk

LEAST_AREA = 12  # pixels


class NoAnimalError(Exception):
    """The sampled frames show nothing that could be an animal. The message says what was looked for."""


@dataclasses.dataclass(frozen=True)
class Body:
    """The animal's usual size in pixels, without its tail."""

    length: float
    width: float
    area: float

    @classmethod
    def of(cls, masks: Sequence[np.ndarray]) -> "Body":
        shapes = [Ellipse.of(trunk(ndimage.binary_fill_holes(mask[around(mask, 1)]))) for mask in masks]
        return cls(*np.median([(shape.length, shape.width, shape.area) for shape in shapes], axis=0))

    def shrunk(self, factor: int) -> "Body":
        return Body(self.length / factor, self.width / factor, self.area / factor**2)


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
    body: Body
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
    def study(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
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
