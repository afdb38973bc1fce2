"""The HDF5 files of SLEAP (projects and analysis files), JABS and Facemap."""

import json
from pathlib import PureWindowsPath
from typing import Any

import h5py
import numpy as np

from conjugax.io.hdf5 import as_text, read_dataset
from conjugax.io.poses.recording import Recording, animal_tracks, join_parts, split_tracks
from conjugax.io.source import Source

# JABS has one skeleton, so its files do not name it.
_JABS_POINTS = (
    *("nose", "left_ear", "right_ear", "base_neck", "left_front_paw", "right_front_paw"),
    *("center_spine", "left_rear_paw", "right_rear_paw", "base_tail", "mid_tail", "tip_tail"),
)
# JABS's own threshold. A score is the height of a peak, and those of sound points run from 1 to over 5.
_JABS_MIN_CONFIDENCE = 0.3


def sleap_analysis_tracks(source: Source, file: h5py.File) -> list[Recording]:
    source.check_size(file["tracks"].size)
    if "dims" in file["tracks"].attrs:
        axes = json.loads(file["tracks"].attrs["dims"])
    elif file.attrs.get("transpose", True):
        axes = ["track", "xy", "node", "frame"]
    else:
        axes = ["frame", "node", "xy", "track"]

    def arranged(name: str, wanted: list[str]) -> np.ndarray:
        stored = [axis for axis in axes if axis in wanted]
        return file[name][()].transpose([stored.index(axis) for axis in wanted])

    positions = arranged("tracks", ["track", "frame", "node", "xy"])
    scores = arranged("point_scores", ["track", "frame", "node"]) if "point_scores" in file else None
    keypoints = tuple(map(as_text, file["node_names"]))
    return animal_tracks(keypoints, positions, scores, list(map(as_text, file.get("track_names", []))))


def sleap_project_tracks(source: Source) -> list[Recording]:
    import sleap_io

    # An absolute path, so that the name is never taken for an address to download.
    project = sleap_io.load_slp(str(source.path.absolute()), open_videos=False)
    videos: dict[int, list[Any]] = {}
    for frame in project.labeled_frames:
        if frame.instances:
            videos.setdefault(id(frame.video), []).append(frame)
    predicted = any(frame.predicted_instances for frames in videos.values() for frame in frames)
    if videos and not predicted and all(2 * len(frames) < _length(frames) for frames in videos.values()):
        raise source.other_content(
            "it holds frames labelled for training, not a recording. Give the predictions for a video."
        )
    return join_parts([(_video_name(each[0].video), _video_tracks(source, each)) for each in videos.values()])


def _video_name(video: Any) -> str:
    return PureWindowsPath(video.filename if isinstance(video.filename, str) else video.filename[0]).stem


def _video_tracks(source: Source, frames: list[Any]) -> list[Recording]:
    found = [(frame.frame_idx, instance) for frame in frames for instance in _instances(frame)]
    numbers, instances = zip(*found, strict=True)
    keypoints = {tuple(instance.skeleton.node_names) for instance in instances}
    if len(keypoints) > 1:
        raise source.error("its animals have different skeletons. Export one file for each skeleton.")
    scores = [
        points["score"] if "score" in points.dtype.names else np.full(len(points), np.nan)
        for points in (instance.points for instance in instances)
    ]
    positions = np.array([instance.numpy() for instance in instances])
    fps = frames[0].video.backend_metadata.get("fps")
    rows = Recording("", keypoints.pop(), positions, np.array(scores), fps)
    labels = np.array(["" if instance.track is None else instance.track.name for instance in instances])
    return split_tracks(source, labels, np.array(numbers), rows, _length(frames))


def _instances(frame: Any) -> list[Any]:
    """A frame's animals, with a person's corrections in place of the predictions that they replace.

    The predictions come best first, which settles a tie between the scores of their points.
    """
    corrections = frame.user_instances
    return corrections + [
        prediction
        for prediction in sorted(frame.predicted_instances, key=lambda each: -each.score)
        if not any(prediction is c.from_predicted or prediction.track is c.track for c in corrections)
    ]


def _length(frames: list[Any]) -> int:
    shape = frames[0].video.backend_metadata.get("shape") or [0]
    return int(max(shape[0], *(frame.frame_idx + 1 for frame in frames)))


def jabs_tracks(source: Source, group: h5py.Group) -> list[Recording]:
    """Version 2 holds one mouse, and later ones several."""
    if "point_mask" in group:
        raise source.other_content("it is JABS's cache of a pose file. Give the pose file itself.")
    source.check_size(group["points"].size)
    confidence = group["confidence"][()]
    positions = group["points"][()][..., ::-1].astype(float)  # stored as (y, x)
    positions[confidence <= 0] = np.nan
    if positions.ndim == 3:
        return [Recording("", _JABS_POINTS, positions, confidence, min_confidence=_JABS_MIN_CONFIDENCE)]

    # The second axis holds each frame's detections in any order; identities say which mouse each one is.
    if "instance_embed_id" in group:
        identities = group["instance_embed_id"][()]
        known = identities > 0
        if "id_mask" in group:
            known &= read_dataset(group["id_mask"]) == 0
        if unknown := ((confidence > 0).any(axis=-1) & ~known).sum():
            source.caution(f"left out {unknown} detections that have no identity.")
        identities = identities[known]
    else:
        known = np.arange(positions.shape[1]) < group["instance_count"][()][:, None]
        identities = _join_tracklets(source, group["instance_track_id"][()][known], np.nonzero(known)[0])
    rows = Recording(
        "", _JABS_POINTS, positions[known], confidence[known], min_confidence=_JABS_MIN_CONFIDENCE
    )
    tracks = split_tracks(source, identities, np.nonzero(known)[0], rows, len(positions))
    return sorted(tracks, key=lambda track: int(track.name or 0))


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
        source.caution(
            "it holds tracklets and no identities. They are joined as JABS joins them, so a recording may pass "
            "from one mouse to another. Pose files of version 4 and later tell the mice apart."
        )
    return identities[which]


def facemap_tracks(source: Source, group: h5py.Group) -> list[Recording]:
    """A group for each point, with its `x`, `y` and `likelihood`."""
    points = list(group.values())
    source.check_size(sum(2 * point["x"].size for point in points))
    x, y, confidence = (
        np.stack([point[field][()] for point in points], axis=1) for field in ("x", "y", "likelihood")
    )
    return [Recording("", tuple(group), np.stack([x, y], axis=-1), confidence)]
