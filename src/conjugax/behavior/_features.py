"""What the models see of a track. Lengths are in body lengths and times in median bouts; no part is named."""

import numpy as np

from conjugax.behavior._body import egocentric, rotate
from conjugax.behavior._clock import Clock
from conjugax.behavior._stretch import Stretch

Blocks = dict[str, np.ndarray]

_SMOOTHING = 1 / 8
_BRIEF, _SUSTAINED = 1 / 4, 2
# Slower movement than this is all alike. It keeps the logarithm finite when a tracker repeats its output.
_STILL = 0.004
# Speeds and turns are resolved linearly below these, and logarithmically above.
_SLOW_TRAVEL, _SLOW_TURN = 0.12, 0.2


def kinematics(stretch: Stretch) -> Blocks:
    """Posture, travel and motion energy at each step of a stretch in which the animal is present."""
    track, span, body, clock = stretch.track, stretch.span, stretch.body, stretch.clock
    points, centre, heading = _sampled(stretch, _SMOOTHING)
    measured = clock.sample(1.0 - (track.missing[span] | track.outlying[span]), track.fps) > 0.5
    pose = egocentric(points, centre, heading)
    weighted = pose * np.sqrt(body.weights)[:, None]
    power = _power(clock.change(points), measured)
    return {
        # Bending is kept apart and brief, or it would split every behaviour into a left and a right one.
        "profile": np.delete(weighted, 1, axis=-1).reshape(len(pose), -1),
        "bend": weighted[..., 1],
        "travel": np.arcsinh(rotate(clock.change(centre), -heading)[:, :1] / _SLOW_TRAVEL),
        "turn": np.arcsinh(clock.change(heading)[:, None] / _SLOW_TURN),
        "energy": _log_energy(power, clock, _BRIEF),
        "inner_energy": _log_energy(_power(clock.change(pose), measured), clock, _BRIEF),
        "sustained_energy": _log_energy(power, clock, _SUSTAINED),
    }


def aligned_pose(stretch: Stretch) -> Blocks:
    """The centred and aligned keypoints, unsmoothed, as in Weinreb et al. (2024)."""
    pose = egocentric(*_sampled(stretch, 0))
    return {"pose": (pose - pose.mean(1, keepdims=True)).reshape(len(pose), -1)}


def _sampled(stretch: Stretch, smoothing: float) -> list[np.ndarray]:
    track = stretch.track
    return [stretch.sample(each, smoothing) for each in (track.points, track.centre, track.heading)]


def _power(velocity: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Squared speeds (S, P). A filled-in point has no jitter, so it takes the mean of the measured ones."""
    power = np.sum(velocity**2, -1)
    count = measured.sum(1, keepdims=True)
    mean = np.sum(power * measured, 1, keepdims=True) / np.maximum(count, 1)
    return np.where(measured | (count == 0), power, mean)


def _log_energy(power: np.ndarray, clock: Clock, bouts: float) -> np.ndarray:
    return np.log(clock.average(power, bouts) + _STILL**2)
