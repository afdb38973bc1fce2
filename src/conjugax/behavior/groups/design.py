"""Who is in which group, and the other ways in which the groups could have been dealt out."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

_BATCH = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The animal and the group of each row, as numbers. A row is all that one animal did in one group.

    If groups do not matter, two kinds of exchange leave the data as likely as they were: between the rows of
    one animal, and between whole animals that have equally many rows. A relabelling is made of those. It
    shuffles the animals when each is in one group, and shuffles within animals when each is in every group.
    """

    animal: np.ndarray
    group: np.ndarray

    def subset(self, rows: np.ndarray) -> "Design":
        return Design(self.animal[rows], self.group[rows])

    @functools.cached_property
    def strata(self) -> list[np.ndarray]:
        """For each number of rows that an animal has, the rows of those animals, as (animals, rows)."""
        order = np.argsort(self.animal, kind="stable")
        sizes = np.bincount(self.animal)[self.animal[order]]
        return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    def memberships(self, stratum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct sets of groups that a stratum's animals are in, and how many animals have each."""
        return np.unique(np.sort(self.group[stratum]), axis=0, return_counts=True)

    @functools.cached_property
    def count(self) -> int:
        """The number of relabellings, the true labelling among them."""
        count = 1
        for stratum in self.strata:
            animals, rows = stratum.shape
            alike = math.prod(map(math.factorial, self.memberships(stratum)[1]))
            count *= math.factorial(animals) // alike * math.factorial(rows) ** animals
        return count

    def relabellings(self, most: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Batches of groups (batch, rows): every relabelling if there are at most `most`, or else `most` draws."""
        if self.count <= most:
            yield from np.split(self.every(), range(_BATCH, self.count, _BATCH))
        else:
            for start in range(0, most, _BATCH):
                yield self.draw(min(_BATCH, most - start), rng)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        groups = np.empty((count, len(self.group)), int)
        for stratum in self.strata:
            donors = rng.permuted(np.tile(np.arange(len(stratum)), (count, 1)), axis=1)
            dealt = self.group[stratum][donors]
            groups[:, stratum] = dealt if stratum.shape[1] == 1 else rng.permuted(dealt, axis=2)
        return groups

    def every(self) -> np.ndarray:
        groups = self.group[None]
        for stratum in self.strata:
            animals, rows = stratum.shape
            memberships, counts = self.memberships(stratum)
            orders = np.array(list(itertools.permutations(range(rows))))
            # Counting in base len(orders) gives each animal every order of its rows.
            digits = np.arange(len(orders) ** animals)[:, None] // len(orders) ** np.arange(animals)
            dealt = memberships[
                _arrangements(counts.tolist())[:, None, :, None], orders[digits % len(orders)]
            ]
            dealt = dealt.reshape(-1, animals, rows)
            groups = np.repeat(groups, len(dealt), axis=0)
            groups[:, stratum] = np.tile(dealt, (len(groups) // len(dealt), 1, 1))
        return groups


def _arrangements(counts: Sequence[int]) -> np.ndarray:
    """Every distinct sequence that holds k exactly counts[k] times."""
    length = sum(counts)
    if len(counts) == 1:
        return np.zeros((1, length), int)
    rest = 1 + _arrangements(counts[1:])
    places = np.array(list(itertools.combinations(range(length), length - counts[0])))
    sequences = np.zeros((len(places), len(rest), length), int)
    np.put_along_axis(sequences, places[:, None], rest, axis=2)
    return sequences.reshape(-1, length)
