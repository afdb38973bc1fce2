"""What the network sees: the pose, the movement and any partner at several time scales, and the run's own syllables.

Lengths are in body lengths and times in median bouts, and no feature tells left from right. A taught model holds a
weight for each column, so what is computed here is a file format: see `behavior/storage.py`.
"""

import dataclasses
import threading
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from conjugax.behavior.columns import Animal
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.prepare.body import Body, planar
from conjugax.behavior.prepare.track import Track
from conjugax.behavior.series import interpolate

STEPS_PER_BOUT = 4
REACH = 12  # bouts. Steps that are further apart share next to nothing of their features.

_SMOOTHING = 1 / 8
_MOST_POINTS = 12  # More, spread over one body, only repeat each other.
# Slower speeds, and shorter distances, are all alike. They keep a logarithm from magnifying jitter.
_FROZEN = 0.005
_FAINT = 0.01
_STILL = 0.04
_SLOW = 0.2
_NEAR = 0.2
_KEPT_BYTES = 2**29  # of descriptions: about twelve hours of one animal

# A block of features (S, n), and its weight: the variance that the network expects of its total effect.
_Block = tuple[np.ndarray, float]


class Description(NamedTuple):
    """One recording, at S even steps.

    Attributes:
        values: (S, F); NaN where a partner is needed and there is none.
        weights: (F,) how much each feature is expected to matter.
        present: (S,) whether there is an animal.
        frames: (S,) the frame at the middle of each step.
        places: (T,) where each frame lies among the steps, as a fraction.
    """

    values: np.ndarray
    weights: np.ndarray
    present: np.ndarray
    frames: np.ndarray
    places: np.ndarray


# A loop of labelling describes the same tracks again and again. An entry goes when its track does.
_described: weakref.WeakKeyDictionary[Track, tuple[np.ndarray, bool, Description]] = (
    weakref.WeakKeyDictionary()
)
_adding = threading.Lock()


def describe(animal: Animal, num_syllables: int, paired: bool) -> Description:
    """The features of one recording. Those of its nearest partner are among them if it is `paired`."""
    syllables, was_paired, description = _described.get(animal.track, (None, None, None))
    if description is None or syllables is not animal.syllables or was_paired != paired:
        description = _describe(animal, num_syllables, paired)
        with _adding:
            if sum(each.values.nbytes for *_, each in list(_described.values())) < _KEPT_BYTES:
                _described[animal.track] = animal.syllables, paired, description
    return description


def _describe(animal: Animal, num_syllables: int, paired: bool) -> Description:
    track = animal.track.reflected()
    grid = _Grid.of(
        Stretch(track, slice(0, len(track.points)), track.timeline.pace(), animal.body, animal.clock)
    )
    own = _Motion.of(track, grid)
    blocks = [
        *_posture(own, grid),
        *_movement(own, grid),
        *_stillness(own, grid),
        *_learned(animal, num_syllables, grid),
    ]
    if track.appearance is not None:
        blocks += _picture(track, grid)
    if paired:
        blocks += _partner(own, _others(animal, grid), grid)
    blocks = [(values, weight) for values, weight in blocks if values.shape[1]]
    return Description(
        np.hstack([values for values, _ in blocks], dtype=np.float32),
        np.concatenate([np.full(values.shape[1], weight / values.shape[1]) for values, weight in blocks]),
        track.present[grid.frames],
        grid.frames,
        grid.places,
    )


