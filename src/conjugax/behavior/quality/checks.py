"""Reasons to doubt a segmentation. Each check gives a note, or an error if nothing can be labelled."""

import contextlib
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

import numpy as np

from conjugax.behavior.features.stretch import Clock
from conjugax.behavior.measures.bouts import BoutCounts
from conjugax.behavior.prepare.cleaning import GOOD_SCORE, confident_points
from conjugax.behavior.prepare.study import AnyRecording, Study, origin
from conjugax.behavior.prepare.track import Coverage
from conjugax.behavior.resources import Resources
from conjugax.behavior.series import is_seen, take_frames, thinned
from conjugax.errors import DataError, FileError, ShuffledFramesWarning
from conjugax.io import Recording
from conjugax.io.video.crops import Crops, holds_video
from conjugax.io.video.frames import open_video
from conjugax.runtime.messages import called, note, some_of
from conjugax.runtime.storage import loaded

_FEWEST_STEPS = 30  # About three bouts.
_FEWEST_BOUTS = 50  # A shorter recording's shares of the syllables are mostly chance.
ENOUGH_BOUTS = 500  # Twenty of each syllable, at the default number.
_UNLIKE = 3  # The mean square of a recording's features, which is 1 for the fitted ones together.
_DISORDER = (
    0.7  # The distance between neighbouring frames over that between any two, which is 1 when shuffled.
)
_FLICKER = 0.25  # A bout that lasts less than this share of the target is too short to be a movement.
_OTHER_RATE = 0.1  # A camera's true rate is often a few percent from the one in its videos' headers.
_SLACK_FRAMES = 2  # Decoders disagree about the last frame or two of one file.
_MOST_SOUGHT = 32  # recordings whose video is looked for
MOST_FLICKER = 0.25  # The share of bouts that may be so short.


def _is_shuffled(recording: AnyRecording) -> bool:
    """Whether neighbouring frames are about as far apart as any two, in every keypoint: a still one only jitters."""
    if isinstance(recording, Crops):
        points = recording.centroid[:, None]
    else:  # While the animal is hidden, the tracker's guesses do jump about.
        points = confident_points(loaded(recording), recording.keypoints, None, GOOD_SCORE)

    def apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(take_frames(points, first) - take_frames(points, second), axis=-1)
        counts = np.isfinite(distances).sum(0)
        return np.nansum(distances, 0) / np.where(counts >= _FEWEST_STEPS, counts, np.nan)

    frames = thinned(np.flatnonzero(is_seen(points[:-1]).any(1)), 5000)
    neighbours = apart(frames, frames + 1)
    limit = _DISORDER * apart(frames, np.random.default_rng(0).permutation(frames))
    return bool((neighbours > limit).any() and not (neighbours < limit).any())


def check_rates(study: Study, clock: Clock) -> None:
    """Checks that new recordings have enough frames for the steps of an earlier run."""
    for recording, fps in zip(study.recordings, study.rates, strict=True):
        if fps < clock.rate / 2:
            raise DataError(
                f"{origin(recording)} has {fps:g} frames per second, too few for a run that takes "
                f"{clock.rate:g} steps a second. Segment it together with the run's recordings."
            )
    if min(study.rates) < 0.95 * clock.rate:
        note(
            f"The run takes {clock.rate:g} steps a second, and these recordings have as few as "
            f"{min(study.rates):g} frames. They are interpolated, which makes fast movement look slower."
        )


def check_video_rate(study: Study) -> None:
    """Notes a frame rate that was assumed for a pose file, if the video beside it has another.

    Reading through a video is slow, so the first that is found stands for all.
    """
    for each, fps in itertools.islice(zip(study.recordings, study.rates, strict=True), _MOST_SOUGHT):
        if not isinstance(each, Recording) or each.source is None or each.fps or each.times is not None:
            continue
        if found := _video_beside(each.source, len(each.positions)):
            name, filmed = found
            if not math.isclose(filmed, fps, rel_tol=_OTHER_RATE):
                note(
                    f"{origin(each)} is taken at {fps:g} frames per second, but its video, {name}, has "
                    f"{filmed:.4g}. Check {called('fps')}: a wrong one gives wrong syllables."
                )
            return


def _video_beside(poses: Path, frames: int) -> tuple[str, float] | None:
    """The name and the rate of a video that has as many frames as a pose file, and whose name is within the file's."""
    for path in sorted(poses.parent.glob("*")):
        with contextlib.suppress(FileError):  # The syllables do not need the video.
            if path.stem in poses.name and path != poses and holds_video(path):
                video = open_video(path, as_tracked=True)
                if video.fps and abs(len(video) - frames) <= _SLACK_FRAMES:
                    return path.name, video.fps
    return None


def check_order(study: Study, resources: Resources) -> None:
    """Notes the recordings whose frames are not in time order."""
    flags = resources.map(_is_shuffled, study.recordings)
    if shuffled := [each.name for each, flag in zip(study.recordings, flags, strict=True) if flag]:
        note(
            f"The frames of {some_of(shuffled)} look shuffled: one is hardly more like the next than like any other. "
            "Their syllables mean nothing. Check that the rows are in time order, and that the animal moves.",
            ShuffledFramesWarning,
        )


