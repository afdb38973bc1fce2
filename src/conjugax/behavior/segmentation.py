"""What `segment` gives: a `Segmentation`, and the `Segmenter` that made it.

They share a file because each leads to the other: a segmentation holds its segmenter, whose `apply` makes more.
"""

import dataclasses
import functools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conjugax.behavior.columns import AbstractLabeller, Animal, Columns
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.live.stream import DELAY, SyllableStream
from conjugax.behavior.measures.bouts import NO_ANIMAL, BoutCounts, bouts
from conjugax.behavior.measures.descriptions import describe
from conjugax.behavior.measures.traits import syllable_traits
from conjugax.behavior.pipeline import Labelled, Pipeline
from conjugax.behavior.prepare.landmarks import Landmarks, landmarks_of
from conjugax.behavior.prepare.study import Inputs, Reading, open_study, split_names, split_renaming
from conjugax.behavior.prepare.track import Coverage, Track
from conjugax.behavior.quality.artefacts import Quality, tracking_quality
from conjugax.behavior.quality.checks import check_order, check_rates, check_syllables, check_video_rate
from conjugax.behavior.quality.labels import LabelInputs, Labels, labels_of, read_labels
from conjugax.behavior.quality.likeness import check_likeness
from conjugax.behavior.quality.scores import LabelScores, score_labels
from conjugax.behavior.resources import Resources
from conjugax.behavior.syllable_model import BY_USER, SyllableModel
from conjugax.errors import DataError
from conjugax.io import Timeline
from conjugax.io.video.crops import Crops
from conjugax.runtime.memory import Memory
from conjugax.runtime.messages import called, keeping
from conjugax.runtime.progress import Progress, no_progress
from conjugax.runtime.storage import loaded, mapped


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmenter(SyllableModel):
    """All that is needed to label recordings as a run did. `segment` makes one, and `load` restores it.

    Attributes:
        kind: The kind of syllable.
        fitted: The model of the features.
        numbering: The syllable of each of that model's states, before any are merged.
        names: The name of each syllable, or "". Those that share a name are merged.
        seed: The seed of the fit.
        reading: How files that do not describe themselves were read.
        preparation: What the recordings showed about the animal.
        clock: The model's steps per second, and the median bout that was aimed for.
        projection: The map from features to the components that the model sees, if its kind has one.
        rounds: The rounds of the search for that median bout.
        chosen: The position in `rounds` of the one that gave `fitted`.
        timescale: The median time between changes of pose, in seconds, measured with no model.
        second_fit: How a fit from another seed compares, if one was made.
        exclusions: Why each syllable is left out of statistics, or "". It is empty if none is.
        structure: The families and the slow states, once `find_structure` has learned them.
        behaviors: The user's own, once `teach` has learned them.
    """

    def __repr__(self) -> str:
        return f"<Segmenter of {len(self.names)} {self.kind} syllables>"

    def apply(
        self,
        recordings: Inputs,
        *,
        fps: float | None = None,
        keypoints: str | Iterable[str] | None = None,
        rename: str | Mapping[str, str] | None = None,
        labels: LabelInputs | None = None,
        label_shift: float = 0,
        memory: Memory = None,
        scratch: str | os.PathLike[str] | None = None,
        progress: Progress = no_progress,
    ) -> "Segmentation":
        """Labels recordings in this run's numbering. They may come from another rig, and lack some keypoints.

        Args:
            recordings: As for `segment`.
            fps: Their frame rate. By default each file's own, or else the run's. It must agree with any timestamps.
            keypoints: The names of the points in tables with no header. By default, the run's.
            rename: The run's name for keypoints that have another, as `{"snout": "Nose"}` or `"snout=Nose,..."`.
                By default, those that were given for the run.
            labels: As for `segment`, like `label_shift`, `memory` and `scratch`.
            progress: Called with a stage's name, the work done and the total.
        """
        renaming = split_renaming(rename)
        reading = self._reading(fps, keypoints, renaming)
        notes: list[str] = []
        resources = Resources.of(memory, scratch, progress)
        span = self.preparation.appearance.span if self.preparation.appearance else None
        with keeping(notes), open_study(recordings, reading, resources, fps, span, renaming) as study:
            check_rates(study, self.clock)
            check_video_rate(study)
            check_order(study, resources)
            known = labels_of(study, labels, label_shift)
            pipeline = Pipeline(study, self.preparation, kind_named(self.kind), self.clock, resources)
            labelled = pipeline.label(self.fitted, pipeline.observe(self.projection))
            result = assemble(self, pipeline, labelled, notes)
            result = result.with_columns(self.labellers, resources)
            rate_ratio = fps / self.reading.fps if fps and self.reading.fps else 1
            check_likeness(result.tracks, self.preparation, applied=True, rate_ratio=rate_ratio)
            check_syllables(result.bout_counts, self.clock)
        return dataclasses.replace(result, labels=known, label_shift=label_shift, applied=True)

    def stream(
        self,
        fps: float | None = None,
        *,
        delay: float = DELAY,
        like: Inputs = None,
        keypoints: str | Iterable[str] | None = None,
        rename: str | Mapping[str, str] | None = None,
        behaviors: bool = True,
    ) -> SyllableStream:
        """Labels one animal's keypoints as they arrive. See docs/reference/live.md.

        Args:
            fps: The camera's frame rate. By default that of `like`, or else the one that was given for the run.
            delay: The seconds for which each frame waits for its label. With more, it agrees better with `apply`.
            like: An earlier recording of this animal on this rig, as `apply` takes it. Without one, the stream
                learns the animal's size as it goes, and its first minutes are less sure.
            keypoints: The names of the points in each frame, in their order. By default those of `like`, or else
                the run's.
            rename: As for `apply`.
            behaviors: Whether to label the behaviours too, if the run was taught any.
        """
        renaming = split_renaming(rename)
        reading = self._reading(fps, keypoints, renaming)
        if like is None:
            return SyllableStream(self, reading, None, delay, behaviors)
        with open_study(like, reading, Resources.of(None, None, no_progress), fps, named=renaming) as study:
            first, *others = study.recordings
            if isinstance(first, Crops) or others:
                raise DataError(f"{called('like')} takes the poses of one animal in one recording.")
            earlier = loaded(first)
        reading = dataclasses.replace(reading, fps=study.rates[0])
        if keypoints is None:  # Its names are the run's already.
            reading = dataclasses.replace(reading, keypoints=earlier.keypoints, rename={})
        return SyllableStream(self, reading, earlier, delay, behaviors)

    def _reading(
        self, fps: float | None, keypoints: str | Iterable[str] | None, renaming: dict[str, str]
    ) -> Reading:
        """The run's way of reading files, with whatever the user says of the new ones."""
        reading = self.reading if fps is None else dataclasses.replace(self.reading, fps=fps, overrules=True)
        if renaming:
            reading = dataclasses.replace(reading, rename=renaming)
        if keypoints is not None:
            reading = dataclasses.replace(reading, keypoints=split_names(keypoints))
        return reading


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """Recordings and their syllables. Each mapping is by the recording's name.

    Where the results did not fit in the memory budget, the mappings read them from a temporary file.

    Attributes:
        segmenter: The model that labelled them.
        tracks: Each one's cleaned keypoints, centre and heading, in body lengths.
        coverage: How much of each was seen.
        syllables: The syllable of every frame of the recording's `timeline`; -1 where there is no animal.
        latents: The values (T, N) that the model describes; NaN where there is no animal.
        unmerged: The syllables as they were before any were merged.
        sources: The file that each was read from, if any.
        videos: The video that each came from, in a run of videos.
        notes: The warnings that were given on the way.
        labels: The user's own annotation, which runs `label_shift` seconds late.
        hashes: The SHA-256 of each of the `sources`, as it was when it was read, if that is known.
        applied: Whether they were labelled by a model that had been fitted before, perhaps to others.
        arenas: A key that each shares with the other animals that were recorded with it.
        landmarks: Where its tracked points that stay put lie, such as the arena's corners, in its own units.
        columns: Each one's further labels by heading, such as `behavior`, if the segmenter has learned any.
    """

    segmenter: Segmenter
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
    arenas: Mapping[str, int | str] = dataclasses.field(default_factory=dict)
    landmarks: Mapping[str, Landmarks] = dataclasses.field(default_factory=dict)
    columns: Mapping[str, Columns] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        used = np.count_nonzero(self.usage())
        return f"<Segmentation of {len(self.tracks)} recordings into {used} {self.segmenter.kind} syllables>"

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each syllable, or "" where it has none."""
        return self.segmenter.names

    @property
    def excluded(self) -> dict[int, str]:
        """The syllables that comparisons and exports leave out, and why: artefacts, and those of `excluding`."""
        merged = self.segmenter.merge(np.arange(len(self.names)))
        reasons = enumerate(self.segmenter.exclusions)
        return {number: reason for number, reason in reasons if reason and merged[number] == number}

    @functools.cached_property
    def quality(self) -> dict[int, Quality]:
        """How well each syllable that occurs was tracked."""
        return tracking_quality(self.tracks, self.syllables, self.bout_counts, self.segmenter.preparation)

    @functools.cached_property
    def traits(self) -> pd.DataFrame:
        """The speed, turning and posture of each syllable that occurs. See docs/reference/figures.md."""
        preparation = self.segmenter.preparation
        return syllable_traits(self.tracks, self.syllables, self.bout_counts, preparation, self.arenas)

    @functools.cached_property
    def descriptions(self) -> dict[int, str]:
        """Each syllable that occurs in plain words, such as "fast run, turning left". No two are the same."""
        return describe(self.traits, is_fixed=self.segmenter.preparation.body.is_fixed)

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
        syllables = self.syllables[recording]
        track = self.tracks[recording]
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
        if self.excluded:
            marks = np.full(len(self.names) + 1, "", object)
            marks[list(self.excluded)] = [
                "user" if why == BY_USER else "artefact" for why in self.excluded.values()
            ]
            table["excluded"] = marks[syllables]
        for heading, column in self.columns.get(recording, {}).items():
            table = table.assign(**column.cells(heading))
        if timeline.counts_dropped and timeline.dropped is not None:
            table["row"] = pd.arrays.IntegerArray(timeline.latest, timeline.dropped)
        return table.iloc[timeline.numbered].reset_index(drop=True).reset_index(names="frame")

    def bouts(self, column: str = "syllable") -> pd.DataFrame:
        """A row for each bout, as in the `bouts` format of docs/reference/export.md.

        Its columns are `recording`, `syllable`, the first `frame`, the number of `frames`, `duration`, any
        `name`, `start_time` and `stop_time`. Times are in seconds, on the recording's own clock.

        Args:
            column: The labels whose bouts are listed, in place of `syllable`: any of `columns`, such as "behavior".
        """
        tables = []
        for name, syllables in self.syllables.items():
            timeline = self.timeline(name)
            other = self.columns.get(name, {}).get(column)
            if other is None and column != "syllable":
                raise DataError(f"The run has no column {column!r}. `conjugax teach` adds `behavior`.")
            label, start, length = bouts(other.codes if other else syllables)
            first, after = np.searchsorted(timeline.numbered, [start, start + length])
            columns = {
                "recording": name,
                column: np.array(other.names, object)[label] if other else label,
                "frame": first,
                "frames": after - first,
                "duration": timeline.seconds(start, length),
                **({} if other else self._name_column(label)),
                "start_time": timeline.time_at(start),
                "stop_time": timeline.time_at(start + length),
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def usage(self) -> np.ndarray:
        """Each syllable's share of the labelled time."""
        seconds = self.bout_counts.syllable_seconds
        return seconds / seconds.sum()

    def transitions(self) -> np.ndarray:
        """How often a bout of one syllable directly follows one of another, as [from, to]."""
        return self.bout_counts.transitions.copy()

    @functools.cached_property
    def bout_counts(self) -> BoutCounts:
        """The counts of frames, bouts and transitions."""
        return BoutCounts.of(self.coverage, self.syllables, len(self.names))

    def score(self, labels: LabelInputs, *, label_shift: float = 0) -> LabelScores:
        """Scores the syllables against an annotation. See docs/reference/annotations.md.

        Args:
            labels: Files, folders or globs; or, by recording, one label for each frame.
            label_shift: The seconds by which they run late.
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
        mentioned keep their names.

        Args:
            names: A name for each of some syllables' numbers. The name "" undoes a merge.
        """
        return self._with(self.segmenter.named(names))

    def excluding(self, exclude: Collection[int] = (), include: Collection[int] = ()) -> "Segmentation":
        """A copy in which other syllables are left out of comparisons and exports. Their frames keep their numbers.

        Args:
            exclude: The numbers of syllables to leave out, each with any that are merged with it.
            include: Those to count again, whether you excluded them or they were taken for artefacts.
        """
        return self._with(self.segmenter.excluding(exclude, include))

    def animal(self, recording: str) -> Animal:
        """All that is known of one `recording`, from which further columns are learned."""
        arena = self.arenas.get(recording)
        others = [name for name, key in self.arenas.items() if key == arena and name != recording]
        return Animal(
            self.tracks[recording],
            tuple(self.tracks[name] for name in others),
            self.unmerged[recording],
            self.latents[recording],
            self.segmenter.preparation.body,
            self.segmenter.clock,
        )

    def learning(self, **labellers: Any) -> "Segmentation":
        """A copy whose segmenter has these `labellers` as fields, and whose recordings have their columns."""
        taught = dataclasses.replace(self, segmenter=dataclasses.replace(self.segmenter, **labellers))
        return taught.with_columns(list(labellers.values()), Resources.of(None, None, no_progress))

    def with_columns(self, labellers: Sequence[AbstractLabeller], resources: Resources) -> "Segmentation":
        """A copy to which these `labellers` have added their columns, within the given `resources`."""
        if not labellers:
            return self

        def columns_of(recording: str) -> Columns:
            animal = self.animal(recording)
            columns = dict(self.columns.get(recording, {}))
            for labeller in labellers:
                columns |= labeller.label(animal)
            return resources.store.keep(dict(sorted(columns.items())))

        found = dict(zip(self.tracks, resources.map(columns_of, list(self.tracks)), strict=True))
        return dataclasses.replace(self, columns=resources.store.loading(found))

    def _with(self, segmenter: Segmenter) -> "Segmentation":
        return dataclasses.replace(
            self, segmenter=segmenter, syllables=mapped(segmenter.merge, self.unmerged)
        )

    def _name_column(self, syllables: np.ndarray) -> dict[str, np.ndarray]:
        return {"name": np.array([*self.names, ""], object)[syllables]} if any(self.names) else {}

    def _as_recorded(self, recording: str, positions: np.ndarray) -> np.ndarray:
        axes = np.argsort(self.segmenter.preparation.axes)
        return positions[..., axes] * self.tracks[recording].body_length


