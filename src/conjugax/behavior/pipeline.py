"""The stages that `segment` and `Segmenter.apply` share: recordings to tracks, to features, to states."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import Clock, Stretch, stretches_of
from conjugax.behavior.kinds.base import AbstractKind, Decoded, Denoised
from conjugax.behavior.measures.bouts import NO_ANIMAL
from conjugax.behavior.prepare.preparation import Preparation
from conjugax.behavior.prepare.study import AnyRecording, Study
from conjugax.behavior.prepare.track import Coverage, Track, with_partners
from conjugax.behavior.quality.checks import check_resemblance, check_tracking
from conjugax.behavior.quality.likeness import check_keypoints
from conjugax.behavior.resources import Resources
from conjugax.behavior.series import typical
from conjugax.errors import DataError
from conjugax.fitting import Fitted
from conjugax.io import Timeline
from conjugax.runtime.messages import called, note, some_of
from conjugax.runtime.storage import AnyArray, loaded


class _Timed(NamedTuple):
    recording: AnyRecording
    timeline: Timeline


class KeptTrack(NamedTuple):
    """A track as the store keeps it, how much of it was seen, and the number of its steps that can be labelled."""

    track: Track
    coverage: Coverage
    steps: int


class Observed(NamedTuple):
    """What the model sees of each of a track's stretches, a checksum of it, and its mean square in deviations."""

    sequences: list[AnyArray]
    checksum: int
    oddness: float


