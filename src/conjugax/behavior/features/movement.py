"""The features of the default syllables: posture, motion energy, travel and turning.

Lengths are in body lengths, and times in median bouts. No keypoint is named, and their order does not matter. A
point that the tracker lost is unknown: each feature uses the points that were seen, and is NaN if they say too little.
"""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np
from scipy import ndimage

from conjugax.behavior.features.kinematics import Blocks
from conjugax.behavior.features.moments import Moments, block_moments
from conjugax.behavior.features.projection import Norms, Projection
from conjugax.behavior.features.stretch import Stretch
from conjugax.models.init.arrays import principal_axes

# Time scales, as deviations of Gaussian filters. The lasting ones tell a pause within a long activity, such as
# grooming, from the same pose in passing.
_SMOOTHING = 1 / 8
_BRIEF = 1 / 4
_LASTING_POSTURE = 2
_LASTING_ENERGY = 5

# Slower movement than this is all alike. It is about what a jitter of 1% of the body adds to a point's speed.
_STILL = 0.04
# Travel, turning and rising are resolved linearly below these rates, and logarithmically above.
_SLOW_TRAVEL = 0.2
_SLOW_TURN = 0.2
_SLOW_RISE = 0.05
# Points, or partners, that are nearer than this are all alike. It keeps a logarithm from magnifying jitter.
_NEAR = 0.2

_MODELLED_COMPONENTS = 8  # of posture, from which lost points are inferred
_KEPT_COMPONENTS = 4
_LEAST_KNOWN = 0.5  # the share of the first component's variance that the visible points must explain
_CHUNK = 4096  # steps whose shape is measured at once, as a large skeleton has hundreds of distances
_STRIDE = 4  # Neighbouring steps are alike, so every fourth teaches as much.

# Each feature is divided by its deviation over the study. A lasting one is divided by that of its brief form, so
# it counts only as far as this study's animals do keep up a posture or an activity.
_BRIEF_FORM = {"lasting_posture": "posture", "lasting_energy": "energy", "lasting_distance": "distance"}
# A feature that varies less than this is not magnified, as an animal that never travels would then be
# segmented by its tracker's noise.
LEAST_DEVIATION = {"travel": 0.5, "turn": 0.5, "rise": 0.5, "energy": 0.3, "pitch": 0.1}
NO_VARIATION = 1e-4  # Less is rounding error.
# These count half. Motion energy repeats much of them, and at full weight they split every behaviour by direction.
_MINOR = {"travel", "turn", "rise"}
_SOCIAL = {"distance", "facing", "faced"}


@dataclasses.dataclass(frozen=True)
class _Steps:
    """The points of the body without its tail, at each step of a stretch.

    Attributes:
        points: (S, P, D).
        velocity: (S, P, D).
        known: (S, P) whether the position rests on measurements, and not on filling in.
        weights: (P,) summing to one.
        noise: (P,) what the tracker's jitter adds to each point's squared speed.
        appearance: (S, N) for video, the amounts of the run's component pictures.
    """

    points: np.ndarray
    velocity: np.ndarray
    known: np.ndarray
    weights: np.ndarray
    noise: np.ndarray
    appearance: np.ndarray | None


def movement(stretch: Stretch, norms: Norms) -> Blocks:
    """The features (S, n) at each step, by name."""
    clock = stretch.clock
    steps = _sampled(stretch)
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(steps.points), _CHUNK))
    posture = np.concatenate([_posture(_shape(steps, chunk), norms) for chunk in chunks])
    blocks = {
        "posture": posture,
        "lasting_posture": _running_mean(posture[:, :1], stretch, _LASTING_POSTURE),
        "energy": _energy(steps, stretch, norms, _BRIEF),
        "lasting_energy": _energy(steps, stretch, norms, _LASTING_ENERGY),
    }
    if not stretch.body.is_fixed:
        blocks |= _rigid_motion(steps, stretch)
    if (partner := stretch.track.partner) is not None:
        # The pair's mean length, so that each animal is as far from the other as the other is from it.
        unit = (1 + partner.size) / 2
        distance = np.log(stretch.sample(partner.distance / unit, _SMOOTHING)[:, None] + _NEAR)
        nearness = np.exp(-partner.gap / unit)  # Which way the two face matters only when they are near.
        blocks["distance"] = distance
        blocks["lasting_distance"] = clock.average(distance, _LASTING_POSTURE)
        blocks["facing"] = stretch.sample(partner.facing * nearness, _SMOOTHING)[:, None]
        blocks["faced"] = stretch.sample(partner.faced * nearness, _SMOOTHING)[:, None]
    return {name: values for name, values in blocks.items() if values.shape[1]}  # One point has no posture.


