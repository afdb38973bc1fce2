"""What the kinds other than the default see of a track. Lengths are in body lengths, and times in median bouts."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from conjugax.behavior.features.stretch import Clock, Stretch
from conjugax.behavior.prepare.body import egocentric, facing_right, rotate
from conjugax.behavior.prepare.track import Partner
from conjugax.behavior.series import runs

Blocks = dict[str, np.ndarray]

# The deviations of running means, in bouts.
_SMOOTHING = 1 / 8
_BRIEF = 1 / 4
_SUSTAINED = 2
_LASTING_PROFILE = 3
_LASTING_ENERGY = 5
# Slower movement than this is all alike. It keeps the logarithm finite when a tracker repeats its output.
_STILL = 0.004
# Speeds and turns are resolved linearly below these, and logarithmically above.
_SLOW_TRAVEL = 0.12
_SLOW_TURN = 0.2
_SLOW_RISE = 0.05
_TOUCH = 0.2  # Partners nearer than this are all touching.
_REACH = 1.0  # Beyond this they matter less and less.
# For changepoints, in seconds, so that they depend on no setting of the run.
_SMOOTHING_SECONDS = 3.5 / 30
_LAG_SECONDS = 0.2
_FEWEST_INTERVALS = 10


def kinematics(stretch: Stretch) -> Blocks:
    """Posture, travel and motion energy at each step of a stretch in which the animal is present.

    The `svae` kind sees some of these. The default kind of a run of format 1 sees all, so none may change.
    """
    track = stretch.track
    body = stretch.body
    clock = stretch.clock
    points, centre, heading = _sampled(stretch, _SMOOTHING)
    measured = stretch.sample_own(1.0 - track.filled[stretch.span]) > 0.5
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
    points, centre, heading = _sampled(stretch, 0)
    # From the side, the tilt is part of the pose, and the way that the animal faces is not.
    pose = facing_right(points, heading) if stretch.body.is_side else egocentric(points, centre, heading)
    return {"pose": (pose - pose.mean(1, keepdims=True)).reshape(len(pose), -1)}


def _social(stretch: Stretch, partner: Partner) -> Blocks:
    distance, gap, facing, faced = (stretch.sample(each, _SMOOTHING)[:, None] for each in partner[:4])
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


def changepoint_interval(stretches: Iterable[Stretch]) -> float | None:
    """The median time between peaks in the pose's rate of change, in seconds; None if there are too few.

    It needs no model (after Wiltschko et al. 2015). A peak counts if it is above the recording's median rate.
    """
    intervals = [np.diff(_changepoints(each)) / each.track.fps for each in stretches]
    pooled = np.concatenate(intervals)
    return float(np.median(pooled)) if len(pooled) >= _FEWEST_INTERVALS else None


def _changepoints(stretch: Stretch) -> np.ndarray:
    track = stretch.track
    span = stretch.span
    if track.appearance is None:
        pose = egocentric(track.points[span], track.centre[span], track.heading[span])
        values = (pose * np.sqrt(stretch.body.weights)[:, None]).reshape(len(pose), -1, order="F")
    else:
        values = track.appearance[span]
    smooth = ndimage.gaussian_filter1d(values.T, _SMOOTHING_SECONDS * track.fps, mode="nearest").T
    lag = max(1, round(_LAG_SECONDS * track.fps))
    # The paper averages over random projections, and this sum is the limit of many.
    change = np.sum((smooth[lag:] - smooth[:-lag]) ** 2, 1)
    if len(change) == 0:
        return np.zeros(0, int)
    # As `scipy.signal.find_peaks`, which takes half a second to import. A flat peak is at its middle.
    starts, lengths = runs(change)
    heights = change[starts]
    is_peak = (np.diff(heights, prepend=np.inf) > 0) & (np.diff(heights, append=np.inf) < 0)
    return (starts + (lengths - 1) // 2)[is_peak & (heights >= max(np.median(change), 1e-12))]
