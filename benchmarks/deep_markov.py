"""The deep Markov model on the JSB chorales. See docs/benchmarks/deep-markov.md.

python -m benchmarks.deep_markov FOLDER
"""

import argparse
import time
from pathlib import Path

import conjugax as cx
from benchmarks.sbn import cells, plain_bound
from benchmarks.timing import print_header, print_machine, print_row

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds music/")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    training, validation, test = cells(
        options.folder / "music/JSB_Chorales.mat", "traindata", "validdata", "testdata"
    )
    print_machine()
    print_header("Seed", "Bound, pooled", "Bound, plain mean", "Importance, pooled", "CPU seconds")
    for seed in range(options.seeds):
        start = time.process_time()
        fitted = cx.fit(cx.DeepMarkov(32, observations="binary"), training, validation=validation, seed=seed)
        seconds = time.process_time() - start
        bound = -fitted.log_likelihood(test).per_frame
        importance = -fitted.log_likelihood(test, estimator="importance").per_frame
        scores = bound, plain_bound(fitted, test), importance
        print_row(seed, *(f"{score:.2f}" for score in scores), f"{seconds:.0f}")
