"""Grid movies: bouts of one syllable side by side, each turned so that the animal starts facing right."""

import collections
import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from conjugax.behavior import Segmentation
from conjugax.behavior.measures.bouts import bouts as find_bouts
from conjugax.io.video.frames import video_writer
from conjugax.report.movie.canvas import INK, ORANGE, WHITE, captioned, dot, tiled
from conjugax.report.movie.footage import Footage
from conjugax.report.run.relations import title
from conjugax.runtime.progress import Progress

TILE = 160  # The side of a clip, in pixels and in body lengths.
FIELD = 3.0
BEFORE = 1.0  # A clip's reach from the onset, in median bouts.
AFTER = 3.0
_PLAYBACK = 30


@dataclasses.dataclass(frozen=True, eq=False)
class _Clip:
    """One bout and its surroundings.

    Attributes:
        frames: The recording's frame at each step of the movie, or -1 beyond its ends.
        is_on: Whether each step lies in the bout.
        corner: Where the clip's top left lies in the video, as x + iy.
        stride: How far one pixel to the right in the clip leads in the video, likewise.
    """

    syllable: int
    footage: Footage
    frames: np.ndarray
    is_on: np.ndarray
    corner: complex
    stride: complex


class Grids:
    """Chooses the clips, cuts them from frames as those pass, and then joins them.

    A clip's pictures wait as JPEG in `spool`, so that memory does not grow with the number of syllables.
    """

    def __init__(
        self, segmentation: Segmentation, footage: Sequence[Footage], examples: int, spool: IO[bytes]
    ) -> None:
        self._segmentation = segmentation
        self._spool = spool
        bout = segmentation.segmenter.clock.bout
        slowest = min(segmentation.tracks[name].fps for each in footage for name in each.recordings)
        self._rate = min(slowest, max(_PLAYBACK, 12 / bout))
        times = np.arange(-round(BEFORE * bout * self._rate), round(AFTER * bout * self._rate)) / self._rate
        self._clips = _choose(segmentation, footage, examples, times)
        self._users: dict[tuple[Footage, int], list[_Clip]] = collections.defaultdict(list)
        for clip in self._clips:
            for number in np.unique(clip.frames[clip.frames >= 0]).tolist():
                self._users[clip.footage, number].append(clip)
        self._spooled: dict[tuple[_Clip, int], tuple[int, int]] = {}

    def wanted(self, footage: Footage) -> list[int]:
        return [number for owner, number in self._users if owner is footage]

    def see(self, footage: Footage, number: int, picture: Image.Image) -> None:
        reduced = {1: picture}
        for clip in self._users.get((footage, number), []):
            # Interpolation alone would alias a large animal.
            factor = max(1, int(abs(clip.stride)))
            if factor not in reduced:
                reduced[factor] = picture.reduce(factor)
            corner = clip.corner / factor
            stride = clip.stride / factor
            mapping = (stride.real, -stride.imag, corner.real, stride.imag, stride.real, corner.imag)
            tile = reduced[factor].transform(
                (TILE, TILE), Image.Transform.AFFINE, mapping, Image.Resampling.BILINEAR
            )
            encoded = io.BytesIO()
            tile.save(encoded, "JPEG", quality=92)
            self._spooled[clip, number] = self._spool.tell(), self._spool.write(encoded.getvalue())

    def discard(self, footage: Footage) -> None:
        self._clips = [clip for clip in self._clips if clip.footage is not footage]

    def write(self, folder: Path, progress: Progress) -> None:
        """Writes `<syllable>.mp4` for each syllable that has clips."""
        syllables = sorted({clip.syllable for clip in self._clips})
        for done, syllable in enumerate(syllables):
            progress("Joining clips", done, len(syllables))
            clips = [clip for clip in self._clips if clip.syllable == syllable]
            name = title(self._segmentation, syllable)
            with video_writer(folder / f"{syllable}.mp4", min(self._rate, _PLAYBACK)) as write:
                for step in range(len(clips[0].frames)):
                    grid = tiled([self._tile(clip, step) for clip in clips], 2, INK)
                    write(np.asarray(captioned(grid, name, WHITE, INK)))
        progress("Joining clips", 1, 1)

    def _tile(self, clip: _Clip, step: int) -> Image.Image:
        if clip.frames[step] < 0:
            return Image.new("RGB", (TILE, TILE))
        start, size = self._spooled[clip, clip.frames[step]]
        self._spool.seek(start)
        tile = Image.open(io.BytesIO(self._spool.read(size)))
        if clip.is_on[step]:
            dot(ImageDraw.Draw(tile), (14, 14), 7, ORANGE, WHITE)
        return tile


def _bouts_in(segmentation: Segmentation, name: str, footage: Footage, times: np.ndarray) -> pd.DataFrame:
    """The bouts that start within the video, and whether the `times` around each onset are `cut` by its ends."""
    timeline = segmentation.timeline(name)
    syllable, first, length = find_bouts(segmentation.syllables[name])
    start, stop = timeline.frame_at(timeline.time_at(first) + times[[0, -1], None]).round(6)
    table = pd.DataFrame(
        {
            "recording": name,
            "syllable": syllable,
            "frame": first,
            "frames": length,
            "duration": timeline.seconds(first, length),
            "cut": (start < 0) | (stop > footage.length - 1),
        }
    )
    return table[first < footage.length]


def _choose(
    segmentation: Segmentation, footage: Sequence[Footage], examples: int, times: np.ndarray
) -> list[_Clip]:
    """Bouts at random, taking those that are brief, or too near an end of the video, only for want of others."""
    owners = {name: each for each in footage for name in each.recordings}
    bouts = pd.concat(
        [
            _bouts_in(segmentation, name, owners[name], times)
            for name in segmentation.syllables
            if name in owners
        ],
        ignore_index=True,
    )
    ranks = {
        "brief": bouts["duration"] < segmentation.segmenter.clock.bout / 4 - 1e-9,
        "cut": bouts["cut"],
        "lot": np.random.default_rng(0).random(len(bouts)),
    }
    clips = []
    for bout in (
        bouts.assign(**ranks).sort_values(list(ranks)).groupby("syllable").head(examples).itertuples()
    ):
        track = segmentation.tracks[bout.recording]
        owner = owners[bout.recording]
        around = track.timeline.frame_at(track.timeline.time_at(bout.frame) + times)
        since = np.round(np.round(around - bout.frame, 6)).astype(int)
        frames = np.where(
            (bout.frame + since >= 0) & (bout.frame + since < owner.length), bout.frame + since, -1
        )
        stride = FIELD * track.body_length / TILE * np.exp(1j * track.heading[bout.frame])
        # Trackers put whole numbers at the middles of pixels, and Pillow at their corners.
        centre = complex(*track.centre[bout.frame] * track.body_length + 0.5)
        is_on = (since >= 0) & (since < bout.frames)
        clips.append(
            _Clip(bout.syllable, owner, frames, is_on, centre - stride * (1 + 1j) * TILE / 2, stride)
        )
    return clips
