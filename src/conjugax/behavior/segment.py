"""`segment`: fits syllables to a study's recordings."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from conjugax.behavior.exclusions import without_artefacts
from conjugax.behavior.features.kinematics import changepoint_interval
from conjugax.behavior.features.stretch import Clock
from conjugax.behavior.kinds import kind_named
from conjugax.behavior.kinds.base import Training
from conjugax.behavior.pipeline import Pipeline
from conjugax.behavior.prepare.preparation import Preparation, learn_preparation, learn_video_preparation
from conjugax.behavior.prepare.study import (
    Inputs,
    Reading,
    Study,
    open_study,
    origin,
    split_names,
    split_renaming,
)
from conjugax.behavior.quality.checks import (
    affordable_states,
    check_duration,
    check_length,
    check_order,
    check_syllables,
    check_video_rate,
)
from conjugax.behavior.quality.labels import LabelInputs, labels_of
from conjugax.behavior.quality.likeness import check_likeness
from conjugax.behavior.quality.second_fit import fit_again
from conjugax.behavior.resources import Resources, open_fitter
from conjugax.behavior.segmentation import Segmentation, Segmenter, assemble
from conjugax.errors import DataError, ModelError
from conjugax.io import Recording
from conjugax.io.video.crops import Crops
from conjugax.models.init.arrays import rank_by_size
from conjugax.runtime.memory import Memory
from conjugax.runtime.messages import called, keeping, some_of
from conjugax.runtime.progress import Progress, as_stage, no_progress
from conjugax.runtime.settings import check_count, check_seed

_MOST_STATES = 200  # Decoding takes time in the square of their number.


def segment(
    recordings: Inputs,
    *,
    fps: float | None = None,
    median_duration: float = 0.4,
    kind: str | None = None,
    num_states: int = 25,
    ignore: str | Iterable[str] = (),
    keypoints: str | Iterable[str] | None = None,
    rename: str | Mapping[str, str] | None = None,
    view: str | None = None,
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
        kind: "kinematic", "arhmm", "keypoint-slds" or "svae". By default the first, or for video the last.
        num_states: The most syllables to find.
        ignore: Keypoints to leave out, as a list or joined by commas.
        keypoints: The names of the points in tables with no header, likewise.
        rename: New names for keypoints, as `{"snout": "Nose"}` or `"snout=Nose,..."`. `ignore` takes the new ones.
        view: "above", "side" or "head-fixed". By default, whichever the recordings show.
        min_confidence: The score below which a point is missing. By default, the scores are judged as a whole.
        social: Describe each animal's nearest partner too: another track of its file or dataset, or another
            `Recording` in the same inner list.
        labels: An annotation to score the syllables against, as files or by recording. The fit does not see it.
        label_shift: The seconds by which that annotation runs late.
        check: Fit a second time without a fifth of the data, to see whether the syllables come out the same.
        seed: The same seed and recordings give the same syllables. The default kind needs none.
        memory: How much of the recordings and their features to hold at once, such as "2G". The rest waits on disk.
        scratch: A folder for that, in place of the system's, and for the progress of the fit. After an interruption,
            the same call carries on from there, to the same result. Remove it once the result is saved.
        progress: Called with a stage's name, the work done and the total.
    """
    _check_settings(kind, median_duration, num_states, min_confidence, seed)
    header = None if keypoints is None else split_names(keypoints)
    reading = Reading(header, fps, overrules=True, rename=split_renaming(rename))
    notes: list[str] = []
    resources = Resources.of(memory, scratch, progress)
    with keeping(notes), open_study(recordings, reading, resources, fps, named=reading.rename) as study:
        kind = kind or ("svae" if study.is_video else "kinematic")
        recipe = kind_named(kind)
        reading = dataclasses.replace(reading, overrules=any(map(reading.contradicts, study.recordings)))
        clock = Clock.suiting(study.rates, median_duration)
        check_video_rate(study)
        check_order(study, resources)
        known = labels_of(study, labels, label_shift)

        progress("Preparing", 0, len(study.recordings))
        preparation = _learn_preparation(study, kind, split_names(ignore), min_confidence, view, social)
        pipeline = Pipeline(study, preparation, recipe, clock, resources)
        steps = sum(pipeline.steps)
        check_length(steps, clock, pipeline.coverage)
        projection = recipe.learn_projection(pipeline.typical_stretches)
        if projection is not None and projection.matrix.size == 0:
            names = some_of(list(pipeline.tracks))
            raise DataError(f"{names}: the pose never changes, so there is nothing to segment.")
        observed = pipeline.observe(projection)
        sequences = [sequence for name in study.order for sequence in observed[name].sequences]
        count = affordable_states(num_states, steps, recipe.steps_per_state, clock)

    checksums = [observed[name].checksum for name in study.order]
    task = [kind, int(count), float(clock.rate), float(clock.bout), int(seed), checksums]
    # A second block, so that the notes so far are shown before the long wait.
    with keeping(notes), open_fitter(resources, task) as fitter:
        stage = "Fitting, from the checkpoint" if fitter.checkpoint.resumes else "Fitting"
        training = Training(count, clock, seed, fitter, projection)
        search = recipe.train(sequences, training, as_stage(progress, stage))
        found = search.fit.model.needs.num_labels or count
        segmenter = Segmenter(
            kind=kind,
            fitted=search.fit,
            numbering=np.arange(found),
            names=("",) * found,
            seed=int(seed),
            reading=reading,
            preparation=preparation,
            clock=clock,
            projection=projection,
            rounds=tuple(search.rounds),
            chosen=search.chosen,
            timescale=changepoint_interval(pipeline.typical_stretches()),
        )
        labelled = pipeline.label(search.fit, observed)
        unordered = assemble(segmenter, pipeline, labelled, notes)
        check_duration(unordered.bout_counts.median(), search.limit, clock, found < num_states)
        if check:
            paths = [path for name in study.order for path in labelled[name].paths]
            report = as_stage(progress, "Checking with a second fit")
            second = fit_again(recipe, sequences, paths, training._replace(states=found), report)
            segmenter = dataclasses.replace(segmenter, second_fit=second)
        segmenter = dataclasses.replace(segmenter, numbering=rank_by_size(unordered.usage()))
        result = without_artefacts(assemble(segmenter, pipeline, labelled, notes))
        check_likeness(result.tracks, preparation, applied=False)
        check_syllables(result.bout_counts, clock)
    return dataclasses.replace(result, labels=known, label_shift=label_shift)


