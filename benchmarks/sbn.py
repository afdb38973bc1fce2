"""The tables of Gan et al. (2015): bouncing balls, motion capture, polyphonic music and the State of the Union.

Every model is fitted at its defaults, unless its row names a setting, and sees the test data only to be scored.
See docs/benchmarks/sbn.md.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import scipy.io

import conjugax as cx
from benchmarks import sbn_topics
from benchmarks.timing import print_header, print_machine, print_row

DATA = Path(__file__).parents[2] / "shared" / "data"
DEEP = (100, 100)


class Row(NamedTuple):
    """`error` and `bound` are the published figures. A headline row is run with several seeds."""

    name: str
    model: object
    error: str = ""
    bound: str = ""
    headline: bool = False
    method: object = None


BALLS = [
    Row("DTSBN-S, order 2", cx.TSBN(DEEP, 2), "2.79", "69.29", headline=True),
    Row("DTSBN-D, order 2", cx.TSBN(DEEP, 2, middle="deterministic"), "2.99", "70.47"),
    Row("DTSBN-S, order 1", cx.TSBN(DEEP), "10.39", "78.63"),
    Row("TSBN, order 4", cx.TSBN(lags=4), "3.07", "70.41"),
    Row("TSBN, order 2", cx.TSBN(lags=2), "4.00", "73.32"),
    Row("TSBN, order 1", cx.TSBN(), "9.48", "77.71"),
    Row("HMSBN", cx.HMSBN(), "23.94", "86.27"),
    Row("AR, order 2", cx.TSBN((), 2), "3.63", "73.80"),
    Row("AR, order 1", cx.TSBN(()), "11.01", "93.61"),
]
MOTION = [
    Row("DTSBN-S", cx.TSBN(DEEP, 1, "real"), "3.71", headline=True),
    Row("DTSBN-D", cx.TSBN(DEEP, 1, "real", middle="deterministic"), "4.19"),
    Row("TSBN", cx.TSBN(100, 1, "real"), "3.86", headline=True),
    Row("HMSBN", cx.HMSBN(100, 1, "real"), "17.49", headline=True),
    Row("HMSBN, holdout=0", cx.HMSBN(100, 1, "real"), "17.49", "", True, cx.StraightThrough(holdout=0.0)),
    Row("AR, order 2", cx.TSBN((), 2, "real")),
    Row("AR, order 1", cx.TSBN((), 1, "real")),
]
MUSIC = {
    "JSB_Chorales": [
        Row("TSBN", cx.TSBN(), bound="7.48", headline=True),
        Row("TSBN, within_frame=100", cx.TSBN(within_frame=100), headline=True),
        Row("AR", cx.TSBN(())),
    ],
    **{
        name: [Row("TSBN", cx.TSBN(), bound=bound), Row("AR", cx.TSBN(()))]
        for name, bound in {"Nottingham": "3.67", "Piano_midi": "7.98", "MuseData": "6.81"}.items()
    },
}
METHODS = {
    "StraightThrough()": cx.StraightThrough(),
    "NVIL()": cx.NVIL(),
    "NVIL(discount=1)": cx.NVIL(1.0),
    "LeaveOneOut()": cx.LeaveOneOut(),
    "VIMCO(window=4, batch_size=32)": cx.VIMCO(window=4, batch_size=32),
    "WakeSleep(window=4, batch_size=32)": cx.WakeSleep(window=4, batch_size=32),
}
POOLED = [
    lambda fitted, test: -fitted.log_likelihood(test).per_frame,
    lambda fitted, test: -fitted.log_likelihood(test, estimator="particle").per_frame,
]


def cells(path, *names):
    found = scipy.io.loadmat(path)
    return [[cell.astype(np.float32) for cell in found[name].ravel()] for name in names]


def error(predictions, test):
    """The squared error of a frame, from the second on, averaged within each sequence and then over them."""
    return np.mean([((x - y)[1:] ** 2).sum(1).mean() for x, y in zip(predictions, test, strict=True)])


def sampled_error(fitted, test):
    """From one path and one draw of the prior. A small test set is repeated, which only steadies the figure."""
    copies = test * max(1, 200 // len(test))
    return error(fitted.predict(copies, samples=1), copies)


def plain_bound(fitted, test):
    """The mean over sequences of each one's negative bound a frame."""
    return -np.mean([fitted.log_likelihood(y).per_frame for y in test])


def scores(row, seeds, train, test, measures, **options):
    """Table cells: each measure, with its range if there are several seeds, and the minutes of the slowest fit."""
    found, minutes = [], []
    for seed in range(seeds if row.headline else 1):
        jax.clear_caches()  # so that every fit pays for its compilation
        start = time.perf_counter()
        fitted = cx.fit(row.model, train, seed=seed, **{"method": row.method} | options)
        minutes.append((time.perf_counter() - start) / 60)
        found.append([measure(fitted, test) for measure in measures])
    spreads = [f" ({min(own):.2f}–{max(own):.2f})" * (len(own) > 1) for own in zip(*found, strict=True)]
    means = [f"{mean:.2f}{spread}" for mean, spread in zip(np.mean(found, 0), spreads, strict=True)]
    return *means, f"{max(minutes):.1f}"


def with_errors(rows, seeds, train, test):
    print_header(
        "Model", "Mean error", "Sampled error", "Published", "Negative bound", "Published", "Minutes"
    )
    measures = [lambda fitted, test: error(fitted.predict(test), test), sampled_error, plain_bound]
    for row in rows:
        mean, sampled, bound, minutes = scores(row, seeds, train, test, measures)
        print_row(row.name, mean, sampled, row.error, bound, row.bound, minutes)
    print_row("The last frame again", f"{error([np.roll(y, 1, 0) for y in test], test):.2f}", *[""] * 5)


def balls(seeds):
    with_errors(
        BALLS, seeds, cx.simulate.bouncing_balls(4000, seed=0), cx.simulate.bouncing_balls(200, seed=1)
    )


def motion(seeds):
    with_errors(MOTION, seeds, *cells(DATA / "mocap" / "mit" / "mit_mocap.mat", "train_data", "test_data"))


def music(seeds):
    print_header("Data", "Model", "Plain mean", "Published", "Pooled", "Particle, pooled", "Minutes")
    for name, rows in MUSIC.items():
        train, valid, test = cells(DATA / "music" / f"{name}.mat", "traindata", "validdata", "testdata")
        for row in rows:
            plain, *rest = scores(row, seeds, train, test, [plain_bound, *POOLED], validation=valid)
            print_row(name, row.name, plain, row.bound, *rest)


def methods(seeds):
    """On JSB's validation chorales, from which the default was chosen."""
    print_header("Method", "Negative bound", "Particle", "Minutes")
    train, valid = cells(DATA / "music" / "JSB_Chorales.mat", "traindata", "validdata")
    for name, method in METHODS.items():
        print_row(name, *scores(Row(name, cx.TSBN()), seeds, train, valid, POOLED, method=method))


TABLES = {"balls": balls, "motion": motion, "music": music, "topics": sbn_topics.table, "methods": methods}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=3, help="for the headline rows")
    options = parser.parse_args()
    print_machine()
    for name in options.tables:
        print(f"## {name}\n")
        TABLES[name](options.seeds)
        print()


if __name__ == "__main__":
    main()