def learn_movement(stretches: Callable[[], Iterable[Stretch]]) -> Projection:
    """What a study shows of the features. Each call of `stretches` reads its sample again.

    All recordings are pooled: standardising each apart would erase the differences between animals.
    """
    norms = learn_norms(stretches())
    moments = block_moments(movement(stretch, norms) for stretch in stretches())
    if all(own.deviation.max() < NO_VARIATION for own in moments.values()):
        return Projection(np.zeros(0), np.zeros((0, 0)), np.zeros(0), norms)

    deviations = []
    weights = []
    for name, own in moments.items():
        brief = _BRIEF_FORM.get(name, name)
        unit = max(moments[brief].deviation.max(), LEAST_DEVIATION.get(brief, 1e-3))
        weight = 0.5 if name in _MINOR else 1.0
        if "distance" in moments and brief not in _SOCIAL:
            weight /= 2  # A social run describes the pair first, and the animal second.
        deviations.append(np.maximum(own.deviation, 0.1 * unit))
        weights.append(weight * deviations[-1] / unit)
    mean = np.concatenate([own.mean for own in moments.values()])
    return Projection(mean, np.diag(1 / np.concatenate(deviations)), np.concatenate(weights), norms)


def _sampled(stretch: Stretch) -> _Steps:
    track = stretch.track
    trunk = stretch.body.trunk
    points = stretch.sample_own(track.points[stretch.span][:, trunk], _SMOOTHING)
    # Smoothing mixes a filled-in position into its neighbours, and a velocity reaches one step further.
    known = stretch.sample_own(1.0 - track.lost(stretch.span)[:, trunk], _SMOOTHING) > 0.99
    known = ndimage.minimum_filter1d(known, 3, axis=0)
    variance = np.zeros(len(trunk)) if track.noise is None else track.noise**2
    noise = variance[trunk] * points.shape[2] * stretch.noise_gain(_SMOOTHING)
    appearance = None if track.appearance is None else stretch.sample(track.appearance, _SMOOTHING)
    return _Steps(points, stretch.clock.change(points), known, stretch.body.weights[trunk], noise, appearance)


def _shape(steps: _Steps, rows: slice) -> np.ndarray:
    """Measures (S, M) of the body that neither its place nor its heading changes; NaN where unknown.

    They are the log distances between points, weighted as the points are. A picture shows more than its outline.
    """
    if steps.appearance is not None:
        return steps.appearance[rows].astype(float)
    first, second = np.triu_indices(len(steps.weights), 1)
    axes = np.where(steps.known[rows, :, None], steps.points[rows], np.nan).T
    distances = np.sqrt(sum((axis[first] - axis[second]) ** 2 for axis in axes)).T
    return np.log(distances + _NEAR) * np.sqrt(steps.weights[first] * steps.weights[second])


def _posture(shape: np.ndarray, norms: Norms) -> np.ndarray:
    """The posterior mean of the first components under probabilistic PCA, given the measures that are known.

    Each is scaled by its variance, and not by its deviation: the lesser components are mostly the swing of single
    limbs and the tracker's errors.
    """
    loadings = norms.shape_loadings
    count = loadings.shape[1]
    if count == 0:
        return np.zeros((len(shape), 0))
    known = ~np.isnan(shape)
    outer = (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1) / norms.shape_noise
    covariances = np.tile(
        np.linalg.inv(np.eye(count) + outer.sum(0).reshape(count, count)), (len(shape), 1, 1)
    )
    partial = ~known.all(1)
    covariances[partial] = np.linalg.inv(np.eye(count) + (known[partial] @ outer).reshape(-1, count, count))

    evidence = np.nan_to_num(shape - norms.shape_mean) @ loadings / norms.shape_noise
    components = np.einsum("sij,sj->si", covariances[:, :_KEPT_COMPONENTS], evidence)
    components[covariances[:, 0, 0] > 1 - _LEAST_KNOWN] = np.nan
    variances = np.sum(loadings[:, :_KEPT_COMPONENTS] ** 2, 0)
    return components * variances / variances[0]


def _log_energies(steps: _Steps, stretch: Stretch, still: float, bouts: float) -> np.ndarray:
    """The logarithm of each point's mean squared speed (S, P), net of the tracker's jitter; NaN where unknown."""
    power = np.where(steps.known, np.sum(steps.velocity**2, -1), np.nan)
    return np.log(np.maximum(_running_mean(power, stretch, bouts) - steps.noise, 0) + still**2)


def _energy(steps: _Steps, stretch: Stretch, norms: Norms, bouts: float) -> np.ndarray:
    """The mean of the points' log energies. Each is taken from its usual value, so that it is not missed if lost."""
    energies = _log_energies(steps, stretch, norms.still, bouts) - norms.energies
    return _mean_over_points(energies, steps.weights * ~np.isnan(energies))[:, None]


