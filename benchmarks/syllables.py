"""Syllables against human labels, and the time and memory that they take. See docs/benchmarks/syllables.md.

python -m benchmarks.syllables DATA [speed] [scores] [variants] [others] [steadiness] [large] [scale]
python -m benchmarks.syllables DATA versus --other SRC
"""

import argparse
import dataclasses
import functools
import itertools
import os
import site
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import interpolate

from benchmarks.cohorts import crops_of
from benchmarks.timing import print_header, print_machine, print_row
from conjugax import simulate
from conjugax.behavior import agreement, segment
from conjugax.behavior.prepare.body import rotate
from conjugax.behavior.quality.scores import adjusted_rand
from conjugax.errors import ConjugaxWarning
from conjugax.io import read_poses

FPS = 20
KEYPOINTS = "nose,neck,anus,chest,rfoot,lfoot,rhand,lhand,tip"
BEHAVIOURS = ["walking", "rearing", "standing", "grooming"]
LABEL_LAG = 9  # Frames by which the annotation runs late.
# The default's design was chosen on the other three labelled mice, and on the other six pairs of rats.
SET_ASIDE_MICE = "adult_6115", "young_7678", "young_8296"
SET_ASIDE_RATS = 8, 24, 35, 46, 51, 58
COSTS = "Wall (s)", "CPU (s)", "Times real time", "Peak memory (GiB)"
COLUMNS = "Accuracy", "NMI", "Syllables ≥ 0.5%", "Median bout (s)"


def read_subtle(data):
    return read_poses(data / "pose/subtle/coords", keypoints=KEYPOINTS)


def score_subtle(data, syllables, mice=None):
    """Accuracy and NMI of syllables at 20 frames per second, leaving out the frames labelled `na`."""
    found, labels = [], []
    for path in sorted((data / "pose/subtle/labels").glob("*.csv")):
        if mice and path.stem not in mice:
            continue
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


def command(*arguments, source=None):
    """The wall and CPU seconds and the peak GiB of a command, in a new process with an empty compilation cache.

    `source` is a folder from which to import another version of the package.
    """
    with tempfile.TemporaryDirectory() as cache:
        line = [sys.executable, "-m", "conjugax", *map(str, arguments)]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache, "CONJUGAX_CACHE": cache}
        if source:
            line.insert(1, "-S")  # or the hook of an editable install would import this version
            environment["PYTHONPATH"] = os.pathsep.join([str(source.absolute()), *site.getsitepackages()])
        start = time.perf_counter()
        with subprocess.Popen(line, env=environment, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
    if status:
        raise SystemExit(f"conjugax {arguments[0]} failed.")
    return (
        wall,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20),
    )


def print_cost(name, seconds, wall, cpu, peak):
    print_row(name, f"{wall:.0f}", f"{cpu:.0f}", f"{seconds / wall:.0f}", f"{peak:.2f}")


def speed(data, options):
    recorded = pd.read_csv(data / "pose/subtle/index.csv")["frames"].sum() / FPS
    print_header("Kind", *COSTS)
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as run:
            flags = "-o", run, "--fps", FPS, "--keypoints", KEYPOINTS, "--kind", kind
            print_cost(kind, recorded, *command("segment", data / "pose/subtle/coords", *flags))


def versus(data, options):
    """`segment` beside the version in `--other`: the quicker of two runs of each, taken in turn."""
    recorded = pd.read_csv(data / "pose/subtle/index.csv")["frames"].sum() / FPS
    sources = {"this version": None, "the other": options.other}
    costs = {name: [] for name in sources}
    for _, (name, source) in itertools.product(range(2), sources.items()):
        with tempfile.TemporaryDirectory() as run:
            flags = "-o", run, "--fps", FPS, "--keypoints", KEYPOINTS
            costs[name].append(command("segment", data / "pose/subtle/coords", *flags, source=source))
    print_header("Version", *COSTS)
    for name, own in costs.items():
        print_cost(name, recorded, *min(own))
    wall, cpu, peak = np.divide(*map(min, costs.values()))
    print_row("ratio", f"{wall:.2f}", f"{cpu:.2f}", "", f"{peak:.2f}")


