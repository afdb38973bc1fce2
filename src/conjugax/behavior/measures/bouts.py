"""Bouts, which are the runs of one syllable, and their counts. None crosses a gap or the end of a recording."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import pandas as pd

from conjugax.behavior.prepare.track import Coverage
from conjugax.behavior.series import runs

NO_ANIMAL = -1


def bouts(syllables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The syllable, first frame and number of frames of each bout."""
    starts, lengths = runs(syllables)
    labelled = syllables[starts] != NO_ANIMAL
    return syllables[starts[labelled]], starts[labelled], lengths[labelled]


def transition_counts(recordings: Iterable[np.ndarray], num_syllables: int) -> np.ndarray:
    """How often a bout of one syllable directly follows one of another, as [from, to]."""
    counts = np.zeros((num_syllables, num_syllables), int)
    for syllables in recordings:
        before = syllables[:-1]
        after = syllables[1:]
        changes = (before != after) & (before != NO_ANIMAL) & (after != NO_ANIMAL)
        np.add.at(counts, (before[changes], after[changes]), 1)
    return counts


@dataclasses.dataclass(frozen=True, eq=False)
class BoutCounts:
    """Counts that summarise a segmentation, and take no more room however long its recordings are.

    Attributes:
        coverage: By recording, how much of it was seen.
        frames: By recording, how many have each syllable, (K,).
        syllable_seconds: The time in each syllable, (K,).
        transitions: How often a bout of one syllable directly follows one of another, as [from, to].
        durations: For each `syllable` and `duration` in seconds, the number of `bouts`; shortest first.
    """

    coverage: Mapping[str, Coverage]
    frames: Mapping[str, np.ndarray]
    syllable_seconds: np.ndarray
    transitions: np.ndarray
    durations: pd.DataFrame

    @classmethod
    def of(cls, coverage: Mapping[str, Coverage], syllables: Mapping[str, np.ndarray], count: int) -> Self:
        """Counts the recordings' syllables, of which there are `count` different ones."""
        frames = {}
        seconds = np.zeros(count)
        transitions = np.zeros((count, count), int)
        tally: Counter[tuple[float, int]] = Counter()
        for name, own in syllables.items():
            frames[name] = np.bincount(own[own != NO_ANIMAL], minlength=count)
            transitions += transition_counts([own], count)
            syllable, first, length = bouts(own)
            timeline = coverage[name].timeline
            durations = timeline.seconds(first, length)
            # Whole frames are summed exactly, so syllables of equal use stay tied.
            is_steady = timeline.stamps is None
            seconds += frames[name] / timeline.fps if is_steady else np.bincount(syllable, durations, count)
            tally.update(zip(durations.tolist(), syllable.tolist(), strict=True))
        rows = [(*key, number) for key, number in sorted(tally.items())]
        table = pd.DataFrame(rows, columns=["duration", "syllable", "bouts"])
        return cls(coverage, frames, seconds, transitions, table)

    @property
    def seconds(self) -> float:
        """The length of all the recordings."""
        return sum(each.timeline.duration for each in self.coverage.values())

    @property
    def bouts(self) -> pd.Series:
        """How many there are of each syllable that occurs."""
        return self.durations.groupby("syllable")["bouts"].sum()

    def median(self, syllable: int | None = None) -> float:
        """The median bout, in seconds, of one syllable or of all."""
        rows = self.durations if syllable is None else self.durations[self.durations["syllable"] == syllable]
        upto = rows["bouts"].cumsum().to_numpy()
        return float(
            rows["duration"].iloc[upto.searchsorted([(upto[-1] + 1) // 2, upto[-1] // 2 + 1])].mean()
        )

    def lost(self) -> tuple[np.ndarray, np.ndarray]:
        """For each keypoint, the shares of the frames with an animal in which it was missing, and an outlier."""
        each = self.coverage.values()
        present = sum(own.present for own in each)
        missing, outlying = np.sum([(own.missing, own.outlying) for own in each], 0) / present
        return missing, outlying

    def sample(
        self, syllables: Mapping[str, np.ndarray], most: int, shortest: float = 0
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """By recording, its name and the `bouts` of an even sample that has at most `most` of each syllable.

        Bouts of less than `shortest` seconds are left out, unless the syllable has no others.
        """
        count = len(self.transitions)
        table = self.durations
        every = np.bincount(table["syllable"], table["bouts"], count)
        long = np.bincount(table["syllable"], table["bouts"].where(table["duration"] >= shortest, 0), count)
        strides = np.ceil(np.where(long, long, every) / most)
        met = np.zeros(count, int)
        for name, own in syllables.items():
            found = np.stack(bouts(own))
            durations = self.coverage[name].timeline.seconds(found[1], found[2])
            found = found[:, (durations >= shortest) | (long[found[0]] == 0)]
            rank = met[found[0]] + pd.Series(found[0]).groupby(found[0]).cumcount().to_numpy()
            met += np.bincount(found[0], minlength=count)
            if (chosen := rank % strides[found[0]] == 0).any():
                syllable, first, length = found[:, chosen]
                yield name, syllable, first, length
