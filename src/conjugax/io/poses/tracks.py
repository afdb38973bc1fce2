"""What every pose reader returns, and the rules that all formats share."""

import dataclasses
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from conjugax.io.source import Source, listing
from conjugax.io.timeline import Timeline, count_frames

_RARE = 0.05  # the share of frames below which a detection may be taken for a false one
_FLICKER = 10  # frames in a row


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """One animal in a file. `label` is "" if the file has only one. The rest is as in a `Recording`."""

    label: str
    keypoints: tuple[str, ...]
    positions: np.ndarray
    confidence: np.ndarray | None = None
    fps: float | None = None
    times: np.ndarray | None = None
    min_confidence: float | None = None


def at_frames(rows: Track, frames: np.ndarray, length: int) -> Track:
    """Puts each row at its frame, among `length` frames. The others are missing."""

    def placed(values: np.ndarray) -> np.ndarray:
        whole = np.full((length, *values.shape[1:]), np.nan)
        whole[frames] = values
        return whole

    return _map_rows(rows, placed)


def _map_rows(rows: Track, function: Callable[[np.ndarray], Any]) -> Track:
    arrays = {name: getattr(rows, name) for name in ("positions", "confidence", "times")}
    return dataclasses.replace(
        rows, **{name: function(each) for name, each in arrays.items() if each is not None}
    )


def at_times(source: Source, rows: Track, times: np.ndarray) -> Track:
    """For a file that does not number its frames: gives the rows their times, and a gap where those jump."""
    if len(times) < 2:
        return rows
    frames = count_frames(times)
    length = int(frames[-1]) + 1
    source.check_size(length * rows.positions[0].size)
    if length > len(frames):
        source.note(f"its timestamps skip {length - len(frames)} frames, which count as missing.")
    return at_frames(dataclasses.replace(rows, times=times), frames, length)


def split_tracks(
    source: Source, labels: np.ndarray, frames: np.ndarray, rows: Track, length: int
) -> list[Track]:
    """Turns rows, each one animal in one frame, into tracks of `length` frames. "" labels a row of no track."""
    labels = labels.astype(str)
    found = np.flatnonzero(_is_found(rows))
    names = list(dict.fromkeys(labels[labels != ""].tolist()))
    untracked = np.count_nonzero(labels[found] == "")
    if not names or (len(names) == 1 and _rarely_repeat(frames[found])):
        groups = {"": found}  # one animal, whether or not each of its rows was given the track
    else:
        by_label = pd.Series(found).groupby(labels[found]).indices
        groups = {name: found[by_label.get(name, [])] for name in names}
        if untracked:
            source.note(f"left out {untracked} detections that belong to no track.")
    parts = list(groups.items())
    kept = _real_tracks(source, list(groups), [np.unique(frames[own]) for _, own in parts])
    source.check_size(len(kept) * length * rows.positions[0].size)
    tracks = []
    for name, own in (parts[number] for number in kept):
        best = _one_per_frame(source, own, frames, rows)
        track = at_frames(_map_rows(rows, operator.itemgetter(best)), frames[best], length)
        tracks.append(dataclasses.replace(track, label=name if len(parts) > 1 else ""))
    return tracks


def _one_per_frame(source: Source, own: np.ndarray, frames: np.ndarray, rows: Track) -> np.ndarray:
    """Of a track's `own` rows that share a frame, the one that a person placed, or else the best scored."""
    distinct, counts = np.unique(frames[own], return_counts=True)
    if counts.max() == 1:
        return own
    scores = np.full((len(own), 1), np.nan) if rows.confidence is None else rows.confidence[own]
    placed = np.isnan(scores).all(axis=1)
    if not _rarely_repeat(frames[own[~placed]]) or len(set(frames[own[placed]])) < placed.sum():
        raise source.error(
            f"frame {distinct[counts.argmax()]} holds {counts.max()} animals that nothing tells apart. "
            "Run the tracker's identity step, or keep one animal per frame."
        )
    source.note(
        f"{(counts > 1).sum()} frames hold a second, weaker detection of an animal, which is left out."
    )
    ranked = own[np.lexsort((-np.nansum(scores, axis=1), ~placed))]
    return ranked[np.unique(frames[ranked], return_index=True)[1]]


def _rarely_repeat(frames: np.ndarray) -> bool:
    return len(frames) <= (1 + _RARE) * len(np.unique(frames))


