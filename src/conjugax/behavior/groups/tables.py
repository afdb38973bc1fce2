"""The tests and the estimates of a comparison, as tidy tables."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from conjugax.behavior.groups import effects
from conjugax.behavior.groups.classifier import COLUMNS, FEWEST_ANIMALS, classify
from conjugax.behavior.groups.measures import KINEMATICS, NONE, SUMMARY, Measures, PooledLabels
from conjugax.behavior.groups.permutation import Statistic, Tester, adjust, spread, trend
from conjugax.behavior.groups.roster import Roster
from conjugax.runtime.messages import note

EVERYTHING = "all"
TOO_FEW = "not tested: too few animals have a value"
TOO_SMALL = "too small to tell from the difference in tracking"

_CONFUSION = ["features", "group", "predicted", "share"]


def unclassified() -> dict[str, pd.DataFrame]:
    return {"classifier": pd.DataFrame(columns=COLUMNS), "confusion": pd.DataFrame(columns=_CONFUSION)}


@dataclasses.dataclass(frozen=True, eq=False)
class Tables:
    """Each public method gives the table of its name in a `Comparison`, or several by their names.

    Groups that are less than `residue` standard deviations apart in a feature never count as different in it.
    """

    roster: Roster
    pooled: PooledLabels
    measures: Measures
    tester: Tester
    alpha: float
    residue: float

    def tests(self) -> dict[str, pd.DataFrame]:
        """A row for each feature: the groups' means, their difference if there are two, and the test."""
        groups = self.roster.groups
        means = {f"mean_{name}": effects.mean(self._by_animal[at]).mean for at, name in enumerate(groups)}
        estimates = [pd.DataFrame(means)]
        if len(groups) == 2:
            estimates.append(self._effect(*self.roster.pairs[0]))
        table = pd.concat([self._keys, *estimates, self._omnibus], axis=1)

        def part(families: tuple[str, ...], *without: str) -> pd.DataFrame:
            rows = table[self.measures.features["family"].isin(families)]
            return self._typed(rows.drop(columns=list(without), errors="ignore"))

        return {
            "usage": part(("usage",), "measure", "next", "next_name"),
            "durations": part(("duration",), "measure", "next", "next_name"),
            "kinematics": part(KINEMATICS, "next", "next_name"),
            "transitions": part(("transitions",), "measure"),
            "summary": part((SUMMARY,), "syllable", "name", "next", "next_name"),
        }

    def overall(self) -> pd.DataFrame:
        """Square roots even out the noise of large and small values. A rare syllable's mean counts for less."""
        features, values = self.measures
        usage = values[:, features["family"] == "usage"].mean(0)
        weights = np.where(features["family"].isin(["usage", "transitions"]), 1, usage[features["syllable"]])
        roots = np.sign(values) * np.sqrt(np.abs(values) * weights)
        usable = features[features["common"] & (features["family"] != SUMMARY) & ~np.isnan(values).all(0)]
        families = usable.groupby("family", sort=False).groups
        found = self.tester.overall(self.roster.design, [roots[:, columns] for columns in families.values()])
        table = pd.DataFrame(
            {
                "measure": [EVERYTHING, *families],
                "explained": [np.nan, *found.explained],
                "explained_by_chance": [np.nan, *found.chance],
                "p": [found.p_any, *found.p],
                "p_adjusted": [found.p_any, *found.p_adjusted],
            }
        )
        return table.assign(significant=table["p_adjusted"] <= self.alpha, relabellings=found.relabellings)

    def pairs(self) -> pd.DataFrame:
        """Every pair's effect, and its own test for the features that differ among the groups."""
        groups = self.roster.groups
        tables = []
        follow = self._omnibus["significant"].to_numpy()
        for pair in self.roster.pairs:
            p = self._omnibus["p"].to_numpy()
            if len(groups) > 2:
                p = self._test(np.isin(self.roster.design.group, pair), follow, spread)["p"].to_numpy()
            names = self._keys.assign(reference=groups[pair[0]], group=groups[pair[1]])
            tables.append(pd.concat([names, self._effect(*pair)], axis=1).assign(p=p)[self._listed])
        table = pd.concat(tables).sort_index(kind="stable")
        # A pair can differ no more surely than the groups as a whole do.
        gate = self._omnibus["p_adjusted"].to_numpy()[table.index]
        table["p_adjusted"] = np.maximum(adjust(table["p"].to_numpy(), table.index.to_numpy()), gate)
        passes = (table["p_adjusted"] <= self.alpha) & follow[table.index]
        return self._typed(table.assign(significant=passes))

    def trend(self) -> pd.DataFrame:
        """Each feature's correlation with the order of the groups, and the change from the first to the last."""
        steps = len(self.roster.order)
        wanted = self.measures.features["common"].to_numpy() & (steps > 0)
        tested = self._test(self.roster.design.group < steps, wanted, trend)
        table = pd.concat([self._keys, self._effect(0, steps - 1), tested], axis=1)
        return self._typed(table.rename(columns={"statistic": "correlation"})[self._listed & (steps > 0)])

    def means(self) -> pd.DataFrame:
        """Each group's mean of each feature."""
        tables = [
            self._keys.assign(group=name, **effects.mean(self._by_animal[at])._asdict())[self._listed]
            for at, name in enumerate(self.roster.groups)
        ]
        return self._typed(pd.concat(tables).sort_index(kind="stable"))

    def animals(self) -> pd.DataFrame:
        """Each animal's value of each feature."""
        rows = self.roster.rows
        listed = np.flatnonzero(self._listed)
        who = rows[["animal", "group"]].take(np.repeat(rows.index, len(listed))).reset_index(drop=True)
        what = self._keys.take(np.tile(listed, len(rows))).reset_index(drop=True)
        return self._typed(
            pd.concat([who, what], axis=1).assign(value=self.measures.values[:, listed].ravel())
        )

    def classification(self) -> dict[str, pd.DataFrame]:
        """The classifier's scores and its confusions."""
        design = self.roster.design
        groups = self.roster.groups
        if np.bincount(design.group).min() < FEWEST_ANIMALS:
            note(f"The classifier is left out: it needs {FEWEST_ANIMALS} or more animals in every group.")
            return unclassified()
        features, values = self.measures
        usage = values[:, features["common"] & (features["family"] == "usage")]
        tested = set(features["measure"][features["common"]])
        scalars = self.pooled.histograms([key for key in self.pooled.kinematics if key in tested])
        inputs = {"syllables": np.sqrt(usage), "scalars": np.sqrt(scalars)}
        scores, shares = classify(design, inputs, self.tester.seed)
        cells = pd.MultiIndex.from_product([list(shares), groups, groups], names=_CONFUSION[:-1])
        confusion = cells.to_frame(index=False).assign(share=np.ravel(list(shares.values())))
        return {"classifier": scores, "confusion": confusion}

    @functools.cached_property
    def _listed(self) -> np.ndarray:
        """The long tables leave out rare transitions, which would be most of their rows."""
        features = self.measures.features
        return (features["common"] | (features["next"] == NONE)).to_numpy()

    @functools.cached_property
    def _keys(self) -> pd.DataFrame:
        features = self.measures.features
        labels = self.pooled.labels
        names = np.array([*(self.pooled.names.get(str(label)) for label in labels), None], object)
        keys = features[["measure"]].copy()
        for column, name in (("syllable", "name"), ("next", "next_name")):
            keys[column] = pd.array([*labels, None])[features[column].to_numpy()]
            if self.pooled.names:
                keys[name] = names[features[column]]
        return keys.assign(unit=features["unit"])

    @functools.cached_property
    def _by_animal(self) -> np.ndarray:
        """(groups, animals, features), with NaN for an animal that is not in a group."""
        design = self.roster.design
        values = self.measures.values
        spaced = np.full((len(self.roster.groups), design.animal.max() + 1, values.shape[1]), np.nan)
        spaced[design.group, design.animal] = values
        return spaced

    @functools.cached_property
    def _omnibus(self) -> pd.DataFrame:
        everyone = np.ones(len(self.measures.values), bool)
        return self._test(everyone, self.measures.features["common"].to_numpy(), spread)

    @functools.cached_property
    def _within_residue(self) -> np.ndarray:
        groups = [effects.mean(each) for each in self._by_animal]
        means = np.array([each.mean for each in groups])
        deviation = np.sqrt(effects.mean(np.array([each.sd**2 for each in groups])).mean)
        return np.fmax.reduce(means) - np.fmin.reduce(means) < self.residue * deviation

    def _effect(self, reference: int, group: int) -> pd.DataFrame:
        return pd.DataFrame(effects.effect(self._by_animal[reference], self._by_animal[group])._asdict())

    def _test(self, rows: np.ndarray, wanted: np.ndarray, statistic: Statistic) -> pd.DataFrame:
        features, values = self.measures
        found = self.tester.each(
            self.roster.design.subset(rows), np.where(wanted, values[rows], np.nan), statistic
        )
        adjusted = adjust(found.p, features["family"].to_numpy())
        passes = adjusted <= self.alpha
        doubts = [~wanted, np.isnan(found.p), passes & self._within_residue]
        return pd.DataFrame(
            {
                "statistic": found.statistic,
                "p": found.p,
                "p_adjusted": adjusted,
                "significant": passes & ~self._within_residue,
                "relabellings": found.relabellings,
                "note": np.select(doubts, [features["reason"].to_numpy(str), TOO_FEW, TOO_SMALL], ""),
            }
        )

    def _typed(self, table: pd.DataFrame) -> pd.DataFrame:
        """With plain whole numbers in the columns that have no gaps."""
        whole = [key for key in table.select_dtypes("Int64") if table[key].notna().all()]
        return table.astype(dict.fromkeys(whole, int)).reset_index(drop=True)
