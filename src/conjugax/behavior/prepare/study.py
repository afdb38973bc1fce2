"""Gathering a study's recordings from files and objects: either all poses or all video."""

import collections
import contextlib
import dataclasses
import hashlib
import math
import os
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conjugax.behavior.prepare.reading import Reading, origin
from conjugax.behavior.quality.labels import LabelInputs, Labels, read_labels
from conjugax.behavior.quality.pairing import Candidate, pair
from conjugax.behavior.video.extract import DEFAULT_SPAN, extract
from conjugax.errors import DataError
from conjugax.io import Recording, Timeline
from conjugax.io.files import Wanted, find_sources, holds_data, name_parts
from conjugax.io.poses.movement import is_dataset, recordings_from
from conjugax.io.poses.read import NoPosesError, poses_in, read_file
from conjugax.io.source import Source, report_notes
from conjugax.io.stamps import check_rate
from conjugax.io.video.crops import Crops, holds_crops, holds_video, read_crops
from conjugax.io.video.frames import open_video
from conjugax.runtime import hosts
from conjugax.runtime.messages import note
from conjugax.runtime.progress import Progress
from conjugax.runtime.storage import SpillStore

# Paths, `Recording`s, `Crops` and xarray datasets; one, or a list. A list within that holds one arena's animals.
Inputs = Any
Subject = Recording | Crops

_BYTES_PER_COORDINATE = 120  # While a recording is being prepared.
_WANTED = Wanted(
    "pose files, videos or crops", lambda path: holds_data(path) or holds_video(path), notes_others=True
)


@dataclasses.dataclass(frozen=True)
class Study:
    """Recordings, as `store` keeps them.

    Attributes:
        arenas: For each one's name, a key that it shares with the other animals in its arena.
        timelines: For each one's name, when its frames were taken.
        memory: The whole budget, in bytes.
    """

    subjects: Sequence[Subject]
    arenas: dict[str, Hashable]
    timelines: dict[str, Timeline]
    store: SpillStore
    memory: int
    progress: Progress

    @property
    def is_video(self) -> bool:
        return isinstance(self.subjects[0], Crops)

    @property
    def rates(self) -> list[float]:
        """Each recording's frames per second."""
        return [timeline.fps for timeline in self.timelines.values()]

    def read_labels(self, labels: LabelInputs | None, shift: float) -> Labels | None:
        """Reads a user's annotation, so that a mistake in it shows before the fit."""
        if not math.isfinite(shift) or (shift and labels is None):
            raise DataError(f"--label-shift {shift:g} must be a number of seconds, and goes with --labels.")
        if labels is None:
            return None
        sources = {each.name: each.source for each in self.subjects}
        return read_labels(labels, self.timelines, sources)


def path_of(subject: Subject) -> np.ndarray:
    """Its points (T, P, D), as they were tracked."""
    return subject.centroid[:, None] if isinstance(subject, Crops) else subject.positions[:]


