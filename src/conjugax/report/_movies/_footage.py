"""Finding each recording's video, and checking that the two belong together."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from conjugax.behavior import Segmentation
from conjugax.behavior._notes import note, some_of
from conjugax.behavior._pairing import Candidate, pair
from conjugax.behavior._series import thinned
from conjugax.errors import FileError
from conjugax.io._encoded import VIDEO_SUFFIXES
from conjugax.io._files import Wanted, find_sources
from conjugax.io._frames import Video, open_video

_SLACK_FRAMES = 2  # Decoders disagree about the last frame or two of one file.
_MOST_OUTSIDE = 0.05
_LEAST_PIXELS = 4
_SAMPLES, _THUMBNAIL = 24, 160
_VIDEOS = Wanted("videos", lambda path: path.suffix.lower() in VIDEO_SUFFIXES)


@dataclasses.dataclass(frozen=True, eq=False)
class Footage:
    """A video, the recordings that were tracked in it, and the number of frames that they all have."""

    video: Video
    recordings: Sequence[str]
    length: int


def find_footage(segmentation: Segmentation, videos: Sequence[Path]) -> list[Footage]:
    """The videos that suit their recordings. A note says why any other recording has none."""
    if len(segmentation.segmenter.preparation.axes) == 3:
        if videos:
            note(
                "The recordings are in 3-D, and cannot be placed in a camera's picture. Only skeletons are drawn."
            )
        return []
    paths = _paired(segmentation, videos)
    if absent := [name for name in segmentation.tracks if name not in paths]:
        note(
            f"No video was found for {some_of(absent)}, so only skeletons show {'them' if absent[1:] else 'it'}. "
            "Give videos whose names start as the recordings' do."
        )
    footage = []
    for path in dict.fromkeys(paths.values()):
        names = [name for name in paths if paths[name] == path and (segmentation.syllables[name] >= 0).any()]
        try:
            video = open_video(path)
            for name in names:
                _check(segmentation, name, video)
        except FileError as error:
            note(f"{error} Until then, only skeletons show {some_of(names)}.")
            continue
        if names:
            footage.append(
                Footage(video, names, min(len(video), *(len(segmentation.syllables[n]) for n in names)))
            )
    return footage


def _paired(segmentation: Segmentation, videos: Sequence[Path]) -> Mapping[str, Path]:
    found: dict[Path, Path] = {}
    for each in videos:
        try:
            found |= {source.path.resolve(): source.path for source in find_sources(each, _VIDEOS)}
        except FileError as error:
            note(str(error))
    if not videos:
        if segmentation.videos:
            return segmentation.videos
        for folder in dict.fromkeys(source.parent for source in segmentation.sources.values() if source):
            with contextlib.suppress(OSError):  # The poses may have moved since the run.
                found |= {
                    path.resolve(): path for path in sorted(folder.glob("[!.]*")) if _VIDEOS.accepts(path)
                }
    paths = list(found.values())
    origins = {
        name: source or len(segmentation.syllables[name]) for name, source in segmentation.sources.items()
    }
    pairing = pair(origins, [Candidate(path, [path.stem]) for path in paths])
    for doubt in pairing.doubts:
        note(f"{doubt} Give each recording one video, named after it.")
    for name in pairing.guessed:
        note(
            f"{paths[pairing.chosen[name]]} is taken to be the video of {name}, although their names differ."
        )
    return {name: paths[number] for name, number in pairing.chosen.items()}


def _check(segmentation: Segmentation, name: str, video: Video) -> None:
    track = segmentation.tracks[name]
    frames = len(track.points)
    lengths = f"{video.path} has {len(video):,} frames, but the recording {name} has {frames:,}"
    if abs(len(video) - frames) > _SLACK_FRAMES:
        raise FileError(
            f"{lengths}, so clips could show the wrong moments. Give the very video that was tracked."
        )
    centres = track.centre[track.present] * track.body_length
    margin = track.body_length / 4
    outside = np.mean(((centres < -margin) | (centres > np.add([video.width, video.height], margin))).any(1))
    if outside > _MOST_OUTSIDE or track.body_length < _LEAST_PIXELS:
        problem = (
            f"lies outside the picture in {outside:.0%} of its frames"
            if outside > _MOST_OUTSIDE
            else f"has a body length of only {track.body_length:.2g}"
        )
        raise FileError(
            f"{video.path} is {video.width} × {video.height} pixels, but the track of {name} {problem}. "
            "Give the very video that was tracked, and poses in its pixels."
        )
    if len(video) != frames:
        note(f"{lengths}. They are taken to start together.")
    if video.fps and not math.isclose(video.fps, track.fps, rel_tol=0.05):
        note(
            f"{video.path} states {video.fps:g} frames per second, but the run has {track.fps:g}. "
            "Frames are paired one to one; if the video is right, segment again with its --fps."
        )


class Witness:
    """Looks at a few frames as they pass, to tell whether anything moves where the tracks are."""

    def __init__(self, footage: Footage) -> None:
        self.wanted = thinned(np.arange(footage.length), _SAMPLES)
        self._footage = footage
        self._factor = math.ceil(max(footage.video.width, footage.video.height) / _THUMBNAIL)
        self._thumbnails: dict[int, np.ndarray] = {}

    def see(self, number: int, picture: Image.Image) -> None:
        if number in self.wanted:
            self._thumbnails[number] = np.asarray(picture.reduce(self._factor).convert("L"), float)

    def testify(self, segmentation: Segmentation) -> None:
        """Compares the change from the background under each pose with that under the poses of other times."""
        numbers, pictures = np.array(list(self._thumbnails)), np.stack(list(self._thumbnails.values()))
        changes = np.abs(pictures - np.median(pictures, 0))
        for name in self._footage.recordings:
            track = segmentation.tracks[name]
            seen = track.present[numbers]
            points, centres = track.points[numbers[seen]], track.centre[numbers[seen]]
            elsewhere = np.linalg.norm(centres[:, None] - centres, axis=-1) > 1
            if 2 * elsewhere.sum() <= elsewhere.size:  # An animal that stays put is part of the background.
                continue
            x, y = np.moveaxis(points * track.body_length // self._factor, -1, 0).astype(int)
            under = changes[seen][:, y.clip(0, changes.shape[1] - 1), x.clip(0, changes.shape[2] - 1)].mean(
                -1
            )
            if np.diag(under).mean() <= 1.5 * under[elsewhere].mean():
                note(
                    f"In {self._footage.video.path}, little moves where the track of {name} is. It may be another "
                    "video, or have been cropped or resized since it was tracked. Check its overlay."
                )
