"""A user's labels for one recording, and how they fall on its frames."""

import abc
import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from conjugax.io.labels.columns import BACKGROUND, Unit
from conjugax.io.source import Source
from conjugax.io.tables.table import fold
from conjugax.io.timeline import Timeline
from conjugax.runtime.messages import called

# Annotation tools and trackers often disagree about the last frame or two of one video.
_SLACK_FRAMES = 2
# Bouts that fill all but this share of the scored time leave only the pauses between two keys.
_SLACK_SHARE = 0.02
# A wrong frame rate could make labels up to this many times as long as their recording.
_WRONG_RATE = 4
_UNLIKELY = 1e-3
_MARKER = re.compile(r"((trial|session|test|scoring)_?)?(start|end|start_?(end|stop))")


@dataclasses.dataclass(frozen=True, eq=False)
class AbstractLabels(abc.ABC):
    """The rows that one rater wrote for one recording.

    Attributes:
        labels: (N,) the behaviour in each row, or None.
        start: (N,) when each row begins.
        unit: That of `start`.
    """

    source: Source
    labels: np.ndarray
    start: np.ndarray
    unit: Unit

    @abc.abstractmethod
    def per_frame(self, recording: str, timeline: Timeline) -> np.ndarray:
        """The behaviour (T,) in each of the recording's frames, or `BACKGROUND`, or None if it is unknown."""

    def _in_seconds(self, times: np.ndarray, timeline: Timeline) -> bool:
        if self.unit != "unstated":
            return self.unit == "seconds"
        if (times % 1).any():
            return True
        # As frames, numbers this small would all fall in the first 1/fps of the recording.
        in_seconds = times.max() <= timeline.duration + 1 or _overhang(times, timeline) <= 1
        self.source.note(
            f"its times are whole numbers with no unit, and are read as {'seconds' if in_seconds else 'frames'}"
            ", which fits the recording. To be sure, add `(s)` or `frame` to the columns' names."
        )
        return bool(in_seconds)

    def _origin(self, times: np.ndarray, timeline: Timeline) -> float:
        """What to add to these seconds to put them on the recording's clock: nothing, unless they do not fit it."""
        if _overhang(times, timeline) <= _overhang(times + timeline.start, timeline) + 1:
            return 0.0
        self.source.note(
            "its times do not fit the recording's timestamps, so they count from its first frame."
        )
        return timeline.start

    def _paint(self, first: np.ndarray, after: np.ndarray, labels: np.ndarray, length: int) -> np.ndarray:
        """Gives each row's label to the frames [first, after). A frame with two behaviours gets none."""
        codes, names = pd.factorize(labels)
        first, after = np.clip(np.round([first, after]), 0, length).astype(int)[:, codes >= 0]
        changes = np.zeros((length + 1, len(names) + 1), np.int32)
        np.add.at(changes, (first, codes[codes >= 0]), 1)
        np.add.at(changes, (after, codes[codes >= 0]), -1)
        return sole_behaviour(self.source, changes.cumsum(0)[:-1] > 0, [*names, None])

    def _check_start(self, recording: str, timeline: Timeline) -> None:
        if self.start.min() < min(timeline.start, 0) - 0.5 / timeline.fps:
            raise self.source.error(
                f"it has the negative time {self.start.min():g} s, but the recording {recording} starts at "
                f"{timeline.start:g} s. Correct or delete it."
            )

    def _check_end(self, end: float, slack: float, recording: str, timeline: Timeline) -> None:
        if end > timeline.length + slack:
            raise self.source.error(
                f"its labels run to frame {end:,.0f} ({end / timeline.fps:.1f} s), but the recording {recording} "
                f"has {timeline.length:,} frames ({timeline.duration:.1f} s at {timeline.fps:g} a second). "
                f"Check {called('fps')}, and that the two are of one video."
            )


class Annotation(NamedTuple):
    """What a file says of one recording.

    Attributes:
        titles: What the recording may be called, such as the file's name and the video that it cites.
        raters: The labels of each person who scored it.
    """

    source: Source
    titles: tuple[str, ...]
    raters: list[AbstractLabels]


