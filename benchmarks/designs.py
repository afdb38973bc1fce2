"""False findings and power of the tests of terms, for every kind of design. See docs/benchmarks/groups.md.

python -m benchmarks.designs [null] [overall] [power] [speed]

The cohorts are drawn as each animal's totals, with no frames, so that thousands of them take minutes.
"""

import argparse
import functools
import itertools
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.cohorts import cohort
from benchmarks.syllables import command
from benchmarks.timing import print_header, print_machine, print_row
from conjugax.behavior.groups.design import no_effect
from conjugax.behavior.groups.permutation import Tester, adjust
from conjugax.behavior.groups.roster import enrol
from conjugax.errors import ConjugaxWarning
from conjugax.io.labels.groups import Headings, group_source, read_groups

COHORTS = 200
SYLLABLES = 20
SPREAD = 0.3  # of the logarithm of a syllable's rate, among animals


class Study(NamedTuple):
    """A design, and the term whose test is scored. Everything else that the table holds has a real effect.

    Attributes:
        table: A row for each recording. Any `spread` multiplies that animal's departure from its group.
        windows: Bins of time, in which every animal habituates and drifts.
    """

    table: pd.DataFrame
    factors: str
    term: str
    covariates: str = ""
    cluster: str | None = None
    windows: int = 1


def cells(sizes, **factors):
    """Animals in each combination of the factors' levels."""
    combinations = list(itertools.product(*factors.values()))
    rows = np.repeat(combinations, sizes, axis=0)
    return pd.DataFrame(rows, columns=list(factors)).assign(animal=range(len(rows)))


def sessions(table, missing=0.0, **factors):
    """The same animals in each combination of further factors, less a share of the recordings."""
    every = table.merge(cells(1, **factors).drop(columns="animal"), how="cross")
    return every.sample(frac=1 - missing, random_state=0)


def housed(table, sizes):
    return table.assign(cage=np.repeat(range(len(sizes)), sizes))


def last_varies(table):
    return table.assign(spread=np.where((table["genotype"] == "ko") & (table["sex"] == "m"), 3, 1))


