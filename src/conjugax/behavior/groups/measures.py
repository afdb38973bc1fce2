"""What each animal did: its recordings pooled on one list of syllables and one clock, and a row of numbers."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from conjugax.behavior.groups.effects import ratio
from conjugax.behavior.measures.bouts import NO_ANIMAL, bouts, transition_counts
from conjugax.behavior.series import thinned
from conjugax.errors import DataError
from conjugax.io.labels.syllables import SIZES, Syllables
from conjugax.io.stamps import check_rate
from conjugax.runtime.messages import called, note, some_of

KINEMATICS = ("speed", "turning", *SIZES)
_SAME_RATE = 0.005  # Rates that are this close differ only by the rounding of their files' times.
_BINS = 10  # Of the histograms that the classifier's baseline sees.
_SAMPLE = 10_000  # Values of each animal, from which their edges are set.
RARE = 0.005  # A syllable with a smaller share of the time and of the bouts is too seldom seen to test.
SUMMARY = "summary"
NONE = -1  # In place of a syllable, for a feature that has none.


class _Recording(NamedTuple):
    """One recording. Each row lasts `step` times its `pace`, and `signals` has some of `KINEMATICS`."""

    syllables: np.ndarray
    step: float
    pace: np.ndarray
    signals: dict[str, np.ndarray]

    def durations(self) -> np.ndarray:
        _, first, length = bouts(self.syllables)
        edges = np.append(0, self.pace.cumsum())
        return (edges[first + length] - edges[first]) * self.step


@dataclasses.dataclass(frozen=True, eq=False)
class PooledLabels:
    """The recordings of each row of the design, with their syllables as positions in `labels`."""

    rows: list[list[_Recording]]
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
        """The time in each syllable, (rows, syllables)."""
        return np.array(
            [sum(self._total(each.syllables, each.pace) * each.step for each in row) for row in self.rows]
        )

    @functools.cached_property
    def bouts(self) -> np.ndarray:
        """The number of bouts, (rows, syllables)."""
        return np.array([sum(self._total(bouts(each.syllables)[0]) for each in row) for row in self.rows])

    @functools.cached_property
    def transitions(self) -> np.ndarray:
        """The number of transitions, (rows, from, to)."""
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


def pool(
    recordings: Mapping[str, Syllables], rows: Sequence[Sequence[str]], fps: float | None
) -> PooledLabels:
    """Puts the recordings that `rows` name on one list of syllables and one clock."""
    used = {name: recordings[name] for row in rows for name in row}
    texts = {text for each in used.values() for text in each.labels.categories}
    are_numbers = all(text.isascii() and text.isdecimal() for text in texts)
    labels = sorted(map(int, texts)) if are_numbers else sorted(texts)
    index = pd.Index(list(map(str, labels)))
    rates = _rates(used, fps)
    series = {}
    for name, each in used.items():
        syllables = np.append(index.get_indexer(each.labels.categories), NO_ANIMAL)[each.labels.codes]
        step = each.stride / rates.get(name, 1)
        series[name] = _Recording(syllables, step, each.pace, _signals(each, syllables, step * each.pace))
    _drop_unshared_signals(series)
    by_row = [[series[name] for name in row] for row in rows]
    return PooledLabels(by_row, labels, _names(used), tuple(sorted(set(rates.values()))))


def _histograms(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Shares of bins that are equally full in all the samples together."""
    pooled = np.concatenate([thinned(each, _SAMPLE) for each in samples])
    edges = np.unique(np.quantile(pooled, np.arange(1, _BINS) / _BINS, method="lower"))
    return np.array(
        [np.bincount(np.searchsorted(edges, each), minlength=len(edges) + 1) / len(each) for each in samples]
    )


