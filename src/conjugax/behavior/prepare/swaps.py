"""Keypoints, or whole animals, that the tracker has taken for each other.

Each way of confusing them is a hidden state of one chain. A swap begins and ends with a jump, in which each point
lands where another just was, and while it lasts the shape may be wrong. An animal cannot do that by turning, so
real movement is left alone. The candidates come from the usual shape, and not from names.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from conjugax.behavior.decoding import most_probable
from conjugax.behavior.prepare.body import Body
from conjugax.behavior.prepare.handedness import side_pairs
from conjugax.behavior.series import is_seen, quantile, runs, take_frames, thinned

_SAMPLE, _BLOCK = 4000, 4096  # frames
# In body lengths: the least that a tracker jitters, and a step that is surely the body's own travel.
_JITTER, _STRIDE = 0.01, 0.1
# In body lengths: how far behind the front a head's keypoint may be, and how far behind that a tail's must be.
_HEAD, _TRUNK = 0.2, 0.3
_STAY = 1 / (2 * _STRIDE) ** 2
_DEGREES_OF_FREEDOM = 4  # of the Student's t distribution of a step
_WILD = 0.01  # The share of steps that go anywhere within a body length or so.
# Costs in nats: to begin or to end a swap, for each second of it, and to exchange two animals for good.
_SWITCH, _LASTING, _FOR_GOOD = 4, 8, 20
_CLEAR = 35  # nats: a jump in which four points or more land exactly where others were
_SMOOTH = 3  # nats against a jump, beyond which no swap begins or ends
_BRIEF = 0.5  # seconds for which a swap may last on the evidence of its shape alone
_POSES_A_SECOND = 10  # Frames that follow each other more closely are no new evidence of the shape.
_MOST_EVIDENCE = 12  # nats, from one pose


class Swaps(NamedTuple):
    """A recording's swaps, undone.

    Attributes:
        points: (T, P, D) corrected.
        order: (T, P) the tracker's column that each corrected point came from, to reorder scores alike.
        head_tail: (T,) the frames in which the ends were exchanged, or the whole skeleton reversed.
        left_right: (T,) those in which the sides of one pair or more were.
    """

    points: np.ndarray
    order: np.ndarray
    head_tail: np.ndarray
    left_right: np.ndarray


class _Confusion(NamedTuple):
    """A mistake that undoes itself: the keypoints in another `order`, or `turned` half way about their middle."""

    order: tuple[int, ...]
    lengthwise: bool
    turned: bool = False

    def undo(self, points: np.ndarray) -> np.ndarray:
        points = points[:, self.order]
        if self.turned:
            points[..., :2] = 2 * np.nanmean(points[..., :2], 1, keepdims=True) - points[..., :2]
        return points


def undo_swaps(points: np.ndarray, body: Body, fps: float) -> Swaps:
    """Corrects `points` (T, P, D), in body lengths and NaN where lost, whose handedness is that of the `body`."""
    points = points.copy("F")
    order = np.tile(np.arange(points.shape[1], dtype=np.int16), (len(points), 1))
    swaps = Swaps(points, order, np.zeros(len(points), bool), np.zeros(len(points), bool))
    frames = np.flatnonzero(is_seen(points).any(1))
    confusions = _confusions(body.shape)
    # The chain holds one confusion at a time, so a second pass finds those that overlapped another.
    for _ in range(2):
        if not confusions or len(frames) < 2:
            break
        shown = take_frames(points.astype(np.float32), frames)
        jumps = _jump_evidence(shown, frames, confusions)
        # However odd a posture is, and however long it is held, it is no swap if the points moved smoothly into it.
        switch = np.where(jumps > -_SMOOTH, jumps - _SWITCH, -np.inf)
        lasts = _POSES_A_SECOND * _pose_evidence(shown, body, confusions) - _LASTING
        path = _without_postures(_decode(switch, lasts / fps), switch, fps)
        for number, confusion in enumerate(confusions):
            wrong = frames[path == number]
            points[wrong] = confusion.undo(points[wrong])
            order[wrong] = order[wrong][:, confusion.order]
            (swaps.head_tail if confusion.lengthwise else swaps.left_right)[wrong] = True
        if (path < 0).all():
            break
        confusions = list(itertools.compress(confusions, switch.max(0) > 0))
    return swaps


def undo_identity_swaps(animals: Sequence[np.ndarray], fps: float) -> np.ndarray:
    """Which of the tracker's A animals holds each real one, in each frame: (T, A).

    Args:
        animals: The points (T, P, D) of each animal in one arena, in the same units, and NaN where lost.
        fps: Their frames per second.
    """
    points = np.stack(animals, 1).astype(np.float32)
    order = np.tile(np.arange(len(animals)), (len(points), 1))
    sample = thinned(points, _SAMPLE).reshape(-1, *points.shape[2:])
    length = quantile(
        np.fmax.reduce(np.linalg.norm(sample[:, None] - sample[:, :, None], axis=-1), (1, 2)), 0.75
    )
    if not length > 0:  # Single points that meet cannot be told apart.
        return order
    points /= length
    for one, other in itertools.combinations(range(len(animals)), 2):
        wrong = _exchanged(points[:, [one, other]], fps)[:, None]
        points[wrong, [one, other]] = points[wrong, [other, one]]
        order[wrong, [one, other]] = order[wrong, [other, one]]
    return order


def _exchanged(pair: np.ndarray, fps: float) -> np.ndarray:
    """The frames in which two animals (T, 2, P, D) have each other's identity."""
    count = pair.shape[2]
    points = pair.reshape(len(pair), 2 * count, -1)
    frames = np.flatnonzero(is_seen(points).any(1))
    if len(frames) < 2:
        return frames[:0]
    exchange = _Confusion(tuple(np.roll(np.arange(2 * count), count)), lengthwise=False)
    jumps = _jump_evidence(take_frames(points, frames), frames, [exchange])
    # The points of one animal move together, so many say no more than a few.
    jumps *= min(1, 4 / count)
    # A swap is brief; or it is for good, which nothing but a very clear jump shows. After that the
    # chain is back in its first state, as the tracker goes on to make brief swaps of the new identities.
    for_good = np.where(jumps[:, 0] > _CLEAR, jumps[:, 0] - _FOR_GOOD, 0)
    brief = _decode(jumps - _SWITCH, np.full_like(jumps, -_LASTING / fps), for_good) >= 0
    lasting = (for_good > 0) & ~brief & ~np.append(False, brief[:-1])
    wrong = brief ^ (np.cumsum(lasting) % 2 == 1)
    # Each animal keeps the name that it has for most of the time.
    return frames[wrong if wrong.mean() <= 0.5 else ~wrong]


