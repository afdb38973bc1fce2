"""The rows of `speed` that are whole processes, timed from start to exit."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import Comparison, Cost, on_cpu

SAME_LIKELIHOOD = 1e-3  # nats a frame


def gaussian_frames(states, frames, features, seed=0):
    """Bouts of about 20 frames from full-covariance Gaussians, whose means are about as far apart as they are wide."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(states, size=frames).repeat(rng.geometric(0.05, frames))[:frames]
    means = rng.standard_normal((states, features))
    roots = np.eye(features) + 0.5 * rng.standard_normal((states, features, features)) / np.sqrt(features)
    noise = np.einsum("tij,tj->ti", roots[labels], rng.standard_normal((frames, features)))
    return (means[labels] + noise).astype(np.float32)


def run(*arguments, cache=None):
    """(what it printed, seconds, peak megabytes) of `python -m ...`, with a folder for its compilation cache."""
    settings = {
        "JAX_ENABLE_COMPILATION_CACHE": str(cache is not None),
        "JAX_COMPILATION_CACHE_DIR": str(cache or ""),
        "CONJUGAX_CACHE": str(cache or 0),
        "CONJUGAX_CACHE_CALLS": "1",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONDONTWRITEBYTECODE": "",  # pip leaves a package's bytecode compiled
    }
    command, start = [sys.executable, "-m", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        printed, (_, status, used) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{printed}")
    return printed, time.perf_counter() - start, used.ru_maxrss * 1024 / 1e6


def repeated(job, repeats):
    """(what it printed, cost), of runs after a first one that fills the cache."""
    first, *later = (job() for _ in range(1 + repeats))
    printed, seconds, megabytes = zip(*later or [first], strict=True)
    return printed[-1], Cost(statistics.median(seconds), first[1], max(megabytes))


def whole_fit(cached, states=20):
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "frames.npy"), gaussian_frames(states, 100_000, 10))

        def fit(library, *goal):
            cache = Path(folder, library) if cached else None
            job = partial(run, "benchmarks.cold_fit", library, file, states, *goal, cache=cache)
            printed, cost = repeated(job, int(cached))
            return float(printed.split()[-1]), cost

        (reached, ours), peers = fit("conjugax"), {}
        # hmmlearn compiles nothing, so a cache makes no difference to it.
        for library in ("dynamax", "hmmlearn") if on_cpu() and not cached else ("dynamax",):
            theirs, cost = fit(library, reached - SAME_LIKELIHOOD)
            assert theirs < reached + SAME_LIKELIHOOD, f"{library} reached {theirs}, and conjugax {reached}"
            stuck = theirs < reached - SAME_LIKELIHOOD
            peers[library + stuck * f" (ends {reached - theirs:.2f} nats a frame lower)"] = cost.seconds
    return Comparison(ours, peers)


def small_fit():
    import conjugax as cx

    with tempfile.TemporaryDirectory() as folder:
        frames, model = Path(folder, "frames.csv"), Path(folder, "model.cjx")
        np.savetxt(frames, gaussian_frames(3, 1000, 4), delimiter=",", header="a,b,c,d", comments="")

        def fit():
            model.unlink(missing_ok=True)
            return run(
                "conjugax", "fit", "hmm", frames, "--states", 3, "-o", model, cache=Path(folder, "cache")
            )

        _, cost = repeated(fit, 3)
        assert cx.load(model).converged
    return Comparison(cost, {})


def usage():
    printed, cost = repeated(partial(run, "conjugax", "--help"), 9)
    assert "segment" in printed
    # Linux counts the size of this process, which is the larger, in its child's peak.
    return Comparison(cost._replace(megabytes=None), {})
