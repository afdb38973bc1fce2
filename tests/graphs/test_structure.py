import itertools

import networkx as nx
import numpy as np
import pytest

from conjugax.errors import ModelError
from conjugax.graphs import DirectedGraph, MarkovNetwork, UndirectedGraph
from tests.graphs.oracles import disjoint_triples, independent, joint, random_bayesian

CYCLE = UndirectedGraph([(0, 1), (1, 2), (2, 3), (3, 0)])


def uniform_on(*words):
    table = np.zeros((2,) * len(words[0]))
    for word in words:
        table[tuple(map(int, word))] = 1
    return table


@pytest.mark.parametrize("seed", range(3))
def test_d_separation_is_independence_in_a_generic_network(seed):
    net = random_bayesian(np.random.default_rng(seed), 5, zeros=0)
    table = joint(net)
    answers = {net.d_separated(*sets) == independent(table, *sets) for sets in disjoint_triples(5)}
    assert answers == {True}
    for v in net.variables:
        blanket = net.markov_blanket(v)
        assert blanket == net.moralize().markov_blanket(v) == net.to_undirected().markov_blanket(v)
        assert independent(table, {v}, set(net.variables) - blanket - {v}, blanket)


def test_separation_is_independence_in_a_generic_network():
    rng = np.random.default_rng(0)
    edges = [(0, 1), (1, 2), (2, 0), (2, 3)]
    net = MarkovNetwork([(edge, rng.random((2, 2))) for edge in edges], dict.fromkeys(range(5), (0, 1)))
    table = joint(net)
    assert all(net.separated(*sets) == independent(table, *sets) for sets in disjoint_triples(5))
    assert set(net.cliques()) == {frozenset({0, 1, 2}), frozenset({2, 3}), frozenset({4})}


def test_a_name_stands_for_a_set_of_one():
    graph = DirectedGraph([("rain", "wet"), ((0, 1), "wet"), ("wet", "slip")])
    assert graph.d_separated("rain", (0, 1))
    assert not graph.d_separated("rain", (0, 1), given="slip")
    assert set(graph.cliques()) == {frozenset({"rain", (0, 1), "wet"}), frozenset({"wet", "slip"})}


def test_the_four_cycle_has_a_law_that_is_markov_but_does_not_factorise():
    table = uniform_on("0000", "1000", "1100", "1110", "1111", "0111", "0011", "0001")
    assert CYCLE.is_markov(table)
    assert not CYCLE.factorizes(table)
    assert not CYCLE.is_markov(table, [0, 2, 1, 3])
    assert UndirectedGraph([*CYCLE.edges, (0, 2), (1, 3)]).factorizes(table)


def test_the_markov_property_is_the_global_one():
    # Each variable is fixed by its neighbour, so the local property holds, but the two pairs are not independent.
    assert not UndirectedGraph([(0, 1), (2, 3)]).is_markov(uniform_on("0000", "1111"))


@pytest.mark.parametrize("seed", range(6))
def test_the_checks_on_tables_agree_with_their_definitions(seed):
    rng = np.random.default_rng(seed)
    factors = [(edge, rng.random((3, 3)) * (rng.random((3, 3)) > seed % 2 / 6)) for edge in CYCLE.edges]
    table = joint(MarkovNetwork(factors, dict.fromkeys(range(4), range(3))))
    assert CYCLE.factorizes(table) and CYCLE.is_markov(table) and CYCLE.factorizes(table.astype("float32"))
    assert not CYCLE.factorizes(table * (1 + 1e-3 * rng.random(table.shape)))
    for edges in itertools.combinations(itertools.combinations(range(4), 2), 4):
        graph = UndirectedGraph(edges, range(4))
        wanted = all(independent(table, *sets) for sets in disjoint_triples(4) if graph.separated(*sets))
        assert graph.is_markov(table) == wanted

    net = random_bayesian(rng, 4)
    table, verdicts = joint(net), set()
    for graph in net, DirectedGraph([(0, 1), (2, 1), (1, 3)], range(4)), DirectedGraph([], range(4)):
        wanted = all(independent(table, *sets) for sets in disjoint_triples(4) if graph.d_separated(*sets))
        assert graph.is_markov(table) == graph.factorizes(table) == wanted
        verdicts.add(wanted)
    assert True in verdicts


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DirectedGraph([("a", "b"), ("b", "a")]), "cycle: 'a' → 'b' → 'a'"),
        (lambda: DirectedGraph(nx.path_graph(3)), "moralize"),
        (lambda: UndirectedGraph(["ab"]), "pair of variables"),
        (lambda: UndirectedGraph([(1, 1)]), "itself"),
        (lambda: DirectedGraph([("smoke", "lung")]).d_separated("smok", "lung"), "did you mean 'smoke'"),
        (lambda: CYCLE.separated({0, 1}, {2}, {1}), "1 is in two"),
        (lambda: CYCLE.markov_blanket(7), "no variable 7"),
        (lambda: CYCLE.is_markov(np.ones((2, 2))), "4 axes"),
        (lambda: CYCLE.is_markov(np.ones((2,) * 4), [0, 1, 2, 2]), "each of the variables once"),
        (lambda: CYCLE.factorizes(np.zeros((2,) * 4)), "zero everywhere"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ModelError, match=message):
        call()
