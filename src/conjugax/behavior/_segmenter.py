"""A fitted syllable model."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from conjugax.behavior._bouts import NO_ANIMAL
from conjugax.behavior._checks import check_order, check_resemblance, check_syllables, check_tracking
from conjugax.behavior._clock import Clock
from conjugax.behavior._kinds import kind_named
from conjugax.behavior._kinds.base import AbstractKind, Decoded, Denoised
from conjugax.behavior._labels import LabelInputs
from conjugax.behavior._notes import keeping, note, some_of
from conjugax.behavior._partners import with_partners
from conjugax.behavior._preparation import Preparation
from conjugax.behavior._progress import Progress, no_progress
from conjugax.behavior._projection import Projection
from conjugax.behavior._reading import Reading, names, origin
from conjugax.behavior._segmentation import Segmentation
from conjugax.behavior._stickiness import Round
from conjugax.behavior._storage import from_section, to_section
from conjugax.behavior._stretch import Stretch, stretches_of
from conjugax.behavior._study import Inputs, Study, Subject, open_study
from conjugax.behavior._track import Track
from conjugax.behavior._trust import SecondFit
from conjugax.errors import DataError, FileError
from conjugax.fitting import Fitted, load
from conjugax.io import Recording
from conjugax.io._crops import Crops

_SECTION = "preparation"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmenter:
    """All that is needed to label recordings as a run did. `segment` makes one, and `load` restores it.

    Attributes:
        kind: The kind of syllable.
        fitted: The model of the features.
        numbering: The syllable of each of that model's states, before any are merged.
        names: The name of each syllable, or "". Those that share a name are merged.
        second_fit: How a fit from another seed compares, if one was made.
        timescale: The median time between changes of pose, in seconds, measured with no model.
    """

    kind: str
    fitted: Fitted
    numbering: np.ndarray
    names: tuple[str, ...]
    seed: int
    reading: Reading
    preparation: Preparation
    clock: Clock
    projection: Projection | None
    rounds: tuple[Round, ...]
    chosen: int
    timescale: float | None
    second_fit: SecondFit | None = None

    @property
    def stickiness(self) -> float:
        """The stickiness that the search settled on."""
        return self.rounds[self.chosen].stickiness

    def apply(
        self,
        inputs: Inputs,
        *,
        fps: float | None = None,
        keypoints: str | Iterable[str] | None = None,
        labels: LabelInputs | None = None,
        label_shift: float = 0,
        progress: Progress = no_progress,
    ) -> Segmentation:
        """Labels recordings in this run's numbering. Their units and keypoint order may differ from its own.

        Args:
            inputs: As for `segment`.
            fps: Their frame rate. By default it is the one that each file states, or else the run's.
            keypoints: The names of the points in tables with no header. By default, the run's.
            labels: As for `segment`, like `label_shift`.
            progress: Called with a stage's name, the work done and the total.
        """
        reading = self.reading if fps is None else Reading(self.reading.keypoints, fps, overrules=True)
        if keypoints is not None:
            reading = dataclasses.replace(reading, keypoints=names(keypoints))
        notes: list[str] = []
        with keeping(notes), open_study(inputs, reading.keypoints, progress) as study:
            rates = [reading.rate(recording) for recording in study.subjects]
            self._check_rates(study.subjects, rates)
            check_order(study.paths())
            known = study.read_labels(labels, label_shift, rates)
            tracks = prepare(self.preparation, kind_named(self.kind), study, rates, progress)
            result, _ = self._label(study, tracks, notes, progress)
            check_syllables(result)
        return dataclasses.replace(result, labels=known, label_shift=label_shift)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file, which `conjugax.load` also reads."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields.pop("fitted").with_section(_SECTION, to_section(fields)).save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Segmenter":
        """Reads the model file of a run."""
        fitted = load(path)
        if _SECTION not in fitted.sections:
            raise FileError(
                f"{path} holds a model, but not one of syllables. Make one with `conjugax segment`."
            )
        return from_section(cls, fitted.sections[_SECTION], path, fitted=fitted)

    def named(self, names: Mapping[int, str]) -> "Segmenter":
        """A copy in which syllables have these names. See `Segmentation.named`."""
        count = len(self.numbering)
        if unknown := [str(number) for number in names if number not in range(count)]:
            raise DataError(f"There is no syllable {some_of(unknown)}: the run's are 0 to {count - 1}.")
        given = (names.get(number, name) for number, name in enumerate(self.names))
        return dataclasses.replace(self, names=tuple(" ".join(str(name or "").split()) for name in given))

    def merge(self, syllables: np.ndarray) -> np.ndarray:
        """Replaces each syllable by the first one that has its name."""
        firsts = [self.names.index(name) if name else number for number, name in enumerate(self.names)]
        return np.array([*firsts, NO_ANIMAL])[syllables]

    def _label(
        self, study: Study, tracks: Mapping[str, Track], notes: list[str], progress: Progress
    ) -> tuple[Segmentation, list[np.ndarray]]:
        """The result, and the model's own states in each stretch."""
        kind, body = kind_named(self.kind), self.preparation.body
        stretches = {
            name: stretches_of(each, body, self.clock, kind.min_steps) for name, each in tracks.items()
        }
        if not any(stretches.values()):
            raise DataError(
                f"{some_of(list(tracks))}: no animal is tracked for long enough to label. "
                "Check the tracking and --fps."
            )
        sequences: dict[str, list[np.ndarray]] = {}
        for name, own in stretches.items():
            progress("Labelling", len(sequences), len(tracks) + 1)
            sequences[name] = [kind.observe(stretch, self.projection) for stretch in own]
        if self.projection is not None:
            check_resemblance(sequences, self.projection.deviations)

        decoded = kind.decode(self.fitted, [each for own in sequences.values() for each in own])
        size, parts = decoded[0].latent.shape[1], iter(decoded)
        tracks, unmerged, latents = dict(tracks), {}, {}
        for name, own in stretches.items():
            tracks[name], states, latents[name] = _by_frame(tracks[name], zip(own, parts, strict=False), size)
            unmerged[name] = np.append(self.numbering, NO_ANIMAL)[states]
        progress("Labelling", 1, 1)
        syllables = {name: self.merge(each) for name, each in unmerged.items()}
        sources = {each.name: each.source for each in study.subjects}
        videos = {each.name: each.video for each in study.subjects if isinstance(each, Crops) and each.video}
        result = Segmentation(self, tracks, syllables, latents, unmerged, sources, videos, notes)
        return result, [each.states for each in decoded]

    def _check_rates(self, recordings: Sequence[Subject], rates: Sequence[float]) -> None:
        for recording, fps in zip(recordings, rates, strict=True):
            if fps < self.clock.rate / 2:
                raise DataError(
                    f"{origin(recording)} has {fps:g} frames per second, too few for a run that takes "
                    f"{self.clock.rate:g} steps a second. Segment it together with the run's recordings."
                )
        if min(rates) < 0.95 * self.clock.rate:
            note(
                f"The run takes {self.clock.rate:g} steps a second, and these recordings have as few as "
                f"{min(rates):g} frames. They are interpolated, which makes fast movement look slower."
            )


