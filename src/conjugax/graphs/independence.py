"""Whether a joint table obeys a graph. The graph's nodes are the numbers of the table's axes."""

import functools
import itertools
from collections.abc import Collection, Iterator

import networkx as nx
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from numpy.typing import ArrayLike

from conjugax.errors import ModelError
from conjugax.graphs.tables import as_weights

_MOST_ENTRIES = 2e9  # summed over the independences that are checked one by one


def as_joint(table: ArrayLike, variables: int) -> np.ndarray:
    joint = as_weights(table, "The table", variables)
    if not joint.any():
        raise ModelError("The table is zero everywhere, so it is no distribution.")
    return joint / joint.max()


def is_markov(joint: np.ndarray, graph: nx.Graph, tolerance: float) -> bool:
    """The global Markov property.

    By weak union it is enough that each connected set is independent of the rest given its boundary, and for a
    positive table that each variable is.
    """
    groups = [frozenset([axis]) for axis in graph] if joint.all() else _connected_sets(graph)
    for number, group in enumerate(groups):
        if number * joint.size > _MOST_ENTRIES:
            raise ModelError(
                f"A table of {joint.size:,} entries with zeros has too many separations to check on this graph. "
                "Try `factorizes`, which is quick and implies the Markov property."
            )
        boundary = nx.node_boundary(graph, group)
        if not _independent(joint, group, graph.nodes - group - boundary, boundary, tolerance):
            return False
    return True


def is_product_over_cliques(joint: np.ndarray, graph: nx.Graph, tolerance: float) -> bool:
    """Each zero must be explained by a zero in some factor, and the other logarithms must be a sum of terms."""
    cliques = list(nx.find_cliques(graph))
    allowed = functools.reduce(np.logical_and, (_marginal(joint, clique) > 0 for clique in cliques))
    if np.any(allowed & (joint == 0)):
        return False
    support = np.nonzero(joint)
    blocks = []
    for clique in cliques:
        cells = np.ravel_multi_index(
            [support[axis] for axis in clique], [joint.shape[axis] for axis in clique]
        )
        blocks.append(scipy.sparse.csr_array((np.ones(len(cells)), (np.arange(len(cells)), cells))))
    design = scipy.sparse.hstack(blocks, "csr")
    target = np.log(joint[support])
    terms = scipy.sparse.linalg.lsmr(design, target, atol=0, btol=0, conlim=0, maxiter=20 * design.shape[1])[
        0
    ]
    return bool(np.abs(design @ terms - target).max() <= tolerance)


def is_locally_markov(joint: np.ndarray, graph: nx.DiGraph, tolerance: float) -> bool:
    """Each variable is independent of its non-descendants given its parents, which implies every d-separation."""
    for axis in graph:
        parents = set(graph.predecessors(axis))
        others = graph.nodes - nx.descendants(graph, axis) - parents - {axis}
        if not _independent(joint, {axis}, others, parents, tolerance):
            return False
    return True


def is_product_of_conditionals(joint: np.ndarray, graph: nx.DiGraph, tolerance: float) -> bool:
    conditionals = (_conditional(joint, {axis}, set(graph.predecessors(axis))) for axis in graph)
    return _close(functools.reduce(np.multiply, conditionals), joint / joint.sum(), tolerance)


def _connected_sets(graph: nx.Graph) -> Iterator[frozenset[int]]:
    """Those with something beyond their boundary, smallest first."""
    level = {frozenset([axis]) for axis in graph}
    while level:
        bounded = [(group, nx.node_boundary(graph, group)) for group in level]
        bounded = [(group, boundary) for group, boundary in bounded if len(group | boundary) < len(graph)]
        yield from (group for group, _ in bounded)
        level = {group | {axis} for group, boundary in bounded for axis in boundary}


def _independent(
    joint: np.ndarray,
    first: Collection[int],
    second: Collection[int],
    given: Collection[int],
    tolerance: float,
) -> bool:
    apart = _conditional(joint, first, given) * _conditional(joint, second, given)
    return _close(apart, _conditional(joint, {*first, *second}, given), tolerance)


def _conditional(joint: np.ndarray, axes: Collection[int], given: Collection[int]) -> np.ndarray:
    """p(axes | given), and zero where what is given cannot happen."""
    both = _marginal(joint, set(itertools.chain(axes, given)))
    total = both.sum(tuple(axes), keepdims=True)
    return both / np.where(total > 0, total, 1)


def _marginal(joint: np.ndarray, axes: Collection[int]) -> np.ndarray:
    return joint.sum(tuple(axis for axis in range(joint.ndim) if axis not in axes), keepdims=True)


def _close(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    return np.allclose(first, second, rtol=tolerance, atol=np.finfo(float).tiny)
