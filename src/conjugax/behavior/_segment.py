"""The pipeline from recordings to syllables."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from conjugax.behavior._bouts import NO_ANIMAL
from conjugax.behavior._checks import affordable_states, check_duration, check_length
from conjugax.behavior._clock import Clock
from conjugax.behavior._kinds import kind_named
from conjugax.behavior._kinds.base import AbstractKind
from conjugax.behavior._notes import keeping, some_of
from conjugax.behavior._preparation import Preparation, learn_preparation
from conjugax.behavior._progress import Progress, no_progress
from conjugax.behavior._projection import Projection
from conjugax.behavior._reading import Inputs, Reading, names
from conjugax.behavior._segmentation import Segmentation
from conjugax.behavior._segmenter import Segmenter, prepare
from conjugax.behavior._stretch import stretches_of
from conjugax.behavior._track import Track
from conjugax.errors import DataError, ModelError
from conjugax.settings import check_count

_MOST_STATES = 200


def segment(
    inputs: Inputs,
    *,
    fps: float | None = None,
    median_duration: float = 0.4,
    kind: str = "kinematic",
    states: int = 25,
    ignore: str | Iterable[str] = (),
    keypoints: str | Iterable[str] | None = None,
    min_confidence: float | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Segmentation:
    """Fits one set of syllables to all the recordings, and labels every frame. See docs/syllables.md.

    Args:
        inputs: Pose files, folders or globs, or `conjugax.io.Recording`s; one, or a list.
        fps: Frames per second. By default, the rate that each file states.
        median_duration: The median bout to aim for, in seconds.
        kind: "kinematic" or "arhmm".
        states: The most syllables to find.
        ignore: Keypoints to leave out, as a list or joined by commas.
        keypoints: The names of the points in tables with no header, likewise.
        min_confidence: The score below which a point is missing. By default, half a recording's good scores.
        seed: The same seed and recordings give the same syllables.
        progress: Called with a stage's name, the work done and the total.
    """
    recipe = kind_named(kind)
    _check_settings(median_duration, states, min_confidence, seed)
    reading = Reading(None if keypoints is None else names(keypoints), fps, overrules=True)
    notes: list[str] = []
    with keeping(notes):
        progress("Reading", 0, 1)
        recordings = reading.read(inputs)
        progress("Reading", 1, 1)
        rates = [reading.rate(recording) for recording in recordings]
        reading = dataclasses.replace(reading, overrules=any(map(reading.contradicts, recordings)))
        clock = Clock.suiting(rates, median_duration)

        progress("Preparing", 0, len(recordings))
        preparation = learn_preparation(recordings, rates, names(ignore), min_confidence)
        if len(preparation.keypoints) < recipe.min_keypoints:
            raise DataError(
                f"--kind {kind} models the pose, and one keypoint has none. Use the default kind."
            )
        tracks = prepare(preparation, recipe, recordings, rates, progress)
        projection, features = _observe(recipe, tracks, preparation, clock)
        count = affordable_states(states, sum(map(len, features)), clock)

    with keeping(notes):  # A second block, so that the notes so far are shown before the long wait.
        search = recipe.train(features, count, clock, seed, functools.partial(progress, "Fitting"))
        segmenter = Segmenter(
            kind=kind,
            fitted=search.fit,
            numbering=np.arange(count),
            names=("",) * count,
            seed=int(seed),
            reading=reading,
            preparation=preparation,
            clock=clock,
            projection=projection,
            rounds=tuple(search.rounds),
            chosen=search.chosen,
        )
        result = _by_usage(segmenter._label(recordings, tracks, notes, progress))
        check_duration(result.bouts()["duration"].median(), search.limit, clock, count < states)
    return result


def _check_settings(duration: float, states: int, min_confidence: float | None, seed: int) -> None:
    if not 0 < duration < math.inf:
        raise ModelError(f"--median-duration must be a positive number of seconds, not {duration:g}.")
    check_count("--states", states, least=2, most=_MOST_STATES)
    if min_confidence is not None and not math.isfinite(min_confidence):
        raise ModelError(f"--min-confidence must be a number, not {min_confidence}.")
    check_count("--seed", seed, least=0)


def _observe(
    kind: AbstractKind, tracks: Mapping[str, Track], preparation: Preparation, clock: Clock
) -> tuple[Projection | None, list[np.ndarray]]:
    stretches = [
        stretch
        for track in tracks.values()
        for stretch in stretches_of(track, preparation.body, clock, kind.min_steps)
    ]
    check_length(sum(stretch.steps for stretch in stretches), clock, tracks)
    projection = kind.learn_projection(stretches)
    if projection is not None and projection.matrix.size == 0:
        raise DataError(f"{some_of(list(tracks))}: the pose never changes, so there is nothing to segment.")
    return projection, [kind.observe(stretch, projection) for stretch in stretches]


def _by_usage(result: Segmentation) -> Segmentation:
    """Renumbers the syllables, the most used first."""
    numbering = np.argsort(np.argsort(-result.usage(), kind="stable"))
    syllables = {name: np.append(numbering, NO_ANIMAL)[each] for name, each in result.syllables.items()}
    segmenter = dataclasses.replace(result.segmenter, numbering=numbering)
    return dataclasses.replace(result, segmenter=segmenter, syllables=syllables, unmerged=syllables)
