"""Reading a study, which is the recordings that are segmented together: either all poses or all video."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conjugax.behavior.prepare.pairing import Candidate, pair
from conjugax.behavior.resources import Resources
from conjugax.behavior.video.extract import DEFAULT_SPAN, extract
from conjugax.errors import DataError
from conjugax.io import Recording, Timeline
from conjugax.io.files import Wanted, find_sources, holds_data, name_parts
from conjugax.io.poses.movement import is_dataset, recordings_from
from conjugax.io.poses.read import NoPosesError, poses_in, read_file
from conjugax.io.source import Source, report_notes
from conjugax.io.stamps import SAME_RATE, check_rate
from conjugax.io.video.crops import Crops, holds_crops, holds_video, read_crops
from conjugax.io.video.frames import open_video
from conjugax.runtime.messages import called, note
from conjugax.runtime.settings import check_fps

# Paths, `Recording`s, `Crops` and xarray datasets; one, or a list. A list within that holds one arena's animals.
Inputs = Any
AnyRecording = Recording | Crops

_OPENING = 1000  # frames, whose longest step tells one recording from another
_BYTES_PER_COORDINATE = 120  # While a recording is being prepared.
_WANTED = Wanted(
    "pose files, videos or crops", lambda path: holds_data(path) or holds_video(path), notes_others=True
)


@dataclasses.dataclass(frozen=True)
class Reading:
    """What the user said about files that do not describe themselves.

    Attributes:
        keypoints: The names for tables with no header.
        fps: The frame rate of files that state none.
        overrules: Whether `fps` also replaces the rate that a file states. It never replaces timestamps.
        rename: The new name of each of some keypoints.
    """

    keypoints: Sequence[str] | None
    fps: float | None
    overrules: bool
    rename: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fps(self.fps)

    def renamed(self, recording: AnyRecording) -> AnyRecording:
        """The recording, with its keypoints under their new names."""
        if isinstance(recording, Crops) or not self.rename.keys() & set(recording.keypoints):
            return recording
        names = tuple(self.rename.get(name, name) for name in recording.keypoints)
        if twice := [name for name in self.rename.values() if names.count(name) > 1]:
            raise DataError(
                f"{origin(recording)}: {called('rename')} would give two keypoints the name {twice[0]}."
            )
        return dataclasses.replace(recording, keypoints=names)

    def timeline(self, recording: AnyRecording) -> Timeline:
        """When its frames were taken."""
        frames = _size(recording)[0]
        if recording.times is None:
            return Timeline(frames, self.rate(recording))
        times = np.asarray(recording.times, float)
        known = times[~np.isnan(times)]
        if times.shape != (frames,) or len(known) < 2 or np.isinf(known).any() or (np.diff(known) <= 0).any():
            raise DataError(
                f"{origin(recording)}: `times` must hold rising seconds, one for each of its {frames:,} frames."
            )
        return Timeline.of(times)

    def rate(self, recording: AnyRecording) -> float:
        """For a recording with no timestamps."""
        if recording.fps is None:
            return self.assumed_rate(origin(recording))
        if self.fps is None or (self.contradicts(recording) and not self.overrules):
            return float(recording.fps)
        if self.contradicts(recording):
            note(
                f"{origin(recording)} states {recording.fps:g} frames per second, but {called('fps')} says "
                f"{self.fps:g}. Using {self.fps:g}."
            )
        return float(self.fps)

    def assumed_rate(self, place: str) -> float:
        """For a file that states none."""
        if self.fps is None:
            raise DataError(f"{place} does not state its frame rate. Give it with {called('fps')}.")
        return float(self.fps)

    def contradicts(self, recording: AnyRecording) -> bool:
        """Whether the recording states another frame rate than `fps`."""
        if self.fps is None or recording.fps is None:
            return False
        return not math.isclose(recording.fps, self.fps, rel_tol=SAME_RATE)


def split_names(given: str | Iterable[str]) -> list[str]:
    """Keypoints' names, from a list or from one string that joins them by commas."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]


def split_renaming(given: str | Mapping[str, str] | None) -> dict[str, str]:
    """Keypoints' new names by their old ones, from a mapping or from a string such as "snout=Nose,tail=Tailbase"."""
    if not isinstance(given, str):
        return dict(given or {})
    renaming: dict[str, str] = {}
    for item in split_names(given):
        old, _, new = (part.strip() for part in item.partition("="))
        if not (old and new) or renaming.setdefault(old, new) != new:
            raise DataError(
                f"{called('rename')} takes each of the files' names once, with its new name, as in "
                f"snout=Nose,tail=Tailbase. It cannot use {item!r}."
            )
    return renaming


