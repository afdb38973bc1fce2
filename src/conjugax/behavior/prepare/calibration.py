"""What belongs to a recording and not to its animal: the scale, where the markers were put, and the jitter.

Two people put "the ear" in different places, and every posture then looks different. But a drug can change the
usual posture too. So shapes are compared only during like behaviour: straight travel at the same speed.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from conjugax.behavior.prepare.body import Body, egocentric, planar, rotate
from conjugax.behavior.prepare.handedness import side_pairs
from conjugax.behavior.series import is_seen, quantile, take_frames, thinned

_SPEEDS = (0.5, 1, 2, 4)  # The lower edges of the bins, in body lengths a second.
_STRAIGHT = 1.5  # radians a second
_LAG_SECONDS = 0.1  # Speeds are measured from this long before a frame to this long after it.
_LEAST_SECONDS = 0.5  # in a bin, for its shape to count
_LEAST_TRAVEL_SECONDS = 2  # in all the bins together
_SMALL_OFFSET = 0.005  # Body lengths. Offsets well under this are errors of sampling, and are left alone.
# Deviations in body lengths (forwards, sideways, up) between markers that were placed alike, and that were not.
# A body stretches as it runs, and hardly widens.
_ALIKE = np.array([0.01, 0.003, 0.01])
_MISPLACED = np.array([0.1, 0.03, 0.1])
_MISPLACED_SHARE = 0.1
_OTHER_WIDTH = (
    0.03,
    0.3,
)  # The same sideways, for a marker that is in place along the body and one that is not.
_REWEIGHTINGS = 5
_NEAR = 0.1  # Body lengths. It keeps a logarithm from magnifying the distance between close keypoints.
_SLOWEST = 0.4  # The share of the frames in which jitter is measured.
_TEMPO_SECONDS = 20  # A shorter recording has too few turns to judge by.
_SAMPLE = 20_000


@dataclasses.dataclass(frozen=True, eq=False)
class Standard:
    """What is usual in a run's recordings. Each recording is calibrated, and each new one checked, against it.

    Attributes:
        gait: (B, P, D) the body's shape during straight travel, in each bin of speed; NaN where it is unknown.
        noise: The jitter of the noisiest recording, in body lengths.
        tempo: The median of the recordings' `tempo`, if any has one.
    """

    gait: np.ndarray
    noise: float
    tempo: float | None


class Calibration(NamedTuple):
    """How a recording differs from the run's.

    Attributes:
        scale: Its size against theirs.
        shape: (P, D) its shape during straight travel, once that scale is taken out.
        offsets: (P, D) from the markers of that shape to the run's.
    """

    scale: float
    shape: np.ndarray
    offsets: np.ndarray


def learn_standard(recordings: Iterable[tuple[np.ndarray, float]], body: Body) -> Standard:
    """From each recording's cleaned points (T, P, D), in body lengths and NaN where lost, and its frame rate."""
    gaits = []
    noises = []
    tempos = []
    for points, fps in recordings:
        gaits.append(_gait(points, body, fps)[0])
        noises.append(body.weights @ jitter(points, body))
        tempos.append(tempo(points, body, fps))
    usual = float(quantile(np.array(tempos)))
    return Standard(
        _usual_gait(np.stack(gaits), body.trunk), float(max(noises)), usual if usual > 0 else None
    )


def calibrate(points: np.ndarray, body: Body, standard: Standard, fps: float) -> Calibration | None:
    """Compares the `points` (T, P, D) with the run's; None if the two share too little straight travel."""
    gait, seconds = _gait(points, body, fps)
    shared = seconds * is_seen(gait + standard.gait)
    known = (shared.sum(0) >= _LEAST_TRAVEL_SECONDS) & body.trunk
    if known.sum() < 2:
        return None
    shares = shared[:, known] / shared[:, known].sum(0)
    own, usual = (
        np.einsum("bp,bpd->pd", shares, np.nan_to_num(each[:, known])) for each in (gait, standard.gait)
    )
    weights = body.weights[known] / body.weights[known].sum()

    turn = np.angle(weights @ (planar(usual - weights @ usual) * planar(own - weights @ own).conj()))
    scale, gaps = _match(rotate(own, turn), usual)

    sizes = np.linalg.norm(gaps, axis=1, keepdims=True) ** 4
    offsets = np.zeros_like(body.shape)
    offsets[known] = gaps * sizes / (sizes + _SMALL_OFFSET**4)
    shape = body.shape.copy()
    shape[known] = usual - gaps
    return Calibration(scale, shape, offsets)