def _confusions(shape: np.ndarray) -> list[_Confusion]:
    """The likely mistakes on a `shape` (P, D) that faces along +x."""
    count = len(shape)
    if count < 2:
        return []
    along = shape[:, 0]
    sides = sorted(side_pairs(shape), key=lambda pair: -along[list(pair)].mean())
    midline = [one for one in np.argsort(-along).tolist() if not any(one in pair for pair in sides)]

    def exchanging(pairs: Sequence[tuple[int, int]]) -> tuple[int, ...]:
        partners = dict(pairs) | {other: one for one, other in pairs}
        return tuple(partners.get(one, one) for one in range(count))

    crosswise = [exchanging([pair]) for pair in sides] + [exchanging(sides)]
    lengthwise = []
    # The foremost point may be an implant, and the hindmost the tip of the tail.
    for head, tail in itertools.product(midline[:2], midline):
        if along[head] > along.max() - _HEAD and along[tail] < min(0, along[head] - _TRUNK):
            lengthwise.append(exchanging([(head, tail)]))
            # The whole of the body between them may be reversed too, with or without its sides.
            spine = midline[midline.index(head) : midline.index(tail) + 1]
            ends = list(zip(spine, reversed(spine), strict=True))
            opposite = list(zip(sides[: len(sides) // 2], reversed(sides), strict=False))
            flanks = [pair for front, back in opposite for pair in zip(front, back, strict=True)]
            diagonals = [pair for front, back in opposite for pair in zip(front, back[::-1], strict=True)]
            middle = sides[len(opposite) : len(sides) - len(opposite)]
            lengthwise += [exchanging(ends + flanks), exchanging(ends + diagonals + middle)]
    same = tuple(range(count))
    found = [_Confusion(order, order in lengthwise) for order in dict.fromkeys(crosswise + lengthwise)]
    return [each for each in found if each.order != same] + [_Confusion(same, lengthwise=True, turned=True)]


def _jump_evidence(points: np.ndarray, frames: np.ndarray, confusions: Sequence[_Confusion]) -> np.ndarray:
    """The log odds (N, K) that each confusion begins or ends with each of the `frames`, from the points' steps."""
    after = points[1:]
    before = _carried(points[:-1], after)
    squares = _squares(after - before)
    usual = np.fmax(quantile(thinned(squares, _SAMPLE)), _JITTER**2)
    # Steps are longer while the animal is busy. The running median ignores a swap's two jumps.
    busy = ndimage.median_filter(np.fmax(quantile(squares / usual, axis=1), 1), 7)
    variance = np.minimum(np.outer(usual, busy * np.diff(frames) ** 2).T, 0.25).astype(np.float32)

    @functools.cache
    def of_pair(*pair: int) -> np.ndarray:
        shared = variance[:, pair].mean(1, keepdims=True)
        crossed = _squares(after[:, pair[::-1]] - before[:, pair])
        return np.sum(_closeness(crossed, shared) - _closeness(squares[:, pair], shared), 1)

    evidence = np.zeros((len(points), len(confusions)), np.float32, "F")
    for number, confusion in enumerate(confusions):
        if confusion.turned:
            turned = confusion.undo(after)
            crossed = _squares(turned - _carried(points[:-1], turned))
            evidence[1:, number] = np.sum(_closeness(crossed, variance) - _closeness(squares, variance), 1)
        for one, other in enumerate(confusion.order):
            if one < other:
                evidence[1:, number] += of_pair(one, other)
    return evidence


def _carried(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`before` (N, P, D), moved on by the body's travel. The points that step least are the best guide to that."""
    steps = after - before
    weights = np.nan_to_num(1 / (_squares(steps) + _STRIDE**2))
    # If all of them jump, as in a reversal, the prior that the body stays put prevails.
    weights /= weights.sum(1, keepdims=True) + _STAY
    return before + np.nansum(weights[..., None] * steps, 1, keepdims=True)


def _closeness(squares: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The log likelihood of steps with these squared lengths, against that of a point with no known past."""
    density = (1 + squares / (_DEGREES_OF_FREEDOM * variance)) ** -(_DEGREES_OF_FREEDOM / 2 + 1) / (
        4 * variance
    )
    return np.where(np.isnan(squares), 0, np.log(_WILD + density))


def _pose_evidence(points: np.ndarray, body: Body, confusions: Sequence[_Confusion]) -> np.ndarray:
    """The log odds (N, K) of each confusion, from each frame's shape and from which of its points are lost."""
    orders = np.transpose([each.order for each in confusions])
    outline = body.shape[:, 0] + 1j * body.shape[:, 1]
    # With unequal weights, a restless nose would fit better as the tip of a tail.
    weights = np.sqrt(body.weights[orders] * body.weights[:, None])
    unchanged = np.broadcast_to(outline[:, None], orders.shape)
    blocks = np.split(points, range(_BLOCK, len(points), _BLOCK))
    as_given = np.concatenate([_misfit(block, unchanged, weights) for block in blocks])
    undone = np.concatenate([_misfit(block, outline[orders], weights) for block in blocks])
    floor = np.median(thinned(as_given, _SAMPLE), 0) + _JITTER**2
    gain = np.log((as_given + floor) / (undone + floor))
    # Most frames are right, so they show how well the gain tells: this is the log ratio of two Gaussians.
    low, usual, high = np.quantile(thinned(gain, _SAMPLE), [0.25, 0.5, 0.75], axis=0)
    variance = ((high - low) / 1.35) ** 2 + 0.1
    slope = (2 * np.maximum(-usual, 0) / variance).astype(np.float32)
    from_shape = np.clip(slope * gain, -_MOST_EVIDENCE, _MOST_EVIDENCE)

    seen = is_seen(points)
    odds = special.logit(0.05 + 0.9 * seen.mean(0, np.float32))
    # A nose can be hidden for long, so that alone must never pay for a swap.
    from_losses = np.minimum(seen @ (odds[orders] - odds[:, None]), 0.8 * _LASTING / _POSES_A_SECOND)
    return from_shape + from_losses


def _misfit(points: np.ndarray, shapes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted Procrustes analysis: the mean squared distance (N, K) of visible points from complex `shapes` (P, K)."""
    shapes = shapes.astype(np.complex64)
    weights = weights.astype(np.float32)
    seen = is_seen(points).astype(np.float32)
    planar = points[..., 0] + 1j * points[..., 1]
    planar = np.nan_to_num(planar - np.nanmean(planar, 1, keepdims=True))
    total = np.maximum(seen @ weights, 1e-9)
    middle = planar @ weights
    shape_middle = seen @ (weights * shapes)
    size = np.abs(planar) ** 2 @ weights - np.abs(middle) ** 2 / total
    shape_size = seen @ (weights * np.abs(shapes) ** 2) - np.abs(shape_middle) ** 2 / total
    overlap = np.abs(planar @ (weights * shapes.conj()) - middle * shape_middle.conj() / total)
    # From above, an animal that rears or huddles is short.
    scale = np.clip(overlap / np.maximum(shape_size, 1e-9), 0.5, 1.1)
    return np.maximum(size - 2 * scale * overlap + scale**2 * shape_size, 0) / total


def _decode(switch: np.ndarray, lasts: np.ndarray, none: np.ndarray | float = 0) -> np.ndarray:
    """Which of K confusions holds in each frame, or −1, from the log odds (N, K) of a `switch` and that it `lasts`.

    Each has three states: its first frame, its later ones, and the first frame after it. So what a jump says
    is evidence for a state, and the transitions need not vary with time. `none` (N,) is the evidence for
    the one other state.
    """
    count = switch.shape[1]
    first, later, after = 1 + np.arange(3 * count).reshape(3, count)
    transition = np.full((3 * count + 1, 3 * count + 1), -np.inf)
    transition[np.ix_([0, *after], [0, *first])] = 0
    for source, target in itertools.product((first, later), (later, after)):
        transition[source, target] = 0
    evidence = np.hstack([np.zeros_like(switch[:, :1]), switch + lasts, lasts, switch], dtype=np.float32)
    evidence[:, 0] = none
    states = most_probable(transition[0], transition, evidence)
    return np.r_[-1, np.arange(count), np.arange(count), np.full(count, -1)][states]


def _without_postures(path: np.ndarray, switch: np.ndarray, fps: float) -> np.ndarray:
    """Clears the long swaps that show no jump at either end. Between two gaps, an odd posture would pass for one."""
    starts, lengths = runs(path)
    stops = np.minimum(starts + lengths, len(path) - 1)
    jumped = np.maximum(switch[starts, path[starts]], switch[stops, path[starts]]) > 0
    return np.where(np.repeat(jumped | (lengths <= _BRIEF * fps), lengths), path, -1)


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d", vectors, vectors)