def own_order(recordings: Sequence[AnyRecording]) -> list[int]:
    """An order of the recordings that comes from what they hold, and not from how they were listed or filmed."""

    def key(index: int) -> tuple[int, int, str]:
        each = recordings[index]
        start = each.centroid[:_OPENING][:, None] if isinstance(each, Crops) else each.positions[:_OPENING]
        steps = np.nansum(np.linalg.norm(np.diff(start, axis=0, prepend=np.nan), axis=-1), 1)
        return _size(each)[0], int(np.argmax(np.append(steps, 0))), each.name

    return sorted(range(len(recordings)), key=key)


def origin(recording: AnyRecording) -> str:
    """What to call a recording in a message."""
    return str(recording.source or recording.name)


@dataclasses.dataclass(frozen=True)
class Study:
    """The recordings that are segmented together, as the store keeps them.

    Attributes:
        arenas: For each one's name, a key that it shares with the other animals in its arena.
        timelines: For each one's name, when its frames were taken.
    """

    recordings: Sequence[AnyRecording]
    arenas: dict[str, Hashable]
    timelines: dict[str, Timeline]

    @property
    def is_video(self) -> bool:
        return isinstance(self.recordings[0], Crops)

    @property
    def rates(self) -> list[float]:
        """Each recording's frames per second."""
        return [timeline.fps for timeline in self.timelines.values()]

    @property
    def working_bytes(self) -> float:
        """The most memory that preparing one arena takes. A video's crops may take all that there is."""
        if self.is_video:
            return math.inf
        sizes: collections.Counter[Hashable] = collections.Counter()
        for each in self.recordings:
            sizes[self.arenas[each.name]] += math.prod(_size(each))
        return _BYTES_PER_COORDINATE * max(1, *sizes.values())

    @functools.cached_property
    def order(self) -> list[str]:
        """The names in their `own_order`. Whatever is learned from the recordings takes them so."""
        return [self.recordings[index].name for index in own_order(self.recordings)]

    @property
    def sources(self) -> dict[str, Path | None]:
        """The file that each recording was read from, if any."""
        return {each.name: each.source for each in self.recordings}


@contextlib.contextmanager
def open_study(
    inputs: Inputs,
    reading: Reading,
    resources: Resources,
    fps: float | None,
    span: float | None = None,
    named: Iterable[str] = (),
) -> Iterator[Study]:
    """Reads the inputs. A video's crops are kept in the store's folder, or else until the block ends.

    Args:
        inputs: What `segment` takes as `recordings`.
        reading: How to read the files that do not describe themselves.
        resources: Where to keep the recordings.
        fps: The frame rate that the user gave for these very inputs. Their timestamps must agree with it.
        span: The side in millimetres at which to crop depth video, if not the default.
        named: The keypoints that the user renames in these very inputs. Some recording must have each.
    """
    single = _is_path(inputs) or isinstance(inputs, AnyRecording) or is_dataset(inputs)
    given = [inputs] if single else list(inputs)
    store = resources.store
    with tempfile.TemporaryDirectory(prefix="conjugax-") as scratch:
        resources.progress("Reading", 0, 1)
        found = [item for at, each in enumerate(given) if not _is_path(each) for item in _objects(each, at)]
        if paths := list(filter(_is_path, given)):
            reader = _FileReader(reading, resources, store.folder or Path(scratch), fps, span)
            found += [(each, each.source) for each in reader.read(paths)]
        resources.progress("Reading", 1, 1)
        recordings = [recording for recording, _ in found]
        _check(recordings)
        _check_named(recordings, named)
        recordings = [reading.renamed(each) for each in recordings]
        _check_sizes(recordings, resources.memory)
        timelines = {}
        for each in recordings:
            timelines[each.name] = store.keep(reading.timeline(each))
            if each.times is not None:
                check_rate(origin(each), timelines[each.name].fps, fps)
        yield Study(recordings, {recording.name: arena for recording, arena in found}, timelines)


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _objects(item: Any, position: int) -> list[tuple[AnyRecording, Hashable]]:
    if isinstance(item, AnyRecording):
        return [(item, item.source or position)]
    if is_dataset(item):
        return [(each, position) for each in recordings_from(item, f"dataset_{position}")]
    if isinstance(item, list | tuple) and all(isinstance(each, Recording) for each in item):
        return [(each, position) for each in item]
    raise DataError(
        f"Cannot segment a {type(item).__name__}. Give paths, `conjugax.io.Recording`s or movement datasets."
    )


