"""What each animal did: one row of numbers for each animal in each group."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from conjugax.behavior.groups.effects import ratio
from conjugax.behavior.groups.study import Study
from conjugax.errors import DataError

RARE = 0.005
SUMMARY = "summary"
NONE = -1  # In place of a syllable, for a feature that has none.


class Measures(NamedTuple):
    """`values` (rows, features), and for each feature a row of `features`.

    Its columns are `measure`, `syllable`, `next`, `unit`, `common` (enough to be tested), and `family`, within
    which false discoveries are controlled.
    """

    features: pd.DataFrame
    values: np.ndarray

    def of(self, family: str) -> np.ndarray:
        return self.values[:, self.features["family"] == family]


def measure(study: Study, usage: str, transitions: str) -> Measures:
    """`usage` is a share of "time" or of "bouts", and `transitions` one of the "total" or of each "row"."""
    shares = {"time": _shares(study.time), "bouts": _shares(study.bouts)}
    common = np.maximum(*(each.mean(0) for each in shares.values())) >= RARE
    if not common.any():
        raise DataError(
            f"None of the {len(common)} labels has {RARE:.1%} of the time or of the bouts, so none can be "
            "tested. Merge similar labels, or choose another --label-column."
        )
    per_time = "/s" if study.rates else "/frame"
    units = {"speed": f"units{per_time}", "turning": f"°{per_time}", "area": "units²"}
    blocks: list[tuple[dict[str, object], np.ndarray]] = []

    def by_syllable(name: str, unit: str, values: np.ndarray) -> None:
        blocks.append(
            ({"measure": name, "unit": unit, "syllable": range(len(common)), "common": common}, values)
        )

    def in_all(name: str, unit: str, values: np.ndarray) -> None:
        blocks.append(({"measure": name, "unit": unit, "family": SUMMARY}, values[:, None]))

    by_syllable("usage", f"share of {usage}", shares[usage])
    by_syllable("duration", study.time_unit, ratio(study.time, study.bouts))
    in_all("duration", study.time_unit, study.time.sum(1) / study.bouts.sum(1))
    for signal in study.kinematics:
        each, overall = study.means(signal)
        by_syllable(signal, units.get(signal, "units"), each)
        in_all(signal, units.get(signal, "units"), overall)

    counts = study.transitions
    totals, leaving = counts.sum((1, 2)), counts.sum(2, keepdims=True)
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
