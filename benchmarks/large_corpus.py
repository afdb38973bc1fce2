"""LDA's time and memory on a simulated corpus too large to be dense. See docs/benchmarks/topics.md."""

import argparse
import resource
import time

import numpy as np
import scipy.sparse
from scipy.optimize import linear_sum_assignment

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row

TOPICS, LENGTH = 20, 120


def simulate(documents, words, rng):
    topics = rng.dirichlet(np.full(words, 0.02), TOPICS)
    uses = rng.multinomial(LENGTH, rng.dirichlet(np.full(TOPICS, 0.1), documents)).T
    rows = np.concatenate([np.repeat(np.arange(documents), use) for use in uses])
    columns = np.concatenate([rng.choice(words, use.sum(), p=p) for use, p in zip(uses, topics, strict=True)])
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (documents, words)), topics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=20_000)
    parser.add_argument("--words", type=int, default=50_000)
    options = parser.parse_args()
    counts, topics = simulate(options.documents, options.words, np.random.default_rng(0))
    start = time.process_time()
    fitted = cx.fit(cx.LDA(TOPICS), counts)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    overlap = np.sqrt(topics) @ np.sqrt(fitted.params["topics"]).T
    print_machine()
    print_header("Non-zeros", "Iterations", "CPU, s", "Peak memory, GB", "Dense counts, GB", "Worst overlap")
    print_row(
        f"{counts.nnz:,}",
        len(fitted.history),
        f"{seconds:.0f}",
        f"{peak / 1e9:.2f}",
        f"{8 * options.documents * options.words / 1e9:.1f}",
        f"{overlap[linear_sum_assignment(-overlap)].min():.2f}",
    )


if __name__ == "__main__":
    main()
