"""Top-50 precisions on the State of the Union addresses, after Gan et al. (2015), beside plain baselines.

A fifth of each year's words is held out. Mean precision (MP) completes the years that were trained on, and is no
forecast. Predictive precision (PP) forecasts the years after them. See docs/benchmarks/sbn.md.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row

COUNTS = Path(__file__).parents[2] / "shared" / "data" / "text" / "sotu_counts.csv"
TOP = 50
HELD_OUT = 0.2
MODELS = {"HMSBN 25": (25,), "Deep HMSBN 25-25": (25, 25)}


class Precisions(NamedTuple):
    """None where a method does not attempt the task."""

    mean: float | None
    predictive: float | None
    seconds: float = 0.0


def precision(scores, counts):
    """The mean share of each row's most frequent words that are among its best scored. Ties go to the lower index."""
    guessed, true = (
        np.argsort(-rows, axis=1, kind="stable")[:, :TOP] for rows in np.broadcast_arrays(scores, counts)
    )
    return float(np.mean((guessed[:, :, None] == true[:, None]).any(2)))


def held_out_words(counts, seed):
    rng = np.random.default_rng(seed)
    return np.array(
        [rng.multivariate_hypergeometric(row, int(np.ceil(HELD_OUT * row.sum()))) for row in counts]
    )


def run(seed, path=COUNTS, final_years=1, method=None):
    """The `Precisions` of each model and baseline, by name.

    Args:
        final_years: how many are kept from training. Each is forecast from the years before it; the paper has one.
    """
    counts = pd.read_csv(path, index_col=0).to_numpy()
    hidden = held_out_words(counts, seed)
    shown, end = counts - hidden, len(counts) - final_years
    train, to_complete, to_forecast = shown[:end], hidden[:end], counts[end:]

    overall, shares = train.sum(0), shown / shown.sum(1, keepdims=True)
    recent = np.array([shares[year - 5 : year].mean(0) for year in range(end, len(counts))])
    results = {
        "Overall word frequencies": Precisions(
            precision(overall, to_complete), precision(overall, to_forecast)
        ),
        "The year's own training counts": Precisions(precision(train, to_complete), None),
        "The previous year": Precisions(None, precision(shown[end - 1 : -1], to_forecast)),
        "Mean of the previous five years": Precisions(None, precision(recent, to_forecast)),
    }
    for name, layers in MODELS.items():
        start = time.perf_counter()
        fitted = cx.fit(cx.HMSBN(hidden=layers, observations="count"), train, method=method, seed=seed)
        completed = fitted.reconstruct(train, samples=1, seed=seed)  # one path, as in the paper
        forecast = fitted.predict(shown, seed=seed)[end:]
        results[name] = Precisions(
            precision(completed, to_complete), precision(forecast, to_forecast), time.perf_counter() - start
        )
    return results


def table(seeds, path=COUNTS, final_years=1):
    runs = [run(seed, path, final_years) for seed in range(seeds)]
    print_header("Method", "MP", "PP", "Seconds")
    for name in runs[0]:
        *scores, seconds = zip(*(each[name] for each in runs), strict=True)
        cells = ["" if None in own else f"{np.mean(own):.3f} ± {np.std(own):.3f}" for own in scores]
        print_row(name, *cells, f"{np.mean(seconds):.0f}" if name in MODELS else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", type=Path, nargs="?", default=COUNTS, help="years by words, with the year first"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--final-years", type=int, default=1)
    options = parser.parse_args()
    print_machine()
    table(options.seeds, options.file, options.final_years)


if __name__ == "__main__":
    main()
