"""The order in which to sum variables out, which decides what exact inference costs."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import networkx as nx

Neighbours = dict[int, set[int]]

HOPELESS = 10**100
_CHEAP = 100_000  # entries, for which a better order would save less time than the search takes
_CROWDED = 48  # neighbours, beyond which a variable is not worth a careful score


class Elimination(NamedTuple):
    """Each variable in turn with its neighbours at that moment, and the entries in the tables that they span.

    The steps stop short, and `cost` is a lower bound, once it passes what the search was allowed.
    """

    steps: list[tuple[int, set[int]]]
    cost: int

    @property
    def width(self) -> int:
        """The most variables in one table."""
        return max((1 + len(around) for _, around in self.steps), default=0)


def eliminate(graph: nx.Graph, sizes: Sequence[int], max_cost: float) -> Elimination:
    """The cheapest of three orders: smallest table first, a sweep (best on lattices), and fewest new edges first."""

    def table_size(neighbours: Neighbours, variable: int) -> tuple[float, float]:
        around = neighbours[variable]
        if len(around) > _CROWDED:
            return math.inf, len(around)
        return 0, sizes[variable] * math.prod(sizes[other] for other in around)

    def new_edges(neighbours: Neighbours, variable: int) -> tuple[float, float]:
        crowded, size = table_size(neighbours, variable)
        around = neighbours[variable]
        return crowded or sum(len(around - neighbours[other]) - 1 for other in around), size

    def attempt(order: Callable[[Neighbours], Iterable[int]], budget: float) -> Elimination:
        neighbours = {variable: set(graph[variable]) for variable in graph}
        steps = []
        cost = 0
        for variable in order(neighbours):
            around = _remove(neighbours, variable)
            steps.append((variable, around))
            cost += sizes[variable] * math.prod(sizes[other] for other in around)
            if cost > budget:
                break
        return Elimination(steps, cost)

    best = attempt(lambda neighbours: _greedy(neighbours, table_size, distant=False), HOPELESS)
    others: list[tuple[Callable[[Neighbours], Iterable[int]], float]] = [
        (lambda _: nx.utils.reverse_cuthill_mckee_ordering(graph), HOPELESS),
        (lambda neighbours: _greedy(neighbours, new_edges, distant=True), 1000 * max_cost),
    ]
    for order, budget in others:
        # The careful search is slow, and does not gain more than a few orders of magnitude.
        if _CHEAP < best.cost < 10**6 * budget:
            found = attempt(order, min(budget, best.cost))
            best = found if found.cost < min(budget, best.cost) else best
    return best


def _remove(neighbours: Neighbours, variable: int) -> set[int]:
    """Summing a variable out joins all its neighbours."""
    around = neighbours.pop(variable)
    for other in around:
        neighbours[other] |= around
        neighbours[other] -= {other, variable}
    return around


def _greedy(
    neighbours: Neighbours, score: Callable[[Neighbours, int], tuple[float, float]], distant: bool
) -> Iterator[int]:
    """Yields the variable of least score, which the caller then removes from `neighbours`.

    Args:
        distant: whether a score also depends on the edges between a variable's neighbours.
    """
    scores = {variable: score(neighbours, variable) for variable in neighbours}
    heap = sorted((value, variable) for variable, value in scores.items())
    while heap:
        value, variable = heapq.heappop(heap)
        if variable not in neighbours or value != scores[variable]:
            continue
        changed = neighbours[variable]
        yield variable
        if distant and value[0] > 0:
            changed = changed.union(*(neighbours[other] for other in changed))
        for other in changed:
            scores[other] = score(neighbours, other)
            heapq.heappush(heap, (scores[other], other))
