"""What a graph says about independence, whatever distribution lives on it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias, final

import networkx as nx
from numpy.typing import ArrayLike

from conjugax.data.schema import Schema
from conjugax.energy.energy import Energy
from conjugax.energy.terms import AbstractFactor, Prior
from conjugax.errors import ModelError
from conjugax.fitting import Fitted
from conjugax.graphs import independence
from conjugax.graphs.names import Name, Names, as_order, as_variables, require_variable
from conjugax.models.energy_model import AbstractEnergyModel

Edges: TypeAlias = Iterable[Sequence[Name]] | nx.Graph

# Sizes do not change which blocks a factor joins, so a model that has seen no data is given these.
_ANY_SIZE = 64


def as_energy(source: Any) -> Energy:
    """An energy itself, or that of a model or a fitted model."""
    if isinstance(source, Energy):
        return source
    model = source.model if isinstance(source, Fitted) else source
    if not isinstance(model, AbstractEnergyModel):
        raise ModelError(f"A {type(model).__name__} is not a graph, an energy or a model that has one.")
    return model.energy(source.schema if isinstance(source, Fitted) else Schema.unscaled(_ANY_SIZE, 1, 2))


def terms(energy: Energy) -> tuple[AbstractFactor | Prior, ...]:
    return (*energy.priors, *energy.factors)


class AbstractGraph:
    """Anything that has a graph over its variables.

    Attributes:
        graph: a frozen networkx graph, for any algorithm that is not offered here.
    """

    graph: nx.Graph

    @property
    def variables(self) -> tuple[Name, ...]:
        return tuple(self.graph)

    @property
    def edges(self) -> list[tuple[Name, Name]]:
        return list(self.graph.edges)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.graph)} variables, {self.graph.number_of_edges()} edges)"

    def _disjoint(self, *groups: Names) -> list[set[Name]]:
        sets = [set(as_variables(group, self.graph)) for group in groups]
        for first, second in itertools.combinations(sets, 2):
            if shared := first & second:
                raise ModelError(f"{shared.pop()!r} is in two of the three sets, which must not overlap.")
        return sets

    def _table(self, table: ArrayLike, variables: Sequence[Name] | None) -> tuple[Any, Any]:
        """A checked table, and the graph with each variable replaced by the number of its axis."""
        axes = {name: axis for axis, name in enumerate(as_order(variables, self.graph))}
        return independence.as_joint(table, len(axes)), nx.relabel_nodes(self.graph, axes)


class AbstractUndirected(AbstractGraph):
    """The queries of an undirected graph."""

    def separated(self, first: Names, second: Names, given: Names = ()) -> bool:
        """Whether every path between `first` and `second` passes through `given`."""
        sources, targets, cut = self._disjoint(first, second, given)
        parts = nx.connected_components(nx.restricted_view(self.graph, cut, []))
        return not any(part & sources and part & targets for part in parts)

    def markov_blanket(self, variable: Name) -> set[Name]:
        """The neighbours, given which a variable is independent of the rest."""
        require_variable(variable, self.graph)
        return set(self.graph[variable])

    def cliques(self) -> list[frozenset[Name]]:
        """The maximal sets of variables that are all joined to each other."""
        return list(map(frozenset, nx.find_cliques(self.graph)))

    def is_markov(
        self, table: ArrayLike, variables: Sequence[Name] | None = None, *, tolerance: float = 1e-6
    ) -> bool:
        """Whether every separation in the graph is a conditional independence of a joint table.

        Args:
            table: non-negative weights, with one axis for each variable.
            variables: the variable of each axis; by default `self.variables`.
            tolerance: the relative error allowed in any probability.
        """
        return independence.is_markov(*self._table(table, variables), tolerance)

    def factorizes(
        self, table: ArrayLike, variables: Sequence[Name] | None = None, *, tolerance: float = 1e-6
    ) -> bool:
        """Whether a joint table is a product of one factor for each clique. With zeros, `is_markov` is weaker.

        Args:
            table: probabilities, with an axis for each variable.
            variables: the variable of each axis; by default `self.variables`.
            tolerance: the relative error allowed in any probability.
        """
        return independence.is_product_over_cliques(*self._table(table, variables), tolerance)


class AbstractDirected(AbstractGraph):
    """The queries of a directed acyclic graph."""

    graph: nx.DiGraph

    def parents(self, variable: Name) -> tuple[Name, ...]:
        require_variable(variable, self.graph)
        return tuple(self.graph.predecessors(variable))

    def d_separated(self, first: Names, second: Names, given: Names = ()) -> bool:
        """Whether `given` blocks every path between `first` and `second`."""
        return nx.is_d_separator(self.graph, *self._disjoint(first, second, given))

    def markov_blanket(self, variable: Name) -> set[Name]:
        """The parents, children and children's parents, given which a variable is independent of the rest."""
        parents = self.parents(variable)
        children = list(self.graph.successors(variable))
        return {*parents, *children}.union(*map(self.parents, children)) - {variable}

    def moralize(self) -> "UndirectedGraph":
        """The undirected graph that also joins every two parents of a child."""
        return UndirectedGraph(nx.moral_graph(self.graph))

    def cliques(self) -> list[frozenset[Name]]:
        """The maximal cliques of the moral graph."""
        return self.moralize().cliques()

    def is_markov(
        self, table: ArrayLike, variables: Sequence[Name] | None = None, *, tolerance: float = 1e-6
    ) -> bool:
        """Whether every d-separation is a conditional independence of a joint table.

        Args:
            table: non-negative weights, with one axis for each variable.
            variables: the variable of each axis; by default `self.variables`.
            tolerance: the relative error allowed in any probability.
        """
        return independence.is_locally_markov(*self._table(table, variables), tolerance)

    def factorizes(
        self, table: ArrayLike, variables: Sequence[Name] | None = None, *, tolerance: float = 1e-6
    ) -> bool:
        """Whether a joint table is the product of p(variable | parents). It is so exactly if it `is_markov`.

        Args:
            table: probabilities, with an axis for each variable.
            variables: the variable of each axis; by default `self.variables`.
            tolerance: the relative error allowed in any probability.
        """
        return independence.is_product_of_conditionals(*self._table(table, variables), tolerance)


