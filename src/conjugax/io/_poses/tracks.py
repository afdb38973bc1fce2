"""What every pose reader returns, and the rules that all formats share."""

import dataclasses

import numpy as np

from conjugax.io._source import Source, listing
from conjugax.io.timeline import Timeline, count_frames


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """One animal in a file. `label` is "" if the file has only one. `times` are as in a `Recording`."""

    label: str
    keypoints: tuple[str, ...]
    positions: np.ndarray
    confidence: np.ndarray | None = None
    fps: float | None = None
    times: np.ndarray | None = None


def at_frames(rows: Track, frames: np.ndarray, length: int) -> Track:
    """Puts each row at its frame, among `length` frames. The others are missing."""

    def placed(values: np.ndarray) -> np.ndarray:
        whole = np.full((length, *values.shape[1:]), np.nan)
        whole[frames] = values
        return whole

    arrays = {name: getattr(rows, name) for name in ("positions", "confidence", "times")}
    return dataclasses.replace(
        rows, **{name: placed(each) for name, each in arrays.items() if each is not None}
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
    """Turns rows, each one animal in one frame, into tracks of `length` frames."""
    names, first, which = np.unique(labels, return_index=True, return_inverse=True)
    found = np.isfinite(rows.positions).all(axis=-1).any(axis=-1)
    kept = _real_tracks(source, list(names), np.bincount(which[found], minlength=len(names)))
    source.check_size(len(kept) * length * rows.positions[0].size)
    tracks = []
    for number in sorted(kept, key=lambda number: first[number]):
        own = which == number
        unique, counts = np.unique(frames[own], return_counts=True)
        if counts.max() > 1:
            raise source.error(
                f"frame {unique[counts.argmax()]} holds {counts.max()} animals that nothing tells apart. "
                "Run the tracker's identity step, or keep one animal per frame."
            )
        positions = np.full((length, *rows.positions.shape[1:]), np.nan)
        positions[frames[own]] = rows.positions[own]
        confidence = None
        if rows.confidence is not None:
            confidence = np.full(positions.shape[:2], np.nan)
            confidence[frames[own]] = rows.confidence[own]
        label = str(names[number]) if len(names) > 1 else ""
        tracks.append(Track(label, rows.keypoints, positions, confidence, rows.fps))
    return tracks


def clean_tracks(source: Source, tracks: list[Track]) -> list[Track]:
    """Gives missing points one form, and leaves out the tracks that hold no animal."""
    tracks = [_clean(source, track) for track in tracks]
    counts = np.array([np.isfinite(track.positions[..., 0]).any(axis=1).sum() for track in tracks])
    return [tracks[number] for number in _real_tracks(source, [track.label for track in tracks], counts)]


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


def _real_tracks(source: Source, labels: list[str], counts: np.ndarray) -> list[int]:
    """The tracks that are animals, given how many frames each is found in; the rest are stray detections."""
    if not counts.any():
        raise source.error("no point is tracked in any frame. Track the video again, or remove the file.")
    stray = counts < min(100, 0.05 * counts.max())
    if stray.any():
        source.note(
            f"left out the tracks found in {counts[stray].max()} frames or fewer "
            f"({listing(np.array(labels)[stray])}). If they are pieces of an animal's track, join them first."
        )
    return np.flatnonzero(~stray).tolist()