def prepare(
    preparation: Preparation, kind: AbstractKind, study: Study, rates: Sequence[float], progress: Progress
) -> dict[str, Track]:
    tracks = {}
    for recording, fps in zip(study.subjects, rates, strict=True):
        track = preparation.track(recording, fps)
        if kind.denoises and isinstance(recording, Recording):
            track = preparation.with_measurements(track, recording)
        tracks[recording.name] = track
        progress("Preparing", len(tracks), len(rates))
    check_tracking(tracks, preparation.keypoints)
    return with_partners(tracks, study.arenas) if preparation.social else tracks


def _by_frame(
    track: Track, parts: Iterable[tuple[Stretch, Decoded]], size: int
) -> tuple[Track, np.ndarray, np.ndarray]:
    """Lays each stretch's steps on the frames. Returns the track, denoised if it can be, states and latents."""
    frames = len(track.points)
    states, latent = np.full(frames, NO_ANIMAL), np.full((frames, size), np.nan, np.float32)
    if track.measured is not None:
        copies = {name: getattr(track, name).copy() for name in Denoised._fields}
        track = dataclasses.replace(track, measured=None, confidence=None, **copies)
    for stretch, decoded in parts:
        states[stretch.span], latent[stretch.span] = (
            decoded.states[stretch.step_of],
            decoded.latent[stretch.step_of],
        )
        if decoded.denoised is not None:
            continuous = decoded.denoised._replace(heading=np.unwrap(decoded.denoised.heading))
            for name, values in continuous._asdict().items():
                getattr(track, name)[stretch.span] = stretch.at_frames(values)
    return track, states, latent
