import numpy as np
import pandas as pd
import pytest

from conjugax.errors import ConjugaxWarning, DataError
from conjugax.graphs import BayesianNetwork, MarkovNetwork
from tests.graphs.oracles import frequencies, joint, random_bayesian

CYCLE = [(0, 1), (1, 2), (2, 3), (3, 0)]


def test_a_bayesian_network_fits_complete_rows_by_counting():
    data = {"rain": ["y", "y", "y", "n"], "wet": [True, True, False, False], "day": [1, 2, 2, 2]}
    net = BayesianNetwork.from_data([("rain", "wet")], data, {"rain": ["y", "n", "snow"]})
    np.testing.assert_allclose(net.tables["rain"], [3 / 4, 1 / 4, 0])
    np.testing.assert_allclose(net.tables["wet"], [[1 / 3, 2 / 3], [1, 0], [1 / 2, 1 / 2]])
    assert dict(net.states) == {"rain": ("y", "n", "snow"), "wet": (False, True), "day": (1, 2)}
    np.testing.assert_allclose(
        net.fit(data, smoothing=6).tables["wet"], [[2 / 5, 3 / 5], [2 / 3, 1 / 3], [0.5, 0.5]]
    )


@pytest.mark.parametrize("zeros", [False, True])
def test_a_markov_network_matches_the_marginals_of_the_data(zeros):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(300, 4)) * (rng.random((300, 1)) > 0.3))
    data = data[data[0] <= data[1]] if zeros else data
    net = MarkovNetwork.from_data(CYCLE, data)
    for edge in CYCLE:
        fitted, seen = (np.einsum(table, range(4), edge) for table in (joint(net), frequencies(net, data)))
        np.testing.assert_allclose(fitted, seen, atol=1e-6)
    with pytest.warns(ConjugaxWarning, match="not converged"):
        net.fit(data, iterations=1)


@pytest.mark.parametrize("undirected", [False, True])
def test_empty_cells_are_summed_out(undirected):
    rng = np.random.default_rng(1)
    truth = random_bayesian(rng, 4, zeros=0)
    truth = truth.to_undirected() if undirected else truth
    data = truth.sample(600).astype(float)
    data = data.mask(rng.random(data.shape) < 0.3)
    net = truth.fit(data)

    # At a maximum, the joint table that the rows imply has the network's marginals or, if directed, its conditionals.
    table, implied, scores = joint(net), 0, []
    for row in data.to_numpy():
        agrees = np.all(
            [np.isnan(x) | (grid == x) for x, grid in zip(row, np.indices(table.shape), strict=True)], 0
        )
        scores.append(np.log(table[agrees].sum()))
        implied += table * agrees / table[agrees].sum() / len(data)
    np.testing.assert_allclose(net.log_prob(data), scores, atol=1e-12)
    assert sum(scores) > truth.log_prob(data).sum()
    for scope in net.scopes:
        pair = [np.einsum(each, range(4), scope) for each in (table, implied)]
        pair = pair if undirected else [each / each.sum(-1, keepdims=True) for each in pair]
        np.testing.assert_allclose(*pair, atol=1e-4 if undirected else 1e-3)


def test_a_hidden_variable_is_learned():
    tests = {f"test {number}": [[0.9, 0.1], [0.2, 0.8]] for number in range(4)}
    truth = BayesianNetwork({"ill": [0.7, 0.3], **tests}, dict.fromkeys(tests, "ill"))
    data = truth.sample(5000).drop(columns="ill")
    with pytest.raises(DataError, match="never show 'ill'"):
        BayesianNetwork.from_data(truth.edges, data)
    net = BayesianNetwork.from_data(truth.edges, data, {"ill": [0, 1]})
    np.testing.assert_allclose(np.sort(net.tables["ill"]), [0.3, 0.7], atol=0.03)


def test_data_that_do_not_suit_are_named():
    net = BayesianNetwork({"a": [0.5, 0.5], "b": [0.5, 0.5]}, states={"a": ["None", "Mild"]})
    for data, message in [
        ({"c": [0]}, "no variable 'c'"),
        ({"b": [2]}, "no state 2"),
        ({"b": [None]}, "empty"),
    ]:
        with pytest.raises(DataError, match=message):
            net.fit(data)
    with pytest.raises(ConjugaxWarning, match="keep_default_na"):
        net.fit({"a": ["Mild", None]})
