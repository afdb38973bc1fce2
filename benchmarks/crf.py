"""Reading handwritten words. Run: python -m benchmarks.crf ocr_letters.npz [--validate]

It trains on folds 0 to 5 and tests on 6 and 7. With --validate, it trains on 0 to 4 and tests on 5.
"""

import argparse
import time

import numpy as np

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row

NETWORKS = {"linear": None, "`MLP(256)`": cx.nets.MLP(256)}


def words_in(archive, folds):
    """The frames and the labels of each word."""
    cuts, chosen = np.cumsum(archive["lengths"])[:-1], np.flatnonzero(np.isin(archive["fold"], folds))
    frames, labels = np.split(archive["pixels"], cuts), np.split(archive["labels"], cuts)
    return [frames[word] for word in chosen], [labels[word] for word in chosen]


def measure(model, training, test):
    start = time.process_time()
    fitted = cx.fit(model, training[0], labels=training[1], seed=0)
    seconds = time.process_time() - start
    right = [found == truth for found, truth in zip(fitted.states(test[0]), test[1], strict=True)]
    score = fitted.log_likelihood(test[0], labels=test[1])
    letters, words = np.concatenate(right).mean(), np.mean([word.all() for word in right])
    return f"{letters:.1%}", f"{words:.1%}", f"{score.per_frame:.3f}", f"{seconds:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--validate", action="store_true")
    arguments = parser.parse_args()
    archive, split = (
        dict(np.load(arguments.file)),
        (range(5), [5]) if arguments.validate else (range(6), [6, 7]),
    )
    parts = [words_in(archive, folds) for folds in split]
    print_machine()
    print_header("Network", "Chain", "Letters right", "Words right", "Nats a letter", "Fit, CPU s")
    for name, network in NETWORKS.items():
        for chain in True, False:
            print_row(name, "yes" if chain else "no", *measure(cx.CRF(26, network, chain=chain), *parts))
