"""The body's left and right, and recordings that have them, or up and down, the other way round.

A camera under the floor, a mirror, or a y axis that points the other way exchanges left with right. Only a
skeleton with a keypoint on each side shows that. One along the midline has no handedness: its mirror image is a
pose that the animal could take.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from conjugax.behavior.prepare.body import Body, egocentric, learn_body
from conjugax.behavior.series import is_seen, quantile, sample_frames, thinned

_SAMPLE = 4000
_NARROWEST = 0.04  # body lengths between the two points of a pair
_CLEAR = 0.2  # The lead, as a share of the frames, by which they must vote for a mirror image.
_FLAT = 0.02  # body lengths


class Orientation(NamedTuple):
    """How a recording's axes differ from the body's.

    Attributes:
        mirrored: Whether left and right are exchanged.
        inverted: Whether the vertical points down.
    """

    mirrored: bool = False
    inverted: bool = False

    def undo(self, points: np.ndarray) -> np.ndarray:
        """Takes `points` (..., D), with the vertical last, to the body's axes; or back again."""
        signs = np.where([False, self.mirrored, self.inverted], -1.0, 1.0)
        return points * signs[: points.shape[-1]]


def side_pairs(shape: np.ndarray) -> list[tuple[int, int]]:
    """The keypoints of a `shape` (P, D) that are each other's mirror image, the one towards +y first.

    A skeleton with no such pair has no handedness.
    """
    gaps = np.linalg.norm(shape[:, None] - Orientation(mirrored=True).undo(shape), axis=-1)
    nearest = gaps.argmin(1)
    widths = shape[:, 1] - shape[nearest, 1]
    paired = (nearest[nearest] == np.arange(len(shape))) & (widths > np.maximum(_NARROWEST, gaps.min(1)))
    return [(int(one), int(nearest[one])) for one in np.flatnonzero(paired)]


def orientation_of(points: np.ndarray, body: Body) -> Orientation:
    """Compares a recording's `points` (T, P, D), in body lengths and with the vertical last, with the `body`."""
    points = sample_frames(points, is_seen(points).sum(1) > 2, _SAMPLE)
    if len(points) == 0:
        return Orientation()
    return Orientation(_is_mirrored(points, body), points.shape[-1] == 3 and _is_inverted(points, body))


def learn_oriented_body(
    recordings: Callable[[], Iterable[np.ndarray]], rates: Sequence[float], keypoints: Sequence[str]
) -> tuple[Body, bool]:
    """`learn_body`, for recordings (T, P, D) of which some may be mirrored or upside down.

    The body is that of most recordings, with up away from the floor. The keypoints' names settle a tie, so the
    order of neither files nor keypoints matters.
    """

    def learn(orientations: Sequence[Orientation]) -> tuple[Body, bool]:
        return learn_body(lambda: map(Orientation.undo, orientations, recordings()), rates)

    orientations = _agree(recordings(), keypoints)
    body, front_is_known = learn(orientations)
    if side_pairs(body.shape) or not any(each.mirrored for each in orientations):
        return body, front_is_known
    # With no sides to go by, it was each animal's favourite bend that passed for one.
    return learn([each._replace(mirrored=False) for each in orientations])


def _agree(recordings: Iterable[np.ndarray], keypoints: Sequence[str]) -> list[Orientation]:
    """Orientations that make the recordings alike, before their body is known."""
    by_name = np.argsort(keypoints)
    samples = [
        sample_frames(points, is_seen(points).sum(1) > 2, _SAMPLE)[:, by_name] for points in recordings
    ]
    if not any(map(len, samples)):
        return [Orientation()] * len(samples)
    sides = _shared_signs(np.stack([_sidedness(points) for points in samples]))
    ups = np.ones(len(samples))
    if samples[0].shape[-1] == 3:
        ups = _shared_signs(np.stack([_heights(points) for points in samples]))
        if ups @ [_floor_vote(points) for points in samples] < -_CLEAR * len(samples):
            ups = -ups
    return [Orientation(bool(side < 0), bool(up < 0)) for side, up in zip(sides, ups, strict=True)]


def _is_mirrored(points: np.ndarray, body: Body) -> bool:
    if not (pairs := side_pairs(body.shape)):
        return False
    # Laid on the body's midline, a pose has no reason to favour either side.
    midline = Body(body.shape * (np.arange(body.shape.shape[1]) != 1), body.weights, body.distances)
    across = egocentric(points, *midline.place(points))[..., 1]
    one, other = np.transpose(pairs)
    votes = np.sign(np.nansum(across[:, one] - across[:, other], 1))
    return bool(votes.sum() < -_CLEAR * np.count_nonzero(votes))


def _is_inverted(points: np.ndarray, body: Body) -> bool:
    heights = body.shape[:, 2] - body.shape[:, 2].mean()
    if heights.std() < _FLAT:
        return _floor_vote(points) < -_CLEAR
    return bool(heights @ _heights(points) < 0)


def _sidedness(points: np.ndarray) -> np.ndarray:
    """For each three keypoints, how steadily they run anticlockwise: from −1 to 1, and negated by a mirror."""
    planar = thinned(points[..., 0] + 1j * points[..., 1], _SAMPLE // 10)
    steadiness = []
    for corner in range(planar.shape[1] - 2):
        arms = planar[:, corner + 1 :] - planar[:, [corner]]
        first, second = np.triu_indices(arms.shape[1], 1)
        turns = np.sign((arms[:, first].conj() * arms[:, second]).imag)
        steadiness.append(np.nansum(turns, 0) / np.maximum(np.sum(~np.isnan(turns), 0), 1))
    return np.concatenate(steadiness) ** 3


def _heights(points: np.ndarray) -> np.ndarray:
    """Each keypoint's usual height (P,) against the others', as a unit vector."""
    heights = np.nan_to_num(quantile(points[..., 2] - quantile(points[..., 2], axis=1)[:, None]))
    heights -= heights.mean()
    return heights / max(np.linalg.norm(heights), np.finfo(float).tiny)


def _floor_vote(points: np.ndarray) -> float:
    """From −1 to 1, and positive if z points up: the lowest point rests on a floor, while the highest rears."""
    extremes = np.stack([quantile(points[..., 2], share, axis=1) for share in (0, 1)], 1)
    lowest, highest = np.nan_to_num(quantile(extremes, 0.9) - quantile(extremes, 0.1))
    return float((highest - lowest) / max(highest + lowest, np.finfo(float).tiny))


def _shared_signs(rows: np.ndarray) -> np.ndarray:
    """The signs (N,) that make the `rows` (N, F) alike. Most are positive."""
    direction = np.linalg.svd(rows, full_matrices=False)[2][0]
    direction *= np.sign(direction[np.argmax(np.abs(direction) > np.abs(direction).max() / 2)])
    signs = np.sign(rows @ direction)
    return np.where(signs == 0, 1, signs if signs.sum() >= 0 else -signs)