def _rates(recordings: Mapping[str, Syllables], fps: float | None) -> dict[str, float]:
    """The frame rate of every recording, or of none."""
    stated = {name: each.fps for name, each in recordings.items() if each.fps is not None}
    for name, rate in stated.items():
        check_rate(name, rate, fps)
    if fps is None and stated and (silent := [name for name in recordings if name not in stated]):
        raise DataError(
            f"Some recordings have times in seconds, and these have none: {some_of(silent)}. Give {called('fps')}."
        )
    rates = {name: fps for name in recordings if fps is not None and name not in stated}
    for name in sorted(stated, key=lambda name: -len(recordings[name].labels)):
        near = (rate for rate in rates.values() if abs(stated[name] / rate - 1) < _SAME_RATE)
        rates[name] = next(near, float(f"{stated[name]:.5g}"))
    return rates


def _signals(recording: Syllables, syllables: np.ndarray, step: np.ndarray) -> dict[str, np.ndarray]:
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


def _drop_unshared_signals(recordings: Mapping[str, _Recording]) -> None:
    for key in KINEMATICS:
        lacking = [name for name, each in recordings.items() if key not in each.signals]
        if 0 < len(lacking) < len(recordings):
            note(f"The {key} is left out, because these recordings do not give it: {some_of(lacking)}.")
            for each in recordings.values():
                each.signals.pop(key, None)


def _names(recordings: Mapping[str, Syllables]) -> dict[str, str]:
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


class Measures(NamedTuple):
    """`values` (rows, features), and for each feature a row of `features`.

    Its columns are `measure`, `syllable`, `next`, `unit`, `common` (enough to be tested), and `family`, within
    which false discoveries are controlled.
    """

    features: pd.DataFrame
    values: np.ndarray


def measure(pooled: PooledLabels, usage: str, transitions: str) -> Measures:
    """Every feature of every row. `usage` and `transitions` are the arguments of `compare`."""
    shares = {"time": _shares(pooled.time), "bouts": _shares(pooled.bouts)}
    common = np.maximum(*(each.mean(0) for each in shares.values())) >= RARE
    if not common.any():
        raise DataError(
            f"None of the {len(common)} labels has {RARE:.1%} of the time or of the bouts, so none can be "
            f"tested. Merge similar labels, or choose another {called('label_column')}."
        )
    per_time = "/s" if pooled.rates else "/frame"
    units = {"speed": f"units{per_time}", "turning": f"°{per_time}", "area": "units²"}
    blocks: list[tuple[dict[str, object], np.ndarray]] = []

    def by_syllable(name: str, unit: str, values: np.ndarray) -> None:
        blocks.append(
            ({"measure": name, "unit": unit, "syllable": range(len(common)), "common": common}, values)
        )

    def in_all(name: str, unit: str, values: np.ndarray) -> None:
        blocks.append(({"measure": name, "unit": unit, "family": SUMMARY}, values[:, None]))

    by_syllable("usage", f"share of {usage}", shares[usage])
    by_syllable("duration", pooled.time_unit, ratio(pooled.time, pooled.bouts))
    in_all("duration", pooled.time_unit, pooled.time.sum(1) / pooled.bouts.sum(1))
    for signal in pooled.kinematics:
        each, overall = pooled.means(signal)
        by_syllable(signal, units.get(signal, "units"), each)
        in_all(signal, units.get(signal, "units"), overall)

    counts = pooled.transitions
    totals = counts.sum((1, 2))
    leaving = counts.sum(2, keepdims=True)
    surprise = leaving * special.entr(counts / np.maximum(leaving, 1)) / np.log(2)
    in_all("entropy rate", "bits", ratio(surprise.sum((1, 2)), totals))
    one, other = np.nonzero(counts.any(0))
    columns = {
        "measure": "transitions",
        "unit": "share of transitions" if transitions == "total" else "share of those from the syllable",
        "syllable": one,
        "next": other,
        "common": common[one] & common[other] & (counts.mean(0)[one, other] >= 1),
    }
    whole = totals[:, None] if transitions == "total" else leaving[:, one, 0]
    blocks.append((columns, ratio(counts[:, one, other], whole)))

    features = [
        pd.DataFrame(
            {"family": each["measure"], "syllable": NONE, "next": NONE, "common": True} | each,
            index=range(values.shape[1]),
        )
        for each, values in blocks
        if values.size
    ]
    return Measures(pd.concat(features, ignore_index=True), np.hstack([values for _, values in blocks]))


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / amounts.sum(1, keepdims=True)
