"""A user's labels for one recording, and how they fall on its frames."""

import abc
import dataclasses
from typing import Literal

import numpy as np
import pandas as pd

from conjugax.io._source import Source
from conjugax.io._table import fold

Unit = Literal["frames", "seconds", "unstated"]

# Annotation tools and trackers often disagree about the last frame or two of one video.
_SLACK_FRAMES = 2


@dataclasses.dataclass(frozen=True, eq=False)
class AbstractAnnotation(abc.ABC):
    """The rows of a file that describe one recording.

    Attributes:
        titles: What the recording may be called, such as the file's name and the video that it cites.
        labels: (N,) the behaviour in each row, or None.
        start: (N,) when each row begins.
        unit: That of `start`.
    """

    source: Source
    titles: tuple[str, ...]
    labels: np.ndarray
    start: np.ndarray
    unit: Unit

    @abc.abstractmethod
    def per_frame(self, recording: str, length: int, fps: float) -> np.ndarray:
        """The behaviour (T,) in each of the recording's frames, or None."""

    def _in_seconds(self, times: np.ndarray, length: int, fps: float) -> bool:
        if self.unit != "unstated":
            return self.unit == "seconds"
        if (times % 1).any():
            return True
        # As frames, numbers this small would all fall in the first 1/fps of the recording.
        in_seconds = times.max() <= length / fps + 1
        self.source.note(
            f"its times are whole numbers with no unit, and are read as {'seconds' if in_seconds else 'frames'}"
            ", which fits the recording. To be sure, add `(s)` or `frame` to the columns' names."
        )
        return bool(in_seconds)

    def _paint(self, first: np.ndarray, after: np.ndarray, labels: np.ndarray, length: int) -> np.ndarray:
        """Gives each row's label to the frames [first, after). A frame with two behaviours gets none."""
        codes, names = pd.factorize(labels)
        first, after = (np.clip(np.round(edge), 0, length).astype(int)[codes >= 0] for edge in (first, after))
        changes = np.zeros((length + 1, len(names) + 1), np.int32)
        np.add.at(changes, (first, codes[codes >= 0]), 1)
        np.add.at(changes, (after, codes[codes >= 0]), -1)
        return sole_behaviour(self.source, changes.cumsum(0)[:-1] > 0, [*names, None])

    def _check_end(self, end: float, slack: float, recording: str, length: int, fps: float) -> None:
        if end > length + slack:
            raise self.source.error(
                f"its labels run to frame {end:,.0f} ({end / fps:.1f} s), but the recording {recording} has "
                f"{length:,} frames ({length / fps:.1f} s at {fps:g} a second). Check --fps, and that the two "
                "are of one video."
            )


@dataclasses.dataclass(frozen=True, eq=False)
class FrameLabels(AbstractAnnotation):
    """One row for each frame, or for each time bin.

    Attributes:
        timed: Whether the file says when each row is. If not, `start` only counts them.
        headed: Whether it was seen to have a header.
    """

    timed: bool
    headed: bool = True

    def per_frame(self, recording: str, length: int, fps: float) -> np.ndarray:
        rows = len(self.labels)
        if not self.timed and rows > length and pd.isna(self.labels[length:]).all():
            self.source.note(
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
        steps = np.diff(self.start)
        step = float(np.median(steps)) if rows > 1 else 1.0
        if rows == length:
            in_seconds = self.unit == "seconds" or (self.start % 1).any()
            if in_seconds and rows > 1 and abs(steps.mean() * fps - 1) > 0.05:
                self.source.note(
                    f"its times give {1 / steps.mean():.4g} rows a second, but the recording is taken to have "
                    f"{fps:g} frames a second. Rows are paired with frames one to one. Check --fps."
                )
            return self.labels

        counts_frames = self.unit == "frames" or (self.unit == "unstated" and rows > length / fps + 1)
        if counts_frames and not (self.start % 1).any():
            first = self.start - (self.start[0] == 1)
        else:
            scale = fps if self._in_seconds(self.start, length, fps) else 1
            first, step = self.start * scale, step * scale
        after = np.append(first[1:], first[-1] + step)
        if self.timed and step > 1.5 and (self.labels[1:] != self.labels[:-1]).all():
            self.source.note("each row is taken to start a behaviour that lasts until the next row.")
            after[-1] = max(length, first[-1])
        else:
            after = np.where(after - first > 1.5 * step, first + step, after)
        self._check_end(after[-1], max(_SLACK_FRAMES, step), recording, length, fps)
        if rows != length and abs(after[-1] - length) >= max(step - 0.5, 0.5):
            self.source.note(
                f"its labels end after {after[-1]:,.0f} frames, and the recording {recording} after "
                f"{length:,}. Only the frames that both have are scored."
            )
        return self._paint(first, after, self.labels, length)


@dataclasses.dataclass(frozen=True, eq=False)
class BoutLabels(AbstractAnnotation):
    """One row for each bout.

    Attributes:
        stop: (N,) when each ends.
        exact: Whether frames are known to count from 0, with `stop` the first frame after the bout.
        subjects: (N,) the animal that each describes, if the file says.
    """

    stop: np.ndarray
    exact: bool = False
    subjects: np.ndarray | None = None

    def per_frame(self, recording: str, length: int, fps: float) -> np.ndarray:
        first, after = self.start, self.stop
        if self._in_seconds(np.append(first, after), length, fps):
            first, after = first * fps, after * fps
        elif not self.exact:
            # Where bouts touch, a frame cannot be in both, so `stop` is not part of the first.
            after = after + (not np.isin(after[after > first], first).any())
            from_one = first.min() == 1 or (first.min() > 0 and after.max() == length + 1)
            first, after = first - from_one, after - from_one
        self._check_end(after.max(), fps, recording, length, fps)
        return self._paint(first, after, self._labels_of(recording), length)

    def _labels_of(self, recording: str) -> np.ndarray:
        """Leaves out the other animals' bouts, if the recording is the track of one of the file's subjects."""
        subjects = set() if self.subjects is None else set(self.subjects) - {None}
        own = [subject for subject in subjects if f"_{fold(recording)}".endswith(f"_{fold(subject)}")]
        if own and len(subjects) > 1:
            return np.where(self.subjects == max(own, key=len), self.labels, np.array(None))
        if len(subjects) > 1:
            self.source.note("no track is named after one of its subjects, so their bouts are pooled.")
        return self.labels


def sole_behaviour(source: Source, marks: np.ndarray, names: list[str | None]) -> np.ndarray:
    """The name of the one column that each row of `marks` (T, B) sets, or None."""
    count = marks.sum(1)
    if (count > 1).any():
        source.note("frames that have two behaviours at once are not scored.")
    return np.where(count == 1, np.array(names, object)[marks.argmax(1)], np.array(None))
