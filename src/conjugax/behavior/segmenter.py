"""A fitted syllable model."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from conjugax.behavior.budget import map_groups, recordings_store
from conjugax.behavior.features.clock import Clock
from conjugax.behavior.features.projection import Projection
from conjugax.behavior.features.stretch import Stretch, stretches_of
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.kinds.base import Decoded, Denoised
from conjugax.behavior.kinds.stickiness import Round
from conjugax.behavior.measures.bouts import NO_ANIMAL
from conjugax.behavior.prepare.preparation import Preparation
from conjugax.behavior.prepare.reading import Reading, names, origin
from conjugax.behavior.prepare.study import Inputs, Study, Subject, open_study
from conjugax.behavior.prepare.track import Track
from conjugax.behavior.prepare.tracks import Observed, Prepared, observe, prepare
from conjugax.behavior.quality.checks import check_order, check_resemblance, check_syllables
from conjugax.behavior.quality.labels import LabelInputs
from conjugax.behavior.quality.second_fit import SecondFit
from conjugax.behavior.segmentation import Segmentation
from conjugax.behavior.storage import from_section, to_section
from conjugax.errors import DataError, FileError
from conjugax.fitting import Fitted, load
from conjugax.io.video.crops import Crops
from conjugax.runtime.memory import Memory, budget
from conjugax.runtime.messages import keeping, note, some_of
from conjugax.runtime.progress import Progress, no_progress
from conjugax.runtime.storage import AnyArray, loaded, mapped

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

    def __repr__(self) -> str:
        return f"<Segmenter of {len(self.names)} {self.kind} syllables>"

    @property
    def stickiness(self) -> float:
        """The stickiness that the search settled on."""
        return self.rounds[self.chosen].stickiness

    def apply(
        self,
        recordings: Inputs,
        *,
        fps: float | None = None,
        keypoints: str | Iterable[str] | None = None,
        labels: LabelInputs | None = None,
        label_shift: float = 0,
        memory: Memory = None,
        scratch: str | os.PathLike[str] | None = None,
        progress: Progress = no_progress,
    ) -> Segmentation:
        """Labels recordings in this run's numbering. Their units and keypoint order may differ from its own.

        Args:
            recordings: As for `segment`.
            fps: Their frame rate. By default each file's own, or else the run's. It must agree with any timestamps.
            keypoints: The names of the points in tables with no header. By default, the run's.
            labels: As for `segment`, like `label_shift`, `memory` and `scratch`.
            progress: Called with a stage's name, the work done and the total.
        """
        reading = self.reading if fps is None else Reading(self.reading.keypoints, fps, overrules=True)
        if keypoints is not None:
            reading = dataclasses.replace(reading, keypoints=names(keypoints))
        notes: list[str] = []
        kind = kind_named(self.kind)
        memory = budget(memory)
        store = recordings_store(memory, scratch)
        span = self.preparation.appearance.span if self.preparation.appearance else None
        with keeping(notes), open_study(recordings, reading, store, memory, progress, span) as study:
            self._check_rates(study.subjects, study.rates)
            check_order(study)
            known = study.read_labels(labels, label_shift)
            tracks = prepare(study, self.preparation, kind, self.clock)
            observed = observe(study, tracks, self.preparation.body, kind, self.clock, self.projection)
            result, _ = self._label(study, tracks, observed, notes)
            check_syllables(result)
        return dataclasses.replace(result, labels=known, label_shift=label_shift, applied=True)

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
        self, study: Study, tracks: Mapping[str, Prepared], observed: Mapping[str, Observed], notes: list[str]
    ) -> tuple[Segmentation, list[AnyArray]]:
        """The result, and the model's own states in each stretch."""
        kind = kind_named(self.kind)
        store = study.store
        steps = [each.steps for each in tracks.values()]
        if not any(steps):
            raise DataError(
                f"{some_of(list(tracks))}: no animal is tracked for long enough to label. "
                "Check the tracking and --fps."
            )
        check_resemblance({name: each.oddness for name, each in observed.items()})

        def label(names: Sequence[str]) -> list[Labelled]:
            sequences = [each[:] for name in names for each in observed[name].sequences]
            decoded, found = iter(kind.decode(self.fitted, sequences) if sequences else ()), []
            for name in names:
                track = loaded(tracks[name].track)
                stretches = stretches_of(track, self.preparation.body, self.clock, kind.min_steps)
                own = _by_frame(
                    track, list(zip(stretches, decoded, strict=False)), kind.latent_size(self.fitted)
                )
                found.append(
                    store.keep(own._replace(track=tracks[name].track) if own.track is track else own)
                )
            return found

        groups = map_groups(label, list(tracks), steps, study.memory, study.progress, "Labelling")
        *fields, paths = zip(*itertools.chain(*groups), strict=True)
        kept, states, latents = (store.loading(dict(zip(tracks, each, strict=True))) for each in fields)
        unmerged = mapped(np.append(self.numbering, NO_ANIMAL).take, states)
        result = Segmentation(
            self,
            tracks=kept,
            coverage={name: each.coverage for name, each in tracks.items()},
            syllables=mapped(self.merge, unmerged),
            latents=latents,
            unmerged=unmerged,
            sources={each.name: each.source for each in study.subjects},
            hashes={each.name: each.sha256 for each in study.subjects},
            videos={
                each.name: each.video for each in study.subjects if isinstance(each, Crops) and each.video
            },
            notes=notes,
        )
        return result, list(itertools.chain(*paths))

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


class Labelled(NamedTuple):
    """A track, denoised if it can be; each frame's state (T,) and latent (T, N); and each stretch's states."""

    track: Track
    states: np.ndarray
    latent: np.ndarray
    paths: list[np.ndarray]


def _by_frame(track: Track, parts: Sequence[tuple[Stretch, Decoded]], size: int) -> Labelled:
    """Lays each stretch's steps on the frames."""
    frames = len(track.points)
    states, latent = np.full(frames, NO_ANIMAL, np.int16), np.full((frames, size), np.nan, np.float32)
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
    if track.timeline.dropped is not None:  # No bout starts in a frame that nobody saw.
        before = states[track.timeline.recorded[track.timeline.latest]]
        states = np.where(states == NO_ANIMAL, states, before)
    return Labelled(track, states, latent, [decoded.states.astype(np.int16) for _, decoded in parts])
