"""The deep Markov model on the JSB chorales. See docs/benchmarks/deep-markov.md.

python -m benchmarks.deep_markov FOLDER
"""

import argparse
import dataclasses
import time
from pathlib import Path

import conjugax as cx
from benchmarks.sbn import cells
from benchmarks.timing import print_header, print_machine, print_row

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds music/")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--weight-decay", type=float, help="in place of the default")
    options = parser.parse_args()
    training, validation, test = cells(
        options.folder / "music/JSB_Chorales.mat", "traindata", "validdata", "testdata"
    )
    model = cx.DeepMarkov(32, observations="binary")
    method = cx.Backprop(weight_decay=options.weight_decay)
    print_machine()
    print_header("Seed", "Training, unrefined", "Test, unrefined", "Test", "Test, importance", "CPU seconds")
    for seed in range(options.seeds):
        start = time.process_time()
        fitted = cx.fit(model, training, method=method, validation=validation, seed=seed)
        seconds = time.process_time() - start
        unrefined = dataclasses.replace(fitted, model=dataclasses.replace(fitted.model, refinements=0))
        scores = (
            unrefined.log_likelihood(training, samples=4),
            unrefined.log_likelihood(test),
            fitted.log_likelihood(test),
            fitted.log_likelihood(test, estimator="importance"),
        )
        print_row(seed, *(f"{-score.per_frame:.2f}" for score in scores), f"{seconds:.0f}")