class Labelled(NamedTuple):
    """A track, denoised if it can be; each frame's state (T,) and latent (T, N); and each stretch's states."""

    track: Track
    states: np.ndarray
    latent: np.ndarray
    paths: list[np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Pipeline:
    """One study on its way to a model's states. Results are by recording, in the study's order."""

    study: Study
    preparation: Preparation
    kind: AbstractKind
    clock: Clock
    resources: Resources

    @functools.cached_property
    def tracks(self) -> dict[str, KeptTrack]:
        """Every recording's track. They are made once, arena by arena."""
        arenas: dict[Hashable, list[_Timed]] = {}
        for each in self.study.recordings:
            arenas.setdefault(self.study.arenas[each.name], []).append(
                _Timed(each, self.study.timelines[each.name])
            )
        outcomes = self.resources.map_in_threads(
            self._tracks_of_arena, self._keep, list(arenas.values()), "Preparing", self.study.working_bytes
        )
        found = {name: each for own, _ in outcomes for name, each in own.items()}
        tracks = {each.name: found[each.name] for each in self.study.recordings}
        lacking = check_keypoints(self.study, self.preparation)
        check_tracking(
            {name: each.coverage for name, each in tracks.items()}, self.preparation.keypoints, lacking
        )
        if lonely := [name for _, names in outcomes for name in names]:
            note(f"In most frames of {some_of(lonely)} no partner is tracked, so its place is interpolated.")
        return tracks

    @property
    def coverage(self) -> dict[str, Coverage]:
        """How much of each track was seen."""
        return {name: each.coverage for name, each in self.tracks.items()}

    @property
    def steps(self) -> list[int]:
        """The number of steps that can be labelled in each track."""
        return [each.steps for each in self.tracks.values()]

    def typical_stretches(self) -> Iterator[Stretch]:
        """The stretches of the tracks that stand for the study."""
        tracks = [self.tracks[name] for name in self.study.order]
        for index in typical([each.steps for each in tracks]):
            yield from self._stretches(loaded(tracks[index].track))

    def observe(self, projection: Projection | None) -> dict[str, Observed]:
        """What the model sees of each track, through the run's `projection`."""

        def observed(track: Track) -> Observed:
            sequences = [self.kind.observe(each, projection) for each in self._stretches(track)]
            summary = repr([(len(each), zlib.crc32(each.tobytes())) for each in sequences])
            oddness = 0.0
            if projection and sequences:
                squares = (np.vstack(sequences) / projection.deviations) ** 2
                oddness = float(np.nansum(squares) / max(np.isfinite(squares).sum(), 1))
            return Observed([*sequences], zlib.crc32(summary.encode()), oddness)

        tracks = [each.track for each in self.tracks.values()]
        found = self.resources.map_in_threads(
            observed, self.resources.store.keep, tracks, "Measuring", self.study.working_bytes
        )
        return dict(zip(self.tracks, found, strict=True))

    def label(self, fitted: Fitted, observed: Mapping[str, Observed]) -> dict[str, Labelled]:
        """Decodes what was `observed` of each track, and lays the states on its frames."""
        if not any(self.steps):
            raise DataError(
                f"{some_of(list(self.tracks))}: no animal is tracked for long enough to label. "
                f"Check the tracking and {called('fps')}."
            )
        check_resemblance({name: each.oddness for name, each in observed.items()})

        def label_batch(names: Sequence[str]) -> list[Labelled]:
            sequences = [each[:] for name in names for each in observed[name].sequences]
            decoded = iter(self.kind.decode(fitted, sequences) if sequences else ())
            found = []
            for name in names:
                track = loaded(self.tracks[name].track)
                parts = [(stretch, next(decoded)) for stretch in self._stretches(track)]
                labelled = by_frame(track, parts, self.kind.latent_size(fitted))
                if labelled.track is track:  # It was not denoised, so the store has it already.
                    labelled = labelled._replace(track=self.tracks[name].track)
                found.append(self.resources.store.keep(labelled))
            return found

        batches = self.resources.batches(list(self.tracks), self.steps)
        results = self.resources.map(label_batch, batches, "Labelling")
        return dict(zip(self.tracks, itertools.chain(*results), strict=True))

    def _stretches(self, track: Track) -> list[Stretch]:
        return stretches_of(track.reflected(), self.preparation.body, self.clock, self.kind.min_steps)

    def _tracks_of_arena(self, arena: list[_Timed]) -> tuple[dict[str, Track], list[str]]:
        """Their tracks, and the names of those whose partner is mostly out of sight."""
        recordings, timelines = zip(*arena, strict=True)
        found = self.preparation.tracks(recordings, timelines, self.kind.denoises)
        tracks = {each.name: track for each, track in zip(recordings, found, strict=True)}
        return with_partners(tracks) if self.preparation.social else (tracks, [])

    def _keep(self, outcome: tuple[dict[str, Track], list[str]]) -> tuple[dict[str, KeptTrack], list[str]]:
        tracks, lonely = outcome
        found = {}
        for name, track in tracks.items():
            kept = self.resources.store.keep(track)
            steps = sum(each.steps for each in self._stretches(track))
            found[name] = KeptTrack(kept, track.coverage()._replace(timeline=kept.timeline), steps)
        return found, lonely


def by_frame(track: Track, parts: Sequence[tuple[Stretch, Decoded]], size: int) -> Labelled:
    """Lays each stretch's steps on the frames."""
    frames = len(track.points)
    states = np.full(frames, NO_ANIMAL, np.int16)
    latent = np.full((frames, size), np.nan, np.float32)
    denoises = track.measured is not None
    if denoises:
        track = track.reflected()
        copies = {name: getattr(track, name).copy() for name in Denoised._fields}
        track = dataclasses.replace(track, measured=None, confidence=None, **copies)
    for stretch, decoded in parts:
        states[stretch.span] = decoded.states[stretch.step_of]
        latent[stretch.span] = decoded.latent[stretch.step_of]
        if decoded.denoised is not None:
            continuous = decoded.denoised._replace(heading=np.unwrap(decoded.denoised.heading))
            for name, values in continuous._asdict().items():
                estimates = stretch.at_frames(values)
                np.copyto(getattr(track, name)[stretch.span], estimates, where=~np.isnan(estimates))
    if denoises:
        track = track.reflected()
    if track.timeline.dropped is not None:  # No bout starts in a frame that nobody saw.
        before = states[track.timeline.recorded[track.timeline.latest]]
        states = np.where(states == NO_ANIMAL, states, before)
    return Labelled(track, states, latent, [decoded.states.astype(np.int16) for _, decoded in parts])