@contextlib.contextmanager
def open_study(
    inputs: Inputs,
    reading: Reading,
    store: SpillStore,
    memory: int,
    progress: Progress,
    span: float | None = None,
) -> Iterator[Study]:
    """Reads the inputs. A video's crops are kept in the store's folder, or else until the block ends.

    Args:
        span: The side in millimetres at which to crop depth video, if not the default.
    """
    single = _is_path(inputs) or isinstance(inputs, Subject) or is_dataset(inputs)
    given = [inputs] if single else list(inputs)
    with tempfile.TemporaryDirectory(prefix="conjugax-") as scratch:
        progress("Reading", 0, 1)
        found = [item for at, each in enumerate(given) if not _is_path(each) for item in _objects(each, at)]
        if paths := list(filter(_is_path, given)):
            files = _files(paths, reading, store, store.folder or Path(scratch), progress, span)
            found += [(each, each.source) for each in files]
        progress("Reading", 1, 1)
        subjects = [subject for subject, _ in found]
        _check(subjects)
        _check_sizes(subjects, memory)
        arenas = {subject.name: arena for subject, arena in found}
        timelines = {each.name: store.keep(reading.timeline(each, _size(each)[0])) for each in subjects}
        yield Study(subjects, arenas, timelines, store, memory, progress)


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
    paths: Iterable[str],
    reading: Reading,
    store: SpillStore,
    scratch: Path,
    progress: Progress,
    span: float | None,
) -> Sequence[Subject]:
    """From a folder that holds several sorts of file, takes its poses, or else its crops, or else its videos."""
    sources = find_sources(paths, _WANTED)
    sources = [each for each in sources if not _is_by_product(each)] or sources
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
            recordings = poses_in(
                rest,
                hosts.map_all(
                    lambda each: store.keep(read_file(each, reading.keypoints)), rest, progress, "Reading"
                ),
            )
        except NoPosesError:
            if not crops + videos:
                raise
        else:
            _note_untracked(crops + videos, recordings)
            return recordings
    for each in rest + [video for video in videos if crops and not video.named]:
        each.notes[:] = [f"left out, as this run takes {'crops' if crops else 'videos'}."]
    report_notes(sources)
    chosen = [each for each in sources if each in crops or (each in videos and (each.named or not crops))]
    found = hosts.map_all(
        lambda each: store.keep(_crops(each, reading, scratch, progress, span)), chosen, progress, "Reading"
    )
    return [
        dataclasses.replace(each, name=name, source=source.path)
        for each, source, name in zip(found, chosen, name_parts({each: [""] for each in chosen}), strict=True)
    ]


def _note_untracked(footage: Sequence[Source], recordings: Sequence[Recording]) -> None:
    """Tells of each video that no pose file stands for. A tracker's own video has its pose file's name, and more."""
    origins = {each.name: each.source for each in recordings}
    candidates = [Candidate(each.path, [each.path.stem]) for each in footage]
    pairing = pair(origins, candidates)
    paired = {footage[number] for name, number in pairing.chosen.items() if name not in pairing.guessed}
    stems = tuple(f"{each.source.stem}_" for each in recordings if each.source)
    for each in footage:
        if each not in paired and not each.path.stem.startswith(stems):
            each.note("left out, as this run takes pose files, and it is paired with none of them.")
    report_notes(footage)


def _is_by_product(source: Source) -> bool:
    """What `extract` and `simulate` leave beside a video. The shell's `*.mp4` names previews too."""
    name = source.path.name
    return name.endswith(".preview.mp4") or (name.endswith(".truth.csv") and not source.named)


def _crops(source: Source, reading: Reading, scratch: Path, progress: Progress, span: float | None) -> Crops:
    with source.hashed() as digest:
        if holds_crops(source.path):
            crops = read_crops(source.path)
        else:
            crops = _extracted(source, digest, reading, scratch, progress, span)
    return dataclasses.replace(crops, sha256=digest)


def _extracted(
    source: Source, digest: str, reading: Reading, scratch: Path, progress: Progress, span: float | None
) -> Crops:
    identity = os.fsencode(f"{source.path.absolute()} {digest} {reading.fps} {span}")
    path = scratch / f"crops-{hashlib.sha256(identity).hexdigest()[:16]}.h5"

    def report(stage: str, done: int, total: int) -> None:
        progress(f"{stage} ({source.path.name})", done, total)

    if path.exists():
        return read_crops(path)
    video = open_video(source.path)
    fps = video.fps or reading.assumed_rate(str(source.path))
    if video.times is not None and reading.overrules:  # Before the long wait.
        check_rate(source.path, fps, reading.fps)
    return extract(source.path, path, fps=fps, span=span or DEFAULT_SPAN, preview=False, progress=report)


def _size(subject: Subject) -> tuple[int, int]:
    """Its frames, and the numbers in each that are held at once."""
    if isinstance(subject, Crops):
        return len(subject.present), 16
    return len(subject.positions), math.prod(subject.positions.shape[1:])


def _check_sizes(subjects: Sequence[Subject], memory: int) -> None:
    largest = max(subjects, key=lambda each: math.prod(_size(each)))
    if (needed := _BYTES_PER_COORDINATE * math.prod(_size(largest))) > max(memory, 2**28):
        note(
            f"{origin(largest)} needs about {needed / 2**30:.1f} GiB, more than --memory, as a recording is "
            "prepared whole. If the machine has less, split it into shorter files."
        )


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
