"""Trackers leave several files for one video. This keeps each recording from being counted twice."""

import re
from pathlib import Path

import numpy as np

from conjugax.io.poses.tracks import Track
from conjugax.io.source import Source

# What trackers, and what SLEAP's export and compression, add to a name.
_TRACKER = re.compile(
    r"(DLC|DeepCut)_.*shuffle\d+.*|_superanimal_.*|_pose_est_v\d+$|_FacemapPose$|_filtered$"
    r"|^init_(?=save_data_)|(?<=save_data_AVG)0$"
)
_EXPORT = re.compile(r"(\.\d{3}_.*)?\.analysis$|\.[ct]sv$")
_PREFERRED = {".slp": 0, ".h5": 1}


def without_duplicates(
    files: dict[Source, list[Track]], checksums: dict[Source, int]
) -> dict[Source, list[Track]]:
    """Leaves out other exports of a file beside it, and notes every other likely repeat."""
    videos: dict[tuple[Path, str], list[Source]] = {}
    dropped = set()

    def preference(source: Source) -> tuple[int, ...]:
        kind = _PREFERRED.get(source.path.suffix, 2)
        filtered = source.path.stem.endswith("_filtered")
        return not source.named, -_stage(source), not filtered, kind, -len(files[source][0].positions)

    for source in sorted(files, key=preference):
        video = _TRACKER.sub("", _EXPORT.sub("", source.path.stem))
        kept = videos.setdefault((source.path.absolute().parent, video), [])
        if reason := next(filter(None, (_why_redundant(source, other, files) for other in kept)), None):
            source.notes[:] = [f"left out, as {reason}."]
            dropped.add(source)
            continue
        # Two exports from one SLEAP project are different videos.
        for other in kept:
            if not (_EXPORT.search(source.path.stem) and _EXPORT.search(other.path.stem)):
                source.note(
                    f"its name suggests the same video as {other.path.name}, but the points differ, so both "
                    "are read. Give only one if it is the same recording."
                )
        kept.append(source)

    remaining = {source: tracks for source, tracks in files.items() if source not in dropped}
    seen: dict[int, Source] = {}
    for source in remaining:
        original = seen.setdefault(checksums[source], source)
        if original is not source:
            source.note(
                f"it has the same points as {original.path}. Both are read; remove one if it is a copy."
            )
    return remaining


def _stage(source: Source) -> int:
    """Which of its tracker's passes over a video wrote the file; 0 if it makes only one. The last is the best."""
    stem = source.path.stem
    if version := re.search(r"_pose_est_v(\d+)$", stem):  # JABS
        return int(version[1])
    if "_superanimal_" in stem:  # before and after it adapts to the video
        return 2 if "snapshot-" in stem else 1
    if "save_data_AVG" in stem:  # social DANNCE
        return 1 if stem.startswith("init_") else 2
    return 0


def _why_redundant(source: Source, kept: Source, files: dict[Source, list[Track]]) -> str | None:
    if all(any(_same(track, other) for other in files[kept]) for track in files[source]):
        return f"the {kept.path.suffix} file beside it holds the same recording"
    if not source.named and kept.path.stem == f"{source.path.stem}_filtered":
        return "its _filtered version is read instead"
    # JABS's versions may be years apart, so the name alone does not show that they are of one video.
    same_video = "_pose_est_v" not in source.path.stem or _follows(files[source][0], files[kept])
    if not source.named and 0 < _stage(source) < _stage(kept) and same_video:
        return f"its tracker's later result, {kept.path.name}, is read instead"
    return None


def _follows(track: Track, others: list[Track]) -> bool:
    """Whether most points of the track lie within a fifth of the body of the same point in one of `others`."""
    points = track.positions
    if any(other.positions.shape != points.shape for other in others):
        return False
    extents = np.linalg.norm(np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1), axis=-1)
    nearest = np.fmin.reduce([np.linalg.norm(other.positions - points, axis=-1) for other in others])
    return bool(2 * np.sum(nearest <= np.nanmedian(extents) / 5) > np.isfinite(points[..., 0]).sum())


def _same(track: Track, kept: Track) -> bool:
    """Whether `kept` holds all of `track`, up to the rounding of an export."""
    frames = np.flatnonzero(np.isfinite(track.positions).any(axis=(1, 2)))[-1] + 1
    ours, theirs = track.positions[:frames], kept.positions[:frames]
    if set(track.keypoints) == set(kept.keypoints):
        theirs = theirs[:, [kept.keypoints.index(name) for name in track.keypoints]]
    tolerance = 1e-4 * np.nanmax(np.abs(ours))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
