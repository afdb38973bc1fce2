"""A comparison in plain words, for the terminal and the report."""

import numpy as np
import pandas as pd

from conjugax.behavior import Comparison
from conjugax.runtime.messages import some_of

TITLES = {
    "usage": "Usage",
    "duration": "Duration",
    "speed": "Speed",
    "turning": "Turning",
    "length": "Length",
    "width": "Width",
    "height": "Height",
    "area": "Area",
    "transitions": "Transitions",
}
_TESTS = {
    "independent": "a Kruskal–Wallis rank test, with p-values from shuffling the animals among the groups",
    "paired": "an aligned-rank test, with p-values from shuffling the groups within each animal",
    "mixed": (
        "a rank test that sets an animal in several groups against itself and the others against each other, "
        "with p-values from shuffling the groups within animals and among animals that are in equally many"
    ),
}


def tests_of(comparison: Comparison) -> dict[str, pd.DataFrame]:
    """The table of tests for each measure."""
    kinematics = dict(iter(comparison.kinematics.groupby("measure", sort=False)))
    tables = {"usage": comparison.usage, "duration": comparison.durations, **kinematics}
    return tables | {"transitions": comparison.transitions}


def label_of(row: pd.Series) -> str:
    """A row's syllable or transition, by number and by name."""
    ends = [
        " ".join(str(row[key]) for key in keys if pd.notna(row.get(key)))
        for keys in (("syllable", "name"), ("next", "next_name"))
    ]
    return " → ".join(filter(None, ends))


def p_value(p: float) -> str:
    """With enough digits to show on which side of 0.05 it lies."""
    if np.isnan(p):
        return "–"
    return np.format_float_positional(p, 3 if f"{p:.2g}" == "0.05" else 2, fractional=False, trim="-")


def test_name(comparison: Comparison) -> str:
    return _TESTS[comparison.roster.kind]


def verdict(comparison: Comparison) -> str:
    overall = comparison.overall.iloc[0]
    finding = "the groups differ" if overall["significant"] else "no difference between the groups is shown"
    return f"{finding} (p = {p_value(overall['p'])})"


def design(comparison: Comparison) -> dict[str, str]:
    roster = comparison.roster
    sizes, appearances = np.bincount(roster.design.group), np.bincount(roster.design.animal)
    kinds = {
        "independent": "each in one group",
        "paired": "each in every group, so the tests are paired",
        "mixed": f"{np.sum(appearances > 1)} of them in several groups, where they are paired with themselves",
    }
    pooled = "; an animal's recordings in one group are pooled" * (len(roster.table) > len(roster.rows))
    rates = some_of([f"{rate:g}" for rate in comparison.rates])
    return {
        "Groups": ", ".join(f"{name} (n = {size})" for name, size in zip(roster.groups, sizes, strict=True)),
        "Animals": f"{len(appearances)} in {len(roster.table)} recordings, {kinds[roster.kind]}{pooled}",
        "Time": f"{rates} frames per second" if rates else "in frames; --fps gives seconds",
    }


def findings(comparison: Comparison) -> dict[str, str]:
    lines = {"Overall": verdict(comparison)}
    for measure, tests in tests_of(comparison).items():
        lines[TITLES[measure]] = _passed(
            tests, "transitions" if measure == "transitions" else "syllables", "differ"
        )
    if order := comparison.roster.order:
        usage = _passed(comparison.trend.query("measure == 'usage'"), "syllables", "rise or fall in usage")
        lines["Trend"] = f"over {', '.join(order)}, {usage}"
    if len(scores := comparison.classifier.set_index("features")):
        own, scalars, shuffled = scores["f1"]
        lines["Classifier"] = (
            f"F1 {own:.2f} from syllables (p = {p_value(scores['p'].iloc[0])}), {scalars:.2f} from "
            f"{scalar_names(comparison)}, and {shuffled:.2f} with the groups shuffled"
        )
    return lines


def scalar_names(comparison: Comparison) -> str:
    """What the baseline classifier sees."""
    *others, last = list(comparison.kinematics["measure"].unique()) or ["bout durations"]
    return f"{', '.join(others)} and {last}" if others else last


def _passed(tests: pd.DataFrame, things: str, verb: str) -> str:
    if not (tested := tests["p"].count()):
        return f"no {things} could be tested"
    passed = [
        label_of(row) for _, row in tests[tests["significant"]].sort_values("p", kind="stable").iterrows()
    ]
    return f"{len(passed) or 'none'} of {tested} {things} {verb}" + f": {some_of(passed)}" * bool(passed)