def labelled(parts: Iterable[tuple[str, list[Track]]]) -> list[Track]:
    """The tracks of a file's parts, such as sheets or videos. If there are several, their names join the labels."""
    named = list(parts)
    if len(named) == 1:
        return named[0][1]
    return [
        dataclasses.replace(track, label="_".join(filter(None, [name, track.label])))
        for name, tracks in named
        for track in tracks
    ]


def clean_tracks(source: Source, tracks: list[Track]) -> list[Track]:
    """Gives missing points one form, and leaves out the tracks that hold no animal."""
    tracks = [_clean(source, track) for track in tracks]
    frames = [np.flatnonzero(_is_found(track)) for track in tracks]
    return [tracks[number] for number in _real_tracks(source, [track.label for track in tracks], frames)]


def _is_found(track: Track) -> np.ndarray:
    return np.isfinite(track.positions).all(axis=-1).any(axis=-1)


def _clean(source: Source, track: Track) -> Track:
    positions = np.array(track.positions, dtype=float, order="C")
    if positions.ndim != 3 or positions.shape[1:] not in [
        (len(track.keypoints), 2),
        (len(track.keypoints), 3),
    ]:
        raise source.error(
            f"its positions have the shape {positions.shape}, which is not (frames, {len(track.keypoints)} "
            "points, 2 or 3). Export it again."
        )
    if len(set(track.keypoints)) < len(track.keypoints):
        raise source.error(f"two of its points share a name ({listing(track.keypoints)}). Rename one.")
    if np.isinf(positions).any():
        frame, point, _ = np.argwhere(np.isinf(positions))[0]
        raise source.error(
            f"{track.keypoints[point]} is infinite in frame {frame}. Store NaN if it is missing."
        )
    missing = np.isnan(positions).any(axis=-1) | _placeholders(source, positions, track.confidence)
    if track.confidence is not None:
        missing |= track.confidence == -1  # how DeepLabCut pads the animals that it did not find
    confidence = None
    if track.confidence is not None and np.isfinite(track.confidence).any():
        scores = np.asarray(track.confidence, dtype=float)
        # A point with no score was placed by a person.
        confidence = np.where(missing, 0.0, np.where(np.isfinite(scores), scores, 1.0))
    positions[missing] = np.nan
    fps = track.fps if track.fps and 0 < track.fps < np.inf else None
    if track.times is not None:
        fps = Timeline.of(track.times).fps
    return dataclasses.replace(track, positions=positions, confidence=confidence, fps=fps)


def _placeholders(source: Source, positions: np.ndarray, confidence: np.ndarray | None) -> np.ndarray:
    """The points that a tracker wrote as zeros because it did not find them."""
    at_origin = (positions == 0).all(axis=-1)
    if not at_origin.any():
        return at_origin
    unscored = at_origin & (False if confidence is None else confidence <= 0)
    # A point that never leaves the origin is the centre of the coordinates, unless all the others join it.
    centre = (at_origin | np.isnan(positions[..., 0])).all(axis=0)
    absent = at_origin.all(axis=1, keepdims=True) & (positions.shape[1] > 1)
    likely = at_origin & ~unscored & (~centre | absent)
    if likely.sum() < 2:  # once may be where a track starts
        return unscored
    source.note("points that lie exactly at zero are read as missing, which is how trackers mark them.")
    return unscored | likely


def _real_tracks(source: Source, labels: list[str], frames: list[np.ndarray]) -> list[int]:
    """The tracks that are animals, given the frames that each is found in; the rest are stray detections."""
    counts = np.array(list(map(len, frames)))
    if not counts.any():
        raise source.error("no point is tracked in any frame. Track the video again, or remove the file.")
    stray = (counts < _RARE * counts.max()) & (np.array(list(map(_lasting, frames))) < 100)
    if stray.any():
        source.note(
            f"left out the tracks found in {counts[stray].max()} frames or fewer "
            f"({listing(np.array(labels)[stray])}). If they are pieces of an animal's track, join them first."
        )
    return np.flatnonzero(~stray).tolist()


def _lasting(frames: np.ndarray) -> int:
    """How many of the frames lie in runs that outlast a flicker."""
    _, runs = np.unique(frames - np.arange(len(frames)), return_counts=True)
    return int(runs[runs > _FLICKER].sum())
