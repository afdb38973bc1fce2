"""The time of one Gibbs sweep of the keypoint SLDS. See docs/benchmarks/syllables.md.

python -m benchmarks.keypoint_slds
"""

import statistics
import time

import numpy as np

import conjugax as cx
from benchmarks.timing import milliseconds, print_header, print_machine, print_row
from benchmarks.tracked import animal, jittered

RECORDINGS, FRAMES, KEYPOINTS, STATES, POSE = 6, 12_000, 8, 100, 4
WARM_UP, SWEEPS = 5, 20


def sweeps(points, confidence, init):
    """The fit, and the median wall and CPU seconds of a sweep, from the calls that it makes after each."""
    stamps = []
    fitted = cx.fit(
        cx.KeypointSLDS(STATES, POSE, sweeps=1),  # `sweeps` shortens only the labelling that ends a fit
        points,
        confidence=confidence,
        method=cx.Gibbs(WARM_UP + SWEEPS + 1, draws=0),
        init=init,
        progress=lambda done, total: stamps.append((time.perf_counter(), time.process_time())),
    )
    return fitted, *map(statistics.median, np.diff(stamps[WARM_UP:-1], axis=0).T)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    animals = [animal(rng, FRAMES, 3, KEYPOINTS, POSE, states=30, bout=12) for _ in range(RECORDINGS)]
    points = [jittered(rng, each.points) for each in animals]
    confidence = [rng.uniform(0.5, 1, (FRAMES, KEYPOINTS)) for _ in animals]
    print_machine()
    print_header("Frames", "Wall (ms)", "CPU (ms)")
    fitted = None
    for dtype in "float32", "float64":
        fitted, wall, cpu = sweeps([each.astype(dtype) for each in points], confidence, fitted)
        print_row(dtype, milliseconds(wall), milliseconds(cpu))
