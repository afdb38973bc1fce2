"""A video's crops as a track: an outline that moves as the animal does, and a few numbers for how it looks.

Lighting and build change a picture more than most movements do, so each animal would get syllables of its own. Every
picture is therefore scaled to the same total, and what sets a recording apart in all postures alike is subtracted.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from conjugax.behavior.halving import divide, squared_distances
from conjugax.behavior.prepare.body import Body, rotate
from conjugax.behavior.prepare.study import origin
from conjugax.behavior.prepare.track import Track
from conjugax.behavior.series import quantile, spans, thinned
from conjugax.errors import DataError
from conjugax.io import Timeline
from conjugax.io.video.crops import Crops
from conjugax.models.init.arrays import principal_axes
from conjugax.runtime.messages import called

OUTLINE = ("front", "side 1", "back", "side 2")
_CORNERS = np.array([[0.5, 0], [0, 0.5], [-0.5, 0], [0, -0.5]])
_SIDE = 40  # Pixels. More would make the covariance slow to decompose.
_COMPONENTS = 32
_SAMPLE = 8000  # Frames from which the components are learned.
_CHUNK = 2048
_SAME_SCALE = 1.15  # Adult animals of one strain differ by less.
_POSTURES = 24
_MATCHED_FRAMES = 4000
_MATCHES = 20  # rounds of matching frames to postures
_DOUBT = 2  # Seconds. A clip of this length has half of its offset removed, as the rest may be what the animal did.


@dataclasses.dataclass(frozen=True, eq=False)
class Appearance:
    """The principal components of a study's crops.

    Attributes:
        depth: Whether pixels are heights.
        size: The height and width of the crops.
        mean: (h, w) the mean crop, shrunk to at most 40 pixels a side and scaled to a mean of 1.
        basis: (N, h, w) orthogonal pictures. The amounts of all of them have a total variance of 1.
        span: The side of a depth crop in millimetres. A run of format 1 does not know it.
        postures: (K, N) amounts that cover what the study's animals do, to which each recording is matched. A run
            of format 1 has none. It subtracts nothing, and scales only grey crops, by each recording's contrast.
    """

    depth: bool
    size: tuple[int, ...]
    mean: np.ndarray
    basis: np.ndarray
    span: float | None = None
    postures: np.ndarray | None = None

    def track(self, crops: Crops, fps: float) -> Track:
        """The track of one video's crops, with a row for each frame that was recorded."""
        _require_alike(crops, self.depth, self.size, self.span, "the run's")
        if self.span is None:
            self._require_same_scale(crops)
        length = float(quantile(crops.scalars["length"][crops.present].astype(float), 0.75))
        absent = ~crops.present[:, None]
        centre = np.where(absent, np.nan, crops.centroid / length)
        heading = np.full(len(absent), np.nan)
        for span in spans(crops.present):
            heading[span] = np.unwrap(crops.heading[span])
        points = rotate(_CORNERS * _extent(crops)[:, None] / length, heading) + centre[:, None]
        missing = np.repeat(absent, len(OUTLINE), 1)
        timeline = Timeline(len(points), fps)
        track = Track(timeline, length, points, centre, heading, missing, np.zeros_like(missing))
        scalars = {name: values for name, values in crops.scalars.items() if name != "speed"}
        appearance = np.where(absent, np.nan, self._amounts(crops))
        if self.postures is not None and crops.present.any():
            seconds = np.count_nonzero(crops.present) / fps
            sample = thinned(appearance[crops.present], _MATCHED_FRAMES)
            appearance -= _offset(sample, self.postures, _DOUBT / seconds)
        return dataclasses.replace(track, scalars=scalars, appearance=appearance)

    def pictures(self, amounts: np.ndarray) -> np.ndarray:
        """The pictures (..., h, w) that have these amounts (..., N) of the components."""
        return self.mean + np.tensordot(amounts, self.basis, 1)

    def _require_same_scale(self, crops: Crops) -> None:
        """For want of the run's span, compares how much of a crop the animal fills."""
        if crops.span is None or not crops.present.any():
            return
        ratio = _radius(_sample(crops, 200).mean(0)) / _radius(self.mean)
        if not 1 / _SAME_SCALE < ratio < _SAME_SCALE:
            raise DataError(
                f"{origin(crops)}: the animal is {ratio:.2f} times as large in its crops as in the run's, so the "
                f"two seem to differ in {called('span')}. Extract it with the run's, about {crops.span * ratio:.0f}."
            )

    def _amounts(self, crops: Crops) -> np.ndarray:
        scaled = functools.partial(np.multiply, _gain(crops)) if self.postures is None else _evenly_lit
        chunks = (crops.pictures[at : at + _CHUNK] for at in range(0, len(crops.present), _CHUNK))
        parts = [_components(scaled(_shrunk(each)) - self.mean, self.basis) for each in chunks]
        return np.concatenate(parts, dtype=np.float32)


