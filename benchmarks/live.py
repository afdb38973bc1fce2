"""A stream of syllables against the labels of the whole recording. See docs/benchmarks/syllables.md.

python -m benchmarks.live DATA
"""

import argparse
import dataclasses
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.syllables import FPS, SET_ASIDE_MICE, read_subtle
from benchmarks.timing import print_header, print_machine, print_row
from conjugax.behavior import segment, teach
from conjugax.errors import ConjugaxWarning
from conjugax.io import read_poses

DELAYS = 0, 0.1, 0.25, 0.5, 1, 2
SECONDS = 60  # that are streamed, from the middle of each recording


def part(recording, frames):
    confidence = None if recording.confidence is None else recording.confidence[frames]
    return dataclasses.replace(recording, positions=recording.positions[frames], confidence=confidence)


def stream(run, recording, fps, informed):
    """Whether each label is the run's, by delay and column, and the processor's milliseconds for each frame.

    One stream serves for all the delays: `pending` gives what a shorter one would say.
    """
    start = len(recording.positions) // 2
    like = part(recording, slice(start)) if informed else None
    live = run.segmenter.stream(fps, delay=max(DELAYS), like=like, keypoints=recording.keypoints)
    offline = run.frames(recording.name).iloc[start:]
    expected = {
        column: offline[column].to_numpy(object, na_value=None)
        for column in offline.filter(["syllable", "behavior"])
    }
    rows = []
    costs = []
    for frame in range(start, start + SECONDS * fps):
        scores = None if recording.confidence is None else recording.confidence[frame]
        began = time.thread_time()
        label = live.update(recording.positions[frame], scores)
        costs.append(1e3 * (time.thread_time() - began))
        latest = [label, *live.pending()][::-1]
        for delay in DELAYS:
            lag = round(delay * fps)
            if lag < live.frames:
                found = latest[lag]
                rows += [
                    (column, delay, getattr(found, column) == expected[column][found.frame])
                    for column in expected
                ]
    return pd.DataFrame(rows, columns=["column", "delay", "same"]), costs


def report(name, run, recordings, fps):
    for informed in (True, False):
        tables, costs = zip(*(stream(run, each, fps, informed) for each in recordings), strict=True)
        costs = np.concatenate(costs)
        for column, table in pd.concat(tables).groupby("column", sort=False):
            shares = (f"{share:.2f}" for share in table.groupby("delay")["same"].mean())
            times = (f"{each:.0f}" for each in (costs.mean(), np.percentile(costs, 99)))
            print_row(name, f"`{column}`", "yes" if informed else "no", *shares, *times)


def main(data):
    print_machine()
    print_header(
        "Data", "Label", "With `like`", *(f"{each:g} s" for each in DELAYS), "Mean, ms", "99th percentile"
    )
    mice = read_subtle(data)
    streamed = [each for each in mice if each.name in SET_ASIDE_MICE]
    report("SUBTLE", segment(mice, fps=FPS, check=False), streamed, FPS)

    folder = data / "pose/freezing"
    (mouse,) = read_poses([path for path in folder.glob("*.csv") if "labels" not in path.name])
    labels = np.where(pd.read_csv(folder / "demo1_labels.csv")["freezing"], "freezing", "moving").astype(
        object
    )
    taught = teach(segment(mouse, fps=50, check=False), {mouse.name: labels}).segmentation
    report("Freezing", taught, [mouse], 50)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConjugaxWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
