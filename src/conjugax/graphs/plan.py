"""The plan of a contraction: a tree of tables, each of which sums out some variables and passes on the rest."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from conjugax.errors import ModelError
from conjugax.graphs.ordering import HOPELESS, Elimination, eliminate
from conjugax.graphs.tables import Scope

MAX_COST = 1e8
_SMALL = 512  # entries. Steps are joined up to this size, below which a step's cost is all overhead.


class Step(NamedTuple):
    """One table over `summed + kept`: the product of some factors and of what some earlier steps kept.

    Its shapes have an axis for each variable of its scope, of size one for those that the part does not vary over.
    """

    summed: Scope
    kept: Scope
    factors: tuple[int, ...]
    children: tuple[int, ...]
    summed_shape: tuple[int, ...]
    child_shapes: tuple[tuple[int, ...], ...]

    @property
    def scope(self) -> Scope:
        return self.summed + self.kept


@dataclasses.dataclass(eq=False)
class _Node:
    summed: set[int]
    kept: set[int]
    children: list["_Node"]


class Plan:
    """How to contract any tables on these scopes. Plans compare by identity, so they are cheap static arguments.

    Every scope lists its variables in the order in which they are summed out, so a table reaches the next step by
    a reshape alone. A variable with one state is in no step.
    """

    def __init__(self, sizes: tuple[int, ...], scopes: tuple[Scope, ...], max_cost: float) -> None:
        self.sizes = sizes
        self.scopes = scopes
        self.max_cost = max_cost
        self._varying = [[v for v in scope if sizes[v] > 1] for scope in scopes]
        graph = nx.empty_graph([v for v, size in enumerate(sizes) if size > 1])
        graph.add_edges_from(pair for scope in self._varying for pair in itertools.combinations(scope, 2))
        self._elimination = eliminate(graph, sizes, max_cost)
        self.cost = self._elimination.cost

    @property
    def affordable(self) -> bool:
        return self.cost <= min(self.max_cost, HOPELESS)

    def require_affordable(self) -> None:
        if not self.affordable:
            cost = float(min(self.cost, HOPELESS))
            more = "more than " if self.cost > HOPELESS else ""
            raise ModelError(
                f"The network is too wide for exact inference. The best order found costs {more}{cost:.1e} table "
                f"entries ({more}{8e-9 * cost:.2g} GB) and joins {self._elimination.width} variables in one table, "
                f"but max_cost is {self.max_cost:.1e}. Approximate it by Gibbs sampling (`gibbs`) or mean field "
                "(`mean_field`), observe more variables, or raise max_cost."
            )

    def shape(self, scope: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.sizes[v] for v in scope)

    @functools.cached_property
    def steps(self) -> list[Step]:
        """Children come before their parents, and the last step keeps nothing."""
        self.require_affordable()
        nodes = [_tree(self._elimination, self.sizes)]
        for node in nodes:
            nodes.extend(node.children)
        nodes.reverse()
        number = {node: index for index, node in enumerate(nodes)}
        home = {v: index for index, node in enumerate(nodes) for v in node.summed}
        factors: list[list[int]] = [[] for _ in nodes]
        for factor, scope in enumerate(self._varying):
            factors[min((home[v] for v in scope), default=-1)].append(factor)
        steps = []
        for node, own in zip(nodes, factors, strict=True):
            summed, kept = sorted(node.summed), sorted(node.kept, key=lambda v: (home[v], v))
            parts = [node.summed, *(child.kept for child in node.children)]
            shape, *shapes = (
                tuple(self.sizes[v] if v in part else 1 for v in summed + kept) for part in parts
            )
            children = tuple(number[child] for child in node.children)
            steps.append(Step(tuple(summed), tuple(kept), tuple(own), children, shape, tuple(shapes)))
        return steps

    @functools.cached_property
    def slots(self) -> tuple[np.ndarray, list[slice]]:
        """For each joint state of each step's summed variables, where its parts lie in a flat vector.

        The array is (variables, joint states), padded with the position after the vector's end. The list gives
        each step's columns.
        """
        starts = np.cumsum([0, *self.sizes])
        depth = max(len(step.summed) for step in self.steps)
        parts = []
        for step in self.steps:
            shape = self.shape(step.summed)
            part = np.full((depth, math.prod(shape)), starts[-1])
            states = np.indices(shape).reshape(len(shape), math.prod(shape))
            part[: len(shape)] = starts[list(step.summed), None] + states
            parts.append(part)
        ends = itertools.accumulate((part.shape[1] for part in parts), initial=0)
        return np.concatenate(parts, 1), list(itertools.starmap(slice, itertools.pairwise(ends)))

    @functools.cached_property
    def certain(self) -> np.ndarray:
        """Where the variables that have one state lie in a flat vector."""
        return np.flatnonzero(np.repeat(np.equal(self.sizes, 1), self.sizes))


# Networks of one structure share a plan, and with it the programs that were compiled for it.
plan_for = functools.lru_cache(maxsize=64)(Plan)


def _tree(elimination: Elimination, sizes: Sequence[int]) -> _Node:
    def size(*groups: set[int]) -> int:
        return math.prod(sizes[v] for v in set().union(*groups))

    def joined(node: _Node) -> _Node:
        """Takes in the children that add little to the node's table, and joins the small ones that are left."""
        children = sorted(node.children, key=lambda child: size(child.summed, child.kept))
        node.children = []
        last = None
        for child in children:
            allowed = max(_SMALL, size(child.summed, child.kept))
            if (
                size(node.summed, child.summed) <= _SMALL
                and size(node.summed, node.kept, child.summed) <= allowed
            ):
                host = node
            elif last is not None and size(last.summed, last.kept, child.summed, child.kept) <= _SMALL:
                host = last
                host.kept |= child.kept
            else:
                node.children.append(last := child)
                continue
            host.summed |= child.summed
            host.children += child.children
        return node

    turn = {variable: index for index, (variable, _) in enumerate(elimination.steps)}
    waiting: list[list[_Node]] = [[] for _ in range(len(turn) + 1)]
    for index, (variable, around) in enumerate(elimination.steps):
        node = joined(_Node({variable}, set(around), waiting[index]))
        waiting[min((turn[v] for v in around), default=-1)].append(node)
    return joined(_Node(set(), set(), waiting[-1]))