@dataclasses.dataclass(frozen=True)
class _Grid:
    """A whole recording at the N ticks of the run's clock, where speeds are measured, and at steps of `stride` ticks.

    Attributes:
        trust: (S, 1) near 1 where the animal is seen throughout a step, and near 0 elsewhere.
    """

    stretch: Stretch
    stride: int
    trust: np.ndarray

    @classmethod
    def of(cls, stretch: Stretch) -> "_Grid":
        clock = stretch.clock
        grid = cls(stretch, max(1, round(clock.rate * clock.bout / STEPS_PER_BOUT)), np.ones(0))
        seen = ndimage.minimum_filter1d(stretch.sample(stretch.track.present * 1.0, _SMOOTHING) > 0.99, 3)
        return dataclasses.replace(grid, trust=grid.pool(seen) + 1e-3)

    @property
    def frames(self) -> np.ndarray:
        ticks = self.stretch.frame_of
        middles = np.arange(0, len(ticks), self.stride) + self.stride // 2
        return ticks.take(middles, mode="clip")

    @property
    def places(self) -> np.ndarray:
        return (self.stretch.middles / (self.stretch.stride * self.stride) - 0.5).clip(0, len(self.trust) - 1)

    def sample(self, values: np.ndarray) -> np.ndarray:
        """From frames (T, ...) to ticks. Gaps are bridged, as `trust` keeps them out of every average."""
        known = np.flatnonzero(~np.isnan(values.reshape(len(values), -1)).any(1))
        if len(known) == 0:
            values = np.zeros_like(values)
        elif len(known) < len(values):
            values = interpolate(values[known], known, np.arange(len(values)))
        return self.stretch.sample(values, _SMOOTHING)

    def change(self, values: np.ndarray) -> np.ndarray:
        """The rate of change at each tick."""
        return self.stretch.clock.change(values) if len(values) > 1 else np.zeros_like(values)

    def pool(self, values: np.ndarray) -> np.ndarray:
        """From ticks (N, ...) to steps (S, n)."""
        values = values.reshape(len(values), -1).astype(np.float32)
        padded = np.pad(values, ((0, -len(values) % self.stride), (0, 0)), mode="edge")
        return np.add.reduce([padded[tick :: self.stride] for tick in range(self.stride)]) / self.stride

    def average(self, values: np.ndarray, bouts: float) -> np.ndarray:
        """A running mean of steps (S, n), whose triangular window has a deviation of so many bouts."""
        width = 2 * round(bouts * STEPS_PER_BOUT * 1.5**0.5) + 1
        sums = np.vstack([self.trust.T, (values * self.trust).T])
        for _ in range(2):
            sums = ndimage.uniform_filter1d(sums, width)
        return (sums[1:] / sums[0]).T


class _Motion(NamedTuple):
    """A body at each tick. Places in the plane are complex numbers.

    Attributes:
        points: (N, P, D).
        pose: (N, P, D) the points as seen from the animal. Height counts from the floor.
        centre: (N,).
        facing: (N,) of length 1.
        noise: (P,) what the tracker's jitter adds to each point's squared speed.
    """

    points: np.ndarray
    pose: np.ndarray
    centre: np.ndarray
    facing: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, track: Track, grid: _Grid, scale: float = 1) -> "_Motion":
        chosen = _spread_points(grid.stretch.body)
        points = (grid.sample(track.points[:, chosen]) * scale).astype(np.float32)
        centre = planar(grid.sample(track.centre) * scale).astype(np.complex64)
        facing = planar(grid.sample(np.column_stack([np.cos(track.heading), np.sin(track.heading)])))
        facing = np.exp(1j * np.angle(facing)).astype(np.complex64)
        turned = (planar(points) - centre[:, None]) * facing.conj()[:, None]
        pose = points.copy()
        pose[..., 0] = turned.real
        pose[..., 1] = turned.imag
        if pose.shape[2] == 3:
            pose[..., 2] -= np.quantile(pose[..., 2].min(1), 0.1)
        variance = np.zeros(len(chosen)) if track.noise is None else track.noise[chosen] ** 2
        noise = variance * points.shape[2] * grid.stretch.noise_gain(_SMOOTHING)
        return cls(points, pose, centre, facing, noise.astype(np.float32))

    def power(self, points: np.ndarray, grid: _Grid) -> np.ndarray:
        """The squared speeds (S, P) of its `points` or its `pose`."""
        velocity = grid.change(points)
        return grid.pool(np.einsum("npd,npd->np", velocity, velocity))

    def energy(self, power: np.ndarray, floor: float = _STILL) -> np.ndarray:
        """The logarithm of a mean `power`, net of the tracker's jitter."""
        return np.log(np.maximum(power - self.noise, 0) + floor**2)


