"""Reasons to doubt a segmentation."""

from collections.abc import Mapping, Sequence

import numpy as np

from conjugax.behavior.features.clock import Clock
from conjugax.behavior.prepare.series import quantile, thinned
from conjugax.behavior.prepare.study import Study, path_of
from conjugax.behavior.prepare.track import Coverage
from conjugax.behavior.segmentation import Segmentation
from conjugax.errors import DataError, ShuffledFramesWarning
from conjugax.runtime import hosts
from conjugax.runtime.messages import note, some_of

_FEWEST_STEPS = 30
_FEWEST_BOUTS, ENOUGH_BOUTS = 50, 500
_UNLIKE = 3
_DISORDER = 0.7
_FLICKER, MOST_FLICKER = 0.25, 0.25


def is_shuffled(points: np.ndarray) -> bool:
    """Whether neighbouring frames of (T, P, D) are about as far apart as any two."""

    def apart(first: np.ndarray, second: np.ndarray) -> float:
        distances = quantile(np.linalg.norm(points[first] - points[second], axis=-1), axis=1)
        return float(np.nanmean(distances)) if np.isfinite(distances).sum() >= _FEWEST_STEPS else np.nan

    frames = thinned(np.arange(len(points) - 1), 5000)
    return apart(frames, frames + 1) > _DISORDER * apart(frames, np.random.default_rng(0).permutation(frames))


def check_order(study: Study) -> None:
    flags = hosts.map_all(lambda each: is_shuffled(path_of(each)), study.subjects)
    if shuffled := [each.name for each, flag in zip(study.subjects, flags, strict=True) if flag]:
        note(
            f"The frames of {some_of(shuffled)} look shuffled: one is hardly more like the next than like any other. "
            "Their syllables mean nothing. Check that the rows are in time order, and that the animal moves.",
            ShuffledFramesWarning,
        )


def check_tracking(tracks: Mapping[str, Coverage], keypoints: Sequence[str]) -> None:
    if empty := [name for name, track in tracks.items() if not track.present]:
        note(
            f"No animal is tracked in {some_of(empty)}, so no frame there has a syllable: too few keypoints "
            "have a position and a high enough confidence. Check the tracking."
        )
    if sparse := [name for name, track in tracks.items() if 0 < track.present < track.frames / 2]:
        note(f"The animal is absent from most frames of {some_of(sparse)}. Those frames have no syllable.")
    guessed: dict[str, list[str]] = {}
    for name, track in tracks.items():
        for number in np.flatnonzero(track.missing + track.outlying > track.present / 2):
            guessed.setdefault(keypoints[number], []).append(name)
    if guessed:
        places = [f"{keypoint} (in {some_of(names)})" for keypoint, names in guessed.items()]
        note(
            f"Some keypoints are filled in for most frames: {some_of(places)}. "
            "Track them better, or fit a run that names them in --ignore."
        )


def check_partners(lonely: Sequence[str]) -> None:
    if lonely:
        note(f"In most frames of {some_of(lonely)} no partner is tracked, so its place is interpolated.")


def check_length(steps: int, clock: Clock, tracks: Mapping[str, Coverage]) -> None:
    if steps < _FEWEST_STEPS:
        seconds = sum(track.present / track.fps for track in tracks.values())
        raise DataError(
            f"{some_of(list(tracks))}: the animal is tracked for {seconds:.1f} s in all, which is too short "
            f"to find bouts of {clock.bout:g} s. Give longer or more recordings, and check --fps and "
            "--median-duration, which is in seconds."
        )


def affordable_states(wanted: int, steps: int, steps_per_state: int, clock: Clock) -> int:
    """As many of the states that are wanted as the data can support."""
    seconds = steps / clock.rate
    states = min(wanted, max(2, steps // steps_per_state))
    if states < wanted or seconds < ENOUGH_BOUTS * clock.bout:
        note(
            f"The animal is tracked for only {seconds:.0f} s, so other data will give other syllables. "
            + (f"Fitting {states} states, not {wanted}. " if states < wanted else "")
            + "Segment all of a study's recordings together."
        )
    return states


def check_resemblance(oddness: Mapping[str, float]) -> None:
    """`oddness` is the mean square of each recording's features, in the deviations of the fitted ones."""
    if unlike := [name for name, value in oddness.items() if value > _UNLIKE]:
        note(
            f"The poses or movements in {some_of(unlike)} are far from the run's usual ones, so their "
            "syllables may mean little. Check the keypoints' order, the frame rate and the camera's view."
        )


def check_duration(median: float, limit: int, clock: Clock, few_states: bool) -> None:
    """`limit` is the search's; `few_states` says that the data allowed fewer states than were wanted."""
    if abs(median - clock.bout) <= max(0.15 * clock.bout, 1.01 / clock.rate):
        return
    if limit < 0:
        more = "data" if few_states else "--states"
        cure = f"Bouts are this long at the least stickiness. Try more {more}, or a longer duration."
    elif limit > 0:
        cure = "Bouts are this short at the greatest stickiness. Try fewer --states, or a shorter duration."
    else:
        cure = "The search did not settle, as happens with few bouts. Try more data, or another --seed."
    note(f"Could not reach --median-duration {clock.bout:g}: the median bout is {median:.2f} s. {cure}")


def flicker(result: Segmentation) -> tuple[float, float]:
    """The share of bouts that are very short, and that length in seconds: a quarter of the target, or a step."""
    clock = result.segmenter.clock
    limit = max(_FLICKER * clock.bout, 1 / clock.rate)
    table = result.census.durations
    return float(np.average(table["duration"] <= 1.001 * limit, weights=table["bouts"])), limit


def private_syllables(result: Segmentation) -> dict[int, str] | None:
    """The syllables that mostly identify one recording, and its name; None without two to compare.

    Such a syllable fills a twentieth of that recording, and there has over half of its summed share of all of them.
    """
    counts, coverage = result.census.frames, result.census.coverage
    enough = _FEWEST_BOUTS * result.segmenter.clock.bout
    names = [name for name, each in counts.items() if each.sum() >= enough * coverage[name].fps]
    if len(names) < 2:
        return None
    shares = np.stack([counts[name] / counts[name].sum() for name in names])
    # Of two recordings one always has over half, so the bar starts high and falls as they grow in number.
    private = (shares.max(0) >= 0.05) & (shares.max(0) > (0.5 + 0.85 / len(names)) * shares.sum(0))
    return {int(syllable): names[shares[:, syllable].argmax()] for syllable in np.flatnonzero(private)}


def check_syllables(result: Segmentation) -> None:
    share, limit = flicker(result)
    if share > MOST_FLICKER:
        note(
            f"{share:.0%} of bouts last {limit:.2g} s or less, so the labels flicker, as they do with tracking jitter. "
            "Try --ignore for badly tracked keypoints, another --kind, or a longer --median-duration."
        )
    if private := private_syllables(result):
        note(
            "Some syllables mostly identify one recording: "
            f"{some_of([f'{syllable} ({name})' for syllable, name in private.items()])}. Unless that animal "
            "behaves differently, they reflect its camera, lighting or tracking, and would bias a comparison."
        )