def learn_appearance(videos: Sequence[Crops]) -> tuple[Appearance, Body]:
    """What the crops have in common, and the usual outline."""
    first = videos[0]
    measured = next((each for each in videos if each.span is not None), first)
    for crops in videos:
        _require_alike(
            crops, measured.depth, measured.pictures.shape[1:], measured.span, f"those of {origin(measured)}"
        )
    samples = [_evenly_lit(_sample(each, math.ceil(_SAMPLE / len(videos)))) for each in videos]
    sample = np.concatenate(samples)
    if len(sample) < 2 or not np.ptp(sample, axis=0).any():
        raise DataError(f"{origin(first)}: the pictures never change, so there is nothing to segment.")
    covariance = np.cov(sample.reshape(len(sample), -1), rowvar=False)
    variances, directions = principal_axes(covariance, _COMPONENTS)
    basis = (directions.T * np.sqrt(variances.sum())).reshape(-1, *sample.shape[1:])
    mean = sample.mean(0, float)
    postures = _learn_postures([_components(each - mean, basis) for each in samples if len(each)])

    extents = np.concatenate([thinned(_extent(each)[each.present], _SAMPLE) for each in videos])
    shape = _CORNERS * [1, np.median(extents[:, 1] / extents[:, 0])]
    body = Body(shape, np.full(len(shape), 1 / len(shape)), np.linalg.norm(shape[:, None] - shape, axis=-1))
    return Appearance(first.depth, first.pictures.shape[1:], mean, basis, measured.span, postures), body


def _learn_postures(recordings: Sequence[np.ndarray]) -> np.ndarray:
    """Postures (K, N) that the recordings' amounts share, once each recording is moved onto the others."""
    offsets = [each.mean(0) for each in recordings]
    for _ in range(3):
        postures = divide(np.concatenate(list(map(np.subtract, recordings, offsets))), _POSTURES)
        offsets = [_offset(each, postures, 0) for each in recordings]
    return postures


def _offset(amounts: np.ndarray, postures: np.ndarray, penalty: float) -> np.ndarray:
    """The shift (N,) that brings a recording's `amounts` (T, N) nearest to the `postures`, by iterated closest points.

    The mean of the amounts would not do: an animal that rears more than the others would lose some of its rearing.

    Args:
        penalty: The weight of the shift's own square, against the frames' mean squared distance.
    """

    def cost(offset: np.ndarray) -> float:
        return squared_distances(amounts - offset, postures).min(1).mean() + penalty * offset @ offset

    def settled(offset: np.ndarray) -> np.ndarray:
        for _ in range(_MATCHES):
            nearest = squared_distances(amounts - offset, postures).argmin(1)
            offset = np.mean(amounts - postures[nearest], 0) / (1 + penalty)
        return offset

    return min(settled(amounts.mean(0)), settled(np.zeros(amounts.shape[1])), key=cost)


def _components(pictures: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return np.tensordot(pictures, basis, ((1, 2), (1, 2))) / np.sum(basis**2, (1, 2))


def _evenly_lit(pictures: np.ndarray) -> np.ndarray:
    means = pictures.mean((1, 2), keepdims=True)
    return pictures / np.where(means > 0, means, 1)


def _extent(crops: Crops) -> np.ndarray:
    return np.stack([crops.scalars["length"], crops.scalars["width"]], 1)


def _sample(crops: Crops, most: int) -> np.ndarray:
    return _shrunk(crops.pictures[thinned(np.flatnonzero(crops.present), most)])


def _radius(picture: np.ndarray) -> float:
    """The root mean square distance of a picture's mass from its middle."""
    rows, columns = (np.arange(side) - (side - 1) / 2 for side in picture.shape)
    return float(np.sqrt(np.average(rows[:, None] ** 2 + columns**2, weights=picture)))


def _gain(crops: Crops) -> float:
    """What a run of format 1 multiplies a recording's pictures by."""
    if crops.depth or not crops.present.any():
        return 1.0
    return 1 / max(1.0, float(np.median(_sample(crops, 200).max((1, 2)))))


def _shrunk(pictures: np.ndarray) -> np.ndarray:
    step = math.ceil(max(pictures.shape[1:]) / _SIDE)
    height, width = (side // step for side in pictures.shape[1:])
    blocks = pictures[:, : height * step, : width * step].reshape(len(pictures), height, step, width, step)
    return blocks.sum(2, np.float32).sum(-1) / step**2


def _require_alike(crops: Crops, depth: bool, size: Sequence[int], span: float | None, others: str) -> None:
    if crops.depth != depth or tuple(crops.pictures.shape[1:]) != tuple(size):
        own, usual = (
            f"{'depth' if is_depth else 'grey'}, {shape[0]} × {shape[1]}"
            for is_depth, shape in ((crops.depth, crops.pictures.shape[1:]), (depth, size))
        )
        raise DataError(
            f"{origin(crops)}: its crops ({own}) are unlike {others} ({usual}). Segment it separately."
        )
    if span is not None and crops.span is not None and not math.isclose(crops.span, span, rel_tol=0.005):
        raise DataError(
            f"{origin(crops)}: its crops span {crops.span:g} mm, and {others} span {span:g} mm, so the same pose "
            f"would look different in each. Extract it again with {called('span')} {span:g}."
        )
