"""JABS pose files, version 2 (one mouse) and later (several)."""

import h5py
import numpy as np

from conjugax.io._poses.tracks import Track, split_tracks
from conjugax.io._source import Source

# The format fixes the skeleton, so the files do not name it.
KEYPOINTS = (
    *("nose", "left_ear", "right_ear", "base_neck", "left_front_paw", "right_front_paw"),
    *("center_spine", "left_rear_paw", "right_rear_paw", "base_tail", "mid_tail", "tip_tail"),
)


def jabs_tracks(source: Source, group: h5py.Group) -> list[Track]:
    source.check_size(group["points"].size)
    confidence = group["confidence"][()]
    positions = group["points"][()][..., ::-1].astype(float)  # stored as (y, x)
    positions[confidence <= 0] = np.nan
    if positions.ndim == 3:
        return [Track("", KEYPOINTS, positions, confidence)]

    # The second axis holds each frame's detections in any order; identities say which mouse each one is.
    detected = (confidence > 0).any(axis=-1)
    if "instance_embed_id" in group:
        identities = group["instance_embed_id"][()]
        known = detected & (identities > 0)
        if unknown := (detected & ~known).sum():
            source.note(f"left out {unknown} detections that have no identity.")
    else:
        identities = group["instance_track_id"][()]
        known = detected & (np.arange(identities.shape[1]) < group["instance_count"][()][:, None])
    rows = Track("", KEYPOINTS, positions[known], confidence[known])
    return split_tracks(source, identities[known], np.nonzero(known)[0], rows, len(positions))
