"""Recordings and their syllables."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from conjugax.behavior.measures.bout_counts import Census
from conjugax.behavior.measures.bouts import NO_ANIMAL, bouts
from conjugax.behavior.prepare.track import Coverage, Track
from conjugax.behavior.quality.label_scores import LabelScores, score_labels
from conjugax.behavior.quality.labels import LabelInputs, Labels, read_labels
from conjugax.io import Timeline
from conjugax.runtime.storage import loaded, mapped

if TYPE_CHECKING:
    from conjugax.behavior.segmenter import Segmenter


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """Recordings and their syllables. Each mapping is by the recording's name.

    Where the results did not fit in the memory budget, the mappings read them from a temporary file.

    Attributes:
        segmenter: The model that labelled them.
        syllables: The syllable of every frame of the recording's `timeline`; -1 where there is no animal.
        latents: The values (T, N) that the model describes; NaN where there is no animal.
        unmerged: The syllables as they were before any were merged.
        sources: The file that each was read from, if any.
        videos: The video that each came from, in a run of videos.
        notes: The warnings that were given on the way.
        labels: The user's own annotation, which runs `label_shift` seconds late.
        hashes: The SHA-256 of each of the `sources`, as it was when it was read, if that is known.
        applied: Whether they were labelled by a model that had been fitted before, perhaps to others.
    """

    segmenter: "Segmenter"
    tracks: Mapping[str, Track]
    coverage: Mapping[str, Coverage]
    syllables: Mapping[str, np.ndarray]
    latents: Mapping[str, np.ndarray]
    unmerged: Mapping[str, np.ndarray]
    sources: Mapping[str, Path | None]
    videos: Mapping[str, Path]
    notes: Sequence[str]
    labels: Labels | None = None
    label_shift: float = 0
    hashes: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    applied: bool = False

    def __repr__(self) -> str:
        used = np.count_nonzero(self.usage())
        return f"<Segmentation of {len(self.tracks)} recordings into {used} {self.segmenter.kind} syllables>"

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each syllable, or "" where it has none."""
        return self.segmenter.names

    @property
    def keypoints(self) -> tuple[str, ...]:
        """The names of the points in `poses`."""
        return self.segmenter.preparation.keypoints

    def poses(self, recording: str) -> np.ndarray:
        """One recording's cleaned or denoised keypoints (T, P, D), in its own units and axes."""
        return self._as_recorded(recording, self.tracks[recording].points)

    def timeline(self, recording: str) -> Timeline:
        """When each frame of one recording was taken, on its own clock. See docs/reference/time.md."""
        return loaded(self.coverage[recording].timeline)

    def frames(self, recording: str) -> pd.DataFrame:
        """One recording's rows of `syllables/<recording>.csv`. See docs/reference/run-folder.md."""
        syllables, track = self.syllables[recording], self.tracks[recording]
        timeline = track.timeline
        centroid = self._as_recorded(recording, track.centre).T
        measures = {f"centroid_{axis}": values for axis, values in zip("xyz", centroid, strict=False)}
        measures["heading"] = np.angle(np.exp(1j * track.heading))
        table = pd.DataFrame(
            {
                "syllable": pd.arrays.IntegerArray(syllables, syllables == NO_ANIMAL),
                "time": timeline.times.round(6),
                **self._name_column(syllables),
                **{key: values.astype(np.float32) for key, values in (measures | track.scalars).items()},
            }
        )
        if timeline.counts_dropped and timeline.dropped is not None:
            table["row"] = pd.arrays.IntegerArray(timeline.latest, timeline.dropped)
        return table.iloc[timeline.numbered].reset_index(drop=True).reset_index(names="frame")

    def bouts(self) -> pd.DataFrame:
        """A row for each bout, as in the `bouts` format of docs/reference/export.md.

        Its columns are `recording`, `syllable`, the first `frame`, the number of `frames`, `duration`, any
        `name`, `start_time` and `stop_time`. Times are in seconds, on the recording's own clock.
        """
        tables = []
        for name, syllables in self.syllables.items():
            timeline = self.timeline(name)
            syllable, start, length = bouts(syllables)
            first, after = np.searchsorted(timeline.numbered, [start, start + length])
            columns = {
                "recording": name,
                "syllable": syllable,
                "frame": first,
                "frames": after - first,
                "duration": timeline.seconds(start, length),
                **self._name_column(syllable),
                "start_time": timeline.time_at(start),
                "stop_time": timeline.time_at(start + length),
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def usage(self) -> np.ndarray:
        """Each syllable's share of the labelled time."""
        seconds = self.census.syllable_seconds
        return seconds / seconds.sum()

    def transitions(self) -> np.ndarray:
        """How often a bout of one syllable directly follows one of another, as [from, to]."""
        return self.census.transitions.copy()

    @functools.cached_property
    def census(self) -> Census:
        return Census.of(self.coverage, self.syllables, len(self.names))

    def score(self, labels: LabelInputs, *, label_shift: float = 0) -> LabelScores:
        """Scores the syllables against an annotation that runs `label_shift` seconds late.

        See docs/reference/annotations.md.
        """
        timelines = {name: each.timeline for name, each in self.coverage.items()}
        known = read_labels(labels, timelines, self.sources)
        return score_labels(self.syllables, known, fps=timelines, label_shift=label_shift)

    @functools.cached_property
    def scores(self) -> LabelScores | None:
        """The scores against the `labels` that were given to `segment` or `apply`, if any."""
        return None if self.labels is None else self.score(self.labels, label_shift=self.label_shift)

    def named(self, names: Mapping[int, str]) -> "Segmentation":
        """A copy in which syllables have these names, and those that share a name are merged.

        A merged syllable takes the lowest of its numbers, and the others keep theirs. Syllables that are not
        mentioned keep their names, and the name "" undoes a merge.
        """
        segmenter = self.segmenter.named(names)
        return dataclasses.replace(
            self, segmenter=segmenter, syllables=mapped(segmenter.merge, self.unmerged)
        )

    def _name_column(self, syllables: np.ndarray) -> dict[str, np.ndarray]:
        return {"name": np.array([*self.names, ""], object)[syllables]} if any(self.names) else {}

    def _as_recorded(self, recording: str, positions: np.ndarray) -> np.ndarray:
        axes = np.argsort(self.segmenter.preparation.axes)
        return positions[..., axes] * self.tracks[recording].body_length
