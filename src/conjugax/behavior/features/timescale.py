"""How often the pose changes course, measured with no model (after Wiltschko et al. 2015)."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage, signal

from conjugax.behavior.features.stretch import Stretch
from conjugax.behavior.prepare.body import egocentric

_SMOOTHING_SECONDS, _LAG_SECONDS = 3.5 / 30, 0.2
_FEWEST_BLOCKS = 10


def changepoint_interval(stretches: Iterable[Stretch]) -> float | None:
    """The median time between peaks in the pose's rate of change, in seconds; None if there are too few.

    It depends on no setting of the run. A peak counts if it is above the recording's median rate.
    """
    intervals = [np.diff(_changepoints(each)) / each.track.fps for each in stretches]
    pooled = np.concatenate(intervals)
    return float(np.median(pooled)) if len(pooled) >= _FEWEST_BLOCKS else None


def _changepoints(stretch: Stretch) -> np.ndarray:
    track, span = stretch.track, stretch.span
    if track.appearance is None:
        pose = egocentric(track.points[span], track.centre[span], track.heading[span])
        values = (pose * np.sqrt(stretch.body.weights)[:, None]).reshape(len(pose), -1)
    else:
        values = track.appearance[span]
    smooth = ndimage.gaussian_filter1d(values, _SMOOTHING_SECONDS * track.fps, axis=0, mode="nearest")
    lag = max(1, round(_LAG_SECONDS * track.fps))
    # The paper averages over random projections, and this sum is the limit of many.
    change = np.sum((smooth[lag:] - smooth[:-lag]) ** 2, 1)
    return (
        signal.find_peaks(change, height=max(np.median(change), 1e-12))[0]
        if len(change)
        else np.zeros(0, int)
    )