def _check_settings(
    kind: str | None, duration: float, states: int, min_confidence: float | None, seed: int
) -> None:
    if kind is not None:
        kind_named(kind)
    if not 0 < duration < math.inf:
        raise ModelError(
            f"{called('median_duration')} must be a positive number of seconds, not {duration:g}."
        )
    check_count("num_states", states, least=2, most=_MOST_STATES)
    if min_confidence is not None and not math.isfinite(min_confidence):
        raise ModelError(f"{called('min_confidence')} must be a number, not {min_confidence}.")
    check_seed(seed)


def _learn_preparation(
    study: Study,
    kind: str,
    ignore: Sequence[str],
    min_confidence: float | None,
    view: str | None,
    social: bool,
) -> Preparation:
    recipe = kind_named(kind)
    if study.is_video:
        for_keypoints = {
            called("ignore"): bool(ignore),
            called("min_confidence"): min_confidence is not None,
            called("view"): view not in (None, "above"),
            called("social"): social,
            f"{called('kind')} {kind}": recipe.denoises,
        }
        if given := next((name for name, is_given in for_keypoints.items() if is_given), None):
            raise DataError(
                f"{given} is for keypoints, and {origin(study.recordings[0])} is video. Leave it out."
            )
        return learn_video_preparation([each for each in study.recordings if isinstance(each, Crops)])
    if social and not recipe.social:
        raise ModelError(
            f"{called('kind')} {kind} models one animal's pose alone. With {called('social')}, use the default kind."
        )
    recordings = [each for each in study.recordings if isinstance(each, Recording)]
    preparation = learn_preparation(recordings, study.rates, ignore, min_confidence, view)
    if len(preparation.keypoints) < recipe.min_keypoints:
        raise DataError(
            f"{called('kind')} {kind} models the pose, and one keypoint has none. Use the default kind."
            if len(preparation.keypoints) == 1
            else f"{called('kind')} {kind} needs {recipe.min_keypoints} keypoints or more. Use the default kind."
        )
    return dataclasses.replace(preparation, social=bool(social))
