"""Permutation tests of many features at once. `values` are (rows, features), and NaN is missing."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from conjugax.behavior.groups.design import Design

Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]

_ENOUGH = 500  # Relabellings as extreme as the data. They fix p to within 5% of itself, so drawing stops.
_OVERALL_DRAWS = 10_000
_DIGITS = 9  # Differences beyond this digit come from rounding.


class Tested(NamedTuple):
    """For each feature; NaN, with no relabellings, where it cannot be tested."""

    statistic: np.ndarray
    p: np.ndarray
    relabellings: np.ndarray


class Overall(NamedTuple):
    """For each table of features, and `p_any` for them all."""

    explained: np.ndarray
    chance: np.ndarray
    p: np.ndarray
    p_adjusted: np.ndarray
    p_any: float
    relabellings: int


def spread(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The sum of squares between groups (batch, features). Of standardised ranks, it is Kruskal and Wallis's H."""
    return np.sum(
        [
            ((groups == group).astype(float) @ scores) ** 2 / size
            for group, size in zip(*np.unique(groups[0], return_counts=True), strict=True)
        ],
        axis=0,
    )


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
        chance, deviation = shares[null].mean(0), shares[null].std(0)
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
