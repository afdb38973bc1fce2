"""Learning a depth scene from a few frames: the background, the floor, and the animal's size."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from conjugax.behavior.video.depth import THIN, DepthScene, readings
from conjugax.behavior.video.scene import (
    LEAST_AREA,
    Body,
    NoAnimalError,
    resident,
)
from conjugax.behavior.video.shapes import border_of, closed, dilated, heaviest, opened
from conjugax.runtime.messages import note

# In millimetres:
_LOWEST, _TALLEST = 10, 150  # an animal's back
_FLAT = 12  # how far a floor may be from a plane
_OVERHANG = 40  # how far an animal may lean beyond the floor's edge

_TRIALS, _POINTS = 200, 2000


def survey_depth(samples: Iterable[np.ndarray], field_of_view: float, span: float) -> DepthScene:
    """Learns the scene from frames that are spread over a video.

    Args:
        field_of_view: The camera's, across the picture, in degrees.
        span: The side of a crop, in millimetres.
    """
    frames = np.stack([readings(frame) for frame in samples])
    background = _farthest(frames)
    if not background.any():
        raise NoAnimalError("it has no depth readings")
    per_depth = 2 * math.tan(math.radians(field_of_view) / 2) / background.shape[1]
    thin = max(1, round(THIN / (per_depth * np.median(background[background > 0]))))
    plane, floor = _floor(background, _movers(frames, background, thin))
    millimetres = per_depth * float(np.median(plane[floor]))
    thin = max(1, round(THIN / millimetres))

    filled = ndimage.binary_fill_holes(closed(floor, 2 * thin))
    background = np.where(filled & (background == 0), plane, background)
    arena = dilated(filled, round(_OVERHANG / millimetres))
    movers = _movers(frames, background * arena, thin)
    spots = opened(arena & (plane - background > _LOWEST) & (plane - background < _TALLEST), thin)
    spot = resident(spots, list(movers.values()))
    if not movers and (spot := heaviest(spots & filled)).any():
        note(
            "Nothing moves in the video, so the largest thing that stands on the floor is taken for the animal."
        )
    if spot is not None and spot.any():
        uncovered = dilated(spot, 2 * thin) & (filled | spot)
        background, floor = np.where(uncovered, plane, background), floor | uncovered
        movers = _movers(frames, background * arena, thin)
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
        body=Body.of(list(movers.values())),
        span=span / millimetres,
        standing=np.where(floor | (background == 0), 0, np.maximum(plane - background, 0)),
        back=float(np.median(backs)),
        millimetres=millimetres,
    )


def _farthest(frames: np.ndarray) -> np.ndarray:
    """The mean of each pixel's far readings, since whatever comes and goes is nearer than the floor. 0 if none."""
    ordered = np.sort(frames, axis=0)
    far = ordered[-1 - len(frames) // 25].astype(np.float32)  # Not the very farthest, which may be a stray.
    noise = (
        1.05 * np.median(np.abs(np.diff(frames[:, ::7, ::7].astype(np.float32), axis=0)))
        if len(frames) > 1
        else 0
    )
    tolerance = max(5, 4 * noise)
    total, count = np.zeros_like(far), np.zeros_like(far)
    for frame in frames:
        close = (np.abs(frame - far) <= tolerance) & (frame > 0)
        total += frame * close
        count += close
    # Where the floor gives no reading, the few that there are come from whatever passed over it.
    return total / np.maximum(count, 1) * (ordered[len(frames) // 2] > 0)


def _movers(frames: np.ndarray, background: np.ndarray, thin: int) -> dict[int, np.ndarray]:
    """The largest thick thing that is raised, by the number of each frame in which it could be an animal."""
    movers = {}
    for number, frame in enumerate(frames):
        rise = (background - frame) * (frame > 0)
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
        weights += 2 * mask / (mask.sum() * len(movers))
    weights *= background > 0

    random = np.random.default_rng(0)
    design, depths = np.stack([rows, columns, np.ones_like(rows)], -1).reshape(-1, 3), background.ravel()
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
