"""SLEAP projects (.slp) and analysis files."""

import dataclasses
import json
from pathlib import PureWindowsPath
from typing import Any

import h5py
import numpy as np

from conjugax.io._pandas_hdf import as_text
from conjugax.io._poses.tracks import Track, split_tracks
from conjugax.io._source import Source


def analysis_tracks(source: Source, file: h5py.File) -> list[Track]:
    source.check_size(file["tracks"].size)
    if "dims" in file["tracks"].attrs:
        axes = json.loads(file["tracks"].attrs["dims"])
    elif file.attrs.get("transpose", True):
        axes = ["track", "xy", "node", "frame"]
    else:
        axes = ["frame", "node", "xy", "track"]

    def arranged(name: str, stored: list[str]) -> np.ndarray:
        wanted = [axis for axis in ("track", "frame", "node", "xy") if axis in stored]
        return file[name][()].transpose([stored.index(axis) for axis in wanted])

    positions = arranged("tracks", axes)
    scores = (
        arranged("point_scores", [axis for axis in axes if axis != "xy"]) if "point_scores" in file else None
    )
    keypoints = tuple(map(as_text, file["node_names"]))
    labels = list(map(as_text, file.get("track_names", [])))
    if len(labels) != len(positions):
        labels = [str(number + 1) for number in range(len(positions))]
    return [
        Track(
            label if len(labels) > 1 else "", keypoints, positions[i], None if scores is None else scores[i]
        )
        for i, label in enumerate(labels)
    ]


def project_tracks(source: Source) -> list[Track]:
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
    tracks = []
    for frames in videos.values():
        filename = frames[0].video.filename
        stem = PureWindowsPath(filename if isinstance(filename, str) else filename[0]).stem
        for track in _video_tracks(source, frames):
            label = "_".join(filter(None, [stem if len(videos) > 1 else "", track.label]))
            tracks.append(dataclasses.replace(track, label=label))
    return tracks


def _video_tracks(source: Source, frames: list[Any]) -> list[Track]:
    found = [(frame.frame_idx, instance) for frame in frames for instance in _instances(frame)]
    tracked = [(number, instance) for number, instance in found if instance.track is not None]
    if len({id(instance.track) for _, instance in tracked}) == 1 and len(found) == len(frames):
        tracked = []  # one animal throughout, whether or not each instance was given the track
    if tracked and len(tracked) < len(found):
        source.note(f"left out {len(found) - len(tracked)} detections that belong to no track.")
    numbers, instances = zip(*(tracked or found), strict=True)
    keypoints = {tuple(instance.skeleton.node_names) for instance in instances}
    if len(keypoints) > 1:
        raise source.error("its animals have different skeletons. Export one file for each skeleton.")
    scores = [
        points["score"] if "score" in points.dtype.names else np.full(len(points), np.nan)
        for points in (instance.points for instance in instances)
    ]
    positions = np.array([instance.numpy() for instance in instances])
    fps = frames[0].video.backend_metadata.get("fps")
    rows = Track("", keypoints.pop(), positions, np.array(scores), fps)
    labels = np.array([instance.track.name if tracked else "" for instance in instances])
    return split_tracks(source, labels, np.array(numbers), rows, _length(frames))


def _instances(frame: Any) -> list[Any]:
    """A frame's animals, with a person's corrections in place of the predictions that they replace."""
    corrections = frame.user_instances
    return corrections + [
        prediction
        for prediction in frame.predicted_instances
        if not any(prediction is c.from_predicted or prediction.track is c.track for c in corrections)
    ]


def _length(frames: list[Any]) -> int:
    shape = frames[0].video.backend_metadata.get("shape") or [0]
    return int(max(shape[0], *(frame.frame_idx + 1 for frame in frames)))
