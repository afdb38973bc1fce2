"""What a user waits for on small data, which is mostly Python: python -m benchmarks.waiting [small] [slds] [svi].

`small` and `slds` time new processes, which share a cache of compiled programs that starts empty.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import conjugax as cx
from benchmarks.timing import print_header, print_row
from benchmarks.whole_jobs import gaussian_frames, run

FIRST = ((3, 2000),)  # states, and frames
LATER = (4, 1500), (5, 3100), (6, 2600)
OTHER_LENGTHS = (4, 2900), (5, 1200), (6, 3700)
REPEATS = 3


def timed_job(cache, *arguments):
    """The seconds that the job printed, and then those of its whole process."""
    printed, seconds, _ = run("benchmarks.waiting_jobs", *arguments, cache=cache)
    return [*json.loads(printed.splitlines()[-1]), seconds]


def small(folder):
    def saved(fits):
        file = folder / f"{hash(fits)}.npz"
        np.savez(file, **{str(K): gaussian_frames(K, frames, 5).astype(float) for K, frames in fits})
        return file

    def row(name, groups, column, repeats=1):
        files = list(map(saved, groups))
        times = [
            [timed_job(folder / "cache", "hmms", each, *files)[column] for each in ("conjugax", "hmmlearn")]
            for _ in range(repeats)
        ]
        ours, theirs = np.median(times, axis=0)
        print_row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}")

    print_header("Work", "conjugax, s", "hmmlearn, s", "Ratio")
    row("The first process ever fits and decodes", [FIRST], -1)
    row("A later process does", [FIRST], -1, REPEATS)
    row("Then three fits with numbers of states that are new to the machine", [FIRST, LATER], 1)
    row("The same three, in a later process", [FIRST, LATER], 1, REPEATS)
    row("The same numbers of states, with other lengths", [FIRST, OTHER_LENGTHS], 1)


def rotations(frames=2000):
    """Five noisy views of a point that turns at one of three speeds."""
    rng = np.random.default_rng(0)
    angles = rng.choice([0.1, 0.4, -0.3], frames).repeat(rng.geometric(0.02, frames))[:frames]
    path = [1 + 0j]
    for angle in angles[1:]:
        path.append(0.98 * np.exp(1j * angle) * path[-1] + complex(*rng.normal(0, 0.1, 2)))
    return np.c_[np.real(path), np.imag(path)] @ rng.normal(size=(2, 5)) + rng.normal(0, 0.1, (frames, 5))


def slds(folder):
    np.save(file := folder / "frames.npy", rotations())
    print_header("SLDS(3, 2) on 2,000 frames", "Fit, s", "Forecast, s")
    for name in ("The first process ever", "A later process"):
        print_row(name, *(f"{seconds:.1f}" for seconds in timed_job(folder / "cache", "slds", file)[:2]))


def svi(_):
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
    tables = {table.__name__: table for table in (small, slds, svi)}
    for name in sys.argv[1:] or tables:
        with tempfile.TemporaryDirectory() as temporary:
            tables[name](Path(temporary))
        print()
