"""Neurodata Without Borders files with the ndx-pose extension."""

import re
from typing import Any

import h5py
import numpy as np

from conjugax.io._pandas_hdf import as_text
from conjugax.io._poses.tracks import Track, split_tracks
from conjugax.io._source import Source

_INDIVIDUAL = re.compile(r"(ind|individual|animal|subject|mouse)\d*_")


def nwb_tracks(source: Source, file: h5py.File) -> list[Track]:
    groups: list[h5py.Group] = []
    file.visititems(lambda _, node: groups.append(node) if _is_a(node, "PoseEstimation") else None)
    groups = [group for group in groups if _series(group)]
    if not groups:
        raise source.other_content("it has no PoseEstimation series. Export the poses with ndx-pose.")
    labels = [group.name.rpartition("/")[2] for group in groups]
    if len(set(labels)) < len(labels):
        labels = ["_".join(group.name.split("/")[-2:]) for group in groups]
    return [
        _track(source, g, label if len(groups) > 1 else "") for g, label in zip(groups, labels, strict=True)
    ]


def _is_a(node: Any, kind: str) -> bool:
    return isinstance(node, h5py.Group) and as_text(node.attrs.get("neurodata_type", "")) == kind


def _series(group: h5py.Group) -> dict[str, h5py.Group]:
    """Each point's series, in the skeleton's order."""
    skeleton = next((node for node in group.values() if _is_a(node, "Skeleton")), group)
    names = [*(name for name in map(as_text, skeleton.get("nodes", [])) if name in group), *group]
    return {name: group[name] for name in names if _is_a(group.get(name), "PoseEstimationSeries")}


def _track(source: Source, group: h5py.Group, label: str) -> Track:
    series = _series(group)
    first = next(iter(series.values()))
    source.check_size(len(series) * first["data"].size)
    times = _times(first)
    if any(
        s["data"].shape != first["data"].shape or not np.array_equal(_times(s), times)
        for s in series.values()
    ):
        raise source.error(
            f"the points of {group.name} were sampled at different times. Export them together."
        )
    positions = [
        s["data"][()] * s["data"].attrs.get("conversion", 1.0) + s["data"].attrs.get("offset", 0.0)
        for s in series.values()
    ]
    confidence = [s.get("confidence", np.full(len(times), np.nan))[()] for s in series.values()]

    keypoints = tuple(series)
    prefix = _INDIVIDUAL.match(keypoints[0])
    if prefix and all(name.startswith(prefix[0]) for name in keypoints):
        keypoints = tuple(name.removeprefix(prefix[0]) for name in keypoints)

    frames, fps = _frames(source, times)
    rows = Track(label, keypoints, np.stack(positions, axis=1), np.stack(confidence, axis=1), fps)
    if frames[-1] < len(frames) or np.isnan(rows.positions).all():
        return rows
    source.note(f"its timestamps skip {frames[-1] + 1 - len(frames)} frames, which count as missing.")
    [filled] = split_tracks(source, np.zeros(len(frames)), frames, rows, int(frames[-1]) + 1)
    return Track(label, keypoints, filled.positions, filled.confidence, fps)


def _times(series: h5py.Group) -> np.ndarray:
    if "timestamps" in series:
        return series["timestamps"][()]
    return np.arange(len(series["data"])) / float(series["starting_time"].attrs["rate"])


def _frames(source: Source, times: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Each sample's frame number, and the frame rate."""
    steps = np.diff(times)
    if not len(steps):
        return np.zeros(1, int), None
    if not (steps > 0).all():
        raise source.error("its timestamps do not increase. Export it again.")
    frames = np.cumsum([0, *np.maximum(1, np.rint(steps / np.median(steps)))]).astype(np.int64)
    fps = round(float(frames[-1] / (times[-1] - times[0])), 6)
    # Exporters that do not know the rate write frame numbers as seconds.
    return frames, None if fps == 1 else fps