def marker_shifts(points: np.ndarray, body: Body, calibration: Calibration) -> np.ndarray:
    """The offsets in each frame of the complete `points` (T, P, D), as the trunk's axis turns, tilts and stretches."""
    trunk = np.flatnonzero(body.trunk)
    back, front = trunk[np.argsort(body.shape[trunk, 0])[[0, -1]]]
    _, shape, offsets = calibration
    usual = shape[front] - shape[back]
    axis = points[:, front] - points[:, back]
    # A marker on the trunk keeps its share of the length, and one on the skull its distance. This is between the two.
    axis *= np.sqrt(np.linalg.norm(usual) / np.linalg.norm(axis, axis=1, keepdims=True).clip(1e-9))
    along = offsets @ usual / (usual @ usual)
    across = np.broadcast_to(offsets - along[:, None] * usual, points.shape)
    turned = rotate(np.asfortranarray(across), np.angle(planar(axis) * planar(usual).conj()))
    return turned + np.multiply(along[:, None], axis[:, None], order="F")


def jitter(points: np.ndarray, body: Body) -> np.ndarray:
    """The deviation (P,) of the white noise in each coordinate of the `points` (T, P, D); 0 where it is unknown.

    A third difference has 20 times the variance of white noise, and in slow frames holds little of the movement.
    """
    trunk = points[:, body.trunk]
    speeds = quantile(np.linalg.norm(trunk[6:] - trunk[:-6], axis=-1), axis=1)
    slow = thinned(np.flatnonzero(speeds <= quantile(speeds, _SLOWEST)), _SAMPLE)
    # These frames lie between the two that measured the speed, so choosing them does not favour small noise.
    first, second, third, fourth = (take_frames(points, slow + lag) for lag in (1, 2, 3, 4))
    differences = fourth - 3 * third + 3 * second - first
    squares = np.mean(differences**2, -1) / 20
    capped = np.minimum(
        squares, 6 * quantile(squares)
    )  # It takes 2% from Gaussian noise, and all from a glitch.
    return np.sqrt(1.02 * np.nansum(capped, 0) / np.maximum(np.sum(~np.isnan(capped), 0), 1))


def tempo(points: np.ndarray, body: Body, fps: float) -> float:
    """How quick the animal's turns are, by their rate and their brevity, in 1/s; NaN if it makes none.

    A wrong frame rate scales it. Speed would show that too, but it differs threefold between healthy mice.
    """
    _, _, _, turning = _motion(points, body, fps)
    rate = float(quantile(np.abs(turning), 0.95))
    known = ~np.isnan(turning)
    if not rate > 0 or known.sum() < _TEMPO_SECONDS * fps:
        return np.nan
    turning = np.nan_to_num(turning).clip(-rate, rate)
    lags = np.unique(np.geomspace(1, _TEMPO_SECONDS * fps / 4, 30).astype(int))
    covariances = [
        turning[lag:] @ turning[:-lag] / max(np.sum(known[lag:] & known[:-lag]), 1) for lag in lags
    ]
    falling = np.minimum.accumulate(covariances)
    seconds = np.interp(-0.3 * falling[0], -falling, lags) / fps  # until the autocorrelation falls to 0.3
    return float(np.sqrt(rate / seconds))


def _motion(points: np.ndarray, body: Body, fps: float) -> tuple[np.ndarray, ...]:
    """The centre, the heading, the forward speed and the rate of turning. The last two are NaN where unknown."""
    centre, heading = body.place(points)
    seen = is_seen(points[:, body.trunk])
    facing = np.where(seen.sum(1) >= max(2, 0.6 * seen.any(0).sum()), np.exp(1j * heading), np.nan)
    lag = max(1, round(_LAG_SECONDS * fps))
    travel = np.full(len(points), np.nan)
    turning = np.full(len(points), np.nan)
    turning[lag:-lag] = np.angle(facing[2 * lag :] * facing[: -2 * lag].conj())
    travel[lag:-lag] = (planar(centre[2 * lag :] - centre[: -2 * lag]) * facing[lag:-lag].conj()).real
    travel[np.isnan(turning)] = np.nan
    return centre, heading, travel * fps / (2 * lag), turning * fps / (2 * lag)


def _gait(points: np.ndarray, body: Body, fps: float) -> tuple[np.ndarray, np.ndarray]:
    """The winsorised mean shape (B, P, D) in each bin of speed, and the seconds (B, P) that it rests on."""
    gait = np.full((len(_SPEEDS), *body.shape.shape), np.nan)
    seconds = np.zeros(gait.shape[:2])
    if body.is_fixed or body.is_side:
        return gait, seconds
    centre, heading, travel, turning = _motion(points, body, fps)
    bins = np.where(np.abs(turning) < _STRAIGHT, np.digitize(np.nan_to_num(travel), _SPEEDS) - 1, -1)
    for number in range(len(_SPEEDS)):
        frames = np.flatnonzero(bins == number)
        poses = egocentric(points[frames], centre[frames], heading[frames])
        counts = is_seen(poses).sum(0)
        enough = counts > _LEAST_SECONDS * fps
        total = np.nansum(np.clip(poses, quantile(poses, 0.1), quantile(poses, 0.9)), 0)
        gait[number, enough] = total[enough] / counts[enough, None]
        seconds[number] = counts / fps
    return gait, seconds


