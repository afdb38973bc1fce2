"""Syllables against human labels, and the time and memory that they take. See docs/benchmarks/syllables.md.

python -m benchmarks.syllables DATA [speed] [scores] [variants]
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import interpolate

from benchmarks.timing import print_header, print_machine, print_row
from conjugax.behavior import agreement, segment
from conjugax.errors import ConjugaxWarning
from conjugax.io import read_poses

FPS = 20
KEYPOINTS = "nose,neck,anus,chest,rfoot,lfoot,rhand,lhand,tip"
BEHAVIOURS = ["walking", "rearing", "standing", "grooming"]
LABEL_LAG = 9  # Frames by which the annotation runs late.
COLUMNS = "Accuracy", "NMI", "Syllables ≥ 0.5%", "Median bout (s)"


def read_subtle(data):
    return read_poses(data / "pose/subtle/coords", keypoints=KEYPOINTS)


def score_subtle(data, syllables):
    """Accuracy and NMI of syllables at 20 frames per second, leaving out the frames labelled `na`."""
    found, labels = [], []
    for path in sorted((data / "pose/subtle/labels").glob("*.csv")):
        codes = pd.Index(BEHAVIOURS).get_indexer(pd.read_csv(path).iloc[LABEL_LAG:, 1])
        length = min(len(codes), len(syllables[path.stem]))
        found.append(syllables[path.stem][:length])
        labels.append(codes[:length])
    return agreement(found, labels)


def figures(result, scores):
    common = np.count_nonzero(result.usage() >= 0.005)
    return scores["accuracy"], scores["nmi"], common, result.bouts()["duration"].median()


def print_spread(name, rows):
    """The mean of each column, with its range where the seeds differ."""
    cells = []
    for values, digits in zip(np.transpose(rows), (3, 3, 0, 2), strict=True):
        low, mean, high = (f"{each:.{digits}f}" for each in (values.min(), values.mean(), values.max()))
        cells.append(mean if low == high else f"{mean} ({low} to {high})")
    print_row(name, len(rows), *cells)


def speed(data, options):
    """The whole command, in a new process with an empty compilation cache."""
    recorded = pd.read_csv(data / "pose/subtle/index.csv")["frames"].sum() / FPS
    print_header("Kind", "Wall (s)", "CPU (s)", "Times real time", "Peak memory (GiB)")
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "conjugax", "segment", data / "pose/subtle/coords"]
            command += ["-o", f"{folder}/run", "--fps", str(FPS), "--keypoints", KEYPOINTS, "--kind", kind]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
            start = time.perf_counter()
            with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
        if status:
            raise SystemExit("conjugax segment failed.")
        peak = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
        cpu = usage.ru_utime + usage.ru_stime
        print_row(kind, f"{wall:.0f}", f"{cpu:.0f}", f"{recorded / wall:.0f}", f"{peak:.2f}")


def scores(data, options):
    recordings = read_subtle(data)
    print_header("Kind", "Seeds", *COLUMNS)
    for kind in options.kinds:
        results = (segment(recordings, fps=FPS, kind=kind, seed=seed) for seed in range(options.seeds))
        print_spread(kind, [figures(each, score_subtle(data, each.syllables)) for each in results])


def variants(data, options):
    """The default, with seed 0, on the same behaviour recorded in other ways and on another skeleton."""
    recordings = read_subtle(data)

    def changed(change):
        return [dataclasses.replace(each, positions=change(each.positions)) for each in recordings]

    def thrice_as_fast(positions):
        spline = interpolate.CubicSpline(np.arange(len(positions)), positions)
        return spline((np.arange(3 * len(positions)) - 1) / 3)

    cases = {
        "as recorded": (recordings, 1, ()),
        "in other units, rounded to float32": (changed(lambda each: np.float32(each / 73)), 1, ()),
        "resampled to 60 frames per second": (changed(thrice_as_fast), 3, ()),
        "without the tail tip": (recordings, 1, "tip"),
        "nose, neck, chest and anus only": (recordings, 1, "rfoot,lfoot,rhand,lhand,tip"),
        "2-D, from above": (changed(lambda each: each[..., :2]), 1, ()),
    }
    print_header("Recordings", "Seeds", *COLUMNS)
    labels = {}
    for name, (inputs, step, ignore) in cases.items():
        result = segment(inputs, fps=FPS * step, ignore=ignore)
        syllables = {key: each[step // 2 :: step] for key, each in result.syllables.items()}
        labels[name] = np.concatenate(list(syllables.values()))
        print_spread(name, [figures(result, score_subtle(data, syllables))])

    with warnings.catch_warnings(action="ignore", category=ConjugaxWarning):  # It lasts only two minutes.
        result = segment(data / "pose/freezing/demo1_tracking.csv", fps=50)
    freezing = pd.read_csv(data / "pose/freezing/demo1_labels.csv")["freezing"].to_numpy()
    quarters = (np.array_split(each, 4) for each in (result.syllables["demo1_tracking"], freezing))
    print_spread("freezing", [figures(result, agreement(*quarters))])
    recorded, rescaled, *_ = labels.values()
    print(f"\nOther units change the syllable of {np.sum(recorded != rescaled)} of {len(recorded)} frames.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, scores, variants)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pose/subtle and pose/freezing")
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    parser.add_argument("--kinds", nargs="+", default=["kinematic", "arhmm"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    for name in options.parts:
        parts[name](options.data, options)
        print()
