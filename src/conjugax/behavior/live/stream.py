"""Keypoints in, a frame at a time, and syllables out.

A stream has no pipeline of its own. At each of the model's steps it puts its last few seconds through the stages of
`Segmenter.apply`, as if the recording ended there, and reads off the label of the frame that has waited long enough.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from conjugax.behavior.columns import Animal
from conjugax.behavior.features.stretch import stretches_of
from conjugax.behavior.kinds import KINDS, kind_named
from conjugax.behavior.live.decoder import compile_decoder
from conjugax.behavior.live.gauge import Gauge
from conjugax.behavior.measures.bouts import NO_ANIMAL
from conjugax.behavior.pipeline import by_frame
from conjugax.behavior.prepare.cleaning import confident_points, scores_of
from conjugax.behavior.prepare.study import Reading, origin
from conjugax.behavior.syllable_model import SyllableModel
from conjugax.behavior.taught.behaviors import BEHAVIOR
from conjugax.errors import DataError, ModelError
from conjugax.io import Recording
from conjugax.runtime.messages import called
from conjugax.runtime.settings import check_between

DELAY = 0.25  # Seconds. Gaps as long as this are bridged, so a dropped frame still gets its label.

_LONGEST_DELAY = 10
_CONTEXT_BOUTS = 12  # before the frame that is labelled. The slowest feature has a deviation of five.


class Label(NamedTuple):
    """What the animal was doing in one frame.

    Attributes:
        frame: Its number, from 0 when the stream was made or `reset`.
        syllable: None if there was no animal.
        name: The syllable's, or "".
        behavior: The taught behaviour, or "".
    """

    frame: int
    syllable: int | None
    name: str
    behavior: str


class SyllableStream:
    """Takes an animal's keypoints a frame at a time, and gives their syllables, in constant time and memory.

    `Segmenter.stream` makes one, from its `model` and `reading`, and describes `like`, `delay` and `behaviors`.

    Attributes:
        fps: The frames that it expects in a second.
        keypoints: The names of the points that it expects in each, in their order.
        lag: The delay, in frames.
        frames: How many it has taken since it was made or `reset`.
    """

    def __init__(
        self, model: SyllableModel, reading: Reading, like: Recording | None, delay: float, behaviors: bool
    ) -> None:
        self._model = model
        self._behaviors = model.behaviors if behaviors else None
        _check_streams(model, paired=self._behaviors is not None and self._behaviors.paired)
        check_between("delay", delay, 0, _LONGEST_DELAY)
        self.fps = _frame_rate(model, reading)
        self.lag = round(delay * self.fps)
        self.keypoints = tuple(reading.keypoints or model.preparation.keypoints)

        self._stride = max(1, round(self.fps / model.clock.rate))
        context = _CONTEXT_BOUTS * model.clock.bout * self.fps
        self._window = self._stride * math.ceil((context + self.lag) / self._stride)
        earlier = _earlier_frames(model, reading, self.keypoints, like)
        self._gauge = Gauge(model.preparation, earlier, self.fps, self._window)
        if like is not None and self._gauge.rig is None:
            raise DataError(
                f"{origin(like)} shows no animal in its last minutes, so it says nothing of the rig."
            )
        self._decode = compile_decoder(model, math.ceil(self._window * model.clock.rate / self.fps) + 1)
        if self._behaviors:  # This compiles its chain, so that no frame waits for that.
            scores = np.zeros((1, len(self._behaviors.names)))
            self._behaviors.chain.decode(scores, np.ones(1, bool), np.zeros(1))
        self.reset()

    def __repr__(self) -> str:
        return f"<SyllableStream after {self.frames} frames, with a delay of {self.lag}>"

    def reset(self) -> None:
        """Starts a new trial of the same animal on the same rig, and keeps what it has measured of those."""
        self.frames = 0
        self._labelled = 0  # the frames that had arrived when the window was last labelled
        self._syllables = np.array([NO_ANIMAL])
        self._behavior_codes = np.array([NO_ANIMAL])

    def update(self, positions: Any, confidence: Any = None) -> Label | None:
        """Takes the next frame, and labels the one `lag` frames before it. After an error, nothing was taken.

        It returns None for the first `lag` frames.

        Args:
            positions: (P, 2) or (P, 3), in the order of `keypoints`, with NaN for a missing point. Give None for a
                frame that was dropped.
            confidence: (P,) the tracker's scores, if it has any.
        """
        self._gauge.append(*self._checked(positions, confidence))
        self.frames += 1
        if self.frames % self._stride == 0:
            self._label_window()
        return self._label(self.frames - 1 - self.lag) if self.frames > self.lag else None

    def pending(self) -> list[Label]:
        """The labels that the last `lag` frames would get if the recording ended here. Later frames may change them."""
        return [self._label(frame) for frame in range(max(0, self.frames - self.lag), self.frames)]

    def _label(self, frame: int) -> Label:
        # A frame that came after the window was labelled is in the step that follows the window's last.
        place = max(min(frame - self._labelled, -1), -len(self._syllables))
        syllable = int(self._syllables[place])
        if syllable == NO_ANIMAL:
            return Label(frame, None, "", "")
        behavior = self._behaviors.names[self._behavior_codes[place]] if self._behaviors else ""
        return Label(frame, syllable, self._model.names[syllable], behavior)

    def _label_window(self) -> None:
        if (rig := self._gauge.rig) is None:
            return
        model = self._model
        kind = kind_named(model.kind)
        body = model.preparation.body
        track = rig.track(self._gauge.latest(min(self.frames, self._window)), self.fps)
        parts = [
            (stretch, self._decode(kind.observe(stretch, model.projection)))
            for stretch in stretches_of(track, body, model.clock, kind.min_steps)
        ]
        _, states, latent, _ = by_frame(track, parts, kind.latent_size(model.fitted))
        unmerged = np.append(model.numbering, NO_ANIMAL)[states]
        if self._behaviors and parts:
            animal = Animal(track, (), unmerged, latent, body, model.clock)
            self._behavior_codes = self._behaviors.label(animal)[BEHAVIOR].codes
        self._syllables = model.merge(unmerged)
        self._labelled = self.frames

    def _checked(self, positions: Any, confidence: Any) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.keypoints)
        shape = count, len(self._model.preparation.axes)
        try:
            positions = np.full(shape, np.nan) if positions is None else np.array(positions, float)
            confidence = np.full(count, np.nan) if confidence is None else np.array(confidence, float)
        except (TypeError, ValueError) as error:
            raise DataError(f"Frame {self.frames} must hold numbers: {error}") from None
        if positions.shape != shape or confidence.shape != (count,):
            raise DataError(
                f"Frame {self.frames} has positions of shape {positions.shape} and scores of shape "
                f"{confidence.shape}, but the stream takes {shape} and {(count,)}, for {', '.join(self.keypoints)}. "
                f"If your tracker gives other points, name them with {called('keypoints')}."
            )
        if np.isinf(positions).any() or np.isinf(confidence).any():
            raise DataError(f"Frame {self.frames} holds an infinite number. Give NaN for a missing point.")
        if count > 1 and (positions == positions[0]).all():  # a tracker's code for no animal, such as -1
            positions[:] = np.nan
        return positions, confidence


def _check_streams(model: SyllableModel, paired: bool) -> None:
    if not kind_named(model.kind).streams:
        able = " or ".join(name for name in KINDS if kind_named(name).streams)
        raise ModelError(
            f"A run of the kind {model.kind} cannot stream: it labels a recording by many passes over all of it. "
            f"Segment with {called('kind')} {able}."
        )
    if model.preparation.appearance is not None:
        raise ModelError("A stream takes keypoints, but this run was fitted to video. Segment tracked poses.")
    if model.preparation.social:
        raise ModelError(
            f"A stream follows one animal, but this run describes pairs. Segment without {called('social')}."
        )
    if paired:
        raise ModelError(
            "A stream follows one animal, but this run's behaviours were taught on animals with partners. "
            f"Give {called('behaviors=False')} for its syllables alone."
        )


def _frame_rate(model: SyllableModel, reading: Reading) -> float:
    if reading.fps is None:
        raise DataError(f"Give the camera's frame rate with {called('fps')}.")
    if reading.fps < model.clock.rate / 2:
        raise DataError(
            f"{reading.fps:g} frames per second are too few for a run that takes {model.clock.rate:g} steps a second."
        )
    return float(reading.fps)


def _earlier_frames(
    model: SyllableModel, reading: Reading, keypoints: tuple[str, ...], like: Recording | None
) -> Recording:
    """The frames of `like`, or none, with the stream's `keypoints` under the run's names."""
    if len(set(keypoints)) < len(keypoints):
        raise DataError(f"{called('keypoints')} names a point twice: {', '.join(keypoints)}.")
    dimensions = len(model.preparation.axes)
    stream = reading.renamed(Recording("The stream", keypoints, np.zeros((0, len(keypoints), dimensions))))
    assert isinstance(stream, Recording)
    model.preparation.check(stream)
    if like is None:
        return stream
    model.preparation.check(like)
    positions = confident_points(like, stream.keypoints, -np.inf)
    return dataclasses.replace(stream, positions=positions, confidence=scores_of(like, stream.keypoints))
