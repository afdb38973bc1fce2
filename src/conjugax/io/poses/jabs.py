"""JABS pose files, version 2 (one mouse) and later (several)."""

import h5py
import numpy as np

from conjugax.io.hdf5 import read_dataset
from conjugax.io.poses.tracks import Track, split_tracks
from conjugax.io.source import Source

# The format fixes the skeleton, so the files do not name it.
KEYPOINTS = (
    *("nose", "left_ear", "right_ear", "base_neck", "left_front_paw", "right_front_paw"),
    *("center_spine", "left_rear_paw", "right_rear_paw", "base_tail", "mid_tail", "tip_tail"),
)
# JABS's own threshold. A score is the height of a peak, and those of sound points run from 1 to over 5.
_MIN_CONFIDENCE = 0.3


def jabs_tracks(source: Source, group: h5py.Group) -> list[Track]:
    if "point_mask" in group:
        raise source.other_content("it is JABS's cache of a pose file. Give the pose file itself.")
    source.check_size(group["points"].size)
    confidence = group["confidence"][()]
    positions = group["points"][()][..., ::-1].astype(float)  # stored as (y, x)
    positions[confidence <= 0] = np.nan
    if positions.ndim == 3:
        return [Track("", KEYPOINTS, positions, confidence, min_confidence=_MIN_CONFIDENCE)]

    # The second axis holds each frame's detections in any order; identities say which mouse each one is.
    if "instance_embed_id" in group:
        identities = group["instance_embed_id"][()]
        known = identities > 0
        if "id_mask" in group:
            known &= read_dataset(group["id_mask"]) == 0
        if unknown := ((confidence > 0).any(axis=-1) & ~known).sum():
            source.note(f"left out {unknown} detections that have no identity.")
        frames = np.nonzero(known)[0]
        identities = identities[known]
    else:
        known = np.arange(positions.shape[1]) < group["instance_count"][()][:, None]
        frames = np.nonzero(known)[0]
        identities = _join_tracklets(source, group["instance_track_id"][()][known], frames)
    rows = Track("", KEYPOINTS, positions[known], confidence[known], min_confidence=_MIN_CONFIDENCE)
    tracks = split_tracks(source, identities, frames, rows, len(positions))
    return sorted(tracks, key=lambda track: int(track.label or 0))


def _join_tracklets(source: Source, tracklets: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Each detection's identity. As in JABS, a new tracklet takes the lowest identity that is free."""
    _, first, which = np.unique(tracklets, return_index=True, return_inverse=True)
    last_frames = np.zeros(len(first), int)
    np.maximum.at(last_frames, which, frames)
    identities = np.zeros(len(first), int)
    held_until: dict[int, int] = {}
    for tracklet in np.argsort(first):
        free = (identity for identity, end in held_until.items() if end < frames[first[tracklet]])
        identity = next(free, len(held_until))
        held_until[identity] = last_frames[tracklet]
        identities[tracklet] = identity
    if len(first) > len(held_until) > 1:
        source.note(
            "it holds tracklets and no identities. They are joined as JABS joins them, so a recording may pass "
            "from one mouse to another. Pose files of version 4 and later tell the mice apart."
        )
    return identities[which]