@dataclasses.dataclass(frozen=True)
class _FileReader:
    """Reads files with the arguments of `open_study`, and keeps the crops of videos in `scratch`."""

    reading: Reading
    resources: Resources
    scratch: Path
    fps: float | None
    span: float | None

    def read(self, paths: Iterable[str]) -> Sequence[AnyRecording]:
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
                recordings = poses_in(rest, self.resources.map(self._poses, rest, "Reading"))
            except NoPosesError:
                if not crops + videos:
                    raise
            else:
                _note_untracked(crops + videos, recordings)
                return recordings
        for each in rest + [video for video in videos if crops and not video.named]:
            each.forget()
            each.caution(f"left out, as this run takes {'crops' if crops else 'videos'}.")
        report_notes(sources)
        chosen = [each for each in sources if each in crops or (each in videos and (each.named or not crops))]
        found = self.resources.map(self._crops, chosen, "Reading")
        names = name_parts({each: [""] for each in chosen})
        return [dataclasses.replace(each, name=name) for each, name in zip(found, names, strict=True)]

    def _poses(self, source: Source) -> Any:
        return self.resources.store.keep(read_file(source, self.reading.keypoints))

    def _crops(self, source: Source) -> Crops:
        with source.hashed() as digest:
            crops = (
                read_crops(source.path) if holds_crops(source.path) else self._extract(source.path, digest)
            )
        return self.resources.store.keep(dataclasses.replace(crops, source=source.path, sha256=digest))

    def _extract(self, path: Path, digest: str) -> Crops:
        identity = os.fsencode(f"{path.absolute()} {digest} {self.reading.fps} {self.span}")
        output = self.scratch / f"crops-{hashlib.sha256(identity).hexdigest()[:16]}.h5"
        if output.exists():
            return read_crops(output)

        def report(stage: str, done: int, total: int) -> None:
            self.resources.progress(f"{stage} ({path.name})", done, total)

        video = open_video(path)
        fps = video.fps or self.reading.assumed_rate(str(path))
        if video.times is not None:  # Before the long wait.
            check_rate(path, fps, self.fps)
        return extract(path, output, fps=fps, span=self.span or DEFAULT_SPAN, preview=False, progress=report)


def _note_untracked(footage: Sequence[Source], recordings: Sequence[Recording]) -> None:
    """Tells of each video that no pose file stands for. A tracker's own video has its pose file's name, and more."""
    origins = {each.name: each.source for each in recordings}
    candidates = [Candidate(each.path, [each.path.stem]) for each in footage]
    pairing = pair(origins, candidates)
    paired = {footage[number] for name, number in pairing.chosen.items() if name not in pairing.guessed}
    stems = tuple(f"{each.source.stem}_" for each in recordings if each.source)
    for each in footage:
        if each not in paired and not each.path.stem.startswith(stems):
            each.caution("left out, as this run takes pose files, and it is paired with none of them.")
    report_notes(footage)


def _is_by_product(source: Source) -> bool:
    """What `extract` and `simulate` leave beside a video. The shell's `*.mp4` names previews too."""
    name = source.path.name
    return name.endswith(".preview.mp4") or (name.endswith(".truth.csv") and not source.named)


def _size(recording: AnyRecording) -> tuple[int, int]:
    """Its frames, and the numbers in each that are held at once."""
    if isinstance(recording, Crops):
        return len(recording.present), 16
    return len(recording.positions), math.prod(recording.positions.shape[1:])


def _check_sizes(recordings: Sequence[AnyRecording], memory: int) -> None:
    largest = max(recordings, key=lambda each: math.prod(_size(each)))
    if (needed := _BYTES_PER_COORDINATE * math.prod(_size(largest))) > max(memory, 2**28):
        note(
            f"{origin(largest)} needs about {needed / 2**30:.1f} GiB, more than {called('memory')}, "
            "as a recording is prepared whole. If the machine has less, split it into shorter files."
        )


def _check(recordings: Sequence[AnyRecording]) -> None:
    if not recordings:
        raise DataError("There are no recordings to segment.")
    if len(set(map(type, recordings))) > 1:
        raise DataError("Some inputs are poses and some are video. Segment the two sorts separately.")
    for each in recordings:
        if isinstance(each, Recording):
            _check_shapes(each)
    name, count = collections.Counter(each.name for each in recordings).most_common(1)[0]
    if count > 1:
        raise DataError(f"{count} recordings are named {name!r}. Give each its own name.")


def _check_named(recordings: Sequence[AnyRecording], named: Iterable[str]) -> None:
    names = dict.fromkeys(
        name for each in recordings if isinstance(each, Recording) for name in each.keypoints
    )
    if unknown := [name for name in named if name not in names]:
        known = f"the files' keypoints are {', '.join(names)}" if names else "video has no keypoints"
        raise DataError(
            f"Cannot rename {', '.join(map(repr, unknown))}: {known}. "
            f"In {called('rename')}, the files' name comes first."
        )


def _check_shapes(recording: Recording) -> None:
    shape = recording.positions.shape
    count = len(recording.keypoints)
    if shape[1:] not in ((count, 2), (count, 3)) or len(set(recording.keypoints)) < count:
        raise DataError(
            f"{origin(recording)}: positions must be (frames, keypoints, 2 or 3), with a different name for "
            f"each keypoint. They are {shape}, with {len(set(recording.keypoints))} names."
        )
    if recording.confidence is not None and recording.confidence.shape != shape[:2]:
        raise DataError(
            f"{origin(recording)}: confidence must be {shape[:2]}, not {recording.confidence.shape}."
        )