@final
class UndirectedGraph(AbstractUndirected):
    """An undirected graph with no distribution on it.

    Args:
        edges: pairs of names, or an undirected networkx or pgmpy graph.
        variables: names to put first, in this order. Those in no edge stand alone.
    """

    def __init__(self, edges: Edges = (), variables: Iterable[Name] = ()) -> None:
        self.graph = _built(nx.Graph(), edges, variables)

    @classmethod
    def from_scopes(cls, scopes: Iterable[Iterable[Name]], variables: Iterable[Name] = ()) -> Self:
        """The graph that joins every two variables that share one of the `scopes`. Other `variables` stand alone."""
        groups = list(map(tuple, scopes))
        pairs = (pair for group in groups for pair in itertools.combinations(group, 2))
        return cls(pairs, itertools.chain(variables, *groups))

    @classmethod
    def from_energy(cls, source: Any) -> Self:
        """The graph over the blocks of `source`, given the data. It may be an energy, a model or a fitted model."""
        energy = as_energy(source)
        return cls.from_scopes((term.blocks for term in terms(energy)), energy.order)


@final
class DirectedGraph(AbstractDirected):
    """A directed acyclic graph with no distribution on it.

    Args:
        edges: pairs (parent, child), or a directed networkx or pgmpy graph.
        variables: names to put first, in this order. Those in no edge stand alone.
    """

    def __init__(self, edges: Edges = (), variables: Iterable[Name] = ()) -> None:
        self.graph = _built(nx.DiGraph(), edges, variables)
        if not nx.is_directed_acyclic_graph(self.graph):
            cycle = [parent for parent, _ in nx.find_cycle(self.graph)]
            raise ModelError(f"The graph has a cycle: {' → '.join(map(repr, [*cycle, cycle[0]]))}.")


def _built(graph: nx.Graph, edges: Edges, variables: Iterable[Name]) -> nx.Graph:
    graph.add_nodes_from(variables)
    if isinstance(edges, nx.Graph):
        if edges.is_directed() != graph.is_directed():
            raise ModelError("A directed graph and an undirected one say different things; see `moralize`.")
        graph.add_nodes_from(edges.nodes)
        edges = edges.edges()
    for edge in edges:
        if isinstance(edge, str) or not isinstance(edge, Iterable) or len(ends := tuple(edge)) != 2:
            raise ModelError(f"An edge is a pair of variables, not {edge!r}.")
        if ends[0] == ends[1]:
            raise ModelError(f"An edge joins {ends[0]!r} to itself.")
        graph.add_edge(*ends)
    return nx.freeze(graph)
