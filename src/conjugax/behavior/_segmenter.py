"""A fitted syllable model, and the syllables that it finds."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from conjugax.behavior._bouts import NO_ANIMAL, bouts, transition_counts
from conjugax.behavior._checks import check_resemblance, check_tracking
from conjugax.behavior._clock import Clock
from conjugax.behavior._kinds import kind_named
from conjugax.behavior._notes import keeping, note, some_of
from conjugax.behavior._preparation import Preparation
from conjugax.behavior._projection import Projection
from conjugax.behavior._reading import Inputs, Reading, names, origin
from conjugax.behavior._stickiness import Round
from conjugax.behavior._storage import from_section, to_section
from conjugax.behavior._track import Track
from conjugax.errors import DataError, FileError
from conjugax.fitting import Fitted, load
from conjugax.io import Recording

Progress = Callable[[str, int, int], None]

_SECTION = "preparation"


def no_progress(stage: str, done: int, total: int) -> None:
    pass


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmenter:
    """All that is needed to label recordings as a run did. `segment` makes one, and `load` restores it.

    Attributes:
        kind: The kind of syllable.
        fitted: The hidden Markov model of the features.
        numbering: The syllable of each of that model's states.
    """

    kind: str
    fitted: Fitted
    numbering: np.ndarray
    seed: int
    reading: Reading
    preparation: Preparation
    clock: Clock
    projection: Projection
    rounds: tuple[Round, ...]
    chosen: int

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
        progress: Progress = no_progress,
    ) -> "Segmentation":
        """Labels recordings in this run's numbering. Their units and keypoint order may differ from its own.

        Args:
            inputs: As for `segment`.
            fps: Their frame rate. By default it is the one that each file states, or else the run's.
            keypoints: The names of the points in tables with no header. By default, the run's.
            progress: Called with a stage's name, the work done and the total.
        """
        reading = self.reading if fps is None else Reading(self.reading.keypoints, fps, overrules=True)
        if keypoints is not None:
            reading = dataclasses.replace(reading, keypoints=names(keypoints))
        notes: list[str] = []
        with keeping(notes):
            progress("Reading", 0, 1)
            recordings = reading.read(inputs)
            progress("Reading", 1, 1)
            rates = [reading.rate(recording) for recording in recordings]
            self._check_rates(recordings, rates)
            tracks = prepare(self.preparation, recordings, rates, progress)
            syllables = self._label(tracks, progress)
        return Segmentation(self, recordings, tracks, syllables, notes)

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

    def _label(self, tracks: Mapping[str, Track], progress: Progress) -> dict[str, np.ndarray]:
        kind, body = kind_named(self.kind), self.preparation.body
        places: list[tuple[str, slice]] = []
        features: dict[str, list[np.ndarray]] = {}
        for name, track in tracks.items():
            progress("Labelling", len(features), len(tracks) + 1)
            stretches = kind.stretches(track, body, self.clock)
            places += [(name, span) for span, _ in stretches]
            features[name] = [self.projection(blocks) for _, blocks in stretches]
        if not places:
            raise DataError(
                f"{some_of(list(tracks))}: no animal is tracked for long enough to label. "
                "Check the tracking and --fps."
            )
        check_resemblance(features)

        # In float64, so that the rounding of one batch or another cannot tip a near tie between two paths.
        paths = self.fitted.states([stretch for stretches in features.values() for stretch in stretches])
        syllables = {name: np.full(len(track.points), NO_ANIMAL) for name, track in tracks.items()}
        for (name, span), path in zip(places, paths, strict=True):
            steps = self.clock.step_of(span.stop - span.start, tracks[name].fps)
            syllables[name][span] = self.numbering[path[steps]]
        progress("Labelling", 1, 1)
        return syllables

    def _check_rates(self, recordings: Sequence[Recording], rates: Sequence[float]) -> None:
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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """Recordings and their syllables.

    Attributes:
        segmenter: The model that labelled them.
        syllables: For each recording's name, the syllable of every frame; -1 where there is no animal.
        notes: The warnings that were given on the way.
    """

    segmenter: Segmenter
    recordings: Sequence[Recording]
    tracks: Mapping[str, Track]
    syllables: Mapping[str, np.ndarray]
    notes: Sequence[str]

    def frames(self, recording: str) -> pd.DataFrame:
        """One recording's `frame`, `syllable` (missing where there is no animal) and `time` in seconds."""
        syllables = self.syllables[recording]
        frame = np.arange(len(syllables))
        return pd.DataFrame(
            {
                "frame": frame,
                "syllable": pd.arrays.IntegerArray(syllables, syllables == NO_ANIMAL),
                "time": (frame / self.tracks[recording].fps).round(6),
            }
        )

    def bouts(self) -> pd.DataFrame:
        """Each bout's `recording`, `syllable`, first `frame`, number of `frames` and `duration` (s)."""
        tables = []
        for name, syllables in self.syllables.items():
            syllable, start, length = bouts(syllables)
            columns = {"recording": name, "syllable": syllable, "frame": start, "frames": length}
            tables.append(pd.DataFrame(columns | {"duration": length / self.tracks[name].fps}))
        return pd.concat(tables, ignore_index=True)

    def usage(self) -> np.ndarray:
        """Each syllable's share of the labelled time."""
        table = self.bouts()
        seconds = np.bincount(table["syllable"], table["duration"], len(self.segmenter.numbering))
        return seconds / seconds.sum()

    def transitions(self) -> np.ndarray:
        """How often a bout of one syllable directly follows one of another, as [from, to]."""
        return transition_counts(self.syllables.values(), len(self.segmenter.numbering))


def prepare(
    preparation: Preparation, recordings: Sequence[Recording], rates: Sequence[float], progress: Progress
) -> dict[str, Track]:
    tracks = {}
    for recording, fps in zip(recordings, rates, strict=True):
        tracks[recording.name] = preparation.track(recording, fps)
        progress("Preparing", len(tracks), len(recordings))
    check_tracking(tracks, preparation.keypoints)
    return tracks