def _usual_gait(gaits: np.ndarray, trunk: np.ndarray) -> np.ndarray:
    """The median of the recordings' gaits (N, B, P, D), over the half whose proportions agree best.

    Where half of a study has other markers, the median of all would be a shape that no animal has.
    """
    points = gaits[:, :, trunk]
    first, second = np.triu_indices(points.shape[2], 1)
    lengths = np.log(np.linalg.norm(points[:, :, first] - points[:, :, second], axis=-1) + _NEAR)
    proportions = quantile(lengths - quantile(lengths), axis=1)
    travelled = np.flatnonzero(~np.isnan(proportions).all(1))
    if len(travelled) == 0:
        return quantile(gaits)
    differences = np.ma.masked_invalid(proportions[travelled, None] - proportions[travelled])
    distances = differences.std(-1).filled(np.inf)
    radii = np.sort(distances, 1)[:, (len(travelled) - 1) // 2]
    usual = quantile(gaits[travelled[distances[np.argmin(radii)] <= radii.min()]])
    return np.where(np.isnan(usual), quantile(gaits), usual)


def _match(own: np.ndarray, usual: np.ndarray) -> tuple[float, np.ndarray]:
    """The size of one shape (P, D) against another, as a posterior mean, and the gaps (P, D) that remain.

    Each coordinate of a marker is either placed alike or misplaced. That puts the whole difference on few markers,
    where least squares would spread it over all of them and misjudge the size. The posterior has several modes, so
    EM starts from each two keypoints' being right, and Laplace's approximation weighs what it finds.
    """
    # Whoever misplaces one ear misplaces both, so a pair is one marker. Its sideways coordinate is its half-width.
    partners = np.arange(len(own))
    for one, other in side_pairs(usual):
        partners[[one, other]] = other, one
    kept = np.flatnonzero(partners >= np.arange(len(own)))
    mirror = np.array([1, -1, 1])[: own.shape[1]]
    given, wanted = ((each + mirror * each[partners])[kept] / 2 for each in (own, usual))

    first, second = np.triu_indices(len(own), 1)
    own_lengths = np.linalg.norm(own[first] - own[second], axis=-1).clip(1e-9)
    zooms = (np.linalg.norm(usual[first] - usual[second], axis=-1) / own_lengths)[:, None, None]
    can_shift = mirror > 0
    shifts = can_shift * (usual[first, None] - zooms * own[first, None])
    for _ in range(_REWEIGHTINGS):
        _, precisions = _agreement(wanted - zooms * given - shifts)
        totals = precisions.sum(1, keepdims=True)
        given_middle, wanted_middle = (
            can_shift * np.sum(precisions * each, 1, keepdims=True) / totals for each in (given, wanted)
        )
        levers = precisions * (given - given_middle)
        information = np.sum(levers * (given - given_middle), (1, 2), keepdims=True)
        zooms = np.sum(levers * (wanted - wanted_middle), (1, 2), keepdims=True) / information
        shifts = wanted_middle - zooms * given_middle
    log_likelihoods, _ = _agreement(wanted - zooms * given - shifts)
    # A priori, the zoom and the shifts are uncertain by about one.
    log_volumes = -(np.log1p(information).ravel() + np.log1p(totals[:, 0, can_shift]).sum(1)) / 2
    # Only a width shows whether an end or the middle was moved. Without one, the ends are the likelier to be right.
    log_priors = 3 * np.log(own_lengths) if len(kept) == len(own) else 0
    posterior = special.softmax(log_likelihoods.sum((1, 2)) + log_volumes + log_priors)

    zoom = float(posterior @ zooms.ravel())
    gaps = usual - zoom * own
    return 1 / zoom, gaps - np.median((gaps + gaps[partners])[kept] / 2, 0)


def _agreement(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log density of each of the `gaps` (..., D) up to a constant, and its weight. Misplaced ones have none."""
    alike = _ALIKE[: gaps.shape[-1]]
    misplaced = _MISPLACED[: gaps.shape[-1]]
    if_alike = -np.log(alike) - (gaps / alike) ** 2 / 2
    if_misplaced = -np.log(misplaced) - (gaps / misplaced) ** 2 / 2
    shares = np.full(gaps.shape, _MISPLACED_SHARE)
    moved_along = special.expit(special.logit(_MISPLACED_SHARE) + (if_misplaced - if_alike)[..., 0])
    shares[..., 1] = np.interp(moved_along, (0, 1), _OTHER_WIDTH)
    if_alike += np.log1p(-shares)
    if_misplaced += np.log(shares)
    is_alike = special.expit(if_alike - if_misplaced).clip(1e-6)
    return np.logaddexp(if_alike, if_misplaced), is_alike / alike**2
