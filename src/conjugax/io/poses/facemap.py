"""Facemap's pose files: a group for each point, with its `x`, `y` and `likelihood`."""

import h5py
import numpy as np

from conjugax.io.poses.tracks import Track
from conjugax.io.source import Source


def facemap_tracks(source: Source, group: h5py.Group) -> list[Track]:
    points = list(group.values())
    source.check_size(sum(2 * point["x"].size for point in points))
    x, y, confidence = (
        np.stack([point[field][()] for point in points], axis=1) for field in ("x", "y", "likelihood")
    )
    return [Track("", tuple(group), np.stack([x, y], axis=-1), confidence)]
