"""SLEAP projects (.slp) and analysis files."""

import json
from pathlib import PureWindowsPath
from typing import Any

import h5py
import numpy as np

from conjugax.io.hdf5 import as_text
from conjugax.io.poses.tracks import Track, labelled, split_tracks
from conjugax.io.source import Source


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
    return labelled(
        (_video_name(frames[0].video), _video_tracks(source, frames)) for frames in videos.values()
    )


def _video_name(video: Any) -> str:
    return PureWindowsPath(video.filename if isinstance(video.filename, str) else video.filename[0]).stem


def _video_tracks(source: Source, frames: list[Any]) -> list[Track]:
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
    rows = Track("", keypoints.pop(), positions, np.array(scores), fps)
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
