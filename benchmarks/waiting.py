"""What a user waits for on small data, which is mostly Python: python -m benchmarks.waiting [small] [slds] [svi].

`small` and `slds` time new processes, which share a cache of compiled programs that starts empty.
"""

import json
import sys
import tempfile
import time

import numpy as np

from benchmarks.timing import print_header, print_row
from benchmarks.whole_jobs import gaussian_frames, run

FIRST = [(3, 2000)]
LATER = [(4, 1500), (5, 3100), (6, 2600)]  # states, and frames
OTHER_LENGTHS = [(4, 2900), (5, 1200), (6, 3700)]
OTHER_STATES = [(2, 1500), (7, 3100), (8, 2600)]
REPEATS = 3


def hmm_job(library, *groups):
    """Prints the seconds that each group of fits takes, with its decoding."""
    if library == "hmmlearn":
        from hmmlearn.hmm import GaussianHMM

        def decoded(states, y):
            return GaussianHMM(states, "full", n_iter=1000, random_state=0).fit(y).predict(y)
    else:
        import conjugax as cx

        def decoded(states, y):
            return cx.fit(cx.HMM(states), y).states(y)

    seconds = []
    for group in map(json.loads, groups):
        start = time.perf_counter()
        for states, frames in group:
            assert len(decoded(states, gaussian_frames(states, frames, 5).astype(float))) == frames
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


def slds_job():
    """Prints the seconds of a fit with its imports, and then of a forecast."""
    rng = np.random.default_rng(0)
    angles = rng.choice([0.1, 0.4, -0.3], 2000).repeat(rng.geometric(0.02, 2000))[:2000]
    path = [1 + 0j]
    for angle in angles[1:]:
        path.append(0.98 * np.exp(1j * angle) * path[-1] + complex(*rng.normal(0, 0.1, 2)))
    y = np.c_[np.real(path), np.imag(path)] @ rng.normal(size=(2, 5)) + rng.normal(0, 0.1, (2000, 5))
    start = time.perf_counter()
    import conjugax as cx

    fitted = cx.fit(cx.SLDS(3, 2), y)
    middle = time.perf_counter()
    fitted.forecast(y, 20)
    print(json.dumps([middle - start, time.perf_counter() - middle]))


def timed_job(cache, *arguments):
    """The seconds that the job printed, and then those of its whole process."""
    printed, seconds, _ = run("benchmarks.waiting", "job", *arguments, cache=cache)
    return [*json.loads(printed.splitlines()[-1]), seconds]


def small():
    def row(name, groups, column, repeats=REPEATS):
        times = [
            [
                timed_job(cache, library, *map(json.dumps, groups))[column]
                for library in ("conjugax", "hmmlearn")
            ]
            for _ in range(repeats)
        ]
        ours, theirs = np.median(times, axis=0)
        print_row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}")

    print_header("Work", "conjugax, s", "hmmlearn, s", "Ratio")
    with tempfile.TemporaryDirectory() as cache:
        row("The first process ever fits and decodes", [FIRST], -1, repeats=1)
        row("A later process does", [FIRST], -1)
        timed_job(cache, "conjugax", json.dumps(LATER))
        row("Then three more fits that the machine has made before", [FIRST, LATER], 1)
        row("The same, with new lengths", [FIRST, OTHER_LENGTHS], 1, repeats=1)
        row("The same, with new numbers of states", [FIRST, OTHER_STATES], 1, repeats=1)


def slds():
    print_header("SLDS(3, 2) on 2,000 frames", "Fit, s", "Forecast, s")
    with tempfile.TemporaryDirectory() as cache:
        for name in ("The first process ever", "A later process"):
            print_row(name, *(f"{seconds:.1f}" for seconds in timed_job(cache, "slds")[:2]))


def svi():
    import conjugax as cx

    y = gaussian_frames(25, 100_000, 10)
    start = cx.fit(cx.HMM(25), y)

    def seconds(method):
        times = []
        cx.fit(
            start.model, y, method=method, init=start, progress=lambda *_: times.append(time.perf_counter())
        )
        return np.median(np.diff(times[1:-1]))

    em, stochastic = seconds(cx.EM(9, tolerance=0)), seconds(cx.SVI(9, tolerance=0))
    print_header("HMM(25) on 100,000 frames", "EM iteration, ms", "SVI pass, ms", "Ratio")
    print_row("", f"{1000 * em:.0f}", f"{1000 * stochastic:.0f}", f"{stochastic / em:.1f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["job", "slds"]:
            slds_job()
        case ["job", library, *groups]:
            hmm_job(library, *groups)
        case names:
            for table in (small, slds, svi):
                if not names or table.__name__ in names:
                    table()
