"""Speed and turning net of the tracker's jitter, which would make a badly tracked animal seem restless.

Every recording is smoothed over the same time. The jitter that is left is raised, in expectation, to that of the
noisiest recording, so that it adds alike to every animal's mean. It is then taken out of that mean.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special, stats

_SMOOTHING_SECONDS = 1 / 15  # the deviation of a Gaussian filter
_SMOOTHING_ROWS = 2  # in its place, where the frame rate is unknown
_FEWEST_STEPS = 30  # Fewer do not show the jitter.
_FLIP = np.radians(
    120
)  # A greater turn from one frame to the next is the tracker's exchange of head and tail.
_LENGTHS = np.append(0, np.geomspace(0.01, 1e4, 400))  # in deviations of the noise


class Steps(NamedTuple):
    """The change (T, D) of a position or a heading from each row to the next, and the time (T,) that it takes."""

    change: np.ndarray
    time: np.ndarray

    def jitter(self) -> float:
        """The deviation of white noise on each coordinate, from third differences, in which little movement is left."""
        sizes = np.linalg.norm(np.diff(self.change, 2, axis=0), axis=1)
        sizes = sizes[~np.isnan(sizes)]
        if len(sizes) < _FEWEST_STEPS:
            return 0.0
        jitter = np.median(sizes) / stats.chi.median(self.change.shape[1]) / np.sqrt(20)
        return float(jitter) if jitter > 1e-6 * np.nanmax(np.abs(self.change)) else 0.0

    def rates(self, smoothing: float) -> tuple[np.ndarray, float]:
        """The size (T,) of the velocity, smoothed over so much time, and the deviation of its noise on each axis."""
        step = float(np.median(self.time))
        # A step is already a mean over the time that it takes, and so needs less smoothing.
        rows = np.sqrt(max((smoothing / step) ** 2 - 1 / 12, 1e-6))
        smooth = functools.partial(ndimage.gaussian_filter1d, sigma=rows, axis=0, mode="constant")
        known = ~np.isnan(self.change).any(1)
        travel = np.linalg.norm(smooth(np.where(known[:, None], self.change, 0)), axis=1)
        rates = travel / np.where(known, smooth(self.time * known), np.nan)
        gain = np.linalg.norm(smooth(np.pad([1.0, -1.0], int(4 * rows) + 1)))
        return rates, float(self.jitter() * gain / step)


class Noise(NamedTuple):
    """Gaussian noise on each of a velocity's axes."""

    deviation: float
    axes: int

    def added_to(self, rates: np.ndarray) -> np.ndarray:
        """The mean size of velocities of these sizes, once they have the noise."""
        if self.deviation == 0:
            return rates
        return rates + self.deviation * np.interp(rates / self.deviation, _LENGTHS, self._excess())

    def taken_from(self, rates: np.ndarray) -> np.ndarray:
        """The inverse of `added_to`, and zero for what is no more than the noise alone gives."""
        if self.deviation == 0:
            return rates
        excess = self._excess()
        return np.maximum(
            rates - self.deviation * np.interp(rates / self.deviation, _LENGTHS + excess, excess), 0
        )

    def _excess(self) -> np.ndarray:
        """The mean of the noncentral chi distribution, less its noncentrality, at each of `_LENGTHS`."""
        at_rest = np.sqrt(2) * special.poch(self.axes / 2, 0.5)
        return at_rest * special.hyp1f1(-0.5, self.axes / 2, -(_LENGTHS**2) / 2) - _LENGTHS


def steps_of(signals: Mapping[str, np.ndarray], time: np.ndarray) -> dict[str, Steps]:
    """The steps that give `speed` and `turning`, in degrees, from a `centroid` and a `heading` in radians."""
    changes = {}
    if "centroid" in signals:
        changes["speed"] = np.diff(signals["centroid"], axis=0, append=np.nan)
    if "heading" in signals:
        changes["turning"] = np.degrees(_turns(signals["heading"]))[:, None]
        for change in changes.values():
            change[is_flip(signals["heading"])] = np.nan
    return {name: Steps(change, time) for name, change in changes.items() if not np.isnan(change).all()}


def is_flip(heading: np.ndarray) -> np.ndarray:
    """The rows after which the tracker has turned the animal right round."""
    return np.abs(_turns(heading)) > _FLIP


def _turns(heading: np.ndarray) -> np.ndarray:
    return (np.diff(heading, append=np.nan) + np.pi) % (2 * np.pi) - np.pi


def equally_noisy(steps: Mapping[str, Steps], in_seconds: bool) -> tuple[dict[str, np.ndarray], Noise]:
    """Each recording's rates (T,), and the noise that all of them now have."""
    smoothing = 0.0
    if any(each.jitter() for each in steps.values()):
        usual_step = float(np.median([np.median(each.time) for each in steps.values()]))
        smoothing = _SMOOTHING_SECONDS if in_seconds else _SMOOTHING_ROWS * usual_step
    found = {name: each.rates(smoothing) for name, each in steps.items()}
    axes = max(each.change.shape[1] for each in steps.values())
    worst = max(deviation for _, deviation in found.values())
    rates = {
        name: Noise(np.sqrt(worst**2 - own**2), axes).added_to(each) for name, (each, own) in found.items()
    }
    return rates, Noise(worst, axes)
