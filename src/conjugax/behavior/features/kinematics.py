"""What the models see of a track. Lengths are in body lengths and times in median bouts; no part is named."""

import numpy as np

from conjugax.behavior.features.clock import Clock
from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.prepare.body import egocentric, rotate
from conjugax.behavior.prepare.track import Partner

Blocks = dict[str, np.ndarray]

_SMOOTHING = 1 / 8
_BRIEF, _SUSTAINED, _LASTING_PROFILE, _LASTING_ENERGY = 1 / 4, 2, 3, 5
# Slower movement than this is all alike. It keeps the logarithm finite when a tracker repeats its output.
_STILL = 0.004
# Speeds and turns are resolved linearly below these, and logarithmically above.
_SLOW_TRAVEL, _SLOW_TURN, _SLOW_RISE = 0.12, 0.2, 0.05
# Partners nearer than the first are all touching, and beyond the second they matter less and less.
_TOUCH, _REACH = 0.2, 1.0


def kinematics(stretch: Stretch) -> Blocks:
    """Posture, travel and motion energy at each step of a stretch in which the animal is present."""
    track, span, body, clock = stretch.track, stretch.span, stretch.body, stretch.clock
    points, centre, heading = _sampled(stretch, _SMOOTHING)
    measured = stretch.sample_own(1.0 - (track.missing[span] | track.outlying[span])) > 0.5
    pose = egocentric(points, centre, heading)
    weighted = pose * np.sqrt(body.weights)[:, None]
    power = _power(clock.change(points), measured)
    blocks = {
        # Bending is kept apart and brief, or it would split every behaviour into a left and a right one.
        "profile": _profile(weighted),
        "bend": weighted[..., 1],
        "travel": np.arcsinh(rotate(clock.change(centre), -heading)[:, :1] / _SLOW_TRAVEL),
        "turn": np.arcsinh(clock.change(heading)[:, None] / _SLOW_TURN),
        "energy": _log_energy(power, clock, _BRIEF),
        "inner_energy": _log_energy(_power(clock.change(pose), measured), clock, _BRIEF),
        "sustained_energy": _log_energy(power, clock, _SUSTAINED),
        # The last two tell a pause within a long activity, such as grooming, from the same pose in passing.
        "lasting_energy": _log_energy(power, clock, _LASTING_ENERGY),
        "lasting_profile": clock.average(_profile(pose * body.weights[:, None]), _LASTING_PROFILE),
    }
    if centre.shape[1] == 3:
        blocks["rise"] = np.arcsinh(clock.change(centre[:, 2:]) / _SLOW_RISE)
    if track.appearance is not None:  # A picture shows more of the posture than an outline does.
        blocks["profile"] = stretch.sample(track.appearance, _SMOOTHING)
    return blocks if track.partner is None else blocks | _social(stretch, track.partner)


def aligned_pose(stretch: Stretch) -> Blocks:
    """The centred and aligned keypoints, unsmoothed, as in Weinreb et al. (2024); or the aligned picture."""
    if stretch.track.appearance is not None:
        return {"picture": stretch.sample(stretch.track.appearance).astype(float)}
    pose = egocentric(*_sampled(stretch, 0))
    return {"pose": (pose - pose.mean(1, keepdims=True)).reshape(len(pose), -1)}


def _social(stretch: Stretch, partner: Partner) -> Blocks:
    distance, gap, facing, faced = (stretch.sample(each, _SMOOTHING)[:, None] for each in partner)
    nearness = np.exp(-gap / _REACH)
    return {
        "distance": np.log(np.hstack([distance, gap]) + _TOUCH),
        "approach": np.arcsinh(stretch.clock.change(distance) / _SLOW_TRAVEL) * nearness,
        # Which way the two face matters only when they are near.
        "facing": stretch.clock.average(np.hstack([facing, faced]) * nearness, _BRIEF),
        "sustained_nearness": stretch.clock.average(nearness**2, _SUSTAINED),
    }


def _profile(pose: np.ndarray) -> np.ndarray:
    """Each point's place along the body, and its height."""
    return np.delete(pose, 1, axis=-1).reshape(len(pose), -1)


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
