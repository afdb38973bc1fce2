"""How long a stream takes over one frame: python -m benchmarks.stream."""

import time
import warnings

import numpy as np

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row, timed
from benchmarks.whole_jobs import gaussian_frames

MODELS = cx.HMM(25), cx.ARHMM(25, lags=3), cx.LDS(4), cx.SLDS(25, 4), cx.SLDS(25, 4, observations="count")


def latencies(live, frames):
    """The milliseconds of each update."""
    stamps = [time.perf_counter()]
    for frame in frames:
        live.update(frame)
        stamps.append(time.perf_counter())
    return 1e3 * np.diff(stamps)


def main():
    reals = gaussian_frames(25, 3000, 10).astype(float)
    counts = np.random.default_rng(0).poisson(np.exp(reals / reals.std() / 2)).astype(float)
    print_machine()
    print_header("Model", "Median, ms", "99th percentile", "With a cell missing", "`filter` of 100 frames")
    for model in MODELS:
        y = counts if model.needs.support == "count" else reals
        lacking = np.where(np.arange(10) == 3, np.nan, y)
        fitted = cx.fit(model, y, method=cx.EM(1, tolerance=0))
        live = fitted.stream()
        complete = np.percentile(latencies(live, y), [50, 99])
        times = *complete, np.median(latencies(live, lacking)), 1e3 * timed(fitted.filter, y[:100])[1]
        print_row(f"`{model}`", *(f"{each:.2f}" for each in times))


if __name__ == "__main__":
    warnings.simplefilter("ignore", cx.errors.UnusedStatesWarning)
    main()