@dataclasses.dataclass(frozen=True, eq=False)
class FrameLabels(AbstractLabels):
    """One row for each frame, or for each time bin.

    Attributes:
        timed: Whether the file says when each row is. If not, `start` only counts them.
        headed: Whether it was seen to have a header.
    """

    timed: bool
    headed: bool = True

    def per_frame(self, recording: str, timeline: Timeline) -> np.ndarray:
        rows = len(self.labels)
        length = timeline.length
        if timeline.dropped is not None and self._skips_dropped_frames(timeline):
            return self.per_frame(recording, Timeline(len(timeline.recorded), timeline.fps))[timeline.latest]
        if not self.timed and rows > length and pd.isna(self.labels[length:]).all():
            self.source.caution(
                f"it has {rows:,} rows for the {length:,} frames of {recording}. Those at the end have no label, and "
                "are left out. Blank lines higher up count as frames."
            )
            return self.labels[:length]
        if not self.headed and rows == length + 1 and self.labels[0] == "0":
            self.source.note(
                "it has one row too many, so its first, 0, is read as the header that pandas writes."
            )
            return self.labels[1:]
        if not self.timed and abs(rows - length) > _SLACK_FRAMES:
            raise self.source.error(
                f"it has {rows:,} rows of labels, but the recording {recording} has {length:,} frames. Give "
                "one row for each frame, with `na` for no label, or add a `frame` or `time` column."
            )
        if rows != length:
            self._check_start(recording, timeline)
            return self._paint(*self._edges(recording, timeline), self.labels, length)
        if rows > 1 and (self.unit == "seconds" or (self.start % 1).any()):
            step = np.diff(self.start).mean()
            if abs(step * length / timeline.duration - 1) > 0.05:
                self.source.caution(
                    f"its times give {1 / step:.4g} rows a second, but the recording is taken to have "
                    f"{timeline.fps:g} frames a second. Rows are paired with frames one to one. Check {called('fps')}."
                )
        return self.labels

    def _edges(self, recording: str, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """The frame at which each row starts, and the one after its last."""
        length = timeline.length
        is_dense = len(self.labels) > length / timeline.fps + 1  # There are more rows than seconds.
        counts_frames = self.unit == "frames" or (self.unit == "unstated" and is_dense)
        if counts_frames and not (self.start % 1).any():
            in_seconds = False
            first = self.start - 1 if self.start[0] == 1 else self.start
        else:
            in_seconds = self._in_seconds(self.start, timeline)
            first = self.start
        scale = timeline.fps if in_seconds else 1
        step = scale * (float(np.median(np.diff(first))) if len(first) > 1 else 1.0)
        first = scale * first
        after = np.append(first[1:], first[-1] + step)
        lists_onsets = self.timed and step > 1.5 and (self.labels[1:] != self.labels[:-1]).all()
        if not lists_onsets:
            after = np.where(after - first > 1.5 * step, first + step, after)
        if in_seconds and timeline.stamps is not None:
            seconds = np.stack([first, after]) / scale
            first, after = timeline.frame_at(seconds + self._origin(self.start, timeline))
        if lists_onsets:
            self.source.note("each row is taken to start a behaviour that lasts until the next row.")
            after[-1] = max(length, first[-1])
        self._check_end(after[-1], max(_SLACK_FRAMES, step), recording, timeline)
        if abs(after[-1] - length) >= max(step - 0.5, 0.5):
            self.source.caution(
                f"its labels end after {after[-1]:,.0f} frames, and the recording {recording} after "
                f"{length:,}. Only the frames that both have are scored."
            )
        return first, after

    def _skips_dropped_frames(self, timeline: Timeline) -> bool:
        """Whether the rows count only the frames that the recording's file has."""
        rows = len(self.labels)
        if self.unit == "seconds" or (self.start % 1).any() or rows == timeline.length:
            return False
        fits_file = abs(rows - len(timeline.recorded)) <= _SLACK_FRAMES
        return not timeline.counts_dropped or (fits_file and not self.timed)


@dataclasses.dataclass(frozen=True, eq=False)
class BoutLabels(AbstractLabels):
    """One row for each bout.

    Attributes:
        stop: (N,) when each ends.
        exact: Whether frames are known to count from 0, with `stop` the first frame after the bout.
        subjects: (N,) the animal that each describes, if the file says.
        exhaustive: Whether every bout of the scored time is listed, so that the rest of it is `BACKGROUND`.
            Otherwise, as between scattered clips, what is not listed is unknown.
        named: Whether the rows themselves name the recording.
        continued: Whether they run through several videos, of which the recording is one.
        video_duration: The seconds in the video from whose first frame they count, if the file says.
    """

    stop: np.ndarray
    exact: bool = False
    subjects: np.ndarray | None = None
    exhaustive: bool = True
    named: bool = False
    continued: bool = False
    video_duration: float | None = None

    def per_frame(self, recording: str, timeline: Timeline) -> np.ndarray:
        length = timeline.length
        first, after = self._edges(timeline)
        if not self.continued:
            self._check_start(recording, timeline)
        if not self.continued and not self._is_excerpt(after.max(), recording, timeline):
            self._check_end(after.max(), timeline.fps, recording, timeline)

        markers = np.array([bool(label and _MARKER.fullmatch(fold(label))) for label in self.labels])
        if markers.any():
            self.source.caution("its rows that mark a start or an end are not scored as behaviours.")
        rows = self._rows_of(recording) & ~markers
        frames = self._paint(first[rows], after[rows], self.labels[rows], length)
        if self.exhaustive:
            begin, end = self._scored_time(first, after, markers, recording, timeline)
            listed = self._paint(first[rows], after[rows], np.full(rows.sum(), "listed", object), length)
            rest = begin + np.flatnonzero(pd.isna(listed[begin:end]))
            if len(rest) > _SLACK_SHARE * (end - begin):
                frames[rest] = BACKGROUND
        return frames

    def _edges(self, timeline: Timeline) -> np.ndarray:
        """(2, N) the frame at which each bout starts, and the one after its last."""
        edges = np.stack([self.start, self.stop])
        if self._in_seconds(edges, timeline):
            origin = timeline.start if self._starts_with(timeline) else self._origin(edges, timeline)
            return timeline.frame_at(edges + origin)
        if not self.exact:
            first, after = edges
            # Where bouts touch, a frame cannot be in both, so `stop` is not part of the first.
            if not np.isin(after[after > first], first).any():
                after += 1
            if first.min() == 1 or (first.min() > 0 and after.max() == len(timeline.numbered) + 1):
                edges -= 1  # The file counts from 1.
        return timeline.frame_numbered(edges)

    def _starts_with(self, timeline: Timeline) -> bool:
        """Whether the video is known to start with the recording, whatever the recording's clock then says."""
        if self.continued or self.video_duration is None:
            return self.continued
        # If the clock is instead the video's own, the recording is what is left after its start.
        unrecorded = self.video_duration - timeline.duration
        return abs(unrecorded) < abs(unrecorded - timeline.start)

    def _is_excerpt(self, end: float, recording: str, timeline: Timeline) -> bool:
        """Whether the recording is so much shorter than its labels that no wrong rate or unit can be why."""
        if not (self.named and (self.stop % 1).any() and end > _WRONG_RATE * timeline.length):
            return False
        self.source.caution(
            f"{recording} is taken to be the first {timeline.duration:.1f} s of a longer video, whose later labels "
            "are left out."
        )
        return True

    def _scored_time(
        self, first: np.ndarray, after: np.ndarray, markers: np.ndarray, recording: str, timeline: Timeline
    ) -> tuple[int, int]:
        """The frames [begin, end) that the rater watched: all, unless markers or a long silence say otherwise."""
        length = timeline.length
        fps = timeline.fps
        order = np.argsort(first)
        longest_pause = np.max(first[order][1:] - np.maximum.accumulate(after[order])[:-1], initial=0)

        def is_unwatched(silence: float) -> bool:
            """Whether it is far longer than any pause, and bouts at random times would hardly leave it empty."""
            share = min(silence / length, 1)
            return silence > max(2 * longest_pause, fps) and (1 - share) ** len(first) < _UNLIKELY

        # A sole behaviour, such as freezing, often does not occur before a stimulus.
        starts_late = len(set(self.labels) - {None}) > 1 and is_unwatched(first.min())
        stops_early = is_unwatched(length - after.max())
        begin = first.min() if starts_late or markers[first.argmin()] else 0
        end = after.max() if stops_early or markers[after.argmax()] else length
        if starts_late or stops_early:
            self.source.caution(
                f"{recording} is taken to be scored only from {begin / fps:.1f} to {end / fps:.1f} s, as no bout "
                "comes near the rest. If that was watched too, list it as a bout of `other`."
            )
        return round(np.clip(begin, 0, length)), round(np.clip(end, 0, length))

    def _rows_of(self, recording: str) -> np.ndarray:
        """All but the other animals' bouts, if the recording is the track of one of the file's subjects."""
        subjects = set() if self.subjects is None else set(self.subjects) - {None}
        own = [subject for subject in subjects if f"_{fold(recording)}".endswith(f"_{fold(subject)}")]
        if own:
            return (self.subjects == max(own, key=len)) | pd.isna(self.subjects)
        if len(subjects) > 1:
            self.source.caution("no track is named after one of its subjects, so their bouts are pooled.")
        return np.ones(len(self.labels), bool)


def _overhang(times: np.ndarray, timeline: Timeline) -> float:
    """The seconds by which these times reach outside the recording."""
    return max(timeline.start - times.min(), 0) + max(times.max() - timeline.start - timeline.duration, 0)


def sole_behaviour(source: Source, marks: np.ndarray, names: list[str | None]) -> np.ndarray:
    """The name of the one column that each row of `marks` (T, B) sets, or None."""
    count = marks.sum(1)
    if (count > 1).any():
        source.caution("frames that have two behaviours at once are not scored.")
    return np.where(count == 1, np.array(names, object)[marks.argmax(1)], np.array(None))
