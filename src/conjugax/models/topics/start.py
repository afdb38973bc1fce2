"""Topics to start from.

A fit with K topics from a random start usually ends with two of the true ones joined and another split. With
twice as many, each true topic gets at least one, and the surplus can then be merged away.
"""

import math

import numpy as np

from conjugax.data.dataset import Dataset
from conjugax.data.minibatches import subsample
from conjugax.data.sequences import Matrix, matrices, without_gaps
from conjugax.errors import DataError
from conjugax.models.init.guesses import stack_frames

_SAMPLE_CELLS = 2**18
_STEPS = 40, 30  # before merging, and after
_DOCUMENT_FLOOR = 0.05  # the count added to each topic of a document
_WORD_FLOOR = 0.01  # and to each word of a topic


def topic_counts(data: Dataset, num_topics: int, rng: np.random.Generator) -> np.ndarray:
    """How often each topic gave each word in a sample of the documents, (K, words), the largest topic first."""
    counts = _sample(data, rng)
    seeds = counts[rng.choice(counts.shape[0], 2 * num_topics, replace=counts.shape[0] < 2 * num_topics)]
    seeds = seeds.toarray()
    background = (counts.sum(0) + 1) * rng.uniform(0.5, 1.5, seeds.shape)
    words = (_normalized(seeds) + _normalized(background)).T
    documents, words = _factorize(counts, np.ones((counts.shape[0], len(seeds))), words, _STEPS[0])
    groups = _groups(documents, words, num_topics)
    _, words = _factorize(counts, documents @ groups, words @ groups, _STEPS[1])
    return words.T[np.argsort(-words.sum(0))].astype(float)


def _sample(data: Dataset, rng: np.random.Generator) -> Matrix:
    cells = sum(matrix.nnz for matrix in matrices(data.sequences))
    sample = subsample(data, math.ceil(data.num_frames * _SAMPLE_CELLS / max(cells, 1)), rng)
    counts = without_gaps(list(map(sample.sparse_frames, sample.pieces)))
    if "weights" in data.covariates:
        counts = Matrix(counts * stack_frames(sample, "weights"))
    if not counts.sum():
        raise DataError("The documents hold no words: every count is zero or missing.")
    return counts[counts.sum(1) > 0].astype(np.float32)


def _factorize(
    counts: Matrix, documents: np.ndarray, words: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative factorisation by multiplicative updates. Both factors come out as counts by topic."""
    rows = counts.tocoo().row
    ratios = counts.copy()
    documents, words = (np.ascontiguousarray(factor, np.float32) for factor in (documents, words))
    for _ in range(steps):
        words = words / words.sum(0)
        ratios.data = counts.data / np.einsum("ck,ck->c", documents[rows], words[counts.indices])
        updated = documents * (ratios @ words) + _DOCUMENT_FLOOR
        words = words * (ratios.T @ documents) + _WORD_FLOOR
        documents = updated
    return documents, words


def _groups(documents: np.ndarray, words: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` groups each topic joins, one-hot, by Ward's rule on Hellinger distances.

    The halves of a split topic may share its documents but not its words, or the reverse. Either way, the words
    of the documents that use them are alike, so those are what is compared.
    """
    contexts = _normalized(documents).T @ documents @ _normalized(words.T)
    sizes = contexts.sum(1)
    roots = np.sqrt(_normalized(contexts))
    likeness = roots @ roots.T
    groups = np.eye(len(roots))
    while np.count_nonzero(alive := groups.any(0)) > count:
        costs = (1 - likeness) * np.outer(sizes, sizes) / np.add.outer(sizes, sizes)
        costs[~np.triu(np.outer(alive, alive), 1)] = np.inf
        kept, gone = np.unravel_index(costs.argmin(), costs.shape)
        groups[:, kept] = groups[:, kept] + groups[:, gone]
        groups[:, gone] = 0
        contexts[kept] = contexts[kept] + contexts[gone]
        sizes[kept] = sizes[kept] + sizes[gone]
        roots[kept] = np.sqrt(contexts[kept] / sizes[kept])
        likeness[kept] = likeness[:, kept] = roots @ roots[kept]
    return groups[:, alive]


def _normalized(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(1, keepdims=True)
