"""Mice in a round arena, seen from above, that perform known syllables.

The movements are scripted in continuous time and are no model's own samples. So recovering them is a fair
test, and one seed shows the same behaviour at any frame rate.
"""

import dataclasses
import math
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.errors import ModelError


class _Movement(NamedTuple):
    speed: float = 0  # Body lengths a second.
    turn: float = 0  # Radians a second, to the left.
    stretch: float = 1  # Apparent length, which rearing shortens.
    tuck: float = 0  # How far the head is drawn in.
    sway: float = 0  # Amplitude of the head's swing, in radians.
    nod: float = 0  # Amplitude of its to and fro, in body lengths.


_REPERTOIRE = {
    "pause": _Movement(stretch=0.9),
    "walk": _Movement(speed=1.0),
    "dart": _Movement(speed=3.0, stretch=1.15),
    "turn left": _Movement(speed=0.4, turn=3),
    "turn right": _Movement(speed=0.4, turn=-3),
    "rear": _Movement(stretch=0.55),
    "groom": _Movement(stretch=0.8, tuck=0.5, nod=0.05),
    "sniff": _Movement(stretch=1.1, sway=0.45),
}
_SKELETON = {
    "nose": (0.55, 0.0),
    "left_ear": (0.33, 0.1),
    "right_ear": (0.33, -0.1),
    "neck": (0.22, 0.0),
    "left_hip": (-0.2, 0.15),
    "right_hip": (-0.2, -0.15),
    "tail_base": (-0.45, 0.0),
}
_HEAD = slice(0, 3)
_NECK = 3
# How readily each group starts each syllable.
_GROUPS = {"control": {}, "treated": {"groom": 2.5, "dart": 0.4}}
_MEDIAN_BOUT = 0.4
_TICKS_PER_SECOND = 120
_ARENA_RADIUS = 4.0
_PIXELS_PER_LENGTH = 80


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mouse:
    """One simulated recording.

    Attributes:
        name: Such as "control_1".
        group: "control" or "treated". Treated mice groom more and dart less.
        positions: (T, P, 2) pixels, with a tracker's jitter, mistakes and gaps (NaN).
        confidence: (T, P), low at most of the mistakes.
        syllables: (T,) the truth, as indices into `syllable_names`.
    """

    keypoints: ClassVar[tuple[str, ...]] = tuple(_SKELETON)
    syllable_names: ClassVar[tuple[str, ...]] = tuple(_REPERTOIRE)

    name: str
    group: str
    positions: np.ndarray
    confidence: np.ndarray
    syllables: np.ndarray

    def __repr__(self) -> str:
        return f"<Mouse {self.name}: {len(self.positions)} frames of {len(self.keypoints)} keypoints>"


def mice(*, per_group: int = 6, seconds: float = 120, fps: float = 30, seed: int = 0) -> list[Mouse]:
    """Simulates a control and a treated group of mice, whose bouts last about 0.4 s.

    Args:
        per_group: How many mice are in each group.
        seconds: The length of each recording.
        fps: Frames per second.
    """
    if not (per_group >= 1 and 0 < fps < math.inf and 1 <= seconds * fps < math.inf and seed >= 0):
        raise ModelError("A simulation needs at least one mouse a group, one frame, and a seed of 0 or more.")
    ticks = np.round(np.arange(round(seconds * fps)) * _TICKS_PER_SECOND / fps).astype(int)
    cohort = []
    for group_number, (group, preferences) in enumerate(_GROUPS.items()):
        for number in range(1, per_group + 1):
            behaviour, tracker = np.random.default_rng([seed, group_number, number]).spawn(2)
            pixels = _PIXELS_PER_LENGTH * behaviour.uniform(0.85, 1.15)
            syllables, path, heading = _wander(
                behaviour, preferences, math.ceil(seconds * _TICKS_PER_SECOND) + 1
            )
            points = (path[:, None] + _poses(syllables) * np.exp(1j * heading)[:, None])[ticks]
            positions = (np.stack([points.real, points.imag], -1) + _ARENA_RADIUS + 2) * pixels
            cohort.append(
                Mouse(f"{group}_{number}", group, *_track(tracker, positions, fps), syllables[ticks])
            )
    return cohort


def _wander(
    random: np.random.Generator, preferences: dict[str, float], ticks: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The syllable, the position (as a complex number) and the heading at every tick."""
    speeds, turns = np.array(list(_REPERTOIRE.values()))[:, :2].T
    readiness = np.array([preferences.get(name, 1.0) for name in _REPERTOIRE]) * random.lognormal(
        0, 0.1, len(speeds)
    )
    syllables = [np.array([0])]
    path = [np.array([0j])]
    heading = [random.uniform(-np.pi, np.pi, 1)]
    while ticks > 0:
        place = path[-1][-1]
        angle = heading[-1][-1]
        # A mouse does not set off towards a wall.
        reach = np.abs(place + _MEDIAN_BOUT * speeds * np.exp(1j * angle))
        odds = readiness * ((reach <= max(_ARENA_RADIUS, abs(place))) | (turns != 0))
        odds[syllables[-1][-1]] = 0
        syllable = random.choice(len(odds), p=odds / odds.sum())
        length = round(_TICKS_PER_SECOND * _MEDIAN_BOUT * random.lognormal(0, 0.3))
        vigour = random.lognormal(0, 0.1) / _TICKS_PER_SECOND
        syllables.append(np.full(length, syllable))
        heading.append(angle + turns[syllable] * vigour * np.arange(1, length + 1))
        path.append(place + np.cumsum(speeds[syllable] * vigour * np.exp(1j * heading[-1])))
        ticks -= length
    return np.concatenate(syllables[1:]), np.concatenate(path[1:]), np.concatenate(heading[1:])


def _poses(syllables: np.ndarray) -> np.ndarray:
    """The keypoints (ticks, P) as complex numbers, facing along the real axis."""
    targets = np.array(list(_REPERTOIRE.values()))[syllables]
    _, turn, stretch, tuck, sway, nod = ndimage.gaussian_filter1d(targets, 0.03 * _TICKS_PER_SECOND, axis=0).T
    phase = 2 * np.pi * np.arange(len(syllables)) / _TICKS_PER_SECOND
    along, across = np.array(list(_SKELETON.values())).T
    poses = along * stretch[:, None] + 1j * across
    neck = poses[:, [_NECK]]
    swing = (1 - tuck) * np.exp(1j * (0.2 * turn + sway * np.sin(4 * phase)))
    poses[:, _HEAD] = neck + (poses[:, _HEAD] - neck) * swing[:, None] + (nod * np.sin(5 * phase))[:, None]
    return poses


def _track(random: np.random.Generator, positions: np.ndarray, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """The positions and confidences that a tracker might report."""
    shape = positions.shape[:2]
    positions = positions + random.normal(0, 0.5, positions.shape)
    confidence = random.uniform(0.9, 1, shape)
    wrong = random.random(shape) < 0.005
    positions[wrong] += random.normal(0, _PIXELS_PER_LENGTH, (wrong.sum(), 2))
    confidence[wrong & (random.random(shape) < 0.8)] = 0.05
    hidden = ndimage.maximum_filter1d(random.random(shape) < 0.05 / fps, max(1, round(0.3 * fps)), axis=0)
    positions[hidden] = np.nan
    confidence[hidden] = 0
    return positions, confidence