def scale(data, options):
    """Ten-minute recordings: the twelve real ones in turn, each turned by another angle and with its own jitter."""
    originals, random = read_subtle(data), np.random.default_rng(0)
    print_header("Command", *COSTS)
    for hours in options.hours:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "poses").mkdir()
            for number in range(6 * hours):
                points = np.resize(originals[number % 12].positions, (600 * FPS, 9, 3))
                points = rotate(points, random.uniform(0, 2 * np.pi))
                np.save(
                    folder / f"poses/{number:05}.npy",
                    points + random.normal(0, 1e-3 * points.std(), points.shape),
                )
            flags = "-o", folder / "run", "--fps", FPS, "--keypoints", KEYPOINTS
            print_cost(f"segment, {hours} h", 3600 * hours, *command("segment", folder / "poses", *flags))
            if options.apply:
                cost = command("apply", folder / "run", folder / "poses", "-o", folder / "new")
                print_cost(f"apply, {hours} h", 3600 * hours, *cost)


def seeds_of(kind, options):
    """The default kind draws nothing."""
    return range(1 if kind == "kinematic" else options.seeds)


def scores(data, options):
    recordings = read_subtle(data)
    print_header("Kind", "Seeds", *COLUMNS)
    for kind, dimensions in itertools.product(options.kinds, (3, 2)):
        if dimensions == 2 and kind != "kinematic":
            continue
        seen = [dataclasses.replace(each, positions=each.positions[..., :dimensions]) for each in recordings]
        results = [
            segment(seen, fps=FPS, kind=kind, seed=seed, check=False) for seed in seeds_of(kind, options)
        ]
        for name, mice in (("", None), (", mice set aside", SET_ASIDE_MICE)):
            rows = [figures(each, score_subtle(data, each.syllables, mice)) for each in results]
            print_spread(f"{kind}, {dimensions}-D{name}", rows)


def steadiness(data, options):
    """The adjusted Rand index between the default's fit to the seven adults and its fit after a change."""

    def labels(recordings, mice, **settings):
        result = segment(recordings, fps=FPS, check=False, **settings)
        return np.concatenate([result.syllables[each.name] for each in mice])

    print_header("Adults", "Another seed", "Another order", "One of seven left out")
    for dimensions in (3, 2):
        mice = [
            dataclasses.replace(each, positions=each.positions[..., :dimensions])
            for each in read_subtle(data)
            if each.name.startswith("adult")
        ]
        first = segment(mice, fps=FPS, check=False).syllables
        whole = np.concatenate([first[each.name] for each in mice])
        reordered = [
            dataclasses.replace(each, keypoints=each.keypoints[::-1], positions=each.positions[:, ::-1])
            for each in mice[::-1]
        ]
        left_out = [
            adjusted_rand(np.concatenate([first[each.name] for each in rest]), labels(list(rest), rest))
            for rest in itertools.combinations(mice, 6)
        ]
        print_row(
            f"{dimensions}-D",
            f"{adjusted_rand(whole, labels(mice, mice, seed=1)):.3f}",
            f"{adjusted_rand(whole, labels(reordered, mice)):.3f}",
            f"{np.mean(left_out):.2f} ({min(left_out):.2f} to {max(left_out):.2f})",
        )


def large(data, options):
    """Six hours, which is more than the fit reads: the twelve recordings, and two turned and jittered copies."""
    recordings, random = read_subtle(data), np.random.default_rng(0)
    for number, each in enumerate(2 * recordings):
        points = rotate(each.positions, random.uniform(0, 2 * np.pi)) + random.normal(
            0, 0.03, each.positions.shape
        )
        recordings.append(dataclasses.replace(each, name=f"copy_{number}", positions=points))
    result = segment(recordings, fps=FPS, check=False)
    print_header("Study", "Seeds", *COLUMNS)
    print_spread("6 hours", [figures(result, score_subtle(data, result.syllables))])


