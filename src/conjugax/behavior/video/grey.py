"""Ordinary video, in which the animal is darker or lighter than the floor, and how its scene is learned."""

import dataclasses
import math
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import ndimage

from conjugax.behavior.video.scene import (
    LEAST_AREA,
    AbstractScene,
    AbstractView,
    BodySize,
    NoAnimalError,
    resident,
)
from conjugax.behavior.video.shapes import (
    Window,
    around,
    border_of,
    dilated,
    eroded,
    heaviest,
    opened,
    patched,
    shrunk,
    trunk,
)

_POINTS = 24  # a side, in the grid on which the light is fitted
_DEGREE = 2  # of its surfaces: too smooth to take up an animal
_ROUNDS = 3
_EVERYWHERE = (slice(None), slice(None))
_COAT = 200  # the animal's usual value in a crop
# As shares of the animal's contrast with the floor:
_OUTLINE = 0.55  # past halfway, to leave out most shadows
_FAINT = 0.3  # the least that may be the animal
_CHANGED = 0.2  # the least that may be anything
_LONGEST_SIDE = 1024  # of the sampled frames
_BODY_PIXELS = 22  # the root of the area that is enough for a crop


class _Lighting:
    """How a frame's light differs from the background's: by a smooth gain and offset, fitted on bare floor."""

    def __init__(self, background: np.ndarray) -> None:
        self._background = background
        self._down, self._across = (
            legvander(np.linspace(-1, 1, side), _DEGREE).astype(np.float32) for side in background.shape
        )
        rows, columns = (np.linspace(0, side - 1, _POINTS).astype(int) for side in background.shape)
        self._grid = np.ix_(rows, columns)
        self._usual = background[self._grid].ravel()
        self._unit = float(np.abs(self._usual).mean()) or 1
        surfaces = np.kron(self._down[rows], self._across[columns])
        self._design = np.hstack([self._usual[:, None] / self._unit * surfaces, surfaces]).astype(float)
        # On a plain background a gain and an offset are the same, and this shares the change between them.
        self._ridge = 1e-3 * np.eye(self._design.shape[1])

    def fit(self, frame: np.ndarray) -> np.ndarray:
        change = frame[self._grid].ravel() - self._usual
        errors = np.abs(change - _middle(change))
        for _ in range(_ROUNDS):
            kept = errors <= 4 * _middle(errors)
            design = self._design[kept]
            weights = np.linalg.solve(design.T @ design + self._ridge, design.T @ change[kept])
            errors = np.abs(change - self._design @ weights)
        return weights.astype(np.float32)

    def background(self, weights: np.ndarray, window: Window = _EVERYWHERE) -> np.ndarray:
        """The background under that light."""
        gain, offset = self._down[window[0]] @ weights.reshape(2, _DEGREE + 1, -1) @ self._across[window[1]].T
        return self._background[window] * (1 + gain / self._unit) + offset


