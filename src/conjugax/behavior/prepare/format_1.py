"""Preparation as runs of format 1 did it. Their syllables were fitted to such tracks, so this must not change."""

from collections.abc import Callable

import numpy as np

from conjugax.behavior.prepare.body import Body
from conjugax.behavior.prepare.cleaning import outliers
from conjugax.behavior.prepare.track import Track, carry_hidden, follow
from conjugax.behavior.series import bridge_gaps, is_seen
from conjugax.io.timeline import LONGEST_BRIDGE, Timeline
from conjugax.models.keypoints.placement import frozen


def format_1_track(
    points: np.ndarray, body: Body, timeline: Timeline, length_in: Callable[[np.ndarray], float]
) -> Track:
    """The track of a recording's confident `points` (T, P, D), whose body length `length_in` measures."""
    fps = timeline.fps
    missing = ~is_seen(points)
    length = length_in(points)
    if (held := frozen(points / length)).any():
        points[held] = np.nan
        length = length_in(points)
    points /= length
    outlying = held | outliers(points, fps)
    points[outlying] = np.nan
    points = bridge_gaps(points, longest=int(LONGEST_BRIDGE * fps))
    count = points.shape[1]
    points[is_seen(points).sum(1) < max(min(count, 2), count / 4)] = np.nan
    points = carry_hidden(points, body, *body.place(points))
    return Track(timeline, length, points, *follow(points, body, fps), missing, outlying)
