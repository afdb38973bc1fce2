"""Timestamps as files hold them: finding them in a table, their unit, and the mistakes that they may have."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from conjugax.errors import DataError
from conjugax.io.source import Source
from conjugax.io.tables.table import Table, fold
from conjugax.io.timeline import count_frames
from conjugax.runtime.messages import called

# The seconds in each unit.
_UNITS = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis|milli_?seconds?": 1e-3,
    "[uμ]s|[uμ]secs?|micros|micro_?seconds?": 1e-6,
    "ns|nsecs?|nanos|nano_?seconds?": 1e-9,
    "min|mins|minutes": 60.0,
    "h|hrs?|hours": 3600.0,
}
_UNIT = "|".join(_UNITS)
_TIME = r"times?|time_?stamps?|date_?time|time_?code|t|ts|pts|elapsed|clock|unix"
_NAMES = (
    re.compile(rf"({_TIME})(_?(in_)?(?P<unit>{_UNIT}))?"),
    re.compile(r"(?P<unit>secs?|seconds?|ms|msecs?|millis|milli_?seconds?|minutes)"),
    re.compile(rf"(\w+_)?(times?|time_?stamps?|elapsed)(_\w+?)??(_(?P<unit>{_UNIT}))?"),
)
_CLOCK = (
    r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>\d\d(?:[.,]\d+|:\d{3,})?)(?:\s*(?P<half>[AaPp])[Mm])?"
)
_DAY = 86_400
SAME_RATE = 0.01  # So 30 may stand for 29.97.

Place = Callable[[int], str]


class _Column(NamedTuple):
    """A column of times. `unit` is in seconds, or None if neither its name nor its cells state it."""

    position: int
    values: np.ndarray
    unit: float | None


def is_time_name(name: str) -> bool:
    return _time_name(name) is not None


def table_times(table: Table) -> np.ndarray | None:
    """Each row's time in seconds, or NaN where its cell is empty. None if no column tells the time.

    Times of day count from the midnight before the first row. Of several columns the finest is taken, and of
    equally fine ones the first.
    """
    found = [each for position in range(len(table.names)) if (each := _time_column(table, position))]
    if not found:
        return None
    best = max(found, key=lambda each: len(np.unique(each.values)))
    what = f"column {table.label(best.position)!r}"
    return best.values * (best.unit or infer_unit(table.source, best.values, what))


def _time_name(name: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(fold(name)) for pattern in _NAMES)), None)


def _time_column(table: Table, position: int) -> _Column | None:
    name = table.names[position]
    match = _time_name(name)
    # The index that pandas writes has no name. It holds times unless it holds whole numbers.
    is_index = position == 0 and len(table.header) > 0 and not name and table.cells[0].dtype.kind not in "iu"
    if not match and not is_index:
        return None
    is_certain = match is not None and match.re is _NAMES[0] and fold(name).startswith("time")
    if not (table.is_text(position) or table.is_words(position)):
        column = _Column(
            position, table.numbers([position])[:, 0], seconds_in(match["unit"]) if match else None
        )
    else:
        column = _Column(position, _clock_seconds(table, position), 1.0)
        if is_certain and np.isnan(column.values).all() and not table.is_text(position):
            table.numbers([position])  # It names the first cell that is no number.
    known = column.values[np.isfinite(column.values)]
    if len(known) < 2 or not np.ptp(known):
        return None
    if column.unit is None and (counts_frames(known) or (is_index and not (known % 1).any())):
        return None
    # A column such as `inference_time` is a measurement, unless it rises.
    return column if is_certain or np.mean(np.diff(known) >= 0) > 0.9 else None


def counts_frames(values: np.ndarray) -> bool:
    """Whether these "times" are frame numbers, which exporters write when they do not know the rate."""
    is_coarse = np.mean(np.diff(values) == 0) > 0.8 if len(values) > 1 else False  # A clock of whole seconds.
    return bool(not (values % 1).any() and _typical_step(values) == 1 and not is_coarse)


def infer_unit(source: Source, values: np.ndarray, what: str, default: float | None = None) -> float:
    """The seconds in the one unit that gives these times the frame rate of a camera, or else `default`."""
    step = _typical_step(values)
    if 0.9e-3 <= step <= 1 or np.isnan(step):
        return 1.0
    for unit, name in ((1e-3, "milliseconds"), (1e-6, "microseconds"), (1e-9, "nanoseconds")):
        if 4 <= 1 / (step * unit) <= 250:
            source.note(f"its {what} rises in steps too long for seconds, and is read as {name}.")
            return unit
    if default is not None:
        return default
    raise source.error(
        f"its {what} rises by {step:g} from frame to frame, and the unit is not clear. Give the times in "
        "seconds, in a column named `time_s`; or name the unit, as in `time_ms` or `time_min`."
    )


def checked_times(source: Source, times: np.ndarray, place: Place = "frame {}".format) -> np.ndarray:
    """The times of successive frames, which must rise. `place` names a frame for a message."""
    if not np.isfinite(times).all():
        raise source.error(
            f"{place(int(np.isfinite(times).argmin()))} has no time. Give it one, or delete it."
        )
    steps = np.diff(times)
    ticks = np.flatnonzero(steps > 0) + 1
    if (steps >= 0).all() and 2 <= len(ticks) < 0.9 * len(steps) and (steps == 0).sum() > 5:
        source.note("its clock is coarser than its frames, so frames are spaced evenly between its ticks.")
        return times_of_frames(ticks, times[ticks], len(times))
    if (steps <= 0).any():
        row = int(np.argmax(steps <= 0)) + 1
        fault = "repeats" if steps[row - 1] == 0 else f"goes back from {times[row - 1]:.13g} s to"
        raise source.error(
            f"the time {fault} {times[row]:.13g} s at {place(row)}. Times must rise: correct it, and keep one "
            "recording in each file."
        )
    if len(times) and count_frames(times)[-1] > max(1_000_000, 100 * len(times)):
        row = int(steps.argmax()) + 1
        raise source.error(
            f"the time jumps by {steps[row - 1]:.6g} s at {place(row)}, far beyond its {len(times)} frames. "
            "Correct it, or split the file there."
        )
    return times


def check_rate(place: object, stamped: float, given: float | None) -> None:
    """Refuses a frame rate from the user that contradicts the one that the timestamps of `place` give."""
    if given is not None and not math.isclose(stamped, given, rel_tol=SAME_RATE):
        raise DataError(
            f"{place}: its timestamps give {stamped:.4g} frames per second, but {called('fps')} says {given:g}. "
            f"Leave out {called('fps')}, so that each file has its own rate. If the timestamps are wrong, "
            "correct them."
        )


def times_of_frames(frames: np.ndarray, times: np.ndarray, length: int) -> np.ndarray:
    """The times of `length` frames, from those of two or more of them."""
    every = np.arange(length)
    period = (times[-1] - times[0]) / (frames[-1] - frames[0])
    return np.interp(every, frames, times) + period * (every - np.clip(every, frames[0], frames[-1]))


def _typical_step(values: np.ndarray) -> float:
    steps = np.abs(np.diff(values[np.isfinite(values)]))
    steps = steps[steps > 0]
    return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else np.nan


def seconds_in(unit: str | None) -> float | None:
    """The seconds in a unit of time such as "ms"; None for any other word."""
    return next((seconds for names, seconds in _UNITS.items() if re.fullmatch(names, unit or "")), None)


def _clock_seconds(table: Table, column: int) -> np.ndarray:
    """Reads `14:03:22.5`, `3:22.5` and `2:03:22.5 PM`, with or without a date. Other text is NaN."""
    cells = pd.Series(table.words(column), dtype="string")
    if cells.str.match(r"\d{4}-\d\d-\d\d[T ]\d").any():
        moments = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        if moments.notna().any():
            midnight = pd.Timestamp(cells[moments.first_valid_index()]).normalize()
            midnight = midnight if midnight.tzinfo else midnight.tz_localize("UTC")
            return (moments - midnight).dt.total_seconds().to_numpy(float)
    parts = cells.str.extract(_CLOCK)
    hours = parts["hours"].fillna("0").astype(float)
    hours = hours.where(parts["half"].isna(), hours % 12 + np.where(parts["half"].isin(["P", "p"]), 12, 0))
    seconds = parts["seconds"].str.replace("[,:]", ".", regex=True).astype(float)
    times = np.array(3600 * hours + 60 * parts["minutes"].astype(float) + seconds, float)
    # The clock starts again at midnight, or on the hour if it shows no hours, as in a file that Excel saved.
    cycle = _DAY if parts["hours"].notna().any() else 3600
    known = np.isfinite(times)
    times[known] += cycle * np.cumsum(np.diff(times[known], prepend=0) < -0.95 * cycle)
    return times
