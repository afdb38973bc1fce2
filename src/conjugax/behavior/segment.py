"""The pipeline from recordings to syllables."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from conjugax.behavior.budget import recordings_store
from conjugax.behavior.features.clock import Clock
from conjugax.behavior.features.stretch import Stretch, stretches_of
from conjugax.behavior.features.timescale import changepoint_interval
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.kinds.fitter import open_fitter
from conjugax.behavior.measures.bouts import NO_ANIMAL
from conjugax.behavior.prepare.body import Body
from conjugax.behavior.prepare.preparation import Preparation, learn_preparation, learn_video_preparation
from conjugax.behavior.prepare.reading import Reading, names, origin
from conjugax.behavior.prepare.series import typical
from conjugax.behavior.prepare.study import Inputs, Study, open_study
from conjugax.behavior.prepare.tracks import Prepared, observe, prepare
from conjugax.behavior.quality.checks import (
    affordable_states,
    check_duration,
    check_length,
    check_order,
    check_syllables,
)
from conjugax.behavior.quality.labels import LabelInputs
from conjugax.behavior.quality.second_fit import fit_again
from conjugax.behavior.segmentation import Segmentation
from conjugax.behavior.segmenter import Segmenter
from conjugax.errors import DataError, ModelError
from conjugax.io import Recording
from conjugax.io.video.crops import Crops
from conjugax.runtime.memory import Memory, budget
from conjugax.runtime.messages import keeping, some_of
from conjugax.runtime.progress import Progress, as_stage, no_progress
from conjugax.runtime.settings import check_count, check_seed
from conjugax.runtime.storage import loaded, mapped

_MOST_STATES = 200


def segment(
    recordings: Inputs,
    *,
    fps: float | None = None,
    median_duration: float = 0.4,
    kind: str | None = None,
    num_states: int = 25,
    ignore: str | Iterable[str] = (),
    keypoints: str | Iterable[str] | None = None,
    min_confidence: float | None = None,
    social: bool = False,
    labels: LabelInputs | None = None,
    label_shift: float = 0,
    check: bool = True,
    seed: int = 0,
    memory: Memory = None,
    scratch: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> Segmentation:
    """Fits one set of syllables to all the recordings, and labels every frame. See docs/reference/syllables.md.

    Args:
        recordings: Pose files, videos or crops, by name, folder or glob; `conjugax.io.Recording`s; or datasets of
            the `movement` package. One, or a list.
        fps: Frames per second. By default, each file's own. It must agree with any timestamps.
        median_duration: The median bout to aim for, in seconds.
        kind: "kinematic", "arhmm", "keypoint-slds" or "svae". By default the first, or for video the second.
        num_states: The most syllables to find.
        ignore: Keypoints to leave out, as a list or joined by commas.
        keypoints: The names of the points in tables with no header, likewise.
        min_confidence: The score below which a point is missing. By default, half a recording's good scores.
        social: Describe each animal's nearest partner too: another track of its file or dataset, or another
            `Recording` in the same inner list.
        labels: An annotation to score the syllables against, as files or by recording. The fit does not see it.
        label_shift: The seconds by which that annotation runs late.
        check: Fit a second time, to measure agreement between seeds and held-out fit.
        seed: The same seed and recordings give the same syllables.
        memory: How much of the recordings and their features to hold at once, such as "2G". The rest waits on disk.
        scratch: A folder for that, in place of the system's, and for the progress of the fit. After an interruption,
            the same call carries on from there, to the same result. Remove it once the result is saved.
        progress: Called with a stage's name, the work done and the total.
    """
    _check_settings(kind, median_duration, num_states, min_confidence, seed)
    reading = Reading(None if keypoints is None else names(keypoints), fps, overrules=True)
    notes: list[str] = []
    memory = budget(memory)
    store = recordings_store(memory, scratch)
    with keeping(notes), open_study(recordings, reading, store, memory, progress) as study:
        kind = kind or ("arhmm" if study.is_video else "kinematic")
        recipe = kind_named(kind)
        reading = dataclasses.replace(reading, overrules=any(map(reading.contradicts, study.subjects)))
        clock = Clock.suiting(study.rates, median_duration)
        check_order(study)
        known = study.read_labels(labels, label_shift)

        progress("Preparing", 0, len(study.subjects))
        preparation = _learn_preparation(study, kind, names(ignore), min_confidence, social)
        tracks = prepare(study, preparation, recipe, clock)
        steps = sum(each.steps for each in tracks.values())
        check_length(steps, clock, {name: each.coverage for name, each in tracks.items()})
        stretches = functools.partial(
            _typical, list(tracks.values()), preparation.body, clock, recipe.min_steps
        )
        projection = recipe.learn_projection(stretches())
        if projection is not None and projection.matrix.size == 0:
            raise DataError(
                f"{some_of(list(tracks))}: the pose never changes, so there is nothing to segment."
            )
        observed = observe(study, tracks, preparation.body, recipe, clock, projection)
        sequences = [sequence for each in observed.values() for sequence in each.sequences]
        count = affordable_states(num_states, steps, recipe.steps_per_state, clock)

    checksums = [each.checksum for each in observed.values()]
    task = [kind, int(count), float(clock.rate), float(clock.bout), int(seed), checksums]
    # A second block, so that the notes so far are shown before the long wait.
    with keeping(notes), open_fitter(store, memory, task) as fitter:
        stage = "Fitting, from the checkpoint" if fitter.checkpoint.resumes else "Fitting"
        search = recipe.train(sequences, count, clock, seed, fitter, as_stage(progress, stage))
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
            timescale=changepoint_interval(stretches()),
        )
        result, paths = segmenter._label(study, tracks, observed, notes)
        check_duration(result.census.median(), search.limit, clock, count < num_states)
        report = as_stage(progress, "Checking with another seed")
        second = fit_again(recipe, sequences, paths, count, clock, seed, fitter, report) if check else None
        result = _by_usage(result, dataclasses.replace(segmenter, second_fit=second))
        check_syllables(result)
    return dataclasses.replace(result, labels=known, label_shift=label_shift)


def _typical(tracks: Sequence[Prepared], body: Body, clock: Clock, least: int) -> Iterator[Stretch]:
    """The stretches of the tracks that stand for the study."""
    for index in typical([each.steps for each in tracks]):
        yield from stretches_of(loaded(tracks[index].track), body, clock, least)


def _check_settings(
    kind: str | None, duration: float, states: int, min_confidence: float | None, seed: int
) -> None:
    if kind is not None:
        kind_named(kind)
    if not 0 < duration < math.inf:
        raise ModelError(f"--median-duration must be a positive number of seconds, not {duration:g}.")
    check_count("--states", states, least=2, most=_MOST_STATES)
    if min_confidence is not None and not math.isfinite(min_confidence):
        raise ModelError(f"--min-confidence must be a number, not {min_confidence}.")
    check_seed(seed)


def _learn_preparation(
    study: Study,
    kind: str,
    ignore: Sequence[str],
    min_confidence: float | None,
    social: bool,
) -> Preparation:
    recipe = kind_named(kind)
    if study.is_video:
        flags = {"--ignore": ignore, "--min-confidence": min_confidence is not None, "--social": social}
        for flag, given in (flags | {f"--kind {kind}": recipe.denoises}).items():
            if given:
                raise DataError(
                    f"{flag} is for keypoints, and {origin(study.subjects[0])} is video. Leave it out."
                )
        return learn_video_preparation([each for each in study.subjects if isinstance(each, Crops)])
    if social and not recipe.social:
        raise ModelError(
            f"--kind {kind} models one animal's pose alone. With --social, use the default kind."
        )
    recordings = [each for each in study.subjects if isinstance(each, Recording)]
    preparation = learn_preparation(recordings, study.rates, ignore, min_confidence)
    if len(preparation.keypoints) < recipe.min_keypoints:
        raise DataError(
            f"--kind {kind} models the pose, and one keypoint has none. Use the default kind."
            if len(preparation.keypoints) == 1
            else f"--kind {kind} needs {recipe.min_keypoints} keypoints or more. Use the default kind."
        )
    return dataclasses.replace(preparation, social=bool(social))


def _by_usage(result: Segmentation, segmenter: Segmenter) -> Segmentation:
    """Renumbers the syllables, the most used first."""
    numbering = np.argsort(np.argsort(-result.usage(), kind="stable"))
    syllables = mapped(np.append(numbering, NO_ANIMAL).take, result.syllables)
    segmenter = dataclasses.replace(segmenter, numbering=numbering)
    return dataclasses.replace(result, segmenter=segmenter, syllables=syllables, unmerged=syllables)