def _spread_points(body: Body) -> np.ndarray:
    """The keypoints that are used, front first. Each further one is the furthest from those chosen before it."""
    chosen = [int(body.shape[:, 0].argmax())]
    while len(chosen) < min(_MOST_POINTS, len(body.shape)):
        distances = np.linalg.norm(body.shape[:, None] - body.shape[chosen], axis=-1).min(1)
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return np.array(sorted(chosen, key=lambda point: -body.shape[point, 0]))


def _posture(own: _Motion, grid: _Grid) -> Iterator[_Block]:
    count = own.pose.shape[1]
    pose = grid.pool(own.pose).reshape(-1, count, own.pose.shape[2])
    first, second = np.triu_indices(count, 1)
    lines = pose[:, first] - pose[:, second]
    distances = np.log(np.sqrt(np.einsum("sld,sld->sl", lines, lines)) + _NEAR)
    body = grid.stretch.body
    pose[..., 1] = np.abs(pose[..., 1] - body.shape[_spread_points(body), 1])
    places = pose.reshape(len(pose), -1)
    lasting = grid.average(places, 1)
    yield places, 3
    yield lasting, 2
    yield distances, 2
    along = grid.average(pose[..., 0], 1 / 2)
    yield np.hstack([_later(along, steps) for steps in (-10, -5, 5, 10)]), 2
    yield np.log(np.maximum(grid.average(places**2, 1) - lasting**2, 0) + 1e-4), 1
    if body.is_side:
        yield grid.pool(own.facing.imag), 1


def _movement(own: _Motion, grid: _Grid) -> Iterator[_Block]:
    power = own.power(own.points, grid)
    yield own.energy(power), 2
    yield own.energy(grid.average(power, 1 / 2)), 3
    yield own.energy(grid.average(power, 4)), 1 / 2
    yield grid.average(own.energy(power), 2), 2
    # A mean of logarithms tells a paw that keeps moving a little from one that jerks once.
    faint = own.energy(power, _FAINT)
    yield np.hstack([grid.average(faint, bouts) for bouts in (1 / 4, 3 / 4)]), 6
    yield own.energy(grid.average(own.power(own.pose, grid), 1 / 2)), 1

    travel = grid.change(own.centre) / own.facing
    rates = [travel.real, np.abs(travel.imag), np.abs(grid.change(own.facing))]
    if own.points.shape[2] == 3:
        rise = 4 * grid.change(own.points[..., 2].mean(1))  # Animals rise more slowly than they run.
        rates += [rise, np.abs(rise)]
    rigid = grid.pool(np.arcsinh(np.column_stack(rates) / _SLOW))
    yield np.hstack([rigid, grid.average(rigid, 1)]), 1
    forward = grid.average(rigid[:, :1], 1 / 4)
    yield np.hstack([_later(forward, steps) for steps in (-15, -10, -6, -3, 3, 6, 10, 15)]), 1
    # The net distance covered tells travel from swaying on the spot, and jitter does not add up in it.
    centre = own.centre[:: grid.stride]
    covered = [np.abs(_later(centre, steps) - _later(centre, -steps)) for steps in (2, 5, 10, 20)]
    yield np.log(np.column_stack(covered) + _STILL), 1


def _stillness(own: _Motion, grid: _Grid) -> Iterator[_Block]:
    """How fast the body as a whole moves, down to speeds that only an average over its points can resolve.

    A closing keeps only the stillness that lasts, as in freezing, and leaves its edges sharp. An opening does the
    same for movement.
    """
    velocity = grid.pool(grid.change(own.points)).reshape(-1, *own.points.shape[1:])
    velocity = ndimage.uniform_filter1d(velocity, 3, axis=0)
    speeds = [np.linalg.norm(velocity.mean(1), axis=-1), np.linalg.norm(velocity, axis=-1).mean(1)]
    slowness = np.log(np.column_stack(speeds) + _FROZEN)
    yield np.hstack([slowness, grid.average(slowness, 1 / 2)]), 1
    for kept in (ndimage.grey_closing, ndimage.grey_opening):
        yield np.hstack([kept(slowness, (steps, 1)) for steps in (5, 9, 17)]), 1
    # Whether it has stopped, by several standards. A little before and after too, as people mark a stop late.
    for steps in (5, 9):
        lasting = np.exp(ndimage.grey_closing(slowness[:, 1], steps))
        stopped = 1 / (1 + (lasting[:, None] / np.array([0.02, 0.03, 0.05, 0.08], np.float32)) ** 6)
        yield np.hstack([_later(stopped, lag) for lag in (-2, 0, 2)]), 1


