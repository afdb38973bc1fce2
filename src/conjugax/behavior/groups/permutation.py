"""Permutation tests of many features at once. `values` are (rows, features), and NaN is missing."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

_BATCH = 2000  # Relabellings that are scored at once.
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]

_ENOUGH = 500  # Relabellings as extreme as the data. They fix p to within 5% of itself, so drawing stops.
_OVERALL_DRAWS = 10_000
_DIGITS = 9  # Differences beyond this digit come from rounding.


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
        """The design of some of the rows."""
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
        """`count` random relabellings, as (count, rows)."""
        groups = np.empty((count, len(self.group)), int)
        for stratum in self.strata:
            donors = rng.permuted(np.tile(np.arange(len(stratum)), (count, 1)), axis=1)
            dealt = self.group[stratum][donors]
            groups[:, stratum] = dealt if stratum.shape[1] == 1 else rng.permuted(dealt, axis=2)
        return groups

    def every(self) -> np.ndarray:
        """All the relabellings, as (count, rows)."""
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


class Tested(NamedTuple):
    """The result of a test of each feature; NaN, with no relabellings, where it cannot be tested."""

    statistic: np.ndarray
    p: np.ndarray
    relabellings: np.ndarray


class Overall(NamedTuple):
    """The result of a test of each table of features as a whole, and `p_any` for them all."""

    explained: np.ndarray
    chance: np.ndarray
    p: np.ndarray
    p_adjusted: np.ndarray
    p_any: float
    relabellings: int


def spread(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The sum of squares between groups (batch, features). Of standardised ranks, it is Kruskal and Wallis's H."""
    numbers, sizes = np.unique(groups[0], return_counts=True)
    sums = np.stack([(groups == number).astype(float) @ scores for number in numbers])
    return np.sum(sums**2 / sizes[:, None, None], axis=0)


def trend(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The correlation (batch, features) of standardised scores with the groups' numbers."""
    steps = (groups - groups[0].mean()) / groups[0].std(ddof=1)
    return steps @ scores / (len(scores) - 1)


@dataclasses.dataclass(frozen=True)
class Tester:
    """Tries every relabelling if there are at most `permutations`, and otherwise up to that many at random."""

    permutations: int
    seed: int

    def each(self, design: Design, values: np.ndarray, statistic: Statistic = spread) -> Tested:
        """A two-sided rank test of each feature, among the rows that have a value for it."""
        count = values.shape[1]
        result = Tested(np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, int))
        alike = defaultdict(list)
        for feature, known in enumerate(~np.isnan(values.T)):
            alike[known.tobytes()].append(feature)
        for features in alike.values():
            known = ~np.isnan(values[:, features[0]])
            if (part := design.subset(known)).count > 1:
                tested = self._test(part, _rank_scores(part, values[known][:, features]), statistic)
                for column, found in zip(result, tested, strict=True):
                    column[features] = found
        return result

    def overall(self, design: Design, tables: Sequence[np.ndarray]) -> Overall:
        """Tests the share of each table's variance that lies between groups, and the most unusual share."""
        scores = [_whole_scores(design, table) for table in tables]
        most = min(self.permutations, _OVERALL_DRAWS)
        shares = np.concatenate(
            [
                np.column_stack([spread(groups, each).sum(1) for each in scores])
                for groups in (design.group[None], *design.relabellings(most, self._rng()))
            ]
        )
        null = slice(1 if design.count <= most else 0, None)  # The true labelling counts once.
        chance = shares[null].mean(0)
        deviation = shares[null].std(0)
        unusual = (shares - chance) / np.where(deviation > 10.0**-_DIGITS, deviation, np.inf)
        p = _reaches(unusual[null], unusual[0]).mean(0)
        adjusted = _reaches(unusual[null].max(1, keepdims=True), unusual[0]).mean(0)
        return Overall(shares[0], chance, p, adjusted, adjusted.min(), min(design.count, most))

    def smallest_p(self, design: Design) -> float:
        """The p-value of groups that are as far apart as they can be, which ties with its mirror images."""
        if design.count > self.permutations:
            return 1 / (1 + self.permutations)
        null = spread(design.every(), _whole_scores(design, self._rng().random((len(design.group), 1))))
        return float(_reaches(null, null.max()).mean())

    def _test(self, design: Design, scores: np.ndarray, statistic: Statistic) -> Tested:
        observed = statistic(design.group[None], scores)[0]
        exact = design.count <= self.permutations
        extreme, tried = np.zeros((2, len(observed)), int)
        for groups in design.relabellings(self.permutations, self._rng()):
            unsettled = exact | (extreme < _ENOUGH)
            if not unsettled.any():
                break
            null = statistic(groups, scores[:, unsettled])
            extreme[unsettled] += _reaches(np.abs(null), np.abs(observed[unsettled])).sum(0)
            tried[unsettled] += len(groups)
        return Tested(observed, extreme / tried if exact else (1 + extreme) / (1 + tried), tried)

    def _rng(self) -> np.random.Generator:
        """The same draws for every test, so that a feature's p-value does not depend on the other features."""
        return np.random.default_rng(self.seed)


def adjust(p: np.ndarray, families: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's adjusted p-values within each family. Those that are NaN do not count."""
    adjusted = np.full(len(p), np.nan)
    for family in np.unique(families[~np.isnan(p)]):
        members = (families == family) & ~np.isnan(p)
        adjusted[members] = stats.false_discovery_control(p[members])
    return adjusted


def _reaches(null: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Ties count, or few animals and unused syllables would give p-values that are too small."""
    return null >= observed - 10.0**-_DIGITS * (1 + np.abs(observed))


def _scores(design: Design, values: np.ndarray, centre: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A row's departure from its animal's mean, plus that mean's departure from the other animals'.

    Each passes through `centre`. The second is left out where all the animals are in the same groups, as it
    then says nothing about them.
    """
    scores = np.zeros_like(values)
    for stratum in design.strata:
        means = values[stratum].mean(1, keepdims=True)
        within = centre((values[stratum] - means).reshape(stratum.size, -1).round(_DIGITS))
        within = within.reshape(*stratum.shape, -1)
        scores[stratum] = within - within.mean(1, keepdims=True)
        if len(design.memberships(stratum)[0]) > 1:
            scores[stratum] += centre(means.round(_DIGITS))
    return scores.round(_DIGITS + 3)


def _rank_scores(design: Design, values: np.ndarray) -> np.ndarray:
    """Standardised ranks: Kruskal and Wallis's between animals, and Hodges and Lehmann's aligned ones within."""
    scores = _scores(
        design, _over(values, np.abs(values).max(0)), lambda x: stats.rankdata(x, axis=0) / (len(x) + 1) - 0.5
    )
    return _over(scores, np.sqrt((scores**2).sum(0) / max(len(scores) - 1, 1)))


def _whole_scores(design: Design, values: np.ndarray) -> np.ndarray:
    """Scores whose squares sum to one, rotated into at most as many columns as there are rows."""
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    scores = _scores(design, _over(filled, np.abs(filled).max()), lambda x: x - x.mean(0))
    return np.linalg.qr(_over(scores, np.linalg.norm(scores)).T).R.T


def _over(values: np.ndarray, scale: np.ndarray | np.floating) -> np.ndarray:
    return values / np.where(scale > 0, scale, 1)
