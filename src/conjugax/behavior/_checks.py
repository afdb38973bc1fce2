"""Reasons to doubt a segmentation."""

from collections.abc import Mapping, Sequence

import numpy as np

from conjugax.behavior._clock import Clock
from conjugax.behavior._notes import note, some_of
from conjugax.behavior._track import Track
from conjugax.errors import DataError

_FEWEST_STEPS = 30
_STEPS_PER_STATE = 40
_ENOUGH_BOUTS = 500
_UNLIKE = 3


def check_tracking(tracks: Mapping[str, Track], keypoints: Sequence[str]) -> None:
    empty = [name for name, track in tracks.items() if not track.present.any()]
    if empty:
        note(
            f"No animal is tracked in {some_of(empty)}, so no frame there has a syllable: too few keypoints "
            "have a position and a high enough confidence. Check the tracking."
        )
    tracked = {name: track for name, track in tracks.items() if name not in empty}
    if sparse := [name for name, track in tracked.items() if track.present.mean() < 0.5]:
        note(f"The animal is absent from most frames of {some_of(sparse)}. Those frames have no syllable.")
    if not tracked:
        return
    mostly = np.stack([track.filled[track.present].mean(0) > 0.5 for track in tracked.values()], 1).sum(1)
    if guessed := [
        keypoint + (f" (in {count} of {len(tracks)} recordings)" if len(tracks) > 1 else "")
        for keypoint, count in zip(keypoints, mostly, strict=True)
        if count
    ]:
        note(
            f"Some keypoints are filled in for most frames: {some_of(guessed)}. "
            "Track them better, or fit a run that names them in --ignore."
        )


def check_length(steps: int, clock: Clock, tracks: Mapping[str, Track]) -> None:
    if steps < _FEWEST_STEPS:
        seconds = sum(track.present.sum() / track.fps for track in tracks.values())
        raise DataError(
            f"{some_of(list(tracks))}: the animal is tracked for {seconds:.1f} s in all, which is too short "
            f"to find bouts of {clock.bout:g} s. Give longer or more recordings, and check --fps and "
            "--median-duration, which is in seconds."
        )


def affordable_states(wanted: int, steps: int, clock: Clock) -> int:
    """As many of the states that are wanted as the data can support."""
    seconds = steps / clock.rate
    states = min(wanted, max(2, steps // _STEPS_PER_STATE))
    if states < wanted or seconds < _ENOUGH_BOUTS * clock.bout:
        note(
            f"The animal is tracked for only {seconds:.0f} s, so other data will give other syllables. "
            + (f"Fitting {states} states, not {wanted}. " if states < wanted else "")
            + "Segment all of a study's recordings together."
        )
    return states


def check_resemblance(features: Mapping[str, Sequence[np.ndarray]]) -> None:
    """The features of the fitted recordings have a mean square of one."""
    unlike = [
        name
        for name, stretches in features.items()
        if stretches and np.mean(np.vstack(stretches) ** 2) > _UNLIKE
    ]
    if unlike:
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