def studies():
    two = {"genotype": ["wt", "ko"]}
    four = two | {"sex": ["f", "m"]}
    unequal = cells([12, 9, 7, 4], **four)
    noisy = unequal.assign(spread=np.where(unequal["genotype"] == "ko", 2, 1))
    batched = cells([29, 30], **two).assign(batch=np.repeat(list("abab"), [25, 4, 4, 26]))
    aged = cells(12, **two).assign(age=np.r_[np.linspace(8, 14, 12), np.linspace(11, 17, 12)])
    caged = housed(cells(24, **two), [3, 5, 4, 2, 3, 4, 3] * 2)
    littermates = cells(15, **two).assign(cage=[*np.repeat(range(5), [2, 4, 3, 1, 5]), *list(range(5)) * 3])
    partly = cells(24, **two).assign(cage=np.r_[np.arange(24) // 3, 6 + np.arange(24) // 3])
    days = {"day": ["first", "second", "third"]}
    crossed = sessions(cells(8, **two), drug=["saline", "drug"], day=["first", "second"])
    partly_paired = cells([11, 13], drug=["saline", "drug"]).assign(animal=np.r_[0:11, 0:6, 11:18])
    return {
        "2 × 2 of 8: main effect": Study(cells(8, **four), "genotype,sex", "genotype"),
        "2 × 2 of 8: interaction": Study(cells(8, **four), "genotype,sex", "genotype:sex"),
        "Cells of 12, 9, 7 and 4: main effect": Study(unequal, "genotype,sex", "genotype"),
        "Cells of 12, 9, 7 and 4: interaction": Study(unequal, "genotype,sex", "genotype:sex"),
        "The same, twice the spread in the smaller genotype: sex": Study(noisy, "genotype,sex", "sex"),
        "The same: interaction": Study(noisy, "genotype,sex", "genotype:sex"),
        "2 × 2 × 2 of 5: three-way interaction": Study(
            cells(5, **four, diet=["chow", "fat"]), "genotype,sex,diet", "genotype:sex:diet"
        ),
        "A batch that matches the genotype in 51 of 59": Study(batched, "genotype", "genotype", "batch"),
        "12 against 12 that differ in age": Study(aged, "genotype", "genotype", "age"),
        "14 cages of 2 to 5, each of one genotype": Study(caged, "genotype", "genotype", cluster="cage"),
        "5 litters with both genotypes": Study(littermates, "genotype", "genotype", cluster="cage"),
        "12 cages of one genotype, and 2 of both": Study(partly, "genotype", "genotype", cluster="cage"),
        "8 against 8 on 3 days, 15% missing: genotype": Study(
            sessions(cells(8, **two), 0.15, **days), "genotype,day", "genotype"
        ),
        "The same: day": Study(sessions(cells(8, **two), 0.15, **days), "genotype,day", "day"),
        "The same: genotype by day": Study(
            sessions(cells(8, **two), 0.15, **days), "genotype,day", "genotype:day"
        ),
        "16 animals, two drugs on two days: drug by day": Study(crossed, "genotype,drug,day", "drug:day"),
        "10 against 10 in 10 bins: time": Study(cells(10, **two), "genotype", "time", windows=10),
        "The same: genotype by time": Study(cells(10, **two), "genotype", "genotype:time", windows=10),
        "Unequal cells in 5 bins: genotype by sex by time": Study(
            unequal, "genotype,sex", "genotype:sex:time", windows=5
        ),
        "14 cages in 5 bins: genotype by time": Study(caged, "genotype", "genotype:time", "", "cage", 5),
        "6 paired, with 5 and 7 others": Study(partly_paired, "drug", "drug"),
        "Cells of 12, 9, 7 and 4, three times the spread in the last: interaction": Study(
            last_varies(unequal), "genotype,sex", "genotype:sex"
        ),
        "2 × 2 of 8, three times the spread in one: interaction": Study(
            last_varies(cells(8, **four)), "genotype,sex", "genotype:sex"
        ),
    }


def design_of(study):
    """The design, and the table in the order of its rows."""
    table = study.table.assign(recording=[f"r{at}" for at in range(len(study.table))])
    headings = Headings(
        factors=study.factors.split(","),
        covariates=study.covariates.split(),
        cluster=study.cluster,
        ignored=["spread"] if "spread" in table else [],
    )
    given = read_groups(table, group_source(table), headings)
    labelled = dict.fromkeys(table["recording"], True)
    roster = enrol(given, "table", labelled, {}, is_factorial=True, order=(), control=None)
    return roster.design, table.set_index("recording").loc[roster.rows["recordings"].str[0]]


def rates_of(study, table, rng, planted):
    """Each recording's expected bouts (rows, windows, syllables), as a multiple of the usual number."""
    shape = len(table), study.windows, SYLLABLES

    def shared(columns, deviation):
        """A random effect of each combination of the columns, which drifts from one window to the next."""
        units = table.groupby(columns).ngroup().to_numpy()
        steps = rng.normal(0, deviation, (units.max() + 1, *shape[1:]))
        steps[:, 1:] /= 2
        return steps.cumsum(1)[units] / np.sqrt(1 + np.arange(study.windows) / 4)[:, None]

    factors = study.factors.split(",")
    noise = shared(["animal"], SPREAD) + rng.normal(0, SPREAD / 2, shape)
    for name in factors:
        if table.groupby("animal")[name].nunique().max() > 1:
            noise += shared(["animal", name], SPREAD / 2)
    if study.cluster:
        noise += shared([study.cluster], SPREAD)
    spread = np.reshape(table.get("spread", 1), (-1, 1, 1))
    rates = 1 + spread * (np.exp(noise - noise.var() / 2) - 1)

    codes = {name: (table[name] == table[name].iloc[-1]).to_numpy(float)[:, None, None] for name in factors}
    codes["time"] = np.linspace(1, 0, study.windows)[:, None]
    for name in study.covariates.split():
        values = table[name] if table[name].dtype == float else pd.factorize(table[name])[0]
        codes[name] = np.reshape(values - values.min(), (-1, 1, 1)) / np.ptp(values)
    for name, code in codes.items():
        if name != study.term:
            rates = rates + code * rng.uniform(0, 1, SYLLABLES)
    where = functools.reduce(np.multiply, [codes[name] for name in study.term.split(":")])
    return np.maximum(rates + planted * where * (np.arange(SYLLABLES) == 0), 0.01)


def measures_of(rates, rng):
    """Bouts of a common syllable; seconds of one that most animals never show; and bouts with a fifth missing."""
    common = rng.poisson(30 * rates).astype(float)
    sparse = rng.gamma(rng.poisson(0.3 * rates))
    gappy = np.where(rng.random(rates.shape) < 0.2, np.nan, common)
    return common, sparse, gappy


def p_values(study, design, values, tester):
    term = tuple(name for name in study.term.split(":") if name != "time")
    question = functools.partial(no_effect, term)
    if study.windows > 1:
        return tester.courses(design, values, question).p
    if len(design.factors) == 1:
        return tester.each(design, values[:, 0]).p
    return tester.each(design, values[:, 0], question).p


def _tester(seed):
    return Tester(100_000, seed).quicker()


def passes(p):
    return adjust(p, np.zeros(len(p))) <= 0.05


def null(cohorts):
    """The share of single tests with p ≤ 0.05, and of cohorts in which anything passes after adjustment."""
    print_header("Design: term", "Common", "Sparse", "With gaps")
    for number, (name, study) in enumerate(studies().items()):
        design, table = design_of(study)
        found = []
        for seed in range(cohorts):
            rng = np.random.default_rng([number, seed])
            common, sparse, gappy = measures_of(rates_of(study, table, rng, 0), rng)
            gappy[..., 1:] = np.where(
                np.isnan(gappy[..., :1]), np.nan, common[..., 1:]
            )  # One pattern is quicker.
            values = np.concatenate([common, sparse, gappy], axis=2)
            found.append(p_values(study, design, values, _tester(seed)).reshape(3, -1))
        print_row(
            name,
            *(
                f"{np.mean(p[~np.isnan(p)] <= 0.05):.1%}, {np.mean([passes(each).any() for each in p]):.1%}"
                for p in np.swapaxes(found, 0, 1)
            ),
        )


def overall(cohorts):
    """The share of cohorts in which the groups' overall test passes, with a covariate or a cluster."""
    print_header("Design", "Overall test")
    for number, (name, study) in enumerate(studies().items()):
        if study.windows == 1 and (study.covariates or study.cluster):
            design, table = design_of(study)
            found = []
            for seed in range(cohorts):
                rng = np.random.default_rng([number, seed])
                tables = [np.sqrt(each[:, 0]) for each in measures_of(rates_of(study, table, rng, 0), rng)]
                found.append(Tester(999, seed).overall(design, tables).p_any <= 0.05)
            print_row(name, f"{np.mean(found):.1%}")


def power(cohorts):
    """The share of cohorts in which the one syllable that changes passes, among 20."""
    sizes = 0.5, 1, 2
    print_header("Design: term", *(f"+{size:.0%}" for size in sizes))
    for number, (name, study) in enumerate(studies().items()):
        design, table = design_of(study)
        found = []
        for seed in range(cohorts // 4):
            rng = np.random.default_rng([number, seed, 1])
            values = [measures_of(rates_of(study, table, rng, size), rng)[0] for size in sizes]
            p = p_values(study, design, np.concatenate(values, axis=2), _tester(seed)).reshape(len(sizes), -1)
            found.append([passes(each)[0] for each in p])
        print_row(name, *(f"{share:.0%}" for share in np.mean(found, axis=0)))


def speed(_):
    """The whole command, from files to figures."""
    table = cells(25, genotype=["wt", "ko"], sex=["f", "m"], diet=["chow", "fat"])
    plan = list(zip(table["animal"], table["genotype"], strict=True))
    labels, _ = cohort(plan, 0, {"ko": 2}, {"ko": 1.5}, syllables=25, bouts=1700)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "labels").mkdir()
        for recording, frames in labels.items():
            frames[:18_000].round(3).to_csv(folder / f"labels/{recording}.csv", index=False)
        table.assign(recording=list(labels)).to_csv(folder / "groups.csv", index=False)
        design = "--groups", folder / "groups.csv", "--factors", "genotype,sex,diet", "--bins", 60
        wall, cpu, _ = command("compare", folder / "labels", *design, "-o", folder / "compare", "--quiet")
        print(f"{wall:.0f} s, and {cpu:.0f} CPU seconds")


def main():
    parts = {each.__name__: each for each in (null, overall, power, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--cohorts", type=int, default=COHORTS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConjugaxWarning)
    print_machine()
    for name in arguments.parts:
        parts[name](arguments.cohorts)
        print()


if __name__ == "__main__":
    main()
