"""The report of a comparison: one HTML file that needs no other, and runs no script."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conjugax.behavior import Comparison
from conjugax.behavior.groups import classifier
from conjugax.behavior.groups.measures import RARE
from conjugax.report.compare import words
from conjugax.report.pages import templates

_FEWEST_ROWS = 10  # Of a long table, the page has the rows that pass, and at least this many.
_MOST_ROWS = 200
_MOST_MEANS = 6


class Grid(NamedTuple):
    """A table of text. `passed` marks its rows, and `total` counts those of the file that it is taken from."""

    headings: list[str]
    rows: list[list[str]]
    passed: list[bool]
    total: int


def render(comparison: Comparison, pictures: Mapping[str, str]) -> str:
    """`pictures` has the data URI of each figure."""
    roster, tests = comparison.roster, words.tests_of(comparison)
    pairs = comparison.pairs[comparison.pairs["p"].notna() & (len(roster.groups) > 2)]
    return (
        templates()
        .get_template("compare.html")
        .render(
            version=metadata.version("conjugax"),
            notes=comparison.notes,
            settings=comparison.settings,
            roster=roster,
            reference=roster.groups[roster.pairs[0][0]],
            verdict=words.verdict(comparison),
            summary=words.design(comparison) | words.findings(comparison),
            test=words.test_name(comparison),
            exact=roster.design.count <= comparison.settings["permutations"],
            scalars=words.scalar_names(comparison),
            titles=words.TITLES,
            pictures=pictures,
            rare=RARE,
            classifier=classifier,
            overall=_overall(comparison.overall),
            overall_relabellings=comparison.overall["relabellings"].iloc[0],
            tests={name: _tests(table, brief=name == "transitions") for name, table in tests.items()},
            whole=_tests(comparison.summary, brief=False),
            pairs=_tests(pairs, brief=True),
            trend=_tests(comparison.trend[comparison.trend["p"].notna()], brief=True),
            scores=_scores(comparison.classifier),
            recordings=roster.table.to_numpy().tolist(),
        )
    )


def _overall(table: pd.DataFrame) -> Grid:
    rows = [
        [
            words.TITLES.get(row["measure"], "All measures together"),
            *(_number(row[key], "share") for key in ("explained", "explained_by_chance")),
            *(words.p_value(row[key]) for key in ("p", "p_adjusted")),
        ]
        for _, row in table.iterrows()
    ]
    headings = ["Measure", "Variation between groups", "Expected by chance", "p", "Adjusted p"]
    return Grid(headings, rows, table["significant"].tolist(), len(rows))


def _scores(table: pd.DataFrame) -> Grid:
    rows = [
        [
            row["features"].capitalize(),
            f"{row['f1']:.2f} ({row['f1_low']:.2f} to {row['f1_high']:.2f})",
            f"{row['balanced_accuracy']:.2f}",
            words.p_value(row["p"]),
        ]
        for _, row in table.iterrows()
    ]
    return Grid(["From", "F1", "Balanced accuracy", "p"], rows, [False] * len(rows), len(rows))


def _tests(table: pd.DataFrame, brief: bool) -> Grid:
    shown = table
    if brief:
        count = np.clip(table["significant"].sum(), _FEWEST_ROWS, _MOST_ROWS)
        shown = table.sort_values(["significant", "p"], ascending=[False, True]).head(count)
    varied = "syllable" not in table or {"measure", "next"} <= set(table)
    if varied:
        shown = shown.sort_index()
    cells = [_cells(row, varied) for _, row in shown.iterrows()]
    headings = list(cells[0]) if cells else []
    return Grid(headings, [list(each.values()) for each in cells], shown["significant"].tolist(), len(table))


def _cells(row: pd.Series, varied: bool) -> dict[str, Any]:
    """A test's row under its headings. `varied` says that the table has several measures."""
    unit, cells = row["unit"], {}
    if varied:
        cells["Measure"] = row["measure"].capitalize() + f" ({unit})" * (not unit.startswith("share"))
    if "syllable" in row:
        cells["Transition" if "next" in row and not varied else "Syllable"] = words.label_of(row) or "all"
    if "reference" in row:
        cells["Groups"] = f"{row['group']} − {row['reference']}"
    means = [key for key in row.index if key.startswith("mean_")]
    if len(means) <= _MOST_MEANS:
        cells |= {f"Mean, {key.removeprefix('mean_')}": _number(row[key], unit) for key in means}
    if "correlation" in row:
        cells["Correlation"] = _number(row["correlation"], "", 2)
    if "difference" in row:
        cells["Difference (95% interval)"] = _interval(row, "difference", unit, 3)
        cells["Hedges’ g (95% interval)"] = _interval(row, "hedges_g", "", 2)
    return cells | {
        "p": words.p_value(row["p"]),
        "Adjusted p": row.get("note") or words.p_value(row["p_adjusted"]),
    }


def _interval(row: pd.Series, key: str, unit: str, digits: int) -> str:
    middle, low, high = (_number(row[key + end], unit, digits) for end in ("", "_low", "_high"))
    return middle if np.isnan(row[f"{key}_low"]) else f"{middle} ({low} to {high})"


def _number(value: float, unit: str, digits: int = 3) -> str:
    if np.isnan(value):
        return "–"
    if unit.startswith("share"):
        text = f"{value:z.2%}"
    elif unit:
        text = np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")
    else:
        text = f"{value:z.{digits}f}"
    return text.replace("-", "−")