def variants(data, options):
    """The default, with seed 0, on the same behaviour recorded in other ways."""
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
    }
    print_header("Recordings", "Seeds", *COLUMNS)
    labels = {}
    for name, (inputs, step, ignore) in cases.items():
        result = segment(inputs, fps=FPS * step, ignore=ignore, check=False)
        syllables = {key: each[step // 2 :: step] for key, each in result.syllables.items()}
        labels[name] = np.concatenate(list(syllables.values()))
        print_spread(name, [figures(result, score_subtle(data, syllables))])

    recorded, rescaled, *_ = labels.values()
    print(f"\nOther units change the syllable of {np.sum(recorded != rescaled)} of {len(recorded)} frames.")


def others(data, options):
    """Other skeletons, and rendered depth crops."""
    freezing, rats = data / "pose/freezing", data / "pose/rat_pairs"
    videos, truth = simulate.depth_video(6, 3000, 20)

    def labelled(files, labels, **settings):
        result = segment(files, labels=labels, **settings)
        return figures(result, {"accuracy": result.scores.accuracy, "nmi": result.scores.nmi})

    def rendered(**settings):
        result = segment(crops_of(videos), num_states=10, median_duration=0.45, **settings)
        return figures(result, agreement(list(result.syllables.values()), truth))

    def rat_pairs(numbers="*", **settings):
        files = [path for number in numbers for path in sorted(rats.glob(f"{number}DLC*.csv"))]
        labels = [path for number in numbers for path in sorted(rats.glob(f"{number}_annot.txt"))]
        return labelled(files, labels, fps=30, **settings)

    def rearing(**settings):
        """Supported and unsupported rearing together, against all else."""
        folder = data / "pose/sturman"
        result = segment(
            sorted(folder.glob("*DeepCut*")), labels=next(folder.glob("AllLab*")), fps=25, **settings
        )
        rears = [number for number, name in enumerate(result.labels.names) if name.endswith("upported")]
        labels = [np.where(each < 0, -1, np.isin(each, rears)) for each in result.labels.frames.values()]
        return figures(result, agreement([result.syllables[name] for name in result.labels.frames], labels))

    def one_table(folder, poses, labels, **settings):
        return functools.partial(
            labelled, sorted(folder.glob(poses)), sorted(folder.glob(labels)), **settings
        )

    cases = {
        "freezing": one_table(freezing, "*tracking.csv", "*labels.csv", fps=50),
        "sturman": rearing,
        "mouse pair, social": one_table(
            data / "pose/mouse_pair", "*DLC*.csv", "*reencode.csv", fps=30, social=True
        ),
        "rats": rat_pairs,
        "rats, social": functools.partial(rat_pairs, social=True),
        "rats set aside, social": functools.partial(rat_pairs, SET_ASIDE_RATS, social=True),
        "rendered depth": rendered,
    }
    print_header("Data and kind", "Seeds", *COLUMNS)
    for (name, case), kind in itertools.product(cases.items(), options.kinds):
        unsuited = (name, kind) == ("rendered depth", "keypoint-slds") or (
            "social" in name and kind != "kinematic"
        )
        if not unsuited:
            rows = [case(kind=kind, seed=seed, check=False) for seed in seeds_of(kind, options)]
            print_spread(f"{name}, {kind}", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, scores, variants, others, steadiness, large, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pose/")
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    parser.add_argument("--kinds", nargs="+", default=["kinematic", "arhmm", "keypoint-slds", "svae"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--hours", type=int, nargs="+", default=[2, 20], help="for scale")
    parser.add_argument("--apply", action="store_true", help="for scale: time `apply` too")
    parser.add_argument(
        "--other", type=Path, help="for versus: the src/ of another version, with its kernels built"
    )
    options = parser.parse_args()
    if options.other:
        parts["versus"] = versus
    elif "versus" in options.parts:
        parser.error("versus needs --other")
    warnings.simplefilter("ignore", ConjugaxWarning)
    print_machine()
    for name in options.parts:
        parts[name](options.data, options)
        print()