def _learned(animal: Animal, num_syllables: int, grid: _Grid) -> Iterator[_Block]:
    """What the run learned without labels."""
    latent = np.nan_to_num(animal.latent[grid.frames])
    lasting = grid.average(latent, 1)
    yield latent, 2
    yield np.hstack([_later(lasting, -8), _later(lasting, 8)]), 2
    syllables = (animal.syllables[grid.frames, None] == np.arange(num_syllables)).astype(np.float32)
    yield grid.average(syllables, 1), 4


def _picture(track: Track, grid: _Grid) -> Iterator[_Block]:
    """In a video, the limbs move within an outline that stays still."""
    assert track.appearance is not None
    appearance = grid.sample(track.appearance)
    yield grid.average(grid.pool(appearance), 1 / 2), 2
    power = grid.pool(np.sum(grid.change(appearance) ** 2, 1))
    yield np.log(np.hstack([grid.average(power, bouts) for bouts in (0, 1 / 2, 2, 5)]) + 1e-6), 2


def _others(animal: Animal, grid: _Grid) -> list[_Motion]:
    """The others that are ever seen, in this animal's body lengths."""
    track = animal.track
    return [
        _Motion.of(dataclasses.replace(other, corrections=track.corrections).reflected(), grid, scale)
        for other in animal.partners
        if len(other.points) == len(track.points)
        and np.isfinite(scale := other.body_length / track.body_length)
    ]


def _partner(own: _Motion, others: list[_Motion], grid: _Grid) -> Iterator[_Block]:
    """How the animal stands to whichever other is nearest at each step, and what that one is doing."""
    each = np.stack([_relation(own, other, grid) for other in others or [own]])
    relation = each[each[..., 0].argmin(0), np.arange(each.shape[1])]
    if not others:
        relation[:] = np.nan
    yield relation, 2
    for bouts in (1, 4, 12):
        yield grid.average(relation, bouts), 2


def _relation(own: _Motion, other: _Motion, grid: _Grid) -> np.ndarray:
    """(S, n), starting with the distance between the two."""
    ends = np.linspace(0, own.points.shape[1] - 1, 3).round().astype(int)  # front, middle and back
    gaps = np.linalg.norm(own.points[:, ends, None] - other.points[:, None, ends], axis=-1).reshape(-1, 9)
    offset = other.centre - own.centre
    bearing = np.exp(1j * np.angle(offset))
    alignment = own.facing / other.facing
    angles = np.column_stack([bearing / own.facing, bearing / other.facing, alignment, alignment**2]).real
    velocity = grid.change(own.centre)
    other_velocity = grid.change(other.centre)
    speeds = [(velocity / bearing).real, (other_velocity / bearing).real, np.abs(velocity - other_velocity)]
    measures = [
        np.log(np.column_stack([np.abs(offset), gaps.min(1), gaps]) + _NEAR),
        angles
        * np.exp(-gaps.min(1, keepdims=True)),  # Which way the two face matters only when they are near.
        np.arcsinh(np.column_stack(speeds) / _SLOW),
        np.abs(other.pose[:, 0, 0] - other.pose[:, -1, 0]),
    ]
    energies = [each.energy(each.power(each.points, grid)).mean(1) for each in (own, other)]
    return np.column_stack([grid.pool(np.column_stack(measures)), *energies])


def _later(values: np.ndarray, steps: int) -> np.ndarray:
    """The values of so many steps later, held at the ends."""
    return values.take(np.arange(len(values)) + steps, axis=0, mode="clip")
