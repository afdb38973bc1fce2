"""Directed networks of discrete variables."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, final

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from conjugax.errors import ModelError
from conjugax.graphs import learning, pgmpy
from conjugax.graphs.contraction import draw_rows
from conjugax.graphs.discrete import AbstractDiscreteNetwork
from conjugax.graphs.domain import Domain, States, states_in
from conjugax.graphs.markov import MarkovNetwork
from conjugax.graphs.names import Name, distinct, listed, require_variable
from conjugax.graphs.plan import MAX_COST
from conjugax.graphs.structure import AbstractDirected, DirectedGraph, Edges
from conjugax.graphs.tables import UNKNOWN, as_weights, log_weights

_ROUNDING = 0.011  # published tables are rounded, as in 0.33, 0.33, 0.33


@final
class BayesianNetwork(AbstractDiscreteNetwork, AbstractDirected):
    """p(x) = Π p(x[v] | x[parents of v]).

    Args:
        tables: for each variable, p(variable | parents), with an axis for each parent and then one for itself.
            Rows that sum to within 0.01 of one are rescaled.
        parents: for each variable that has any, its parents in the order of those axes.
        states: names for each variable's states; by default 0, 1, ...
        max_cost: the most table entries that an exact query may fill.
    """

    _log_total = 0.0

    def __init__(
        self,
        tables: Mapping[Name, ArrayLike],
        parents: Mapping[Name, Sequence[Name]] | None = None,
        states: States | None = None,
        *,
        max_cost: float = MAX_COST,
    ) -> None:
        if not isinstance(tables, Mapping):
            raise ModelError(
                "Give a table for each variable in a dictionary. For edges and data, see `from_data`."
            )
        scopes: dict[Name, tuple[Name, ...]] = {name: (name,) for name in tables}
        for name, own in (parents or {}).items():
            require_variable(name, tables)
            if not isinstance(own, Sequence) or len(own):
                scopes[name] = (*distinct(own, f"the parents of {name!r}"), name)
        for name in itertools.chain(states or (), *scopes.values()):
            require_variable(name, tables)
        edges = [(parent, name) for name, scope in scopes.items() for parent in scope[:-1]]
        self.graph = DirectedGraph(edges, tables).graph

        arrays = [_conditional(tables[name], scope) for name, scope in scopes.items()]
        named = {name: range(array.shape[-1]) for name, array in zip(tables, arrays, strict=True)}
        domain = Domain.of_tables(zip(scopes.values(), arrays, strict=True), {**named, **(states or {})})
        super().__init__(domain, scopes.values(), map(log_weights, arrays), max_cost)

    @classmethod
    def from_pgmpy(cls, model: Any, *, max_cost: float = MAX_COST) -> Self:
        """A copy of `model`, a pgmpy `DiscreteBayesianNetwork`, with its names for variables and states."""
        states, factors = pgmpy.conditionals(model)
        return cls._from_scopes(factors, states, max_cost)

    @classmethod
    def from_data(
        cls,
        edges: Edges,
        data: Any,
        states: States | None = None,
        *,
        max_cost: float = MAX_COST,
        **options: Any,
    ) -> Self:
        """The network on these edges that best explains the data. `options` are those of `fit`.

        A column in no edge stands alone. Name the `states` of hidden variables, and of any whose data lack some.
        """
        named = states_in(data, (structure := DirectedGraph(edges)).variables, states)
        scopes = [(*structure.graph.pred.get(name, ()), name) for name in named]
        even = [np.full([len(named[name]) for name in scope], 1 / len(named[scope[-1]])) for scope in scopes]
        return cls._from_scopes(zip(scopes, even, strict=True), named, max_cost).fit(data, **options)

    @property
    def tables(self) -> dict[Name, np.ndarray]:
        """p(variable | parents), with an axis for each of `parents(variable)` and then one for itself."""
        return dict(zip(self.variables, map(np.exp, self.log_tables), strict=True))

    def to_undirected(self) -> MarkovNetwork:
        """The same distribution on the moral graph, with one factor for each table."""
        factors = zip(self.scopes, self.log_tables, strict=True)
        return MarkovNetwork(factors, self.states, log=True, max_cost=self._max_cost)

    @classmethod
    def _from_scopes(
        cls, factors: Iterable[tuple[Sequence[Name], np.ndarray]], states: States, max_cost: float
    ) -> Self:
        pairs = list(factors)
        tables = {s[-1]: table for s, table in pairs}
        parents = {s[-1]: s[:-1] for s, _ in pairs}
        return cls(tables, parents, states, max_cost=max_cost)

    def _fit(self, sample: learning.Sample, iterations: int, seed: int) -> Self:
        tables = learning.fit_directed(sample, lambda: self._exact, iterations, seed)
        return self._from_scopes(zip(self.scopes, tables, strict=True), self.states, self._max_cost)

    def _sample(self, codes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """With no evidence, ancestral sampling, which works at any width."""
        if np.any(codes != UNKNOWN):
            return super()._sample(codes, count, rng)
        draws = np.zeros((len(codes), count), np.int32)
        for v in map(self._domain.numbers.__getitem__, nx.topological_sort(self.graph)):
            logits = self.log_tables[v][tuple(draws[list(self._tables.scopes[v][:-1])])]
            draws[v] = draw_rows(np.broadcast_to(logits, (count, logits.shape[-1])).T, rng)
        return draws.T


def _conditional(table: ArrayLike, scope: Sequence[Name]) -> np.ndarray:
    what = f"The table of {scope[-1]!r}" + (f" given {listed(scope[:-1])}" if len(scope) > 1 else "")
    array = as_weights(table, what, len(scope))
    totals = array.sum(-1, keepdims=True)
    if abs(worst := totals.flat[np.abs(totals - 1).argmax()] - 1) > _ROUNDING:
        raise ModelError(
            f"{what} has a row that sums to {worst + 1:.4g}, not 1. Its last axis must be that of {scope[-1]!r}."
        )
    return array / totals