def _rigid_motion(steps: _Steps, stretch: Stretch) -> Blocks:
    """The body's travel and turning, by least squares on the velocities of the points that are known.

    The heading's own rate of change would jump whenever a point is lost or found.
    """
    weights = steps.weights * steps.known
    place = steps.points[..., 0] + 1j * steps.points[..., 1]
    velocity = steps.velocity[..., 0] + 1j * steps.velocity[..., 1]
    lever = place - _mean_over_points(place, weights)[:, None]
    inertia = _mean_over_points(np.abs(lever) ** 2, weights)
    inertia[steps.known.sum(1) < 2] = np.nan
    heading = stretch.sample(stretch.track.heading, _SMOOTHING)

    travel = (_mean_over_points(velocity, weights) * np.exp(-1j * heading)).real
    if len(steps.weights) == 1:
        turn = stretch.clock.change(heading)
    else:
        turn = _mean_over_points((velocity * lever.conj()).imag, weights) / np.maximum(inertia, 1e-9)
    if not stretch.body.is_handed:  # Then nothing shows whether the camera has mirrored the animal.
        turn = np.abs(turn)
    features = {"travel": np.arcsinh(travel / _SLOW_TRAVEL), "turn": np.arcsinh(turn / _SLOW_TURN)}

    if steps.points.shape[2] == 3:
        features["rise"] = np.arcsinh(_mean_over_points(steps.velocity[..., 2], weights) / _SLOW_RISE)
    if steps.points.shape[2] == 3 and len(steps.weights) > 1:
        features["pitch"] = _pitch(steps, stretch.body.shape[stretch.body.trunk])
    if stretch.body.is_side:
        features["pitch"] = np.sin(heading)
    return {name: values[:, None] for name, values in features.items()}


def _pitch(steps: _Steps, shape: np.ndarray) -> np.ndarray:
    """How far the front is raised: the slope of each point's rise above its usual height, along the body."""
    weights = steps.weights * steps.known
    along = np.broadcast_to(shape[:, 0], weights.shape)
    along = along - _mean_over_points(along, weights)[:, None]
    spread = _mean_over_points(along**2, weights)
    spread[~(spread > 0.1 * np.cov(shape[:, 0], aweights=steps.weights, ddof=0))] = np.nan
    return _mean_over_points(along * (steps.points[..., 2] - shape[:, 2]), weights) / spread


def learn_norms(stretches: Iterable[Stretch]) -> Norms:
    """What is usual in these stretches, against which `movement` measures each step."""
    shapes = Moments()
    energies = Moments()
    jitter = 0.0
    for stretch in stretches:
        steps = _sampled(stretch)
        jitter = max(jitter, float(steps.weights @ steps.noise))
        for start in range(0, len(steps.points), _CHUNK):
            shapes.add(_shape(steps, slice(start, start + _CHUNK, _STRIDE)))
        energies.add(_log_energies(steps, stretch, _STILL, _BRIEF))
    # Jitter hides small movements for good, so the clean recordings are brought down to the noisiest.
    still = max(_STILL, jitter**0.5)
    return Norms(shapes.mean, *_probabilistic_pca(shapes.covariance), energies.mean, still)


def _probabilistic_pca(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """The loadings and the noise variance (Tipping and Bishop 1999)."""
    variances, axes = principal_axes(covariance)
    largest = variances.max(initial=0)
    count = min(_MODELLED_COMPONENTS, int(np.sum(variances > max(1e-3 * largest, 1e-10))))
    rest = variances[count:].clip(0).sum() / max(len(variances) - count, 1)
    # Each component grows with the measures that it mostly shares, so that the first is the body's stretch.
    axes = axes[:, :count] * np.where(np.sum(axes[:, :count] ** 3, 0) < 0, -1, 1)
    return axes * np.sqrt(variances[:count]), float(max(rest, 1e-3 * largest))


def _running_mean(values: np.ndarray, stretch: Stretch, bouts: float) -> np.ndarray:
    """Over the steps at which `values` (S, n) are known; NaN where few nearby are."""
    known = ~np.isnan(values)
    if known.all():
        return stretch.clock.average(values, bouts)
    share = stretch.clock.average(known.astype(float), bouts)
    return stretch.clock.average(np.nan_to_num(values), bouts) / np.where(share > 0.2, share, np.nan)


def _mean_over_points(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of (S, P), to (S,); NaN where no point has weight."""
    total = weights.sum(1)
    return np.sum(np.where(weights > 0, values, 0) * weights, 1) * (1 / np.where(total > 0, total, np.nan))
