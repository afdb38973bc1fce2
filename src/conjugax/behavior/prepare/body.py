"""The animal's body: its size, its usual shape, and where it is and which way it faces in each frame."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from conjugax.behavior.series import is_seen, quantile, sample_frames, take_frames, thinned
from conjugax.errors import DataError

_SAMPLE = 2000  # Frames of each recording, which are plenty for a median.
_STRIDE_SECONDS = 0.2  # Long enough that travel outweighs jitter, and too short for much turning.


@dataclasses.dataclass(frozen=True, eq=False)
class Body:
    """A skeleton's usual shape, in body lengths, centred and facing along +x, with the vertical last.

    Attributes:
        shape: (P, D) positions of the keypoints.
        weights: (P,) summing to one, and largest for the keypoints that move least against the body. The tail
            beyond its base has none. The keypoints that have some are the trunk.
        distances: (P, P) usual distances between keypoints. The trunk's longest is 1: it defines the body length.
        is_fixed: Whether the animal is held in place, so that it neither travels nor turns.
        is_handed: Whether the skeleton has a left and a right, and so shows a mirrored camera.
        is_side: Whether the animal is seen from the side, so that y is the vertical and the heading is its tilt.
    """

    shape: np.ndarray
    weights: np.ndarray
    distances: np.ndarray
    is_fixed: bool = False
    is_handed: bool = True
    is_side: bool = False

    @property
    def trunk(self) -> np.ndarray:
        """Which keypoints (P,) are not on the tail."""
        return self.weights > 0

    def without_tail(self) -> "Body":
        """The body of the trunk's keypoints alone."""
        trunk = self.trunk
        distances = self.distances[np.ix_(trunk, trunk)]
        return dataclasses.replace(
            self, shape=self.shape[trunk], weights=self.weights[trunk], distances=distances
        )

    def length_in(self, points: np.ndarray) -> float:
        """This body's length in the units of `points` (T, P, D); NaN if no two points are seen together."""
        return _scale(usual_distances(points[:, self.trunk]), self.without_tail().distances)

    def place(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre (T, D) and heading (T,) that best lay the shape on each frame's visible points.

        This is weighted Procrustes analysis, where the best planar rotation is the angle of a complex sum.
        """
        # From the side, the animal's mirror image is as likely as itself, and only its midline fits both.
        shape = self.shape * [1, 0] if self.is_side else self.shape
        weights = np.where(is_seen(points), self.weights, 0.0)
        weights /= np.maximum(weights.sum(1, keepdims=True), np.finfo(float).tiny)
        points = np.where(np.isnan(points), 0, points)
        middle = np.einsum("tp,tpd->td", weights, points)
        shape_middle = weights @ shape
        overlap = (weights * planar(points - middle[:, None])) @ planar(shape).conj()
        heading = np.angle(overlap)
        if self.is_fixed:  # One place serves for all the frames.
            heading[:] = np.angle(overlap.sum())
            centre = middle - rotate(shape_middle, heading)
            centre[:] = np.average(centre, 0, weights.any(1) + np.finfo(float).tiny)
            return centre, heading
        return middle - rotate(shape_middle, heading), heading


def rotate(vectors: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Turns `vectors` (..., D) anticlockwise about the vertical. `angle` matches their leading axes."""
    angle = np.reshape(angle, np.shape(angle) + (1,) * (vectors.ndim - 1 - np.ndim(angle)))
    cos, sin = np.cos(angle), np.sin(angle)
    turned = vectors.astype(np.result_type(vectors, cos))
    turned[..., 0] = cos * vectors[..., 0] - sin * vectors[..., 1]
    turned[..., 1] = sin * vectors[..., 0] + cos * vectors[..., 1]
    return turned


def egocentric(points: np.ndarray, centre: np.ndarray, heading: np.ndarray) -> np.ndarray:
    """The points (T, P, D) as seen from the animal."""
    return rotate(np.subtract(points, centre[:, None], order="F"), -heading)


def facing_right(points: np.ndarray, heading: np.ndarray) -> np.ndarray:
    """A side view's points (T, ..., 2), mirrored wherever the `heading` (T,) is to the left."""
    is_leftward = np.expand_dims(np.cos(heading) < 0, tuple(range(1, points.ndim)))
    return np.where(is_leftward, points * [-1, 1], points)


def vertical_axis(recordings: Iterable[np.ndarray]) -> int:
    """Which of three coordinates is height: z, unless the animal roams a plane across another one."""
    centres = [quantile(thinned(points, _SAMPLE), axis=1) for points in recordings]
    ranges = quantile(np.stack([quantile(centre, 0.95) - quantile(centre, 0.05) for centre in centres]))
    least, middle, _ = np.argsort(ranges)
    return int(least) if ranges[least] < ranges[middle] / 3 else 2


def learn_body(recordings: Callable[[], Iterable[np.ndarray]], rates: Sequence[float]) -> tuple[Body, bool]:
    """The body that the recordings (T, P, D) share, and whether its travel showed which end is the front.

    Each call of `recordings` reads them again, so that only one is held at a time.
    """
    each = np.stack([usual_distances(points) for points in recordings()])
    longest = np.nan_to_num(each).max((1, 2))
    if not longest.any():
        raise DataError(
            "No two keypoints are ever tracked apart in one frame, so there is no body to measure."
        )
    # The best-tracked recording sets the scale, and the others are brought to it, whatever their units.
    best = each[np.argmax(np.where(longest > 0, [is_seen(points).sum() for points in recordings()], 0))]
    distances = quantile(np.stack([one / _scale(one, best) for one in each]))
    distances /= np.nanmax(distances)

    def scaled() -> Iterator[np.ndarray]:
        return (points / _scale(one, distances) for points, one in zip(recordings(), each, strict=True))

    body = _usual_shape(np.concatenate([thinned(points, _SAMPLE).copy() for points in scaled()]), distances)
    forward, travelled = _forward(body, scaled(), rates)
    return dataclasses.replace(body, shape=rotate(body.shape, -forward)), travelled


def planar(vectors: np.ndarray) -> np.ndarray:
    """The x and y of `vectors` (..., D), as complex numbers."""
    numbers = vectors[..., 0].astype(np.result_type(vectors, 1j))
    numbers.imag = vectors[..., 1]
    return numbers


def usual_distances(points: np.ndarray, share: float = 0.75) -> np.ndarray:
    """Between each two keypoints, (P, P). By default the upper quartile, as an animal that rears looks short."""
    sample = sample_frames(points, is_seen(points).any(1), _SAMPLE)
    distances = np.empty((points.shape[1], points.shape[1]))
    for one in range(points.shape[1]):
        to_later = np.linalg.norm(sample[:, one:] - sample[:, one, None], axis=-1)
        distances[one, one:] = distances[one:, one] = quantile(to_later, share)
    return distances


def _scale(distances: np.ndarray, reference: np.ndarray) -> float:
    both = (distances > 0) & (reference > 0)
    return float(distances[both].sum() / reference[both].sum()) if both.any() else np.nan


def _usual_shape(points: np.ndarray, distances: np.ndarray) -> Body:
    """Generalised Procrustes analysis with medians, started from a long and often seen pair of keypoints."""
    seen = is_seen(points).astype(float)
    front, back = np.unravel_index(np.argmax(np.nan_to_num(distances) * (seen.T @ seen)), distances.shape)
    points = take_frames(points, np.flatnonzero(seen.sum(1) >= 2))
    middle = (
        points[:, front] + points[:, back]
    ) / 2  # So that it does not matter which of the two is listed first.
    poses = egocentric(points, middle, np.angle(planar(points[:, front] - points[:, back])))
    for _ in range(4):
        shape = quantile(poses)
        slack = quantile(np.sum((poses - shape) ** 2, -1))
        # A tail tip counts for little. The added median keeps any one point from becoming the pivot.
        weights = np.nan_to_num(1 / (slack + quantile(slack) + 1e-6))
        weights /= weights.sum()
        shape = np.nan_to_num(shape)
        body = Body(shape - weights @ shape, weights, distances)
        poses = egocentric(points, *body.place(points))
    return body


def _forward(body: Body, recordings: Iterable[np.ndarray], rates: Sequence[float]) -> tuple[float, bool]:
    """The angle of the body's front. Animals mostly travel head first, so this needs no keypoint's name."""
    strides = []
    for points, fps in zip(recordings, rates, strict=True):
        centre, heading = body.place(points)
        centre[is_seen(points).sum(1) < 2] = np.nan
        lag = max(1, round(_STRIDE_SECONDS * fps / 2))
        strides.append(planar(centre[2 * lag :] - centre[: -2 * lag]) * np.exp(-1j * heading[lag:-lag]))
    stride = np.concatenate(strides)
    stride = stride[np.abs(stride) > 0.05]  # Shorter ones are jitter and fidgeting.
    travel = np.mean(stride / np.abs(stride)) if len(stride) >= 10 else 0j

    outline = planar(body.shape)
    long_axis = np.exp(0.5j * np.angle(np.sum(body.weights * outline**2)))
    if abs(travel) < 0.15:
        # Keypoints crowd at the head.
        along = (outline / long_axis).real
        return float(np.angle(long_axis * np.copysign(1, -np.sum((along - along.mean()) ** 3)))), False
    # The long axis is the more exact, but wings or ears can make a body wider than it is long.
    alignment = np.cos(np.angle(travel / long_axis))
    return float(np.angle(long_axis * np.sign(alignment) if abs(alignment) > 0.9 else travel)), True
