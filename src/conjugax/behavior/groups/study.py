"""The recordings of a comparison, on one list of syllables and one clock, pooled for each animal in each group."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from conjugax.behavior.groups.effects import ratio
from conjugax.behavior.measures.bouts import NO_ANIMAL, bouts, transition_counts
from conjugax.behavior.prepare.series import thinned
from conjugax.errors import DataError
from conjugax.io.labels.syllable_tables import SIZES, Labelled
from conjugax.io.stamps import check_rate
from conjugax.runtime.messages import note, some_of

KINEMATICS = ("speed", "turning", *SIZES)
_SAME_RATE = 0.005  # Rates that are this close differ only by the rounding of their files' times.
_BINS = 10
_SAMPLE = 10_000


class Series(NamedTuple):
    """One recording. Each row lasts `step` times its `pace`, and `signals` has some of `KINEMATICS`."""

    syllables: np.ndarray
    step: float
    pace: np.ndarray
    signals: Mapping[str, np.ndarray]

    def durations(self) -> np.ndarray:
        _, first, length = bouts(self.syllables)
        edges = np.append(0, self.pace.cumsum())
        return (edges[first + length] - edges[first]) * self.step


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """The recordings of each row of the design, with their syllables as positions in `labels`."""

    rows: list[list[Series]]
    labels: list[int] | list[str]
    names: Mapping[str, str]
    rates: tuple[float, ...]

    @property
    def time_unit(self) -> str:
        return "s" if self.rates else "frames"

    @property
    def kinematics(self) -> list[str]:
        return list(self.rows[0][0].signals)

    @functools.cached_property
    def time(self) -> np.ndarray:
        """(rows, syllables), as are `bouts` and `means`."""
        return np.array(
            [sum(self._total(each.syllables, each.pace) * each.step for each in row) for row in self.rows]
        )

    @functools.cached_property
    def bouts(self) -> np.ndarray:
        return np.array([sum(self._total(bouts(each.syllables)[0]) for each in row) for row in self.rows])

    @functools.cached_property
    def transitions(self) -> np.ndarray:
        """(rows, from, to)."""
        return np.array(
            [transition_counts((each.syllables for each in row), len(self.labels)) for row in self.rows]
        )

    def means(self, signal: str) -> tuple[np.ndarray, np.ndarray]:
        """A signal's mean over time in each syllable, and in all together."""
        sums, time = np.zeros((2, *self.time.shape))
        for at, row in enumerate(self.rows):
            for syllables, step, pace, signals in row:
                known = ~np.isnan(signals[signal])
                sums[at] += step * self._total(syllables[known], (pace * signals[signal])[known])
                time[at] += step * self._total(syllables[known], pace[known])
        return ratio(sums, time), ratio(sums.sum(1), time.sum(1))

    def histograms(self) -> np.ndarray:
        """Each row's distribution of every signal, whatever the syllable; without signals, of bout durations."""
        samples = [
            [np.concatenate([each.signals[signal] for each in row]) for row in self.rows]
            for signal in self.kinematics
        ] or [[np.concatenate([each.durations() for each in row]) for row in self.rows]]
        return np.hstack([_histograms([each[~np.isnan(each)] for each in rows]) for rows in samples])

    def _total(self, syllables: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(syllables - NO_ANIMAL, weights, len(self.labels) + 1)[1:]


def gather(recordings: Mapping[str, Labelled], rows: Sequence[Sequence[str]], fps: float | None) -> Study:
    """Puts the recordings that `rows` name on one list of syllables and one clock."""
    used = {name: recordings[name] for row in rows for name in row}
    texts = {text for each in used.values() for text in each.labels.categories}
    labels = (
        sorted(map(int, texts))
        if all(text.isascii() and text.isdecimal() for text in texts)
        else sorted(texts)
    )
    index = pd.Index(list(map(str, labels)))
    rates = _rates(used, fps)
    series = {}
    for name, each in used.items():
        syllables = np.append(index.get_indexer(each.labels.categories), NO_ANIMAL)[each.labels.codes]
        step = each.stride / rates.get(name, 1)
        series[name] = Series(syllables, step, each.pace, _signals(each, syllables, step * each.pace))
    shared = _shared_signals(series)
    series = {
        name: each._replace(signals={key: each.signals[key] for key in shared})
        for name, each in series.items()
    }
    return Study(
        [[series[name] for name in row] for row in rows],
        labels,
        _names(used),
        tuple(sorted(set(rates.values()))),
    )


def _histograms(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Shares of bins that are equally full in all the samples together."""
    pooled = np.concatenate([thinned(each, _SAMPLE) for each in samples])
    edges = np.unique(np.quantile(pooled, np.arange(1, _BINS) / _BINS, method="lower"))
    return np.array(
        [np.bincount(np.searchsorted(edges, each), minlength=len(edges) + 1) / len(each) for each in samples]
    )


def _rates(recordings: Mapping[str, Labelled], fps: float | None) -> dict[str, float]:
    """The frame rate of every recording, or of none."""
    stated = {name: each.fps for name, each in recordings.items() if each.fps is not None}
    for name, rate in stated.items():
        check_rate(name, rate, fps)
    if fps is None and stated and (silent := [name for name in recordings if name not in stated]):
        raise DataError(
            f"Some recordings have times in seconds, and these have none: {some_of(silent)}. Pass --fps."
        )
    rates = {name: fps for name in recordings if fps is not None and name not in stated}
    for name in sorted(stated, key=lambda name: -len(recordings[name].labels)):
        near = (rate for rate in rates.values() if abs(stated[name] / rate - 1) < _SAME_RATE)
        rates[name] = next(near, float(f"{stated[name]:.5g}"))
    return rates


def _signals(recording: Labelled, syllables: np.ndarray, step: np.ndarray) -> dict[str, np.ndarray]:
    """A frame's speed and turning are those of the step to the next frame, if both have an animal."""
    given = {name: values.copy() for name, values in recording.signals.items()}
    for values in given.values():
        values[syllables == NO_ANIMAL] = np.nan
    if "centroid" in given:
        given["speed"] = np.linalg.norm(np.diff(given["centroid"], axis=0, append=np.nan), axis=1) / step
    if "heading" in given:
        turn = (np.diff(given["heading"], append=np.nan) + np.pi) % (2 * np.pi) - np.pi
        given["turning"] = np.degrees(np.abs(turn)) / step
    return {name: given[name] for name in KINEMATICS if name in given and not np.isnan(given[name]).all()}


def _shared_signals(series: Mapping[str, Series]) -> list[str]:
    lacking = {key: [name for name, each in series.items() if key not in each.signals] for key in KINEMATICS}
    for key, names in lacking.items():
        if 0 < len(names) < len(series):
            note(f"The {key} is left out, because these recordings do not give it: {some_of(names)}.")
    return [key for key, names in lacking.items() if not names]


def _names(recordings: Mapping[str, Labelled]) -> dict[str, str]:
    names: dict[str, str] = {}
    for recording, each in recordings.items():
        for label, name in each.names.items():
            if names.setdefault(label, name) != name:
                note(
                    f"Syllable {label} is named both {names[label]!r} and, in {recording}, {name!r}, so no names "
                    "are shown. Labels can be compared only if one model made them all."
                )
                return {}
    return names
