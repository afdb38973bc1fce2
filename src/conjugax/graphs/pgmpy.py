"""Reading pgmpy's models, by their attributes alone, so that pgmpy need not be imported."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from conjugax.errors import ModelError
from conjugax.graphs.names import Name, listed

States = dict[Name, list[Name]]
Factors = list[tuple[tuple[Name, ...], np.ndarray]]


def conditionals(model: Any) -> tuple[States, Factors]:
    """Each variable's table, with its own axis moved from first to last."""
    cpds = cpds_of(model, "values", "DiscreteBayesianNetwork")
    states = {cpd.variable: list(cpd.state_names[cpd.variable]) for cpd in cpds}
    tables = (_aligned(cpd, states) for cpd in cpds)
    return states, [((*scope[1:], scope[0]), np.moveaxis(table, 0, -1)) for scope, table in tables]


def factors(model: Any) -> tuple[States, Factors]:
    if not hasattr(model, "factors"):
        raise ModelError(
            f"Expected a pgmpy DiscreteMarkovNetwork or FactorGraph, not a {type(model).__name__}. For a "
            "Bayesian network, use BayesianNetwork.from_pgmpy(model).to_undirected()."
        )
    states: States = {}
    for factor in model.factors:
        for name in factor.variables:
            states.setdefault(name, list(factor.state_names[name]))
    found = [_aligned(factor, states) for factor in model.factors]
    if {"FactorGraph", "ClusterGraph"} & {kind.__name__ for kind in type(model).__mro__}:
        return states, found  # their nodes are factors or cliques
    variables = list(model.nodes)
    _require_tables(variables, states, "UndirectedGraph")
    # An edge that no factor covers changes no probability, but it is part of the graph.
    covered = {pair for scope, _ in found for pair in itertools.permutations(scope, 2)}
    bare = [edge for edge in model.edges() if edge not in covered]
    found += [(edge, np.ones([len(states[name]) for name in edge])) for edge in bare]
    return {name: states[name] for name in variables} | states, found


def cpds_of(model: Any, attribute: str, kind: str) -> list[Any]:
    """One conditional for each node, in their order, checked against the edges."""
    if not hasattr(model, "cpds") or not all(hasattr(cpd, attribute) for cpd in model.cpds):
        raise ModelError(f"Expected a pgmpy {kind}, not a {type(model).__name__}.")
    cpds = {cpd.variable: cpd for cpd in model.cpds}
    _require_tables(model.nodes, cpds, "DirectedGraph")
    for name in model.nodes:
        if set(given := cpds[name].variables[1:]) != set(parents := list(model.predecessors(name))):
            raise ModelError(
                f"The edges give {name!r} the parents ({listed(parents)}), but its table has ({listed(given)})."
            )
    return [cpds[name] for name in model.nodes]


def _require_tables(variables: Iterable[Name], found: dict[Name, Any], graph: str) -> None:
    if lacking := [name for name in variables if name not in found]:
        raise ModelError(
            f"The pgmpy model has no table for {listed(lacking)}. For its structure alone, use {graph}(model); "
            "to learn the tables, use `from_data`."
        )


def _aligned(factor: Any, states: States) -> tuple[tuple[Name, ...], np.ndarray]:
    """Each pgmpy factor has its own order for a variable's states; this puts them in the network's."""
    table = np.asarray(factor.values, float)
    for axis, name in enumerate(factor.variables):
        own = list(factor.state_names[name])
        if len(own) != len(states[name]) or set(own) != set(states[name]):
            raise ModelError(
                f"The table over {listed(factor.variables)} gives {name!r} the states {listed(own)}, but another "
                f"gives it {listed(states[name])}. Pass the same state_names to both."
            )
        table = table.take([own.index(state) for state in states[name]], axis)
    return tuple(factor.variables), table
