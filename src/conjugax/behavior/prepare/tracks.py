"""From a study's recordings to their tracks, and from those to what the model sees."""

import collections
import dataclasses
import zlib
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from conjugax.behavior.features.clock import Clock
from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import stretches_of
from conjugax.behavior.kinds.base import AbstractKind
from conjugax.behavior.prepare.body import Body
from conjugax.behavior.prepare.partners import with_partners
from conjugax.behavior.prepare.preparation import Preparation
from conjugax.behavior.prepare.study import Study
from conjugax.behavior.prepare.track import Coverage, Track, with_dropped_frames
from conjugax.behavior.quality.checks import check_partners, check_tracking
from conjugax.io import Recording, Timeline
from conjugax.runtime import hosts
from conjugax.runtime.storage import AnyArray, loaded


class Prepared(NamedTuple):
    """A track as the study's store keeps it, and the number of steps in it that can be labelled."""

    track: Track
    coverage: Coverage
    steps: int


class Observed(NamedTuple):
    """What the model sees of each of a track's stretches, a checksum of it, and its mean square in deviations."""

    sequences: list[AnyArray]
    checksum: int
    oddness: float


def prepare(study: Study, preparation: Preparation, kind: AbstractKind, clock: Clock) -> dict[str, Prepared]:
    """Holds one recording at a time or, in a social run, those of one arena."""

    def track_of(index: int) -> Track:
        subject = loaded(study.subjects[index])
        timeline = loaded(study.timelines[subject.name])
        if not isinstance(subject, Recording):
            return with_dropped_frames(preparation.track(subject, timeline.fps), timeline)
        recording = _on_timeline(subject, timeline)
        track = dataclasses.replace(preparation.track(recording, timeline.fps), timeline=timeline)
        return preparation.with_measurements(track, recording) if kind.denoises else track

    def prepared(track: Track) -> Prepared:
        steps = sum(each.steps for each in stretches_of(track, preparation.body, clock, kind.min_steps))
        kept = study.store.keep(track)
        return Prepared(kept, track.coverage()._replace(timeline=kept.timeline), steps)

    def of_arena(indices: list[int]) -> tuple[dict[str, Prepared], list[str]]:
        tracks = {study.subjects[index].name: track_of(index) for index in indices}
        tracks, lonely = with_partners(tracks) if preparation.social else (tracks, [])
        return {name: prepared(track) for name, track in tracks.items()}, lonely

    arenas: dict[Hashable, list[int]] = collections.defaultdict(list)
    for index, subject in enumerate(study.subjects):
        arenas[study.arenas[subject.name] if preparation.social else index].append(index)
    outcomes = hosts.map_all(of_arena, list(arenas.values()), study.progress, "Preparing")
    found = {name: each for own, _ in outcomes for name, each in own.items()}
    tracks = {subject.name: found[subject.name] for subject in study.subjects}
    check_tracking({name: each.coverage for name, each in tracks.items()}, preparation.keypoints)
    check_partners([name for _, lonely in outcomes for name in lonely])
    return tracks


def _on_timeline(recording: Recording, timeline: Timeline) -> Recording:
    """Adds the dropped frames, as missing ones, to a recording that has no rows for them."""
    if len(recording.positions) == timeline.length:
        return recording
    positions = timeline.spread(recording.positions.astype(float), np.nan)
    confidence = None if recording.confidence is None else timeline.spread(recording.confidence, 0)
    return dataclasses.replace(recording, positions=positions, confidence=confidence, times=timeline.times)


def observe(
    study: Study,
    tracks: Mapping[str, Prepared],
    body: Body,
    kind: AbstractKind,
    clock: Clock,
    projection: Projection | None,
) -> dict[str, Observed]:
    def observed(prepared: Prepared) -> Observed:
        stretches = stretches_of(loaded(prepared.track), body, clock, kind.min_steps)
        sequences = [kind.observe(stretch, projection) for stretch in stretches]
        checksum = zlib.crc32(repr([(len(each), zlib.crc32(each.tobytes())) for each in sequences]).encode())
        oddness = (
            np.mean((np.vstack(sequences) / projection.deviations) ** 2) if projection and sequences else 0
        )
        return Observed(study.store.keep([*sequences]), checksum, float(oddness))

    return dict(
        zip(tracks, hosts.map_all(observed, list(tracks.values()), study.progress, "Measuring"), strict=True)
    )
