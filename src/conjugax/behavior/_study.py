"""Gathering a study's recordings from files and objects: either all poses or all video."""

import collections
import contextlib
import dataclasses
import math
import os
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conjugax.behavior._labels import LabelInputs, Labels, read_labels
from conjugax.behavior._progress import Progress
from conjugax.behavior._reading import origin
from conjugax.behavior._video import extract
from conjugax.errors import DataError
from conjugax.io import Recording
from conjugax.io._crops import Crops, holds_crops, holds_video, read_crops
from conjugax.io._files import Wanted, find_sources, holds_data, name_parts
from conjugax.io._movement import is_dataset, recordings_from
from conjugax.io._poses import NoPosesError, poses_in
from conjugax.io._source import Source, report_notes

# Paths, `Recording`s, `Crops` and xarray datasets; one, or a list. A list within that holds one arena's animals.
Inputs = Any
Subject = Recording | Crops

_WANTED = Wanted("pose files, videos or crops", lambda path: holds_data(path) or holds_video(path))


@dataclasses.dataclass(frozen=True)
class Study:
    """Recordings, and for each one's name a key that it shares with the other animals in its arena."""

    subjects: Sequence[Subject]
    arenas: dict[str, Hashable]

    @property
    def is_video(self) -> bool:
        return isinstance(self.subjects[0], Crops)

    def paths(self) -> dict[str, np.ndarray]:
        """Each recording's points (T, P, D), as they were tracked."""
        return {
            each.name: each.centroid[:, None] if isinstance(each, Crops) else each.positions
            for each in self.subjects
        }

    def read_labels(self, labels: LabelInputs | None, shift: float, rates: Sequence[float]) -> Labels | None:
        """Reads a user's annotation, so that a mistake in it shows before the fit."""
        if not math.isfinite(shift) or (shift and labels is None):
            raise DataError(f"--label-shift {shift:g} must be a number of seconds, and goes with --labels.")
        if labels is None:
            return None
        lengths = {name: len(points) for name, points in self.paths().items()}
        sources = {each.name: each.source for each in self.subjects}
        return read_labels(labels, lengths, dict(zip(lengths, rates, strict=True)), sources)


@contextlib.contextmanager
def open_study(inputs: Inputs, keypoints: Sequence[str] | None, progress: Progress) -> Iterator[Study]:
    """Reads the inputs. A video's crops are kept in a temporary folder until the block ends."""
    single = _is_path(inputs) or isinstance(inputs, Subject) or is_dataset(inputs)
    given = [inputs] if single else list(inputs)
    with tempfile.TemporaryDirectory(prefix="conjugax-") as scratch:
        progress("Reading", 0, 1)
        found = [pair for at, each in enumerate(given) if not _is_path(each) for pair in _objects(each, at)]
        if paths := list(filter(_is_path, given)):
            found += [(each, each.source) for each in _files(paths, keypoints, Path(scratch), progress)]
        progress("Reading", 1, 1)
        _check([subject for subject, _ in found])
        yield Study([subject for subject, _ in found], {subject.name: arena for subject, arena in found})


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _objects(item: Any, position: int) -> list[tuple[Subject, Hashable]]:
    if isinstance(item, Subject):
        return [(item, item.source or position)]
    if is_dataset(item):
        return [(each, position) for each in recordings_from(item, f"dataset_{position}")]
    if isinstance(item, list | tuple) and all(isinstance(each, Recording) for each in item):
        return [(each, position) for each in item]
    raise DataError(
        f"Cannot segment a {type(item).__name__}. Give paths, `conjugax.io.Recording`s or movement datasets."
    )


def _files(
    paths: Iterable[str], keypoints: Sequence[str] | None, scratch: Path, progress: Progress
) -> Sequence[Subject]:
    """From a folder that holds several sorts of file, takes its poses, or else its crops, or else its videos."""
    sources = find_sources(paths, _WANTED)
    crops = [each for each in sources if holds_crops(each.path)]
    videos = [each for each in sources if holds_video(each.path)]
    rest = [each for each in sources if each not in crops and each not in videos]
    footage = next((each for each in crops + videos if each.named), None)
    if footage and (other := next((each for each in rest if each.named), None)):
        raise DataError(
            f"{footage.path} holds pictures, and {other.path} does not. Segment either pose files or videos. "
            "To see poses' syllables in their videos, use `conjugax movies` afterwards."
        )
    if rest and not footage:
        try:
            return poses_in(rest, keypoints)
        except NoPosesError:
            if not crops + videos:
                raise
    for each in rest + [video for video in videos if crops and not video.named]:
        if not each.path.name.endswith(".preview.mp4"):
            each.notes[:] = [f"left out, as this run takes {'crops' if crops else 'videos'}."]
    report_notes(sources)
    chosen = [each for each in sources if each in crops or (each in videos and (each.named or not crops))]
    return [
        dataclasses.replace(_crops(source, scratch / f"{number}.h5", progress), name=name, source=source.path)
        for number, (source, name) in enumerate(
            zip(chosen, name_parts({each: [""] for each in chosen}), strict=True)
        )
    ]


def _crops(source: Source, scratch: Path, progress: Progress) -> Crops:
    if holds_crops(source.path):
        return read_crops(source.path)

    def report(stage: str, done: int, total: int) -> None:
        progress(f"{stage} ({source.path.name})", done, total)

    return extract(source.path, scratch, preview=False, progress=report)


def _check(subjects: Sequence[Subject]) -> None:
    if not subjects:
        raise DataError("There are no recordings to segment.")
    if len(set(map(type, subjects))) > 1:
        raise DataError("Some inputs are poses and some are video. Segment the two sorts separately.")
    for each in subjects:
        if isinstance(each, Recording):
            _check_shapes(each)
    name, count = collections.Counter(each.name for each in subjects).most_common(1)[0]
    if count > 1:
        raise DataError(f"{count} recordings are named {name!r}. Give each its own name.")


def _check_shapes(recording: Recording) -> None:
    shape, count = recording.positions.shape, len(recording.keypoints)
    if shape[1:] not in ((count, 2), (count, 3)) or len(set(recording.keypoints)) < count:
        raise DataError(
            f"{origin(recording)}: positions must be (frames, keypoints, 2 or 3), with a different name for "
            f"each keypoint. They are {shape}, with {len(set(recording.keypoints))} names."
        )
    if recording.confidence is not None and recording.confidence.shape != shape[:2]:
        raise DataError(
            f"{origin(recording)}: confidence must be {shape[:2]}, not {recording.confidence.shape}."
        )
