"""LDA's held-out perplexity on Reuters, beside scikit-learn and a unigram model. See docs/benchmarks/topics.md."""

import argparse
import functools
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.decomposition import LatentDirichletAllocation

import conjugax as cx
from benchmarks.timing import print_header, print_machine, print_row
from conjugax.io import read_sequences

HELD_OUT = 0.2  # of the documents
FOLD_IN_STEPS = 200


# Learners: (counts, number of topics, seed) -> topics, each row a distribution over the words.


def conjugax_topics(counts, num_topics, seed, method=None):
    return cx.fit(cx.LDA(num_topics), counts, method=method, seed=seed).params["topics"]


def scikit_learn_topics(counts, num_topics, seed, iterations):
    words = (
        LatentDirichletAllocation(num_topics, max_iter=iterations, random_state=seed).fit(counts).components_
    )
    return words / words.sum(1, keepdims=True)


def unigram(counts, num_topics, seed):
    words = counts.sum(0)[None] + 1
    return words / words.sum()


LEARNERS = {
    "conjugax, default (mean field)": conjugax_topics,
    "conjugax, `EM()`": functools.partial(conjugax_topics, method=cx.EM()),
    "conjugax, `Gibbs()`": functools.partial(conjugax_topics, method=cx.Gibbs(draws=0)),
    "scikit-learn, default (10 passes)": functools.partial(scikit_learn_topics, iterations=10),
    "scikit-learn, 50 passes": functools.partial(scikit_learn_topics, iterations=50),
    "unigram": unigram,
}


def split(counts, seed):
    """The training documents, and the held-out ones with their tokens dealt at random into two halves."""
    rng = np.random.default_rng(seed)
    test, train = np.split(rng.permutation(counts.shape[0]), [round(HELD_OUT * counts.shape[0])])
    documents = counts[test].toarray().astype(int)
    shown = rng.binomial(documents, 0.5)
    return scipy.sparse.csr_array(counts[train]), shown, documents - shown


def perplexity(topics, shown, hidden):
    """Of the hidden tokens, with each document's proportions fitted to its shown ones. It uses neither library."""
    proportions = np.full((len(shown), len(topics)), 1 / len(topics))
    for _ in range(FOLD_IN_STEPS):
        proportions = proportions * (shown / (proportions @ topics) @ topics.T) + 1 / len(topics)
        proportions /= proportions.sum(1, keepdims=True)
    return np.exp(-np.sum(hidden * np.log(proportions @ topics)) / hidden.sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="reuters.ldac")
    parser.add_argument("--topics", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    (corpus,) = read_sequences(options.file)
    splits = [split(corpus.values, seed) for seed in range(options.seeds)]
    print_machine()
    print_header("Method", *(f"Seed {seed}" for seed in range(options.seeds)), "Mean")
    for name, learner in LEARNERS.items():
        scores = [
            perplexity(learner(train, options.topics, seed), *test)
            for seed, (train, *test) in enumerate(splits)
        ]
        print_row(name, *(f"{score:,.0f}" for score in (*scores, np.mean(scores))))


if __name__ == "__main__":
    main()