def check_tracking(
    tracks: Mapping[str, Coverage], keypoints: Sequence[str], lacking: Container[tuple[str, str]] = ()
) -> None:
    """Notes the recordings in which the animal, or one of the `keypoints`, is mostly unseen.

    `lacking` holds the pairs of a recording and a keypoint that it does not have, of which the user has been told.
    """
    if empty := [name for name, track in tracks.items() if not track.present]:
        note(
            f"No animal is tracked in {some_of(empty)}, so no frame there has a syllable: too few keypoints "
            "have a position and a high enough confidence. Check the tracking."
        )
    if sparse := [name for name, track in tracks.items() if 0 < track.present < track.frames / 2]:
        note(f"The animal is absent from most frames of {some_of(sparse)}. Those frames have no syllable.")
    guessed: dict[str, list[str]] = {}
    for name, track in tracks.items():
        for number in np.flatnonzero(track.missing + track.outlying > track.present / 2).tolist():
            if (name, keypoints[number]) not in lacking:
                guessed.setdefault(keypoints[number], []).append(name)
    if guessed:
        places = [f"{keypoint} (in {some_of(names)})" for keypoint, names in guessed.items()]
        note(
            f"Some keypoints are filled in for most frames: {some_of(places)}. "
            f"Track them better, or fit a run that names them in {called('ignore')}."
        )


def check_length(steps: int, clock: Clock, tracks: Mapping[str, Coverage]) -> None:
    """Refuses a study that has too few `steps` in all to be fitted."""
    if steps < _FEWEST_STEPS:
        seconds = sum(track.present / track.fps for track in tracks.values())
        raise DataError(
            f"{some_of(list(tracks))}: the animal is tracked for {seconds:.1f} s in all, which is too short "
            f"to find bouts of {clock.bout:g} s. Give longer or more recordings, and check {called('fps')} "
            f"and {called('median_duration')}, which is in seconds."
        )


def affordable_states(wanted: int, steps: int, steps_per_state: int, clock: Clock) -> int:
    """As many of the states that are wanted as the data can support."""
    seconds = steps / clock.rate
    states = min(wanted, max(2, steps // steps_per_state))
    if states < wanted or seconds < ENOUGH_BOUTS * clock.bout:
        note(
            f"The animal is tracked for only {seconds:.0f} s, so other data will give other syllables. "
            + (f"Looking for {states} syllables, not {wanted}. " if states < wanted else "")
            + "Segment all of a study's recordings together."
        )
    return states


def check_resemblance(oddness: Mapping[str, float]) -> None:
    """Notes the recordings unlike the fitted ones. `oddness` is the mean square of each one's standard features."""
    if unlike := [name for name, value in oddness.items() if value > _UNLIKE]:
        note(
            f"The poses or movements in {some_of(unlike)} are far from the run's usual ones, so their "
            "syllables may mean little. Check the keypoints' order, the frame rate and the camera's view."
        )


def check_duration(median: float, limit: int, clock: Clock, few_states: bool) -> None:
    """Notes a median bout that is far from the target.

    Args:
        median: The median bout that was found, in seconds.
        limit: The `limit` of the search for it.
        clock: Holds the target.
        few_states: Whether the data allowed fewer states than were wanted.
    """
    if abs(median - clock.bout) <= max(0.15 * clock.bout, 1.01 / clock.rate):
        return
    if limit < 0:
        more = "more data" if few_states else f"a higher {called('num_states')}"
        cure = f"These recordings give no shorter bouts. Try {more}, or a longer duration."
    elif limit > 0:
        cure = f"These recordings give no longer bouts. Try a lower {called('num_states')}, or a shorter duration."
    else:
        cure = "This happens when there are few bouts. Try more data."
    note(
        f"Could not reach {called('median_duration')} {clock.bout:g}: the median bout is {median:.2f} s. {cure}"
    )


def flicker(counts: BoutCounts, clock: Clock) -> tuple[float, float]:
    """The share of bouts that are very short, and that length in seconds: a quarter of the target, or a step."""
    limit = max(_FLICKER * clock.bout, 1 / clock.rate)
    table = counts.durations
    return float(np.average(table["duration"] <= 1.001 * limit, weights=table["bouts"])), limit


def private_syllables(counts: BoutCounts, clock: Clock) -> dict[int, str] | None:
    """The syllables that mostly identify one recording, and its name; None without two to compare.

    Such a syllable fills a twentieth of that recording, and there has over half of its summed share of all of them.
    """
    frames = counts.frames
    enough = _FEWEST_BOUTS * clock.bout
    names = [name for name, each in frames.items() if each.sum() >= enough * counts.coverage[name].fps]
    if len(names) < 2:
        return None
    shares = np.stack([frames[name] / frames[name].sum() for name in names])
    # Of two recordings one always has over half, so the bar starts high and falls as they grow in number.
    private = (shares.max(0) >= 0.05) & (shares.max(0) > (0.5 + 0.85 / len(names)) * shares.sum(0))
    return {int(syllable): names[shares[:, syllable].argmax()] for syllable in np.flatnonzero(private)}


def check_syllables(counts: BoutCounts, clock: Clock) -> None:
    """Notes labels that flicker, and syllables that belong to one recording."""
    share, limit = flicker(counts, clock)
    if share > MOST_FLICKER:
        note(
            f"{share:.0%} of bouts last {limit:.2g} s or less, so the labels flicker, as they do with tracking jitter. "
            f"Name badly tracked keypoints in {called('ignore')}, or try another {called('kind')} "
            f"or a longer {called('median_duration')}."
        )
    if private := private_syllables(counts, clock):
        note(
            "Some syllables mostly identify one recording: "
            f"{some_of([f'{syllable} ({name})' for syllable, name in private.items()])}. Unless that animal "
            "behaves differently, they reflect its camera, lighting or tracking, and would bias a comparison."
        )
