"""Counts that summarise a segmentation, and take no more room however long its recordings are."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from conjugax.behavior.measures.bouts import NO_ANIMAL, bouts, transition_counts
from conjugax.behavior.prepare.track import Coverage


@dataclasses.dataclass(frozen=True, eq=False)
class Census:
    """The mappings are by recording.

    Attributes:
        frames: How many have each syllable, (K,).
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
    def of(
        cls, coverage: Mapping[str, Coverage], syllables: Mapping[str, np.ndarray], count: int
    ) -> "Census":
        frames = {}
        seconds = np.zeros(count)
        transitions = np.zeros((count, count), int)
        tally: collections.Counter[tuple[float, int]] = collections.Counter()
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
        count, table = len(self.transitions), self.durations
        every, long = (
            np.bincount(rows["syllable"], rows["bouts"], count)
            for rows in (table, table[table["duration"] >= shortest])
        )
        strides, met = np.ceil(np.where(long, long, every) / most), np.zeros(count, int)
        for name, own in syllables.items():
            found = np.stack(bouts(own))
            durations = self.coverage[name].timeline.seconds(found[1], found[2])
            found = found[:, (durations >= shortest) | (long[found[0]] == 0)]
            rank = met[found[0]] + pd.Series(found[0]).groupby(found[0]).cumcount().to_numpy()
            met += np.bincount(found[0], minlength=count)
            if (chosen := rank % strides[found[0]] == 0).any():
                syllable, first, length = found[:, chosen]
                yield name, syllable, first, length