def assemble(
    segmenter: Segmenter, pipeline: Pipeline, labelled: Mapping[str, Labelled], notes: Sequence[str]
) -> Segmentation:
    """The segmentation of a pipeline's study, from its `labelled` tracks, in the segmenter's numbering."""
    store = pipeline.resources.store
    recordings = pipeline.study.recordings
    states = store.loading({name: each.states for name, each in labelled.items()})
    unmerged = mapped(np.append(segmenter.numbering, NO_ANIMAL).take, states)
    arenas = {key: number for number, key in enumerate(dict.fromkeys(pipeline.study.arenas.values()))}
    landmarks = {
        each.name: landmarks_of(each, segmenter.preparation, pipeline.tracks[each.name].coverage.body_length)
        for each in recordings
    }
    return Segmentation(
        segmenter,
        tracks=store.loading({name: each.track for name, each in labelled.items()}),
        coverage=pipeline.coverage,
        syllables=mapped(segmenter.merge, unmerged),
        latents=store.loading({name: each.latent for name, each in labelled.items()}),
        unmerged=unmerged,
        sources=pipeline.study.sources,
        hashes={each.name: each.sha256 for each in recordings},
        videos={each.name: each.video for each in recordings if isinstance(each, Crops) and each.video},
        notes=notes,
        arenas={name: arenas[key] for name, key in pipeline.study.arenas.items()},
        landmarks=landmarks,
    )