def _middle(values: np.ndarray) -> float:
    return np.partition(values, len(values) // 2)[len(values) // 2]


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
        self.lighting = _Lighting(self.background)

    def look(self, frame: np.ndarray) -> "_GreyView":
        return _GreyView(self, self.sign * shrunk(frame, self.shrink))


class _GreyView(AbstractView):
    def __init__(self, scene: GreyScene, frame: np.ndarray) -> None:
        self._scene = scene
        self._frame = frame
        self._light = scene.lighting.fit(frame)

    def glance(self, grid: Window) -> tuple[np.ndarray, np.ndarray]:
        cover, change = self._compare(grid)
        limit = max(_CHANGED * self._scene.contrast, self._scene.noise)
        change = np.abs(change)
        # Reflections and shadows are faint, and so count for less.
        novelty = np.where(change > limit, np.minimum(change / (_OUTLINE * self._scene.contrast), 1), 0)
        return np.where(cover > _FAINT, np.minimum(cover, 1.2), 0), novelty

    def examine(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        cover, _ = self._compare(window)
        if self._scene.noise > _FAINT * self._scene.contrast:
            cover = ndimage.uniform_filter(cover, 3)
        # Measured against the animal as it is now, which may be in a dim corner.
        inside = min(cover.size, math.ceil(0.4 * self._scene.body.area))
        cover /= max(np.partition(cover, -inside, axis=None)[-inside], _FAINT / _OUTLINE)
        return _COAT * cover, cover > _OUTLINE

    def _compare(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """How far each pixel has gone from the background towards the coat: as a share, and in greys."""
        scene = self._scene
        background = scene.lighting.background(self._light, window)
        change = self._frame[window] - background
        cover = change / np.maximum(scene.coat - background, 0.6 * scene.contrast)
        return np.where(scene.arena[window], cover, 0), change


class _Patch(NamedTuple):
    """Where a frame differs from the background. In a ghost, it is the background that holds the object."""

    number: int
    mask: np.ndarray
    area: int
    contrast: float
    ghost: bool
    at_edge: bool  # as an arm is, but not an animal whose cable or tail leaves the picture


def survey_grey(samples: Iterable[np.ndarray], longest_side: int) -> GreyScene:
    """Learns the scene from `samples` that are spread over a video whose `longest_side` is so many pixels."""
    shrink = math.ceil(longest_side / _LONGEST_SIDE)
    frames = np.stack([shrunk(frame, shrink) for frame in samples])
    background = _even_out(frames)
    noise = 1.48 * float(np.median(np.abs(frames[:, ::7, ::7] - background[::7, ::7])))
    least = max(2.5 * noise, 0.04 * float(np.ptp(background)), 1e-6)

    lighter, darker = (_patches(frames, background, sign, least) for sign in (1, -1))
    sign = _sign(lighter, darker)
    same, opposite = (lighter, darker) if sign > 0 else (darker, lighter)
    background = _without_ghosts(frames, background, same, opposite)
    frames *= sign
    background, sightings = _without_resident(frames, sign * background, least)

    coat, contrast = _coat(frames, background, sightings)
    body = BodySize.of([seen.mask for seen in sightings])
    visited = np.any([seen.mask for seen in sightings], axis=0)
    floor = ndimage.binary_propagation(visited, mask=opened(coat - background > _FAINT * contrast, 2))
    arena = dilated(ndimage.binary_fill_holes(floor), round(body.width))

    further = max(1, int(min(math.sqrt(body.area) / _BODY_PIXELS, body.width / 10)))
    body = body.shrunk(further)
    return GreyScene(
        shrink=shrink * further,
        background=shrunk(background, further),
        arena=shrunk(arena, further) > 0,
        body=body,
        span=max(2.8 * math.sqrt(body.area), 1.4 * body.length),  # Area changes least with posture.
        sign=sign,
        coat=coat,
        contrast=contrast,
        noise=3 * noise / further,
    )


def _even_out(frames: np.ndarray) -> np.ndarray:
    """Brings the frames, in place, to the light of the median one, and returns their median."""
    typical = _median(frames[:: math.ceil(len(frames) / 15)])
    lighting = _Lighting(typical)
    for frame in frames:
        weights = lighting.fit(frame)
        frame -= lighting.background(weights) - typical
    return _median(frames)


def _median(frames: np.ndarray) -> np.ndarray:
    return np.sort(frames, axis=0)[len(frames) // 2].copy()  # which is quicker than np.median


def _patches(frames: np.ndarray, background: np.ndarray, sign: int, least: float) -> list[_Patch]:
    """The chief patch that is lighter than the background (or darker, for a `sign` of −1), in each frame with one."""
    patches = []
    for number, frame in enumerate(frames):
        change = ndimage.uniform_filter(sign * (frame - background), 3)
        mask = heaviest(opened(change > least, 1), change**2)
        if not mask.any():
            continue
        box = around(mask, 3)
        contrast = float(np.quantile(change[box][mask[box]], 0.9))
        mask[box] = heaviest(mask[box] & (change[box] > _OUTLINE * contrast))
        if (area := int(mask.sum())) >= LEAST_AREA:
            # Whichever picture holds the object has an edge along its outline.
            rim = dilated(mask[box], 1) & ~eroded(mask[box], 1)
            own, behind = (np.hypot(*np.gradient(each[box]))[rim].sum() for each in (frame, background))
            at_edge = border_of(mask).any() and border_of(trunk(mask[box])).any()
            patches.append(_Patch(number, mask, area, contrast, behind > own, bool(at_edge)))
    return patches


def _sign(lighter: list[_Patch], darker: list[_Patch]) -> int:
    """1 for a light animal and −1 for a dark one, by a vote in which a ghost speaks for the other side."""
    if not (patches := lighter + darker):
        return 1
    signs = np.repeat([1, -1], [len(lighter), len(darker)]) * [-1 if each.ghost else 1 for each in patches]
    weights = np.array([each.contrast**2 * (0.1 if each.at_edge else 1) for each in patches])
    # A mark on the animal counts for less than the animal, but a hand for no more.
    areas = np.array([each.area for each in patches])
    weights *= np.sqrt(np.minimum(areas, np.quantile(areas, 0.6, weights=weights, method="inverted_cdf")))
    # If both sorts are there, the darker is probably the other's shadow.
    return 1 if 1.5 * weights[signs > 0].sum() > weights[signs < 0].sum() else -1


def _without_ghosts(
    frames: np.ndarray, background: np.ndarray, same: list[_Patch], opposite: list[_Patch]
) -> np.ndarray:
    """Where the animal sat for most of the time, takes the floor from the frames in which it had left."""
    ghosts = [patch for patch in opposite if patch.ghost and _is_vacated(patch, frames, background, same)]
    if not ghosts:
        return background
    bare = np.stack([dilated(ghost.mask, 4) for ghost in ghosts])
    where = bare.any(0)
    values = np.stack([frames[ghost.number][where] for ghost in ghosts])
    background[where] = np.ma.median(np.ma.array(values, mask=~bare[:, where]), axis=0)
    return background


def _is_vacated(ghost: _Patch, frames: np.ndarray, background: np.ndarray, animals: list[_Patch]) -> bool:
    """Whether a ghost shows whenever the animal is elsewhere, as a hand that hides something would not."""
    at = np.nonzero(ghost.mask)
    shown = [
        abs(np.mean(frames[animal.number][at] - background[at])) > 0.3 * ghost.contrast
        for animal in animals
        if animal.area > 0.25 * ghost.area and animal.contrast > 0.5 * ghost.contrast
    ]
    return not shown or np.mean(shown) > 0.25


def _without_resident(
    frames: np.ndarray, background: np.ndarray, least: float
) -> tuple[np.ndarray, list[_Patch]]:
    """The background, painted over where the animal never left it; and the animal in the frames that show it."""
    sightings = _sightings(frames, background, least)
    coat, contrast = _coat(frames, background, sightings)
    spots = opened(background > coat - _FAINT * contrast, 1)
    spot = resident(spots, [seen.mask for seen in sightings])
    if spot is None or border_of(spot).any():
        return background, sightings
    background = patched(background, dilated(spot, 3 + round(0.1 * math.sqrt(spot.sum()))))
    return background, _sightings(frames, background, least)


def _sightings(frames: np.ndarray, background: np.ndarray, least: float) -> list[_Patch]:
    patches = [patch for patch in _patches(frames, background, 1, least) if not patch.ghost]
    inside = [patch for patch in patches if not patch.at_edge]
    if len(inside) < 2:
        raise NoAnimalError("nothing that is darker or lighter than the floor moves within the picture")
    # The chief patch is some faint or small thing if there is no animal, and a large thing if there is a hand.
    contrasts, areas = np.array([(patch.contrast, patch.area) for patch in inside]).T
    contrast, area = np.quantile(
        [contrasts, areas], 0.5, 1, weights=contrasts * areas**0.25, method="inverted_cdf"
    )
    return [patch for patch in inside if patch.contrast > contrast / 2 and patch.area > area / 4]


def _coat(frames: np.ndarray, background: np.ndarray, sightings: list[_Patch]) -> tuple[float, float]:
    """The animal's usual grey, and its difference from the floor's."""
    pairs = [np.median([frames[seen.number][seen.mask], background[seen.mask]], 1) for seen in sightings]
    coat, floor = np.median(pairs, 0)
    return float(coat), float(coat - floor)
